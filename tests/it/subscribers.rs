//! Clients that misbehave, or are many.

use std::process::Command;

use futures_util::future::{join_all, try_join_all};
use itertools::Itertools;
use nodeinfo::api::{self, node_info_service_client::NodeInfoServiceClient};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tonic::{Code, Streaming};

use crate::support::{
    SECOND,
    process::{Process, Signal, free_port, nodeinfo},
    server::{Server, reason},
    until,
};

/// A stream of FULL nodes behind a small flow-control window.
pub async fn never_reading(server: &Server) -> Streaming<api::WatchNodesResponse> {
    let channel = server
        .endpoint()
        .initial_stream_window_size(1 << 16)
        .connect()
        .await
        .unwrap();
    let request = api::WatchNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    };
    let mut client = NodeInfoServiceClient::new(channel);
    let mut stream = client.watch_nodes(request).await.unwrap().into_inner();
    // The rest of the batch is then on its way.
    stream.message().await.unwrap();
    stream
}

async fn streams_reach(server: &Server, count: f64) {
    until(&format!("{count} streams"), async || {
        server.metric("nodeinfo_streams").await == Some(count)
    })
    .await;
}

#[tokio::test]
async fn one_that_never_reads_is_dropped_one_that_is_slow_skips_and_neither_holds_up_the_rest() {
    let server = Server::start("--demo --demo-nodes=500 --demo-pods=2000 --demo-rate=200").await;
    let mut stuck = never_reading(&server).await;
    let mut slow = never_reading(&server).await;
    let mut healthy = server.client().mirror_nodes(Default::default());
    healthy.fresh().await.unwrap();

    let mut slow_revisions = Vec::new();
    while server.metric("nodeinfo_slow_streams_total").await == Some(0.0) {
        for _ in 0..8 {
            let message = slow.message().await.unwrap().unwrap();
            slow_revisions.extend(message.complete.then(|| message.snapshot.unwrap().revision));
        }
        let latest = server.snapshot().await.revision;
        until("the healthy one", async || {
            healthy.picture().snapshot().unwrap().revision >= latest
        })
        .await;
        assert_eq!(
            server
                .metric("nodeinfo_streams")
                .await
                .map(|open| open >= 2.0),
            Some(true)
        );
        tokio::time::sleep(SECOND / 10).await;
    }
    assert!(
        slow_revisions
            .windows(2)
            .any(|pair| pair[1] > pair[0] + 100),
        "{slow_revisions:?}"
    );
    let error = loop {
        if let Err(error) = stuck.message().await {
            break error;
        }
    };
    assert_eq!(
        (error.code(), &*reason(&error)),
        (Code::ResourceExhausted, "SLOW_SUBSCRIBER")
    );
    streams_reach(&server, 2.0).await;
    assert!(!healthy.picture().is_stale());
}

async fn watcher(server: &Server) -> Process {
    let watcher = Process::spawn(
        nodeinfo().args(["watch", "-s", &server.address]),
        server.path("watch.log"),
    );
    streams_reach(server, 1.0).await;
    watcher
}

#[tokio::test]
async fn one_that_vanishes_frees_its_place() {
    let server = Server::start("--demo --demo-rate=0").await;
    drop(watcher(&server).await);
    streams_reach(&server, 0.0).await;
}

async fn subscribed(
    mut client: NodeInfoServiceClient<tonic::transport::Channel>,
) -> Result<impl Sized, tonic::Status> {
    let mut stream = client
        .watch_node_groups(api::WatchNodeGroupsRequest::default())
        .await?
        .into_inner();
    assert!(stream.message().await?.unwrap().reset);
    Ok((client, stream))
}

#[tokio::test]
#[ignore = "needs 11,000 file descriptors"]
async fn ten_thousand_connect_at_once_and_one_connection_gets_only_its_share_of_streams() {
    assert!(rlimit::increase_nofile_limit(1 << 20).unwrap() > 11_000);
    let server = Server::start("--demo --demo-nodes=4 --demo-rate=0").await;
    let connections = try_join_all((0..10_000).map(|_| subscribed(server.stock())))
        .await
        .unwrap();
    streams_reach(&server, 10_000.0).await;
    drop(connections);
    streams_reach(&server, 0.0).await;

    let shared = server.stock();
    let outcomes = join_all((0..12_000).map(|_| subscribed(shared.clone()))).await;
    let (open, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
    assert!(
        open.len() >= 10_000 && !refused.is_empty(),
        "{} are open",
        open.len()
    );
    for error in refused {
        assert_eq!(
            (error.code(), &*reason(&error)),
            (Code::ResourceExhausted, "TOO_MANY_STREAMS")
        );
    }
    assert_eq!(server.nodes(api::NodeView::Basic).await.len(), 4);
    streams_reach(&server, open.len() as f64).await;
    drop(open);
    streams_reach(&server, 0.0).await;
    subscribed(shared).await.unwrap();
}

#[tokio::test]
async fn out_of_file_descriptors_new_connections_wait_and_all_else_works() {
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        "ulimit -n 128 && exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_nodeinfo"),
        "serve",
        "--demo",
    ]);
    let server = Server::spawn_with(&mut limited, format!("127.0.0.1:{}", free_port()))
        .await
        .ready()
        .await;
    let established = server.client();
    established.list_nodes(Default::default()).await.unwrap();

    let flood = try_join_all((0..200).map(|_| TcpStream::connect(&server.address)))
        .await
        .unwrap();
    until("the warning", async || {
        server
            .process
            .log()
            .contains("raise the limit on open files")
    })
    .await;
    assert!(server.is_ready().await);
    established.list_nodes(Default::default()).await.unwrap();
    drop(flood);
    server
        .client()
        .list_nodes(Default::default())
        .await
        .unwrap();
}

#[tokio::test]
async fn many_large_replies_at_once_on_one_connection_take_turns_and_none_is_refused() {
    let server = Server::start("--demo --demo-nodes=2000 --demo-pods=0 --demo-rate=0").await;
    let client = server.client();
    let request = |index| api::GetAvailableNodesRequest {
        view: api::NodeView::Full.into(),
        filter: Some(api::NodeFilter {
            label_selector: format!("!absent{index}"),
            ..Default::default()
        }),
        ..Default::default()
    };
    let client = &client;
    let calls = (0..50).map(|index| async move {
        client
            .get_available_nodes(request(index))
            .await
            .unwrap()
            .nodes
            .len()
    });
    assert!(join_all(calls).await.iter().all(|count| *count > 1900));
}

#[tokio::test]
#[ignore = "waits for a minute"]
async fn a_silent_subscriber_and_a_connection_that_makes_no_call_are_closed() {
    let server = Server::start("--demo --demo-rate=0").await;
    let mut unused = TcpStream::connect(&server.address).await.unwrap();
    unused.write_all(b"PRI").await.unwrap();
    let frozen = watcher(&server).await;
    frozen.signal(Signal::STOP);
    streams_reach(&server, 0.0).await;
    until("no connections", async || {
        server.metric("nodeinfo_connections").await == Some(0.0)
    })
    .await;
}
