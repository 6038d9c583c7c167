//! Optional kinds, and API servers that speak only JSON.

use nodeinfo::api::{self, followed_kind::State, tenant_quota};
use serde_json::{Value::Null, json};

use crate::{
    faults::small_cluster,
    support::{
        SECOND,
        control_plane::ControlPlane,
        objects::*,
        process::{nodeinfo, run},
        proxy::{self, Fault, Proxy},
        server::Server,
        until,
    },
};

const QUOTAS: &str = "tenantresourcequotas";

/// Waits for the kind's state and count, all the while ready and fresh, and returns the totals.
async fn quotas_reach(server: &Server, state: State, count: i32) -> api::TenantQuota {
    until(&format!("{state:?} with {count}"), async || {
        let statistics = server.statistics().await;
        assert!(server.is_ready().await && !statistics.snapshot.unwrap().stale);
        let kind = statistics
            .kinds
            .iter()
            .find(|kind| kind.name == QUOTAS)
            .unwrap();
        kind.state() == state && statistics.tenant_quota.unwrap().quota_count == count
    })
    .await;
    server.statistics().await.tenant_quota.unwrap()
}

async fn create_quota(plane: &ControlPlane, name: &str) {
    let quota = json!({
        "apiVersion": "gems.kubegems.io/v1beta1",
        "kind": "TenantResourceQuota",
        "metadata": { "name": name },
        "spec": { "hard": { "limits.cpu": 2, "requests.memory": "1Ki" } },
    });
    plane
        .kubectl_with(&["create", "-f", "-"], &quota.to_string())
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_absent_kind_is_picked_up_when_installed_and_dropped_when_removed() {
    let plane = ControlPlane::start().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    let totals = quotas_reach(&server, State::NotInstalled, 0).await;
    assert_eq!(totals.state(), tenant_quota::State::NotInstalled);

    plane.kubectl("apply -f tests/data/quota-crd.yaml").await;
    assert_eq!(
        quotas_reach(&server, State::Current, 0).await.state(),
        tenant_quota::State::Ok
    );
    create_quota(&plane, "a").await;
    let totals = quotas_reach(&server, State::Current, 1).await;
    assert_eq!(
        (totals.limits["cpu"], totals.requests["memory"]),
        (2000, 1024)
    );
    assert_eq!(server.list_count(QUOTAS).await, 1.0);

    plane.kubectl("delete -f tests/data/quota-crd.yaml").await;
    quotas_reach(&server, State::NotInstalled, 0).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_forbidden_kind_is_picked_up_when_allowed_even_if_it_may_only_be_listed() {
    let plane = ControlPlane::start().await;
    plane.kubectl("apply -f tests/data/quota-crd.yaml").await;
    plane
        .kubectl("wait --for=condition=Established -f tests/data/quota-crd.yaml")
        .await;
    create_quota(&plane, "a").await;
    plane
        .account("nodeinfo", "--verb=list,watch --resource=nodes,pods")
        .await;
    let kubeconfig = plane.kubeconfig(
        &plane.url,
        json!({ "token": plane.token("nodeinfo").await }),
    );
    let server = Server::start(&format!("--kubeconfig={kubeconfig}")).await;
    assert_eq!(
        quotas_reach(&server, State::Forbidden, 0).await.state(),
        tenant_quota::State::Forbidden
    );

    plane
        .kubectl(&format!(
            "create clusterrole quotas --verb=list --resource={QUOTAS}"
        ))
        .await;
    plane.kubectl("create clusterrolebinding quotas --clusterrole=quotas --serviceaccount=default:nodeinfo").await;
    quotas_reach(&server, State::Current, 1).await;
    create_quota(&plane, "b").await;
    quotas_reach(&server, State::Current, 2).await;
    assert_eq!(server.list_count(QUOTAS).await, 1.0);

    plane.kubectl("delete clusterrolebinding quotas").await;
    quotas_reach(&server, State::Forbidden, 0).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_failing_kind_says_why_and_affects_nothing_else() {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(&[QUOTAS], Fault::Status(500, "the webhook is down"));
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    assert_eq!(
        quotas_reach(&server, State::Failing, 0).await.state(),
        tenant_quota::State::Unavailable
    );
    let kinds = server.statistics().await.kinds;
    assert!(
        kinds
            .iter()
            .any(|kind| kind.cause.contains("the webhook is down"))
    );
    assert_eq!(
        (&*kinds[0].name, kinds[0].state()),
        ("nodes", State::Current)
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn json_in_place_of_protobuf_gives_the_same_answers() {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(proxy::ANY, Fault::JsonOnly);
    let json = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    let protobuf = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    plane
        .create(&node("b", tainted(&[("t", "v", "NoSchedule")])))
        .await;
    plane.create(&pod("q", "b", gpus(1), Null)).await;
    plane.delete("/api/v1/namespaces/default/pods/p").await;
    until("the same nodes", async || {
        let nodes = json.nodes(api::NodeView::Full).await;
        nodes.len() == 2
            && nodes[0].container_count == 0
            && nodes == protobuf.nodes(api::NodeView::Full).await
    })
    .await;
    assert_eq!(json.list_count("pods").await, 1.0);
    assert_eq!(proxy.seen(&["nodeinfo/0."]).len(), proxy.seen(&[]).len());
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn with_rights_to_nodes_and_pods_alone_a_fit_names_what_it_could_not_check() {
    let plane = ControlPlane::start().await;
    plane.create(&node("a", Null)).await;
    plane
        .account("narrow", "--verb=list,watch --resource=nodes,pods")
        .await;
    let kubeconfig = plane.kubeconfig(&plane.url, json!({ "token": plane.token("narrow").await }));
    let server = Server::start(&format!("--kubeconfig={kubeconfig}")).await;
    server.until_synced().await;
    let reply = server.fit(&pod("new", "", cpu("1"), Null), &[]).await;
    assert_eq!(
        (reply.verdict(), reply.replicas),
        (api::check_fit_response::Verdict::Uncertain, 8)
    );
    assert_eq!(
        reply.unchecked,
        [
            "limitranges",
            "namespaces",
            "priorityclasses",
            "resourcequotas"
        ]
        .map(|kind| format!("{kind}: the server may not list them"))
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn fit_without_a_server_waits_for_a_kind_that_is_slow_to_list() {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    proxy.inject(
        &["/limitranges?", "resourceVersionMatch"],
        Fault::Delay(SECOND),
    );
    let printed = run(
        nodeinfo().args(["fit", "--cpu=1", "--kubeconfig", &proxy.kubeconfig]),
        "",
    )
    .await
    .ok();
    assert!(printed.starts_with("Fits: "), "{printed}");
}
