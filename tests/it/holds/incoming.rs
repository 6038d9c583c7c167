//! Unbound pods, and which of them take room.

use nodeinfo::api::check_fit_response::Verdict;
use serde_json::{Value, Value::Null, json};

use super::*;
use crate::{fit::wanting, support::objects::*};

fn unbound(name: &str, cpus: &str, changes: Value) -> Value {
    pod(name, "", cpu(cpus), changes)
}

fn pinned() -> Value {
    json!({ "spec": { "nodeSelector": { HOSTNAME: "host-of-a" } } })
}

fn node_a() -> Value {
    node("a", labelled(json!({ HOSTNAME: "host-of-a" })))
}

#[tokio::test]
async fn a_pod_that_can_go_on_one_node_only_is_incoming_unless_it_has_to_wait() {
    let by_name = |names: Value| {
        let terms = json!({ "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": names }] }] });
        json!({ "spec": { "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } } } })
    };
    let refused = json!({ "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }] } });
    for (changes, incoming) in [
        (pinned(), 2),
        (by_name(json!(["a"])), 2),
        (json!({ "status": { "nominatedNodeName": "a" } }), 2),
        (
            merged(pinned(), json!({ "status": { "nominatedNodeName": "a" } })),
            2,
        ),
        (
            merged(
                pinned(),
                json!({ "spec": { "schedulingGates": [{ "name": "wait" }] } }),
            ),
            0,
        ),
        (merged(pinned(), refused), 0),
        (by_name(json!(["b"])), 0),
        (
            merged(
                pinned(),
                json!({ "spec": { "containers": [{ "resources": cpu("9") }] } }),
            ),
            0,
        ),
        (Null, 0),
    ] {
        let server = Server::of(&[node_a(), unbound("p", "2", changes.clone())], "").await;
        assert_eq!(
            cpus(&server, "a").await,
            (8 - incoming, incoming),
            "{changes}"
        );
        assert_eq!(
            server.fit(&wanting(cpu("1")), &[]).await.replicas,
            8 - incoming,
            "{changes}"
        );
        let total = server.statistics().await.all.unwrap().incoming;
        assert_eq!(
            total.map(|amounts| amounts.cpu_millis),
            (incoming > 0).then_some(2000)
        );
    }
}

#[tokio::test]
async fn a_nominated_pod_is_incoming_but_keeps_no_room_from_a_higher_priority() {
    let nominated = unbound(
        "p",
        "8",
        json!({ "spec": { "priority": -1 }, "status": { "nominatedNodeName": "a" } }),
    );
    let server = Server::of(&[node_a(), nominated], "").await;
    assert_eq!(cpus(&server, "a").await, (0, 8));
    assert_eq!(
        server.fit(&wanting(cpu("8")), &[]).await.verdict(),
        Verdict::Fits
    );
}

#[tokio::test]
async fn a_fit_says_when_unjudged_pods_could_take_its_room() {
    let elsewhere = json!({ "spec": { "nodeSelector": { "disk": "ssd" } } });
    for (nodes, waiting, verdict) in [
        (1, unbound("p", "4", Null), Verdict::Uncertain),
        (1, unbound("p", "2", Null), Verdict::Fits),
        (1, unbound("p", "9", Null), Verdict::Fits),
        (1, unbound("p", "4", elsewhere), Verdict::Fits),
        (2, unbound("p", "4", Null), Verdict::Fits),
    ] {
        let mut objects: Vec<_> = (0..nodes)
            .map(|index| node(&format!("n{index}"), Null))
            .collect();
        objects.push(waiting.clone());
        let reply = Server::of(&objects, "")
            .await
            .fit(&wanting(cpu("6")), &[])
            .await;
        assert_eq!(reply.verdict(), verdict, "{nodes} nodes and {waiting}");
    }
}

#[tokio::test]
async fn devices_are_incoming_until_their_claim_is_seen_allocated() {
    let slice = device_slice(
        "gpu.io",
        "a",
        json!({ "nodeName": "a", "devices": [{ "name": "one" }, { "name": "two" }] }),
    );
    let waiting = object(
        RESOURCE_API,
        "ResourceClaim",
        "default/own",
        json!({ "spec": asking_for("gpu", Null) }),
    );
    let claiming =
        json!({ "spec": { "resourceClaims": [{ "name": "own", "resourceClaimName": "own" }] } });
    let bound = pod("p", "a", Null, claiming.clone());
    for (pod, claim, incoming) in [
        (
            merged(unbound("p", "0", claiming), pinned()),
            waiting.clone(),
            1,
        ),
        (bound.clone(), waiting, 1),
        (bound, claim_holding("default/own", &slice, "one", Null), 0),
    ] {
        let server = Server::of(
            &[
                node_a(),
                device_class("gpu", "true"),
                slice.clone(),
                pod,
                claim,
            ],
            "",
        )
        .await;
        let node = server.node("a").await;
        let devices = |amounts: Option<api::Resources>| {
            amounts
                .unwrap_or_default()
                .extended
                .into_values()
                .sum::<i64>()
        };
        assert_eq!((devices(node.free), devices(node.incoming)), (1, incoming));
        assert!(
            server
                .cli("fit --device=gpu=1")
                .await
                .ok()
                .contains("room for 1 copy")
        );
    }
}
