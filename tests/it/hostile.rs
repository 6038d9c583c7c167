//! No caller can hurt another.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use nodeinfo::{
    api::{self, check_fit_response::Verdict},
    client::{Client, Options},
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, codec::CompressionEncoding::Gzip};

use crate::support::{
    SECOND,
    certs::Authority,
    eventually,
    flood::{Flood, Load, fit_request},
    load::Peer,
    process::{Signal, free_port, nodeinfo, run, tool},
    server::{Server, reason},
    until,
};

const REFERENCE_DEMO: &str = "--demo --demo-nodes=5000";
const HUNDREDS: usize = 300;
/// The manifests' timeout for the liveness probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// It is generous, since it is only there to tell a served caller from a starved one.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

fn within<T>(message: T, limit: Duration) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(limit);
    request
}

async fn cut_short(server: &Server, cause: &str) -> f64 {
    let series = format!("nodeinfo_calls_cut_short_total{{cause=\"{cause}\"}}");
    server.metric(&series).await.unwrap()
}

/// For `length`, acts as an executor and as the kubelet would, while `loads` come from so many connections.
async fn assert_unharmed(
    server: &Server,
    peer: &Peer,
    loads: &[Load],
    connections: usize,
    length: Duration,
) {
    let what = format!("{loads:?} from {connections} connections");
    let options = Options {
        certificate_authority: peer.authority.clone(),
        ..Options::default()
    };
    let executor = Client::connect_with(&peer.address.replace("127.0.0.1", "localhost"), options)
        .await
        .unwrap();
    let mut groups = executor.mirror_groups(Default::default());
    groups.fresh().await.unwrap();

    let flood = Flood::start(peer, loads, connections);
    let started = Instant::now();
    let mut revisions = Vec::new();
    while started.elapsed() < length || revisions.len() < 2 {
        for probe in ["/livez", "/readyz"] {
            assert_eq!(
                timeout(PROBE_TIMEOUT, server.admin(probe))
                    .await
                    .expect(&what)
                    .0,
                200
            );
        }
        let nodes = timeout(
            CALL_TIMEOUT,
            executor.get_available_nodes(Default::default()),
        )
        .await;
        let nodes = nodes.expect(&what).expect(&what);
        assert!(nodes.nodes.len() > 4000);
        revisions.push(nodes.snapshot.unwrap().revision);
        let fit = timeout(CALL_TIMEOUT, executor.check_fit(fit_request(0, ""))).await;
        assert_eq!(fit.expect(&what).expect(&what).verdict(), Verdict::Fits);
        assert!(!groups.picture().is_stale(), "{what}");
        sleep(SECOND / 5).await;
    }
    assert!(
        revisions.first() < revisions.last(),
        "the data stood still under {what}"
    );
    let peak = server.process.memory_bytes("VmHWM") >> 20;
    println!(
        "{what}: {} rounds, {peak} MiB at the peak so far",
        revisions.len()
    );
    assert!(peak < 512, "{what}");

    drop((flood, groups, executor));
    until("all that was charged to be given back", async || {
        server.metric("nodeinfo_caller_bytes").await == Some(0.0)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs 5,000 file descriptors, and a machine to itself"]
async fn under_each_flood_and_under_all_an_executor_is_served_in_bounded_memory() {
    rlimit::increase_nofile_limit(1 << 20).unwrap();
    let server = Server::start(REFERENCE_DEMO).await;
    let peer = Peer::plain(&server.address);
    for connections in [1, HUNDREDS] {
        for load in Load::ALL {
            assert_unharmed(&server, &peer, &[load], connections, 3 * SECOND).await;
        }
        assert_unharmed(&server, &peer, &Load::ALL, connections, 12 * SECOND).await;
    }
    assert!(server.metric("nodeinfo_evicted_connections_total").await > Some(0.0));
    assert!(cut_short(&server, "refused").await > 0.0);
    drop(server);

    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path().join("ca.crt"));
    let [cert, key] = authority.issue(folder.path());
    let server = Server::start(&format!(
        "{REFERENCE_DEMO} --tls-cert={cert} --tls-key={key}"
    ))
    .await;
    let peer = Peer {
        authority: Some(authority.file),
        ..Peer::plain(&server.address)
    };
    for connections in [1, HUNDREDS] {
        assert_unharmed(&server, &peer, &Load::ALL, connections, 12 * SECOND).await;
    }
}

#[tokio::test]
async fn calls_that_have_expired_stop_and_are_counted_so() {
    let server = Server::start("--demo --demo-nodes=5000 --demo-pods=0 --demo-rate=0").await;
    let shared = server.stock();
    let call = |index| {
        let mut client = if index % 2 == 0 {
            shared.clone()
        } else {
            server.stock()
        };
        async move {
            client
                .check_fit(within(fit_request(999, ""), SECOND / 5))
                .await
        }
    };
    let before = server.process.cpu_time();
    server
        .client()
        .check_fit(fit_request(999, ""))
        .await
        .unwrap();
    let cost_of_one = server.process.cpu_time() - before;

    join_all((0..100).map(call)).await;
    let when_expired = server.process.cpu_time();
    until("every call to be gone", async || {
        server.metric("nodeinfo_caller_bytes").await == Some(0.0)
    })
    .await;
    assert!(server.process.cpu_time() - when_expired < cost_of_one * 2);
    // A call that was slow to arrive is cancelled by its client before the server's own count has run out.
    assert!(cut_short(&server, "timed_out").await + cut_short(&server, "cancelled").await > 0.0);
    assert!(
        server
            .metric("nodeinfo_rpcs_total{code=\"Ok\",method=\"CheckFit\"}")
            .await
            < Some(10.0)
    );
}

#[tokio::test]
async fn calls_that_expire_during_a_pause_do_not_end_their_connections_watch() {
    let server = Server::start("--demo --demo-rate=500").await;
    let mut client = server.stock();
    let mut watch = client
        .watch_nodes(api::WatchNodesRequest::default())
        .await
        .unwrap()
        .into_inner();
    server.process.signal(Signal::STOP);
    let call = |_| {
        let mut client = client.clone();
        async move {
            client
                .list_nodes(within(api::ListNodesRequest::default(), SECOND / 5))
                .await
        }
    };
    assert!(
        join_all((0..500).map(call))
            .await
            .iter()
            .all(Result::is_err)
    );
    sleep(SECOND / 10).await;
    server.process.signal(Signal::CONT);
    let latest = server.snapshot().await.revision;
    while watch
        .message()
        .await
        .unwrap()
        .unwrap()
        .snapshot
        .unwrap()
        .revision
        < latest + 100
    {}
}

#[tokio::test]
async fn a_request_that_never_ends_is_dropped() {
    let server = Server::start("--demo --demo-rate=0").await;
    let _unfinished = Flood::start(
        &Peer::plain(&server.address),
        &[Load::UnfinishedRequests],
        1,
    );
    let series = "nodeinfo_rpcs_total{code=\"DeadlineExceeded\",method=\"ListNodes\"}";
    until("the deadline for a body", async || {
        server.metric(series).await > Some(0.0)
    })
    .await;
}

#[tokio::test]
async fn too_many_tolerations_are_refused_before_they_are_multiplied() {
    let server = Server::start("--demo --demo-rate=0").await;
    let request = api::CheckFitRequest {
        tolerations: vec![api::Toleration::default(); 200_000],
        ..fit_request(0, "")
    };
    let error = server.client().check_fit(request).await.unwrap_err();
    assert_eq!(error.message(), "tolerations: there are more than 1000");
}

#[tokio::test]
async fn a_stream_ends_at_its_deadline() {
    let server = Server::start("--demo --demo-rate=0").await;
    let request = within(api::WatchNodeGroupsRequest::default(), 3 * SECOND);
    let mut watch = server
        .stock()
        .watch_node_groups(request)
        .await
        .unwrap()
        .into_inner();
    let error = loop {
        if let Err(error) = watch.message().await {
            break error;
        }
    };
    assert_eq!(
        (error.code(), &*reason(&error)),
        (Code::DeadlineExceeded, "DEADLINE_PASSED")
    );
    assert_eq!(cut_short(&server, "timed_out").await, 1.0);
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_neither_the_probes_nor_a_signal() {
    for signal in [Signal::TERM, Signal::HUP] {
        let (_unread, mut log) = std::io::pipe().unwrap();
        log.write_all(&vec![
            b'\n';
            rustix::pipe::fcntl_getpipe_size(&log).unwrap()
        ])
        .unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let admin = format!("127.0.0.1:{}", free_port());
        let mut command = nodeinfo();
        command
            .args([
                "serve",
                "--demo",
                "--listen",
                &address,
                "--admin-listen",
                &admin,
            ])
            .stdin(Stdio::null())
            .stderr(log);
        let mut server = Server::unlogged(&mut command, address, admin)
            .await
            .ready()
            .await;
        assert_eq!(server.admin("/livez").await.0, 200);
        server.process.signal(signal);
        assert!(
            eventually("the exit", async || server.process.exit_status())
                .await
                .success()
        );
    }
}

#[tokio::test]
async fn under_nohup_a_hang_up_is_still_ignored() {
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_nodeinfo"), "serve", "--demo"]);
    let server = Server::spawn_with(&mut command, format!("127.0.0.1:{}", free_port()))
        .await
        .ready()
        .await;
    server.process.signal(Signal::HUP);
    sleep(SECOND / 2).await;
    assert!(server.is_ready().await);
}

#[tokio::test]
async fn gzip_is_accepted_within_the_limit_and_used_for_those_who_ask() {
    let server = Server::start("--demo --demo-nodes=300 --demo-rate=0").await;
    let mut plain = server.stock();
    let mut gzip = server.stock().send_compressed(Gzip).accept_compressed(Gzip);
    let with_names = |count| {
        let names = (0..count)
            .map(|index| format!("general-{:04}", index % 300))
            .collect();
        let filter = Some(api::NodeFilter {
            names,
            ..Default::default()
        });
        api::GetAvailableNodesRequest {
            filter,
            ..Default::default()
        }
    };
    // A shared reply twice, and one of its own after a small request and after a large one.
    for request in [0, 0, 300, 30_000].map(with_names) {
        let compressed = gzip.get_available_nodes(request.clone()).await.unwrap();
        assert_eq!(compressed.metadata().get("grpc-encoding").unwrap(), "gzip");
        let expected = plain.get_available_nodes(request).await.unwrap();
        assert!(expected.metadata().get("grpc-encoding").is_none());
        assert_eq!(compressed.into_inner().nodes, expected.into_inner().nodes);
    }
    assert_eq!(
        gzip.get_available_nodes(with_names(300_000))
            .await
            .unwrap_err()
            .code(),
        Code::OutOfRange
    );
}

#[tokio::test]
#[ignore = "needs grpcurl and Python with grpcio"]
async fn other_implementations_read_a_compressed_reply() {
    let server = Server::start("--demo --demo-nodes=300 --demo-rate=0").await;
    let method = "nodeinfo.v1.NodeInfoService/GetAvailableNodes";
    let printed = run(
        tool("grpcurl").args(["-plaintext", "-v", &server.address, method]),
        "",
    )
    .await
    .ok();
    assert!(printed.contains("general-0000"));
    let script = format!(
        "import grpc; print(b'general-0000' in grpc.insecure_channel('{}', compression=grpc.Compression.Gzip).unary_unary('/{method}')(b''))",
        server.address
    );
    assert_eq!(
        run(Command::new("python3").args(["-c", &script]), "")
            .await
            .ok(),
        "True\n"
    );
}
