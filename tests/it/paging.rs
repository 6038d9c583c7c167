//! The largest supported cluster, through clients with default limits.

use std::collections::BTreeSet;

use nodeinfo::api;
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::support::{
    objects::node,
    server::{Server, reason},
};

const PAGE_BYTES: usize = 3 << 20;

#[tokio::test]
async fn pages_from_two_changing_servers_return_each_unchanged_item_exactly_once() {
    let flags = "--demo --demo-nodes=5000 --demo-rate=1000";
    let servers = <[_; 2]>::from(tokio::join!(Server::start(flags), Server::start(flags)));
    let mut turns = servers.iter().map(Server::stock).cycle();

    let mut nodes = Vec::new();
    let mut request = api::ListNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    };
    while nodes.is_empty() || !request.page_token.is_empty() {
        // Small pages at first, and then as much as fits.
        request.page_size = if nodes.len() < 1000 { 50 } else { 0 };
        let page = turns
            .next()
            .unwrap()
            .list_nodes(request.clone())
            .await
            .unwrap()
            .into_inner();
        assert!(page.encoded_len() <= PAGE_BYTES);
        nodes.extend(page.nodes.into_iter().map(|node| node.name));
        request.page_token = page.next_page_token;
    }
    let mut pods = Vec::new();
    let mut request = api::ListPodsRequest::default();
    while pods.is_empty() || !request.page_token.is_empty() {
        let page = turns
            .next()
            .unwrap()
            .list_pods(request.clone())
            .await
            .unwrap()
            .into_inner();
        assert!(page.encoded_len() <= PAGE_BYTES);
        pods.extend(page.pods.into_iter().map(|pod| (pod.namespace, pod.name)));
        request.page_token = page.next_page_token;
    }
    assert!(
        nodes.is_sorted_by(|a, b| a < b) && pods.is_sorted_by(|a, b| a < b),
        "an item was repeated"
    );

    // The demo marks what it has never touched: nodes by a label of 0, and pods by a name that ends in -0.
    let filter = Some(api::NodeFilter {
        label_selector: "example.com/rollout=0".into(),
        ..Default::default()
    });
    let mut untouched = Vec::new();
    for server in &servers {
        let nodes = server
            .client()
            .list_nodes(api::ListNodesRequest {
                filter: filter.clone(),
                ..Default::default()
            })
            .await;
        let nodes: BTreeSet<_> = nodes
            .unwrap()
            .nodes
            .into_iter()
            .map(|node| node.name)
            .collect();
        let pods = server
            .client()
            .list_pods(Default::default())
            .await
            .unwrap()
            .pods
            .into_iter();
        let pods: BTreeSet<_> = pods
            .map(|pod| (pod.namespace, pod.name))
            .filter(|(_, name)| name.ends_with("-0"))
            .collect();
        assert!((4000..5000).contains(&nodes.len()) && (75_000..150_000).contains(&pods.len()));
        untouched.push((nodes, pods));
    }
    assert!(
        untouched[0]
            .0
            .intersection(&untouched[1].0)
            .all(|node| nodes.binary_search(node).is_ok())
    );
    assert!(
        untouched[0]
            .1
            .intersection(&untouched[1].1)
            .all(|pod| pods.binary_search(pod).is_ok())
    );
}

#[tokio::test]
async fn every_rpc_works_at_5000_nodes_with_a_stock_client() {
    let server = Server::start("--demo --demo-nodes=5000 --demo-pods=20000 --demo-rate=0").await;
    let mut client = server.stock();
    let counts = server.statistics().await.counts.unwrap();
    let available = client
        .get_available_nodes(api::GetAvailableNodesRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (available.nodes.len() as i32, &*available.next_page_token),
        (counts.available, "")
    );
    assert_eq!(available.snapshot.unwrap().source(), api::Source::Demo);
    let paged = server
        .client()
        .get_available_nodes(api::GetAvailableNodesRequest {
            page_size: 999,
            ..Default::default()
        })
        .await;
    assert_eq!(paged.unwrap().nodes, available.nodes);

    let groups = client
        .list_node_groups(api::ListNodeGroupsRequest {
            include_members: true,
            ..Default::default()
        })
        .await;
    assert_eq!(
        groups
            .unwrap()
            .into_inner()
            .groups
            .iter()
            .map(|group| group.members.len())
            .sum::<usize>(),
        5000
    );
    let candidate = Some(api::check_fit_request::Candidate::Pod(Default::default()));
    let fit = api::CheckFitRequest {
        candidate,
        topology_key: "kubernetes.io/hostname".into(),
        max_nodes: i32::MAX,
        ..Default::default()
    };
    assert_eq!(
        client
            .check_fit(fit)
            .await
            .unwrap()
            .into_inner()
            .domains
            .len(),
        5000
    );

    let watch = api::WatchNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    };
    let mut stream = client.watch_nodes(watch).await.unwrap().into_inner();
    let mut received = 0;
    while received < 5000 {
        let message = stream.message().await.unwrap().unwrap();
        assert_eq!(message.reset, received == 0);
        received += message.upserted.len();
        assert_eq!(message.complete, received == 5000);
    }
}

#[tokio::test]
async fn an_unpaged_reply_past_64_mib_is_refused_and_names_the_way_out() {
    let bulky = json!({ "metadata": { "annotations": { "a": "x".repeat(250_000) } } });
    let server = Server::of(
        &(0..270)
            .map(|index| node(&format!("n{index}"), bulky.clone()))
            .collect::<Vec<_>>(),
        "",
    )
    .await;
    let full = api::GetAvailableNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    };
    let error = server
        .client()
        .get_available_nodes(full.clone())
        .await
        .unwrap_err();
    assert_eq!(
        (error.code(), &*reason(&error)),
        (Code::ResourceExhausted, "REPLY_TOO_LARGE")
    );
    assert!(error.message().contains("page_size"));
    let page = server
        .stock()
        .get_available_nodes(api::GetAvailableNodesRequest {
            page_size: 1000,
            ..full
        })
        .await
        .unwrap();
    assert_eq!(
        (page.get_ref().nodes.len(), page.get_ref().total_size),
        (12, 270)
    );
}
