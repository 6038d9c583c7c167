//! CheckFit, beyond the recorded cases.

use nodeinfo::api::{self, check_fit_request::Candidate, rejection::Kind};
use serde_json::{Value, Value::Null, json};
use tonic::Code;

use crate::support::{objects::*, server::Server};

const GPU: &str = "nvidia.com/gpu";

pub fn wanting(resources: Value) -> Value {
    pod("new", "", resources, Null)
}

pub fn rejections(reply: &api::CheckFitResponse) -> Vec<(Kind, &str, i32)> {
    reply
        .rejections
        .iter()
        .map(|rejection| (rejection.kind(), &*rejection.subject, rejection.node_count))
        .collect()
}

#[tokio::test]
async fn room_on_two_nodes_does_not_add_up_to_room_on_one() {
    let eight = || offering(json!({ GPU: 8 }));
    let objects = [
        node("a", eight()),
        node("b", eight()),
        pod("p", "a", gpus(4), Null),
        pod("q", "b", gpus(4), Null),
    ];
    let server = Server::of(&objects, "").await;
    let reply = server.fit(&wanting(gpus(8)), &[]).await;
    assert_eq!((reply.replicas, reply.replicas_if_empty), (0, 2));
    assert_eq!(
        reply.rejections[0].examples[0],
        api::RejectionExample {
            node: "a".into(),
            requested: 8,
            free: 4,
            allocatable: 8
        }
    );
    assert_eq!(
        server.fit(&wanting(gpus(9)), &[]).await.replicas_if_empty,
        0
    );
}

#[tokio::test]
async fn slots_lost_devices_and_unusual_devices_count_like_any_resource() {
    let objects = [
        node("slots", offering(json!({ "pods": 1 }))),
        pod("p", "slots", Null, Null),
        node("lost", offering(json!({ GPU: 0 }))),
        pod("q", "lost", gpus(1), Null),
        node("mig", offering(json!({ "nvidia.com/mig-1g.5gb": 7 }))),
    ];
    let server = Server::of(&objects, "").await;
    assert_eq!(
        rejections(&server.fit(&wanting(cpu("1")), &["slots"]).await),
        [(Kind::InsufficientResource, "pods", 1)]
    );
    assert_eq!(server.fit(&wanting(cpu("1")), &["lost"]).await.replicas, 8);
    assert_eq!(
        server
            .fit(
                &wanting(json!({ "limits": { "nvidia.com/mig-1g.5gb": 2 } })),
                &[]
            )
            .await
            .replicas,
        3
    );
}

#[tokio::test]
async fn thousands_of_nodes_short_of_cpu_are_one_rejection() {
    let objects: Vec<_> = (0..5000)
        .map(|index| node(&format!("n{index}"), Null))
        .collect();
    let reply = Server::of(&objects, "")
        .await
        .fit(&wanting(cpu("9")), &[])
        .await;
    assert_eq!(
        rejections(&reply),
        [(Kind::InsufficientResource, "cpu", 5000)]
    );
    assert_eq!(
        reply.rejections[0]
            .examples
            .iter()
            .map(|each| (each.requested, each.free))
            .collect::<Vec<_>>(),
        [(9000, 8000); 3]
    );
}

#[tokio::test]
async fn node_name_narrows_the_candidates_and_every_check_still_applies() {
    let server = Server::of(
        &[
            node("a", Null),
            node("b", tainted(&[("t", "", "NoSchedule")])),
        ],
        "--tolerate=t",
    )
    .await;
    assert_eq!(
        server
            .fit(&pod("new", "a", cpu("3"), Null), &[])
            .await
            .replicas,
        2
    );
    let reply = server.fit(&pod("new", "b", cpu("3"), Null), &[]).await;
    assert_eq!(
        rejections(&reply),
        [
            (Kind::NodeName, "b", 1),
            (Kind::UntoleratedTaint, "t:NoSchedule", 1)
        ]
    );
}

#[tokio::test]
async fn a_daemon_set_fits_once_on_each_node_even_a_cordoned_one() {
    let server = Server::of(
        &[
            node("a", Null),
            node("b", json!({ "spec": { "unschedulable": true } })),
            node("small", offering(json!({ "cpu": "500m" }))),
            node("tainted", tainted(&[("t", "", "NoSchedule")])),
        ],
        "",
    )
    .await;
    let daemon = json!({ "kind": "DaemonSet", "spec": { "template": { "spec": wanting(cpu("1"))["spec"] } } });
    let reply = server.fit(&daemon, &[]).await;
    assert_eq!((reply.replicas, reply.replicas_wanted), (2, 3));
}

#[tokio::test]
async fn a_pod_shape_is_counted_by_node_and_by_domain() {
    let at = |rack, cpu| {
        merged(
            labelled(json!({ "rack": rack, "disk": "ssd" })),
            offering(json!({ "cpu": cpu })),
        )
    };
    let objects = [
        node("a", at("1", 2)),
        node(
            "b",
            merged(at("1", 3), tainted(&[("t", "v", "NoSchedule")])),
        ),
        node("c", at("2", 4)),
        node("d", at("3", 0)),
        node("e", Null),
    ];
    let server = Server::of(&objects, "").await;
    let ask = async |name: &str, quantity: &str| {
        let shape = api::PodShape {
            requests: [(name.into(), quantity.into())].into(),
            tolerations: vec![api::Toleration {
                key: "t".into(),
                value: "v".into(),
                ..Default::default()
            }],
            node_selector: [("disk".into(), "ssd".into())].into(),
            ..Default::default()
        };
        let candidate = Some(Candidate::Pod(shape));
        server
            .client()
            .check_fit(api::CheckFitRequest {
                candidate,
                topology_key: "rack".into(),
                max_nodes: 2,
                ..Default::default()
            })
            .await
    };
    let reply = ask("cpu", "500m").await.unwrap();
    assert_eq!(reply.replicas, 18);
    assert_eq!(
        reply
            .nodes
            .iter()
            .map(|node| (&*node.name, node.replicas, node.available))
            .collect::<Vec<_>>(),
        [("c", 8, true), ("b", 6, false)]
    );
    assert_eq!(
        reply
            .domains
            .iter()
            .map(|domain| (&*domain.value, domain.replicas))
            .collect::<Vec<_>>(),
        [("1", 10), ("2", 8), ("3", 0)]
    );
    for (name, quantity) in [("cpu", "-1"), ("memory", "Gi"), ("gpu", "1")] {
        let error = ask(name, quantity).await.unwrap_err();
        assert!(
            error.code() == Code::InvalidArgument
                && error
                    .message()
                    .starts_with(&format!("pod.requests.{name}: ")),
            "{error}"
        );
    }
    assert_eq!(
        server
            .client()
            .check_fit(Default::default())
            .await
            .unwrap_err()
            .code(),
        Code::InvalidArgument
    );
}
