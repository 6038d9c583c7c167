//! The promises of docs/guarantees.md about an API server that misbehaves. Each test is named for one.

use std::fs;

use nodeinfo::api::{self, unavailable_reason::Kind};
use serde_json::{Value::Null, json};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{
    SECOND,
    control_plane::ControlPlane,
    eventually,
    objects::*,
    process::Signal,
    proxy::{self, Fault, Proxy},
    server::{Server, names, reason},
    until, within,
};

/// Node `a`, with a pod that takes 1 of its 8 CPUs.
pub async fn small_cluster() -> ControlPlane {
    let plane = ControlPlane::start_with_relay().await;
    plane.create(&node("a", Null)).await;
    plane.create(&pod("p", "a", cpu("1"), Null)).await;
    plane
}

pub async fn behind_proxy() -> (ControlPlane, Proxy, Server) {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    (plane, proxy, server)
}

async fn stale_because(server: &Server, cause: &str) {
    until(cause, async || {
        server.snapshot().await.stale_cause.contains(cause)
    })
    .await;
    until("the log", async || server.process.log().contains(cause)).await;
}

async fn stale_within(limit: u32, server: &Server) {
    within(limit * SECOND, "staleness", async || {
        server.snapshot().await.stale.then_some(())
    })
    .await;
}

async fn refused_because(server: &Server, expected: &str, cause: &str) {
    let refusal = async || server.client().list_nodes(Default::default()).await.err();
    let error = eventually(cause, async || {
        refusal()
            .await
            .filter(|error| error.message().contains(cause))
    })
    .await;
    assert_eq!(
        (error.code(), &*reason(&error)),
        (Code::Unavailable, expected)
    );
    assert_eq!(
        (
            server.admin("/readyz").await.0,
            server.admin("/livez").await.0
        ),
        (503, 200)
    );
    until("NOT_SERVING", async || {
        health(server).await == ServingStatus::NotServing
    })
    .await;
    until("the log", async || server.process.log().contains(cause)).await;
}

