//! Nodes, groups, pods and statistics, on inputs that similar tools have got wrong.

use nodeinfo::api::{self, NodeFilter, tenant_quota::State, unavailable_reason::Kind};
use serde_json::{Value, Value::Null, json};
use tonic::Code;

use crate::support::{
    objects::*,
    server::{Server, names, reason},
};

const GPU: &str = "nvidia.com/gpu";

fn cordoned() -> Value {
    json!({ "spec": { "unschedulable": true } })
}

#[tokio::test]
async fn finished_pods_hold_no_slots_and_limits_take_no_room() {
    let phase = |index| json!({ "status": { "phase": (["Running", "Succeeded", "Failed"][usize::from(index >= 10) + usize::from(index >= 110)]) } });
    let mut objects: Vec<_> = (0..210)
        .map(|index| pod(&format!("p{index}"), "a", Null, phase(index)))
        .collect();
    objects.extend([
        node("a", Null),
        node("b", Null),
        pod(
            "q",
            "b",
            merged(cpu("2"), json!({ "limits": { "cpu": 8 } })),
            Null,
        ),
    ]);
    let server = Server::of(&objects, "").await;
    assert_eq!(server.node("a").await.free.unwrap().pods, 100);
    let b = server.node("b").await;
    assert_eq!(
        (
            b.free.unwrap().cpu_millis,
            b.request_fractions["cpu"],
            b.limit_fractions["cpu"]
        ),
        (6000, 0.25, 1.0)
    );
    assert!(!b.request_fractions.contains_key("ephemeral-storage"));
}

#[tokio::test]
async fn a_terminating_pod_holds_its_gpus_and_a_deficit_takes_none_from_other_nodes() {
    let terminating = json!({ "metadata": { "deletionTimestamp": "2027-01-01T00:00:00Z" } });
    let objects = [
        node("full", offering(json!({ GPU: 8 }))),
        pod("leaving", "full", gpus(8), terminating),
        node("lost", offering(json!({ GPU: 0 }))),
        pod("stranded", "lost", gpus(1), Null),
        node(
            "idle",
            offering(json!({ GPU: 2, "nvidia.com/mig-1g.5gb": 7 })),
        ),
    ];
    let server = Server::of(&objects, "").await;
    let full = server.node("full").await;
    assert_eq!(
        (
            full.free.unwrap().extended[GPU],
            full.releasing.unwrap().extended[GPU]
        ),
        (0, 8)
    );
    assert_eq!(server.node("lost").await.free.unwrap().extended[GPU], -1);
    let free = server
        .statistics()
        .await
        .all
        .unwrap()
        .free
        .unwrap()
        .extended;
    assert_eq!((free[GPU], free["nvidia.com/mig-1g.5gb"]), (2, 7));
}

#[tokio::test]
async fn odd_quantities_are_exact_and_unbound_pods_are_pending() {
    let objects = [
        node("a", offering(json!({ "cpu": 4 }))),
        node("b", merged(offering(json!({ "cpu": 4 })), cordoned())),
        pod(
            "odd",
            "a",
            json!({ "requests": { "memory": "3145728e3", "cpu": "608u" } }),
            Null,
        ),
        pod(
            "tiny",
            "b",
            json!({ "requests": { "memory": "64m", "cpu": "-1" } }),
            Null,
        ),
        pod("typo", "", cpu("10Mi"), Null),
    ];
    let statistics = Server::of(&objects, "").await.statistics().await;
    let all = statistics.all.unwrap();
    let pending = statistics.pending.unwrap();
    let requested = all.requested.unwrap();
    assert_eq!(
        (requested.memory_bytes, requested.cpu_millis, requested.pods),
        (3_145_728_001, 1, 2)
    );
    assert_eq!(
        (pending.pod_count, pending.requests.unwrap().cpu_millis),
        (1, 10_485_760_000)
    );
    assert_eq!(
        (
            all.allocatable.unwrap().cpu_millis,
            statistics
                .available
                .unwrap()
                .allocatable
                .unwrap()
                .cpu_millis
        ),
        (8000, 4000)
    );
    assert_eq!(
        statistics.counts,
        Some(api::NodeCounts {
            total: 2,
            ready: 2,
            schedulable: 1,
            available: 1
        })
    );
}

