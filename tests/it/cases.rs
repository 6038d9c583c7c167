//! Verdicts recorded from Kubernetes 1.34.3.

use std::collections::BTreeMap;

use nodeinfo::api::{self, rejection::Kind};
use serde_json::{Value, json};

use crate::support::{
    control_plane::ControlPlane,
    etcd::{Etcd, Put},
    objects::path,
    server::Server,
};

fn cases(json: &str) -> Vec<Value> {
    let cases: Vec<Value> = serde_json::from_str(json).unwrap();
    assert!(cases.len() > 25);
    cases
}

fn objects(cases: &[Value]) -> Vec<Value> {
    cases
        .iter()
        .flat_map(|case| {
            [&case["node"]]
                .into_iter()
                .chain(case["pods"].as_array().unwrap())
        })
        .cloned()
        .collect()
}

async fn assert_accounting(server: &Server, cases: &[Value]) {
    let without_zeros = |amounts: BTreeMap<String, i64>| {
        amounts
            .into_iter()
            .filter(|(_, n)| *n != 0)
            .collect::<Vec<_>>()
    };
    let by_name = |amounts: api::Resources| {
        let api::Resources {
            cpu_millis,
            memory_bytes,
            ephemeral_storage_bytes,
            pods,
            mut extended,
        } = amounts;
        let names = ["cpu", "memory", "ephemeral-storage", "pods"].map(String::from);
        extended.extend(names.into_iter().zip([
            cpu_millis,
            memory_bytes,
            ephemeral_storage_bytes,
            pods,
        ]));
        without_zeros(extended)
    };
    for case in cases {
        let node = server.node(case["name"].as_str().unwrap()).await;
        for (figure, actual) in [("requested", node.requested), ("limits", node.limits)] {
            let expected = without_zeros(serde_json::from_value(case[figure].clone()).unwrap());
            assert_eq!(
                by_name(actual.unwrap()),
                expected,
                "{figure} of {}: {}",
                case["name"],
                case["why"]
            );
        }
    }
}

#[tokio::test]
async fn accounting_agrees_with_kube_scheduler() {
    let cases = cases(include_str!("../cases/accounting.json"));
    assert_accounting(&Server::of(&objects(&cases), "").await, &cases).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn accounting_agrees_through_the_api_servers_watches_and_lists() {
    let cases = cases(include_str!("../cases/accounting.json"));
    let plane = ControlPlane::start().await;
    let flags = format!("--kubeconfig={}", plane.admin_kubeconfig());
    let watching = Server::start(&flags).await;
    plane
        .create(
            cases
                .iter()
                .find_map(|case| case["runtimeClasses"].get(0))
                .unwrap(),
        )
        .await;
    for object in objects(&cases) {
        plane.create(&object).await;
    }
    let listing = Server::start(&flags).await;
    assert_accounting(&listing, &cases).await;
    let full = api::NodeView::Full;
    crate::support::until("the watches", async || {
        watching.nodes(full).await == listing.nodes(full).await
    })
    .await;
}

#[tokio::test]
async fn fit_agrees_with_kube_scheduler() {
    let cases = cases(include_str!("../cases/fit.json"));
    let classes = cases
        .iter()
        .filter_map(|case| case["runtimeClasses"].get(0).cloned());
    let server = Server::of(
        &objects(&cases)
            .into_iter()
            .chain(classes)
            .collect::<Vec<_>>(),
        "",
    )
    .await;
    for case in cases {
        let reply = server
            .fit(&case["pod"], &[case["name"].as_str().unwrap()])
            .await;
        assert_eq!(
            reply.replicas, case["replicas"],
            "{}: {}",
            case["name"], case["why"]
        );
        assert_eq!(reply.unchecked, [""; 0], "{}", case["name"]);
        assert_eq!(
            reply.rejections.is_empty(),
            reply.replicas > 0,
            "{}",
            case["name"]
        );
        for rejection in reply.rejections {
            let words = match rejection.kind() {
                Kind::InsufficientResource => format!("Insufficient {}", rejection.subject),
                Kind::UntoleratedTaint => "untolerated taint".into(),
                Kind::Cordoned => "unschedulable".into(),
                Kind::HostPort => "free ports".into(),
                Kind::NodeSelector | Kind::NodeAffinity => "ffinity".into(),
                other => panic!("{other:?} for {}", case["name"]),
            };
            assert!(
                case["reason"].as_str().unwrap().contains(&words),
                "{words} for {}",
                case["name"]
            );
        }
    }
}

fn whole_clusters() -> Vec<Value> {
    [
        include_str!("../cases/placement.json"),
        include_str!("../cases/devices.json"),
    ]
    .map(cases)
    .concat()
}

async fn assert_placement(server: &Server, case: &Value) {
    let reply = server.fit(&case["manifest"], &[]).await;
    let about = format!("{}: {}", case["name"], case["why"]);
    let mut feasible: Vec<_> = reply.nodes.iter().map(|node| &node.name).collect();
    feasible.sort();
    assert_eq!(reply.replicas, case["replicas"], "{about}");
    if let Some(expected) = case.get("feasible") {
        assert_eq!(json!(feasible), *expected, "{about}");
    }
    assert_eq!(reply.unchecked, [""; 0], "{about}");
    if let Some(expected) = case.get("replicas_with_preemption") {
        assert_eq!(reply.replicas_with_preemption, *expected, "{about}");
    }
}

#[tokio::test]
async fn placement_agrees_with_kube_scheduler() {
    for case in whole_clusters() {
        let server = Server::of(case["objects"].as_array().unwrap(), "").await;
        assert_placement(&server, &case).await;
    }
}

/// The objects go straight into etcd, so that no admission plugin changes what was recorded.
#[tokio::test]
#[ignore = "needs a control plane and kubectl"]
async fn placement_agrees_through_the_api_server_and_through_the_documented_dump() {
    let plane = ControlPlane::start_with_all_device_features().await;
    let watching = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    let mut etcd = Etcd::new(&plane.etcd_url);
    let dump_command = include_str!("../../docs/fit.md")
        .lines()
        .find_map(|line| {
            line.strip_prefix("kubectl ")?
                .strip_suffix(" > cluster.json")
        })
        .unwrap();
    for case in whole_clusters() {
        let objects = case["objects"].as_array().unwrap();
        etcd.put(objects.iter().map(Put::of)).await;
        let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
        server.until_synced().await;
        assert_placement(&server, &case).await;
        let listed = server.nodes(api::NodeView::Full).await;
        crate::support::until("the watches to agree with a new list", async || {
            watching.nodes(api::NodeView::Full).await == listed
        })
        .await;

        std::fs::write(
            plane.path("cluster.json"),
            plane.kubectl(dump_command).await,
        )
        .unwrap();
        let flags = format!(
            "--from-file={} --assume-no-pods",
            plane.path("cluster.json")
        );
        assert_placement(&Server::start(&flags).await, &case).await;
        for object in objects
            .iter()
            .filter(|object| object["kind"] != "Namespace")
        {
            plane.delete(&path(object)).await;
        }
    }
}
