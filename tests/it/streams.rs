//! The stream contract, and the mirrors that rely on it.

use std::{collections::BTreeMap, time::Instant};

use nodeinfo::{
    api,
    client::{Group, Picture},
};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{
    SECOND, eventually,
    process::{Signal, nodeinfo},
    server::{Server, reason},
    until,
};

/// The demo takes at most one node away at a time.
fn assert_whole(groups: &Picture<Group>, nodes: usize) {
    let mut group_of = BTreeMap::new();
    for group in groups.iter() {
        assert_eq!(group.members().len(), group.counts.total as usize);
        group
            .members()
            .for_each(|member| assert_eq!(group_of.insert(&member.name, &group.id), None));
    }
    assert!(
        (nodes - 1..=nodes).contains(&group_of.len()),
        "{} nodes",
        group_of.len()
    );
}

#[tokio::test]
async fn mirrors_never_show_half_a_batch_and_end_equal_to_a_list_after_churn_and_a_restart() {
    let server = Server::start("--demo --demo-nodes=600 --demo-pods=3000 --demo-rate=2000").await;
    let client = server.client();
    let mut nodes = client.mirror_nodes(api::WatchNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    });
    let mut groups = client.mirror_groups(Default::default());
    nodes.fresh().await.unwrap();
    for _ in 0..60 {
        assert_whole(&groups.changed().await, 600);
        assert!((599..=600).contains(&nodes.changed().await.iter().len()));
    }

    let address = server.address.clone();
    drop(server);
    until("both mirrors to say so", async || {
        nodes.picture().is_stale() && groups.picture().is_stale()
    })
    .await;
    assert_whole(&groups.picture(), 600);

    let other_cluster = "serve --demo --demo-nodes=400 --demo-seed=2 --demo-rate=0".split(' ');
    let server = Server::spawn_with(nodeinfo().args(other_cluster), address)
        .await
        .ready()
        .await;
    assert!(
        nodes
            .fresh()
            .await
            .unwrap()
            .iter()
            .eq(&server.nodes(api::NodeView::Full).await)
    );
    let listed = client
        .list_node_groups(api::ListNodeGroupsRequest {
            include_members: true,
            ..Default::default()
        })
        .await;
    let listed = listed
        .unwrap()
        .groups
        .into_iter()
        .map(|group| (group.id, group.taints, group.members));
    let mirrored = groups.fresh().await.unwrap();
    assert!(listed.eq(mirrored.iter().map(|group| (
        group.id.clone(),
        group.taints.clone(),
        group.members().cloned().collect()
    ))));
}

#[tokio::test]
async fn a_filtered_mirror_equals_a_list_of_the_same_revision() {
    let server = Server::start("--demo --demo-nodes=12 --demo-rate=300").await;
    let filter = Some(api::NodeFilter {
        available: Some(true),
        ..Default::default()
    });
    let mut mirror = server.client().mirror_nodes(api::WatchNodesRequest {
        filter,
        ..Default::default()
    });
    let mut client = server.stock();
    let mut sizes = std::collections::BTreeSet::new();
    eventually("nodes to leave the filter", async || {
        let listed = client
            .get_available_nodes(api::GetAvailableNodesRequest::default())
            .await
            .ok()?
            .into_inner();
        let revision = listed.snapshot?.revision;
        let mut picture = mirror.picture();
        while picture
            .snapshot()
            .is_none_or(|snapshot| snapshot.revision < revision)
        {
            picture = mirror.changed().await;
        }
        if picture.snapshot()?.revision == revision {
            assert!(picture.iter().eq(&listed.nodes));
            sizes.insert((revision / 1000, listed.nodes.len()));
        }
        (sizes.len() >= 4).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_quiet_stream_sends_an_empty_complete_heartbeat() {
    let server = Server::start("--demo --demo-rate=0").await;
    let request = api::WatchNodeGroupsRequest {
        groups: vec!["not-yet".into()],
        allow_stale: false,
    };
    let mut stream = server
        .stock()
        .watch_node_groups(request)
        .await
        .unwrap()
        .into_inner();
    for reset in [true, false] {
        let message = stream.message().await.unwrap().unwrap();
        assert_eq!(
            (message.reset, message.complete, message.changes.len()),
            (reset, true, 0)
        );
    }
}

#[tokio::test]
async fn min_interval_merges_changes() {
    let server = Server::start("--demo --demo-rate=1000").await;
    let every = |seconds| api::WatchNodesRequest {
        min_interval: Some(prost_types::Duration { seconds, nanos: 0 }),
        ..Default::default()
    };
    let started = Instant::now();
    let mut mirror = server.client().mirror_nodes(every(1));
    for _ in 0..3 {
        assert!(!mirror.changed().await.is_stale());
    }
    assert!(started.elapsed() >= 2 * SECOND);
    for seconds in [-1, 11] {
        assert_eq!(
            server
                .client()
                .mirror_nodes(every(seconds))
                .fresh()
                .await
                .unwrap_err()
                .code(),
            Code::InvalidArgument
        );
    }
}

#[tokio::test]
async fn a_mirror_notices_missing_heartbeats_and_recovers() {
    let server = Server::start("--demo --demo-rate=0").await;
    let mut mirror = server.client().mirror_groups(Default::default());
    mirror.fresh().await.unwrap();
    server.process.signal(Signal::STOP);
    assert_eq!(
        mirror.changed().await.stale_cause(),
        Some("the server has sent nothing for 15 s")
    );
    server.process.signal(Signal::CONT);
    assert_whole(&mirror.fresh().await.unwrap(), 50);
}

#[tokio::test]
async fn sigterm_fails_readiness_ends_streams_and_exits_though_a_client_never_reads() {
    let mut server = Server::start("--demo --demo-nodes=2000 --demo-pods=0 --demo-rate=0").await;
    let _stuck = crate::subscribers::never_reading(&server).await;
    let mut stream = server
        .stock()
        .watch_node_groups(api::WatchNodeGroupsRequest::default())
        .await
        .unwrap()
        .into_inner();
    while !stream.message().await.unwrap().unwrap().complete {}

    let mut health = HealthClient::new(server.endpoint().connect_lazy());
    let mut health = health
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    while health.message().await.unwrap().unwrap().status() != ServingStatus::Serving {}

    server.process.signal(Signal::TERM);
    assert_eq!(
        health.message().await.unwrap().unwrap().status(),
        ServingStatus::NotServing
    );
    assert_eq!(health.message().await.unwrap(), None);
    let error = stream.message().await.unwrap_err();
    assert_eq!(
        (error.code(), &*reason(&error)),
        (Code::Unavailable, "SHUTTING_DOWN")
    );
    assert_eq!(
        (
            server.admin("/readyz").await.0,
            server.admin("/livez").await.0
        ),
        (503, 200)
    );
    let status = crate::support::within(10 * SECOND, "the exit", async || {
        server.process.exit_status()
    })
    .await;
    assert!(status.success());
}