#[tokio::test]
async fn requests_are_split_by_priority_and_by_who_manages_the_pod() {
    let job = |priority| json!({ "metadata": { "labels": { "job": "" } }, "spec": { "priority": priority } });
    let with_init = json!({ "spec": { "initContainers": [{ "name": "init" }, { "name": "side", "restartPolicy": "Always" }] } });
    let objects = [
        node("a", Null),
        pod("p", "a", cpu("1"), job(9)),
        pod("q", "a", cpu("2"), job(0)),
        pod("r", "a", cpu("3"), with_init),
    ];
    let node = Server::of(&objects, "--managed-label=job")
        .await
        .node("a")
        .await;
    let split = node
        .requested_by_priority
        .into_iter()
        .map(|row| (row.priority, row.managed, row.requested.unwrap().cpu_millis));
    assert_eq!(
        split.collect::<Vec<_>>(),
        [(0, false, 3000), (0, true, 2000), (9, true, 1000)]
    );
    assert_eq!(node.container_count, 3);
}

#[tokio::test]
async fn taints_decide_groups_and_availability() {
    let objects = [
        node(
            "a100",
            tainted(&[("gpu", "a100", "NoSchedule"), ("gpu", "a100", "NoExecute")]),
        ),
        node("t4", tainted(&[("gpu", "t4", "NoSchedule")])),
        node("evicting", tainted(&[("broken", "", "NoExecute")])),
    ];
    let server = Server::of(&objects, "--tolerate=gpu").await;
    let available = server
        .client()
        .get_available_nodes(Default::default())
        .await
        .unwrap();
    assert_eq!(
        (names(&available.nodes), available.total_size),
        (vec!["a100", "t4"], 2)
    );
    let [why] = &server.node("evicting").await.unavailable_reasons[..] else {
        panic!()
    };
    assert_eq!(
        (why.kind(), &*why.taint.as_ref().unwrap().key),
        (Kind::UntoleratedTaint, "broken")
    );

    let groups = async |filter| {
        let request = api::ListNodeGroupsRequest {
            filter,
            include_members: true,
            allow_stale: false,
            ..Default::default()
        };
        server
            .client()
            .list_node_groups(request)
            .await
            .unwrap()
            .groups
    };
    let all = groups(None).await;
    assert_eq!(
        all.iter()
            .map(|group| (&*group.id, group.members.len()))
            .collect::<Vec<_>>(),
        [("default", 1), ("gpu", 2)]
    );
    assert_eq!(
        all[1]
            .taints
            .iter()
            .map(|taint| &taint.value)
            .collect::<Vec<_>>(),
        ["a100", "a100", "t4"]
    );
    assert_eq!(
        groups(Some(NodeFilter {
            ready: Some(true),
            ..Default::default()
        }))
        .await,
        all
    );
    let only_t4 = groups(Some(NodeFilter {
        name_contains: "t4".into(),
        ..Default::default()
    }))
    .await;
    assert_eq!(
        (
            only_t4.len(),
            only_t4[0].taints.len(),
            only_t4[0].counts.unwrap().total
        ),
        (1, 1, 1)
    );
}

#[tokio::test]
async fn a_group_is_summed_over_all_of_its_nodes_and_over_the_available_ones() {
    let objects = [
        node("a", Null),
        node("b", cordoned()),
        node("c", labelled(json!({ "pool": "whole" }))),
    ];
    let server = Server::of(&objects, "--pool-label=pool").await;
    let groups = server
        .client()
        .list_node_groups(Default::default())
        .await
        .unwrap()
        .groups;
    let cpu =
        |summary: Option<api::ResourceSummary>| summary.unwrap().allocatable.unwrap().cpu_millis;
    let sums: Vec<_> = groups
        .into_iter()
        .map(|group| [group.all, group.available].map(cpu))
        .collect();
    assert_eq!(sums, [[16_000, 8000], [8000, 8000]]);
}

