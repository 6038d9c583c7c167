//! Faults under which every request may succeed, so that only versions tell whether the data is current.

use std::time::{Duration, Instant};

use nodeinfo::api;
use serde_json::{Value::Null, json};
use tokio::time::sleep;
use tonic::Code;

use crate::{
    clock::{Clock, PROMISE, flood},
    faults::{behind_proxy, small_cluster},
    support::{
        SECOND,
        control_plane::ControlPlane,
        etcd::{Etcd, Put, Withhold},
        objects::*,
        proxy::{self, Fault, Proxy},
        server::{Server, reason},
        until, within,
    },
};

/// Longer than any confirmation lasts.
const LONG: Duration = Duration::from_secs(35);
const PODS: &str = "/api/v1/namespaces/default/pods";

async fn start_server(plane: &ControlPlane) -> Server {
    Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await
}

/// The server and a mirror of it both do.
async fn stays_fresh(server: &Server) {
    let mut mirror = server.client().mirror_groups(Default::default());
    mirror.fresh().await.unwrap();
    let started = Instant::now();
    while started.elapsed() < LONG {
        assert_eq!(server.snapshot().await.stale_cause, "");
        assert_eq!(mirror.picture().stale_cause(), None);
        sleep(SECOND / 5).await;
    }
}

async fn goes_stale_and_stays_so(server: &Server, cause: &str) {
    within(PROMISE, "staleness", async || {
        server.snapshot().await.stale.then_some(())
    })
    .await;
    for _ in 0..50 {
        let stale_cause = server.snapshot().await.stale_cause;
        assert!(stale_cause.contains(cause), "{stale_cause:?}");
        sleep(SECOND / 5).await;
    }
}

async fn assert_never_relisted(server: &Server) {
    assert_eq!(
        [
            server.list_count("nodes").await,
            server.list_count("pods").await
        ],
        [1.0, 1.0]
    );
}

async fn cordon(plane: &ControlPlane) -> serde_json::Value {
    plane
        .patch(
            "/api/v1/nodes/a",
            json!({ "spec": { "unschedulable": true } }),
        )
        .await
}

async fn sees_a_cordon(plane: &ControlPlane, server: &Server) {
    cordon(plane).await;
    until("the cordon", async || !server.node("a").await.available).await;
}

