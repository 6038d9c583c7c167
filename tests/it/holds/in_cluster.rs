//! Holds as Leases in a real API server.

use serde_json::{Value, Value::Null, json};
use tonic::Code;

use super::*;
use crate::{
    access::with_token,
    support::{
        eventually,
        objects::*,
        proxy::{Fault, Proxy},
        server::reason,
        until,
    },
};

async fn one_node() -> ControlPlane {
    let plane = ControlPlane::start().await;
    plane.create(&node("a", Null)).await;
    plane
}

fn pod_for(hold: &api::Hold, name: &str, cpus: &str) -> Value {
    hold.pin(&pod(name, "", cpu(cpus), Null), &hold.placement[0])
        .unwrap()
}

async fn until_cpus(server: &Server, expected: (i64, i64)) {
    until(&format!("{expected:?}"), async || {
        cpus(server, "a").await == expected
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn replicas_share_a_hold_and_each_pod_takes_over_its_share_once() {
    let mut plane = one_node().await;
    let one = replica(&plane.admin_kubeconfig()).await;
    let request = lasting(300, hold_request(&job(2, template(cpu("3"))), "job-1"));
    let held = one
        .client()
        .create_hold(request.clone())
        .await
        .unwrap()
        .hold
        .unwrap();
    drop(one);
    let other = replica(&plane.admin_kubeconfig()).await;
    assert_eq!(
        other
            .client()
            .create_hold(request.clone())
            .await
            .unwrap()
            .hold
            .unwrap(),
        held
    );

    let first = pod_for(&held, "first", "3");
    plane.create(&first).await;
    let unfilled = async || {
        other
            .client()
            .list_holds(Default::default())
            .await
            .unwrap()
            .holds[0]
            .unfilled_count
    };
    until("the pod", async || unfilled().await == 1).await;
    assert_eq!(cpus(&other, "a").await, (2, 6));
    plane.start_scheduler().await;
    until_cpus(&other, (2, 3)).await;
    assert_eq!(
        other
            .client()
            .create_hold(request)
            .await
            .unwrap()
            .hold
            .unwrap()
            .id,
        held.id
    );
    plane.delete(&path(&first)).await;
    until_cpus(&other, (5, 3)).await;

    // A smaller pod cannot stand for a share.
    plane.create(&pod_for(&held, "small", "1")).await;
    until_cpus(&other, (4, 3)).await;
    release(&other, &held).await;
    assert_eq!(
        (cpus(&other, "a").await, leases(&plane).await),
        ((7, 0), Vec::new())
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_replica_that_has_not_seen_a_holds_pods_keeps_its_room() {
    let plane = one_node().await;
    let proxy = Proxy::start(&plane).await;
    let prompt = replica(&plane.admin_kubeconfig()).await;
    proxy.inject(&["/pods", "watch=true"], Fault::Buffer);
    let lagging = replica(&proxy.kubeconfig).await;
    let held = hold(&prompt, &job(1, template(cpu("8")))).await.unwrap();
    until_cpus(&lagging, (0, 8)).await;
    plane.create(&pod_for(&held, "p", "8")).await;
    release(&prompt, &held).await;
    until("the pod", async || {
        assert_eq!(cpus(&lagging, "a").await.0, 0);
        lagging.statistics().await.pending.unwrap().pod_count == 1
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn any_replica_removes_an_expired_hold_and_one_that_cannot_be_read_frees_nothing() {
    let plane = one_node().await;
    let plain = job(1, template(cpu("1")));
    let maker = replica(&plane.admin_kubeconfig()).await;
    let server = replica(&plane.admin_kubeconfig()).await;
    maker
        .client()
        .create_hold(lasting(2, hold_request(&plain, "")))
        .await
        .unwrap();
    drop(maker);
    until("its removal", async || leases(&plane).await.is_empty()).await;
    until_cpus(&server, (8, 0)).await;

    let lease = |name: &str, fields| {
        object(
            "coordination.k8s.io/v1",
            "Lease",
            &format!("{HOLD_NAMESPACE}/{name}"),
            fields,
        )
    };
    plane
        .create(&lease(
            "leader",
            json!({ "spec": { "leaseDurationSeconds": 1 } }),
        ))
        .await;
    let too_long_for_a_label = "later".repeat(14);
    let metadata = json!({ "labels": { "nodeinfo-hold": "later" }, "annotations": { "nodeinfo-hold": r#"{"version":9}"# } });
    plane
        .create(&lease(
            &too_long_for_a_label,
            json!({ "metadata": metadata, "spec": { "leaseDurationSeconds": 4 } }),
        ))
        .await;
    until("staleness", async || {
        server
            .snapshot()
            .await
            .stale_cause
            .contains("a hold cannot be read")
    })
    .await;
    assert_eq!(
        reason(
            &server
                .client()
                .create_hold(hold_request(&plain, ""))
                .await
                .unwrap_err()
        ),
        "TOO_STALE"
    );
    server.until_fresh().await;
    assert_eq!(leases(&plane).await[0]["metadata"]["name"], "leader");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_retry_keeps_a_hold_whose_pod_is_gated_and_an_edited_lease_leaks_nothing() {
    let plane = one_node().await;
    let server = replica(&plane.admin_kubeconfig()).await;
    let request = lasting(8, hold_request(&job(1, template(cpu("8"))), "job-1"));
    let create = async || {
        server
            .client()
            .create_hold(request.clone())
            .await
            .unwrap()
            .hold
    };
    let held = create().await.unwrap();
    let gate = json!({ "spec": { "schedulingGates": [{ "name": "example.com/gate" }] } });
    plane
        .create(&merged(pod_for(&held, "gated", "8"), gate))
        .await;
    // With it, the hold's pod would no longer bind.
    let intruder = pod("intruder", "a", cpu("1"), Null);
    plane.create(&intruder).await;
    until("the intruder", async || {
        server.node("a").await.requested.unwrap().cpu_millis == 1000
    })
    .await;
    assert_eq!(create().await.as_ref(), Some(&held));

    let name = held.id.split_once('.').unwrap().0;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{HOLD_NAMESPACE}/leases/{name}");
    plane
        .patch(&lease, json!({ "spec": { "holderIdentity": "" } }))
        .await;
    until_cpus(&server, (7, 0)).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn without_its_store_no_hold_is_granted() {
    let mut plane = one_node().await;
    let request = hold_request(&job(1, template(cpu("1"))), "");
    let refusal = async |server: &Server| {
        server
            .client()
            .create_hold(request.clone())
            .await
            .unwrap_err()
    };
    let without = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    assert_eq!(refusal(&without).await.code(), Code::FailedPrecondition);

    plane
        .account("reader", "--verb=list,watch --resource=nodes,pods,leases")
        .await;
    let token = json!({ "token": plane.token("reader").await });
    let read_only = replica(&plane.kubeconfig(&plane.url, token)).await;
    let error = refusal(&read_only).await;
    assert!(
        reason(&error) == "HOLD_STORE_UNAVAILABLE" && error.message().contains("403"),
        "{error}"
    );

    let server = replica(&plane.admin_kubeconfig()).await;
    plane.api_server = None;
    assert_eq!(refusal(&server).await.code(), Code::Unavailable);
    eventually("staleness", async || {
        (reason(&refusal(&server).await) == "TOO_STALE").then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn only_a_user_who_may_create_pods_holds_room_and_nothing_private_is_stored() {
    let plane = one_node().await;
    plane
        .account("executor", "--verb=list,create --resource=nodes,pods")
        .await;
    plane
        .account("viewer", "--verb=list --resource=nodes,pods")
        .await;
    let flags = format!(
        "--kubeconfig={} --hold-namespace={HOLD_NAMESPACE} --auth=token",
        plane.admin_kubeconfig()
    );
    let server = Server::start(&flags).await;
    let executor = with_token(&server, &plane.token("executor").await);
    let viewer = with_token(&server, &plane.token("viewer").await);

    let container = json!({ "name": "SECRET-name", "image": "SECRET", "args": ["SECRET"], "env": [{ "name": "KEY", "value": "SECRET" }] });
    let private = json!({ "metadata": { "annotations": { "key": "SECRET" } }, "spec": { "containers": [container] } });
    let request = hold_request(&job(1, private), "SECRET");
    assert_eq!(
        viewer
            .create_hold(request.clone())
            .await
            .unwrap_err()
            .code(),
        Code::PermissionDenied
    );
    let held = executor.create_hold(request).await.unwrap().hold.unwrap();
    assert_eq!(held.owner, "system:serviceaccount:default:executor");
    let stored = Value::from(leases(&plane).await).to_string();
    assert!(
        stored.contains(&held.id) && !stored.contains("SECRET"),
        "{stored}"
    );

    let delete = api::DeleteHoldRequest {
        id: held.id.clone(),
    };
    assert_eq!(
        viewer.delete_hold(delete.clone()).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    assert_eq!(
        viewer.list_holds(Default::default()).await.unwrap().holds,
        [held]
    );
    executor.delete_hold(delete).await.unwrap();
}