#[tokio::test]
async fn each_part_of_a_filter_selects_for_every_rpc() {
    let owners = json!([{ "kind": "Machine", "uid": "m1" }, { "kind": "NodeClaim", "uid": "c1" }]);
    let meta = json!({ "uid": "u1", "labels": { "pool": "batch", "rack": "7" }, "annotations": { "note": "a/b:c" }, "ownerReferences": owners });
    let down = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    let objects = [
        node("one", json!({ "metadata": meta })),
        node("two", cordoned()),
        node("three", down),
    ];
    let server = Server::of(&objects, "--pool-label=pool").await;
    type Edit = fn(&mut NodeFilter);
    let cases: [(Edit, &[&str]); 14] = [
        (|f| f.groups = vec!["batch".into(), "none".into()], &["one"]),
        (|f| f.pools = vec!["default".into()], &["three", "two"]),
        (
            |f| f.names = ["two", "one", "two", "gone"].map(Into::into).into(),
            &["one", "two"],
        ),
        (|f| f.name_contains = "o".into(), &["one", "two"]),
        (|f| f.uid = "u1".into(), &["one"]),
        (|f| f.label_selector = "rack>5".into(), &["one"]),
        (
            |f| f.annotation_selector = "note!=a/b:c".into(),
            &["three", "two"],
        ),
        (|f| f.owner_kind = "NodeClaim".into(), &["one"]),
        (
            |f| (f.owner_kind, f.owner_uid) = ("NodeClaim".into(), "m1".into()),
            &[],
        ),
        (
            |f| f.statuses = vec![api::NodeStatus::Warning.into()],
            &["three"],
        ),
        (|f| f.available = Some(false), &["three", "two"]),
        (|f| f.ready = Some(true), &["one", "two"]),
        (|f| f.schedulable = Some(false), &["two"]),
        (
            |f| (f.ready, f.schedulable) = (Some(true), Some(true)),
            &["one"],
        ),
    ];
    for (edit, expected) in cases {
        let client = server.client();
        let mut filter = Some(NodeFilter::default());
        filter.iter_mut().for_each(edit);
        let listed = client
            .list_nodes(api::ListNodesRequest {
                filter: filter.clone(),
                ..Default::default()
            })
            .await
            .unwrap();
        assert_eq!(names(&listed.nodes), expected, "{filter:?}");
        let mut mirror = client.mirror_nodes(api::WatchNodesRequest {
            filter: filter.clone(),
            ..Default::default()
        });
        assert!(
            mirror.fresh().await.unwrap().iter().eq(&listed.nodes),
            "{filter:?}"
        );
        let statistics = client
            .get_cluster_statistics(api::GetClusterStatisticsRequest {
                filter,
                allow_stale: false,
                ..Default::default()
            })
            .await;
        assert_eq!(
            statistics.unwrap().counts.unwrap().total as usize,
            expected.len()
        );
    }
}

#[tokio::test]
async fn descending_is_the_exact_reverse_for_every_key_and_pages_follow_it() {
    let born = |day: u32, cpu: u32| {
        merged(
            json!({ "metadata": { "creationTimestamp": format!("2026-01-0{day}T00:00:00Z") } }),
            offering(json!({ "cpu": cpu })),
        )
    };
    let objects = [
        node("a", born(2, 8)),
        node("b", born(1, 2)),
        node("c", born(2, 0)),
        pod("p", "a", cpu("2"), Null),
        pod("q", "b", cpu("1"), Null),
    ];
    let server = Server::of(&objects, "").await;
    let list = async |order_by: String, page_size, skip| {
        let reply = server
            .client()
            .list_nodes(api::ListNodesRequest {
                order_by,
                page_size,
                skip,
                ..Default::default()
            })
            .await;
        names(&reply.unwrap().nodes).concat()
    };
    let keys = [
        "name",
        "create_time",
        "allocatable.cpu",
        "requested.cpu",
        "free.cpu",
        "request_fraction.cpu",
        "free.nvidia.com/gpu",
    ];
    for (key, expected) in keys
        .into_iter()
        .zip(["abc", "bac", "cba", "cba", "cba", "cab", "abc"])
    {
        for page_size in 0..3 {
            assert_eq!(list(key.into(), page_size, 0).await, expected, "{key}");
            assert_eq!(list(key.into(), page_size, 1).await, expected[1..], "{key}");
            assert_eq!(
                list(format!("{key} desc"), page_size, 0).await,
                expected.chars().rev().collect::<String>(),
                "{key}"
            );
        }
    }
}

#[tokio::test]
async fn pods_are_found_by_node_namespace_name_and_container() {
    let in_namespace = |namespace| json!({ "metadata": { "namespace": namespace } });
    let sidecar = json!({ "spec": { "initContainers": [{ "name": "proxy", "image": "envoy", "restartPolicy": "Always", "resources": cpu("1") }] } });
    let objects = [
        node("n", Null),
        pod("web", "n", cpu("2"), merged(in_namespace("a-b"), sidecar)),
        pod("web", "gone", Null, in_namespace("a")),
        pod("db", "n", Null, in_namespace("a")),
        pod("web", "", Null, in_namespace("z")),
    ];
    let client = Server::of(&objects, "").await;
    let list = async |[node, namespace, name, container]: [&str; 4], page_size| {
        let [node, namespace, name, container] =
            [node, namespace, name, container].map(String::from);
        let request = api::ListPodsRequest {
            node,
            namespace,
            name,
            container,
            page_size,
            ..Default::default()
        };
        client.client().list_pods(request).await.unwrap()
    };
    for (query, expected) in [
        (["", "", "", ""], "a/db a/web a-b/web z/web"),
        (["n", "", "", ""], "a/db a-b/web"),
        (["", "a", "", ""], "a/db a/web"),
        (["", "", "web", ""], "a/web a-b/web z/web"),
        (["n", "a", "web", ""], ""),
        (["", "", "", "proxy"], "a-b/web"),
    ] {
        for page_size in [0, 1] {
            let reply = list(query, page_size).await;
            let found: Vec<_> = reply
                .pods
                .iter()
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .collect();
            assert_eq!(
                (&*found.join(" "), reply.total_size as usize),
                (expected, found.len())
            );
        }
    }
    let pod = list(["", "a-b", "web", ""], 0).await.pods.remove(0);
    let proxy = &pod.containers[0];
    assert_eq!(
        (proxy.kind(), &*proxy.image),
        (api::container::Kind::Sidecar, "envoy")
    );
    assert_eq!(
        (
            proxy.requests.as_ref().unwrap().cpu_millis,
            pod.requests.unwrap().cpu_millis
        ),
        (1000, 3000)
    );
}