/// More than a sample holds.
async fn add_many_pods(plane: &ControlPlane) {
    let mut etcd = Etcd::new(&plane.etcd_url);
    for index in 0..1200 {
        let name = format!("many-{index:04}");
        let value = pod(&name, "", Null, Null).to_string();
        etcd.put([Put {
            key: format!("/registry/pods/default/{name}"),
            value,
        }])
        .await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_backlog_on_a_slow_link_that_pauses_is_stale_by_age_and_is_no_failure() {
    let plane = ControlPlane::start().await;
    let clock = Clock::install(&plane).await;
    let proxy = Proxy::start(&plane).await;
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    proxy.inject(proxy::ANY, Fault::SlowLink);
    let scenario = async {
        flood(&plane, 12_000).await;
        goes_stale_and_stays_so(&server, "pods have not been confirmed for").await;
        within(300 * SECOND, "freshness", async || {
            (!server.snapshot().await.stale).then_some(())
        })
        .await;
    };
    clock.keeps_the_promise(&server, scenario).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_stalled_cache_hides_no_cordon() {
    let plane = small_cluster().await;
    let server = start_server(&plane).await;
    plane.relay().withhold(Withhold::WatchEvents);
    cordon(&plane).await;
    goes_stale_and_stays_so(&server, "cache is behind etcd").await;
    assert!(server.node("a").await.available);
    plane.relay().withhold(Withhold::Nothing);
    server.until_fresh().await;
    assert!(!server.node("a").await.available);
    assert_never_relisted(&server).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_stalled_cache_hides_no_deletion() {
    let plane = small_cluster().await;
    let server = start_server(&plane).await;
    plane.relay().withhold(Withhold::WatchEvents);
    plane.delete(&format!("{PODS}/p")).await;
    goes_stale_and_stays_so(&server, "pods have not been confirmed").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_first_list_that_is_old_is_not_served() {
    let plane = small_cluster().await;
    plane.relay().withhold(Withhold::WatchEvents);
    cordon(&plane).await;
    let server = Server::spawn(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    until("the cause", async || {
        let refusal = server.try_node("a").await.unwrap_err();
        assert_eq!(reason(&refusal), "NOT_SYNCED");
        refusal.message().contains("cache is behind etcd")
    })
    .await;
    plane.relay().withhold(Withhold::Nothing);
    assert!(!server.ready().await.node("a").await.available);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn without_progress_notifications_the_data_syncs_and_stays_fresh() {
    let plane = small_cluster().await;
    add_many_pods(&plane).await;
    plane.relay().withhold(Withhold::ProgressNotifications);
    plane.kubectl("create configmap raises-the-version").await;
    let proxy = Proxy::start(&plane).await;
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    stays_fresh(&server).await;
    assert!(!proxy.seen(&["/api/v1/pods?", "continue="]).is_empty());
    assert!(
        !server.process.log().contains("WARN"),
        "{}",
        server.process.log()
    );
    sees_a_cordon(&plane, &server).await;
    assert_never_relisted(&server).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn refusals_with_429_are_waited_out_and_cause_no_relist() {
    let (plane, proxy, server) = behind_proxy().await;
    proxy.inject(proxy::ANY, Fault::Throttle(30));
    sleep(LONG).await;
    sees_a_cordon(&plane, &server).await;
    server.until_fresh().await;

    proxy.inject(proxy::ANY, Fault::Status(429, "slow down"));
    until("the cause", async || {
        server
            .snapshot()
            .await
            .stale_cause
            .contains("429: slow down")
    })
    .await;
    let tries = proxy.seen(proxy::NODE_WATCH);
    assert!(tries[tries.len() - 1] - tries[tries.len() - 2] >= 2 * SECOND);
    proxy.heal();
    server.until_fresh().await;
    assert_never_relisted(&server).await;
    let failures = server
        .metric("nodeinfo_source_failures_total{kind=\"nodes\"}")
        .await;
    assert_eq!(failures, Some(0.0));
}

async fn syncs_and_stays_fresh_through(fault: Fault) {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(proxy::ANY, fault);
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    // The first confirmation is as old as the requests that it took.
    let first = server.snapshot().await.confirm_time;
    until("the second", async || {
        server.snapshot().await.confirm_time != first
    })
    .await;
    stays_fresh(&server).await;
    sees_a_cordon(&plane, &server).await;
    assert_never_relisted(&server).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn behind_a_proxy_that_buffers_whole_replies_the_data_stays_fresh() {
    syncs_and_stays_fresh_through(Fault::Buffer).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn with_6_s_of_latency_the_data_stays_fresh() {
    syncs_and_stays_fresh_through(Fault::Latency(6 * SECOND)).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_sick_api_server_of_two_behind_a_balancer_is_left() {
    let plane = ControlPlane::start().await;
    let clock = Clock::install(&plane).await;
    let second = plane.second_api_server().await;
    let proxy = Proxy::start(&plane).await;
    proxy.balance(&[&second]);
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    proxy.balance(&[&plane, &second]);
    second.relay().withhold(Withhold::Everything);
    let scenario = async {
        sleep(LONG).await;
        within(300 * SECOND, "freshness", async || {
            (!server.snapshot().await.stale).then_some(())
        })
        .await;
        plane.create(&node("a", Null)).await;
        until("the node", async || server.try_node("a").await.is_ok()).await;
    };
    clock.keeps_the_promise(&server, scenario).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_list_that_is_cut_short_is_read_again_in_compressed_pages() {
    let plane = small_cluster().await;
    add_many_pods(&plane).await;
    // Pages must work even when the API server's cache cannot reach their version.
    plane.relay().withhold(Withhold::ProgressNotifications);
    plane.kubectl("create configmap raises-the-version").await;
    let proxy = Proxy::start(&plane).await;
    let unpaged = &["/api/v1/pods?", "resourceVersion=0"];
    proxy.inject(unpaged, Fault::CutAfter(5000));
    let server = Server::spawn(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    until("readiness", async || server.is_ready().await).await;
    assert_eq!(server.metric("nodeinfo_pods").await, Some(1201.0));
    assert_eq!(proxy.seen(unpaged).len(), 1);
    assert!(proxy.seen(&["/api/v1/pods?", "limit=500", "gzip"]).len() >= 3);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_call_with_after_waits_for_the_callers_own_writes() {
    let (plane, proxy, server) = behind_proxy().await;
    let client = server.client();
    let read = async |nodes: &str, pods: &str| {
        let after = Some(api::ResourceVersions {
            nodes: nodes.into(),
            pods: pods.into(),
        });
        let request = api::GetNodeRequest {
            name: "a".into(),
            after,
            allow_stale: false,
        };
        client
            .get_node(request)
            .await
            .map(|reply| reply.node.unwrap())
    };
    let version = |object: serde_json::Value| {
        String::from(object["metadata"]["resourceVersion"].as_str().unwrap())
    };
    proxy.inject(&["watch=true"], Fault::Delay(SECOND));

    let written = version(cordon(&plane).await);
    assert!(!read(&written, "").await.unwrap().available);
    let written = version(
        plane
            .call("POST", PODS, &pod("q", "a", cpu("2"), Null))
            .await
            .unwrap(),
    );
    assert_eq!(
        read("", &written).await.unwrap().free.unwrap().cpu_millis,
        5000
    );

    let refusal = read("", "99999999").await.unwrap_err();
    assert_eq!(
        (refusal.code(), &*reason(&refusal)),
        (Code::Unavailable, "NOT_CAUGHT_UP")
    );
}

#[tokio::test]
async fn every_unary_call_takes_after() {
    let server = Server::start("--demo").await;
    let client = server.client();
    for (pods, expected) in [("7", "NOT_CAUGHT_UP"), ("seven", "INVALID_REQUEST")] {
        let after = Some(api::ResourceVersions {
            pods: pods.into(),
            nodes: String::new(),
        });
        macro_rules! refusal {
            ($method:ident, $request:ident) => {
                client
                    .$method(api::$request {
                        after: after.clone(),
                        ..Default::default()
                    })
                    .await
                    .unwrap_err()
            };
        }
        let refusals = [
            refusal!(get_available_nodes, GetAvailableNodesRequest),
            refusal!(get_node, GetNodeRequest),
            refusal!(list_nodes, ListNodesRequest),
            refusal!(list_node_groups, ListNodeGroupsRequest),
            refusal!(list_pods, ListPodsRequest),
            refusal!(get_cluster_statistics, GetClusterStatisticsRequest),
            refusal!(check_fit, CheckFitRequest),
        ];
        assert_eq!(refusals.each_ref().map(reason), [expected; 7]);
        assert!(
            refusals
                .iter()
                .all(|refusal| refusal.message().contains("after"))
        );
    }
}