async fn health(server: &Server) -> ServingStatus {
    HealthClient::new(server.endpoint().connect_lazy())
        .check(HealthCheckRequest::default())
        .await
        .unwrap()
        .get_ref()
        .status()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn nothing_is_served_until_an_api_server_that_is_down_at_start_comes_up() {
    let mut plane = ControlPlane::prepare().await;
    let server = Server::spawn(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    refused_because(&server, "NOT_SYNCED", "Connection refused").await;
    assert_eq!(
        server.try_node("a").await.unwrap_err().code(),
        Code::Unavailable
    );
    assert_eq!(server.metric("nodeinfo_pods").await, None);
    plane.start_etcd();
    plane.start_api_server().await;
    until("SERVING", async || {
        health(&server).await == ServingStatus::Serving
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_forbidden_list_is_never_an_empty_cluster() {
    let plane = small_cluster().await;
    for (allowed, forbidden, scope) in [
        ("nodes", "pods", " in all namespaces"),
        ("pods", "nodes", ""),
    ] {
        plane
            .account(allowed, &format!("--verb=list,watch --resource={allowed}"))
            .await;
        let kubeconfig =
            plane.kubeconfig(&plane.url, json!({ "token": plane.token(allowed).await }));
        let server = Server::spawn(&format!("--kubeconfig={kubeconfig}")).await;
        refused_because(
            &server,
            "NOT_SYNCED",
            &format!("answered 403: {forbidden} must be listable and watchable{scope} by User"),
        )
        .await;
        plane.kubectl(&format!("create clusterrolebinding all-{allowed} --clusterrole=cluster-admin --serviceaccount=default:{allowed}")).await;
        assert_eq!(
            server
                .ready()
                .await
                .node("a")
                .await
                .free
                .unwrap()
                .cpu_millis,
            7000
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_killed_api_server_is_stale_at_once_then_refused_then_relisted() {
    let mut plane = small_cluster().await;
    let server = Server::start(&format!(
        "--kubeconfig={} --max-staleness=15s",
        plane.admin_kubeconfig()
    ))
    .await;
    let watch = async |allow_stale| {
        let request = api::WatchNodeGroupsRequest {
            allow_stale,
            groups: vec!["none".into()],
        };
        server
            .stock()
            .watch_node_groups(request)
            .await
            .unwrap()
            .into_inner()
    };
    let mut strict = watch(false).await;
    let mut lenient = watch(true).await;
    plane.api_server = None;
    stale_within(1, &server).await;
    while !strict
        .message()
        .await
        .unwrap()
        .unwrap()
        .snapshot
        .unwrap()
        .stale
    {}

    refused_because(&server, "TOO_STALE", "Connection refused").await;
    let ended = loop {
        if let Err(error) = strict.message().await {
            break error;
        }
    };
    assert_eq!(reason(&ended), "TOO_STALE");
    assert_eq!(server.node("a").await.name, "a");

    plane.start_api_server().await;
    for stale in [true, false] {
        while lenient
            .message()
            .await
            .unwrap()
            .unwrap()
            .snapshot
            .unwrap()
            .stale
            != stale
        {}
    }
    assert!(server.list_count("nodes").await >= 2.0 && server.list_count("pods").await >= 2.0);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_frozen_api_server_or_a_frozen_or_dead_etcd_is_stale_within_30_s() {
    let mut plane = small_cluster().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    for frozen in [&plane.api_server, &plane.etcd].into_iter().flatten() {
        frozen.signal(Signal::STOP);
        stale_within(30, &server).await;
        frozen.signal(Signal::CONT);
        server.until_fresh().await;
    }
    plane.etcd = None;
    stale_within(30, &server).await;
    plane.start_etcd();
    server.until_fresh().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_restored_etcd_is_listed_afresh() {
    let mut plane = small_cluster().await;
    let restart_with = async |plane: &mut ControlPlane, from, to| {
        // etcd commits to disk in batches.
        tokio::time::sleep(SECOND).await;
        plane.stop_and_copy(from, to).await;
        plane.start_etcd();
        plane.start_api_server().await;
    };
    restart_with(&mut plane, "etcd", "backup").await;
    for index in 0..200 {
        plane.create(&node(&format!("later{index}"), Null)).await;
    }
    plane.delete("/api/v1/namespaces/default/pods/p").await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;

    restart_with(&mut plane, "backup", "etcd").await;
    server.until_fresh().await;
    assert!(server.process.log().contains("etcd was restored"));
    assert_eq!(names(&server.nodes(api::NodeView::Basic).await), ["a"]);
    assert_eq!(server.node("a").await.free.unwrap().cpu_millis, 7000);
    plane.create(&node("b", Null)).await;
    eventually("a write after the restore", async || {
        server.try_node("b").await.ok()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_quiet_cluster_stays_fresh_with_no_relist_and_a_silent_watch_does_not() {
    let (plane, proxy, server) = behind_proxy().await;
    until("several renewals", async || {
        assert!(!server.snapshot().await.stale);
        proxy.seen(proxy::NODE_WATCH).len() >= 3
    })
    .await;
    proxy.inject(proxy::NODE_WATCH, Fault::Silence);
    plane.create(&node("b", Null)).await;
    stale_within(30, &server).await;
    proxy.heal();
    server.until_fresh().await;
    assert_eq!(
        (
            server.node("b").await.available,
            server.list_count("nodes").await
        ),
        (true, 1.0)
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_expired_version_is_relisted_and_only_the_real_differences_are_streamed() {
    let (plane, proxy, server) = behind_proxy().await;
    let mut stream = server
        .stock()
        .watch_nodes(api::WatchNodesRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut next_change = async || loop {
        let message = stream.message().await.unwrap().unwrap();
        if !message.upserted.is_empty() || !message.removed.is_empty() {
            let free = message
                .upserted
                .into_iter()
                .map(|node| format!("{}={}", node.name, node.free.unwrap().cpu_millis));
            break free.chain(message.removed).collect::<Vec<_>>();
        }
    };
    assert_eq!(next_change().await, ["a=7000"]);
    plane.create(&node("b", Null)).await;
    assert_eq!(next_change().await, ["b=8000"]);
    for (watch, fault, path, change) in [
        (
            proxy::NODE_WATCH,
            proxy::gone_frame(),
            "/api/v1/nodes/b",
            "b",
        ),
        (
            proxy::POD_WATCH,
            Fault::Status(410, "too old resource version"),
            "/api/v1/namespaces/default/pods/p",
            "a=8000",
        ),
    ] {
        proxy.inject(watch, fault);
        proxy.cut_connections();
        stale_because(&server, "answered 410").await;
        // With every watch refused, only a list can bring this.
        plane.delete(path).await;
        assert_eq!(next_change().await, [change]);
        proxy.heal();
        server.until_fresh().await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_version_that_the_api_server_does_not_have_is_never_asked_for_again() {
    let (plane, proxy, server) = behind_proxy().await;
    for index in 0..520 {
        plane.create(&node(&format!("n{index}"), Null)).await;
    }
    proxy.inject(
        &["/api/v1/nodes?", "resourceVersion="],
        Fault::Status(504, "Too large resource version: 9, current: 1"),
    );
    proxy.cut_connections();
    until("a paged list", async || {
        server.list_count("nodes").await >= 2.0
    })
    .await;
    assert!(
        !proxy
            .seen(&["/api/v1/nodes?", "limit=500", "continue="])
            .is_empty()
    );
    assert_eq!(server.statistics().await.counts.unwrap().total, 521);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn errors_are_retried_with_backoff_and_their_cause_is_shown_as_plain_text() {
    let (_plane, proxy, server) = behind_proxy().await;
    let cases = [
        (
            Fault::Status(500, "etcdserver: leader changed"),
            "500: etcdserver: leader changed",
        ),
        (Fault::Html(502), "502: <html>\\n<h1>Bad \\u{1b}[31mGateway"),
        (Fault::Html(200), "neither protobuf nor JSON: <html>"),
        (Fault::Body(vec![0xff; 8]), "claims 4294967295 bytes"),
    ];
    for (fault, cause) in cases {
        let before = proxy.seen(proxy::NODE_WATCH).len();
        proxy.inject(proxy::NODE_WATCH, fault);
        proxy.cut_connections();
        stale_because(&server, cause).await;
        let tries = eventually("retries", async || {
            Some(proxy.seen(proxy::NODE_WATCH).split_off(before)).filter(|seen| seen.len() > 3)
        })
        .await;
        let least = SECOND * 2 / 5;
        assert!(tries[3] - tries[2] >= least, "{cause}: {tries:?}");
        proxy.heal();
        server.until_fresh().await;
    }
    assert!(!server.process.log().contains('\x1b'));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_list_or_a_frame_that_is_cut_short_is_never_applied() {
    let plane = small_cluster().await;
    for index in 0..20 {
        plane
            .create(&pod(&format!("q{index}"), "a", cpu("100m"), Null))
            .await;
    }
    let proxy = Proxy::start(&plane).await;
    proxy.inject(&["/api/v1/pods?"], Fault::CutAfter(5000));
    let server = Server::spawn(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    refused_because(&server, "NOT_SYNCED", "connection to the API server failed").await;
    proxy.heal();
    let server = server.ready().await;
    assert_eq!(server.node("a").await.free.unwrap().cpu_millis, 5000);

    proxy.inject(proxy::POD_WATCH, Fault::CutAfter(100));
    plane.create(&pod("r", "a", cpu("1"), Null)).await;
    stale_because(&server, "connection to the API server failed").await;
    assert_eq!(server.node("a").await.free.unwrap().cpu_millis, 5000);
    proxy.heal();
    server.until_fresh().await;
    assert_eq!(server.node("a").await.free.unwrap().cpu_millis, 4000);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_object_that_cannot_be_decoded_stops_no_sync_and_frees_no_room() {
    let plane = small_cluster().await;
    plane.create(&node("b", Null)).await;
    plane
        .create(&node("odd", offering(json!({ "cpu": "1234m" }))))
        .await;
    plane.create(&pod("listed", "a", cpu("1234m"), Null)).await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(proxy::ANY, Fault::Replace(b"1234m", b"12\xff4m"));
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    plane.create(&pod("watched", "a", cpu("1234m"), Null)).await;
    until("all three", async || {
        server.snapshot().await.unreadable_objects == 3
    })
    .await;

    let a = server.node("a").await;
    assert_eq!((a.unreadable_pods, a.free), (2, Some(Default::default())));
    assert_eq!(
        server.node("odd").await.unavailable_reasons[0].kind(),
        Kind::Unreadable
    );
    let fit = server.fit(&pod("new", "", cpu("1"), Null), &[]).await;
    assert_eq!(
        (
            fit.replicas,
            fit.rejections[0].kind(),
            fit.rejections[0].node_count
        ),
        (8, api::rejection::Kind::Unreadable, 2)
    );
    assert!(server.process.log().contains("\"listed\""));

    for name in ["listed", "watched"] {
        plane
            .delete(&format!("/api/v1/namespaces/default/pods/{name}"))
            .await;
    }
    until("the room", async || {
        server.node("a").await.free.unwrap().cpu_millis == 7000
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_rotated_token_is_picked_up_after_a_401() {
    let plane = small_cluster().await;
    plane
        .account("old", "--verb=list,watch --resource=nodes,pods")
        .await;
    fs::write(plane.path("token"), plane.token("old").await).unwrap();
    let kubeconfig = plane.kubeconfig(&plane.url, json!({ "tokenFile": plane.path("token") }));
    let server = Server::start(&format!("--kubeconfig={kubeconfig}")).await;
    plane.kubectl("delete serviceaccount old").await;
    stale_because(&server, "401: Unauthorized").await;
    fs::write(plane.path("token"), "admin").unwrap();
    within(30 * SECOND, "freshness", async || {
        (!server.snapshot().await.stale).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_rules_follow_the_version_that_the_api_server_emulates_even_if_no_watch_breaks() {
    let (_plane, proxy, server) = behind_proxy().await;
    let needs_a_declared_feature =
        json!({ "containers": [{}], "hostNetwork": true, "hostUsers": false });
    let unchecked = async || {
        server
            .fit(&needs_a_declared_feature, &[])
            .await
            .unchecked
            .len()
    };
    server.until_synced().await;
    assert_eq!(unchecked().await, 0);
    let emulating_1_36 = Fault::Replace(br#""emulationMinor": "34""#, br#""emulationMinor": "36""#);
    proxy.inject(&["/version"], emulating_1_36);
    until("a relist", async || server.list_count("pods").await == 2.0).await;
    until("the new rule", async || unchecked().await == 1).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_long_list_logs_its_progress() {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(proxy::POD_LIST, Fault::Delay(3 * SECOND));
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    assert!(server.process.log().contains("still listing pods count=1"));
}