#[tokio::test]
async fn tenant_quotas_are_summed_and_saturate() {
    let quota = |name, hard| json!({ "kind": "TenantResourceQuota", "metadata": { "name": name }, "spec": { "hard": hard } });
    let read = async |extra: &[Value]| {
        Server::of(&[extra, &[node("a", Null)]].concat(), "")
            .await
            .statistics()
            .await
            .tenant_quota
            .unwrap()
    };
    let totals = read(&[
        quota("a", json!({ "limits.cpu": "1E", "cpu": 9, "requests.cpu": 0.5, "requests.storage": "1Ki", "secrets": 5, "count/jobs.batch": 1 })),
        quota("b", json!({ "limits.cpu": 1, "cpu": 2, "pods": 7, "limits.nvidia.com/gpu": 0, "memory": "lots" })),
    ])
    .await;
    assert_eq!(
        json!(totals.requests),
        json!({ "cpu": 2500, "pods": 7, "storage": 1024 })
    );
    assert_eq!(
        json!(totals.limits),
        json!({ "cpu": i64::MAX, GPU: 0, "storage": 1024 })
    );
    assert_eq!(
        (totals.state(), totals.quota_count, totals.unreadable_values),
        (State::Ok, 2, 1)
    );
    assert_eq!(read(&[]).await.state(), State::NotInstalled);
    assert_eq!(
        read(&[json!({ "kind": "TenantResourceQuotaList", "items": [] })])
            .await
            .state(),
        State::Ok
    );
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_field_and_value() {
    let server = Server::of(&[node("a", Null), node("b", Null)], "").await;
    let first_page = api::ListNodesRequest {
        page_size: 1,
        ..Default::default()
    };
    let token = server
        .stock()
        .list_nodes(first_page)
        .await
        .unwrap()
        .into_inner()
        .next_page_token;
    let selector = |text: &str| {
        Some(NodeFilter {
            label_selector: text.into(),
            ..Default::default()
        })
    };
    let none = api::ListNodesRequest::default;
    for (request, expected) in [
        (
            api::ListNodesRequest {
                filter: selector("a in b"),
                ..none()
            },
            "filter.label_selector: \"a in b\"",
        ),
        (
            api::ListNodesRequest {
                filter: selector(&"é\n".repeat(100_000)),
                ..none()
            },
            "filter.label_selector: \"é\\né",
        ),
        (
            api::ListNodesRequest {
                order_by: "free.cpus".into(),
                ..none()
            },
            "order_by: \"free.cpus\"",
        ),
        (
            api::ListNodesRequest {
                page_size: -1,
                ..none()
            },
            "page_size: -1",
        ),
        (api::ListNodesRequest { skip: -2, ..none() }, "skip: -2"),
        (api::ListNodesRequest { view: 9, ..none() }, "view: 9"),
        (
            api::ListNodesRequest {
                page_token: "x".into(),
                ..none()
            },
            "page_token: \"x\"",
        ),
        (
            api::ListNodesRequest {
                page_token: token,
                order_by: "name desc".into(),
                ..none()
            },
            "page_token: ",
        ),
    ] {
        let error = server.stock().list_nodes(request).await.unwrap_err();
        assert_eq!(
            (error.code(), &*reason(&error)),
            (Code::InvalidArgument, "INVALID_REQUEST")
        );
        assert!(error.message().starts_with(expected), "{error}");
        let details = tonic_types::StatusExt::get_details_bad_request(&error).unwrap();
        assert_eq!(
            details.field_violations[0].field,
            expected.split_once(':').unwrap().0
        );
    }
    let unknown = server.try_node("c").await.unwrap_err();
    assert_eq!(
        (unknown.code(), &*reason(&unknown)),
        (Code::NotFound, "NODE_NOT_FOUND")
    );
    assert_eq!(
        server
            .try_node(&"a".repeat(1 << 20))
            .await
            .unwrap_err()
            .code(),
        Code::OutOfRange
    );
}
