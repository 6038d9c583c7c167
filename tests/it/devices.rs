//! Devices from dynamic resource allocation, beyond the recorded cases.

use std::collections::BTreeMap;

use nodeinfo::api::{self, check_fit_response::Verdict};
use serde_json::{Value, Value::Null, json};

use crate::support::{
    control_plane::ControlPlane,
    objects::*,
    process::{nodeinfo, run},
    proxy::{Fault, Proxy},
    server::Server,
    until,
};

const GPU: &str = "nvidia.com/gpu";
const CLASS: &str = "deviceclass.resource.kubernetes.io/gpu.nvidia.com";

fn gpu_class() -> Value {
    merged(
        device_class("gpu.nvidia.com", "device.driver == 'gpu.io'"),
        json!({ "spec": { "extendedResourceName": GPU } }),
    )
}

fn gpu_slice(node: &str, count: u32) -> Value {
    let device = |index| json!({ "name": format!("gpu-{index}"), "attributes": { "index": { "int": index } } });
    device_slice(
        "gpu.io",
        node,
        json!({ "nodeName": node, "devices": (0..count).map(device).collect::<Value>() }),
    )
}

/// A pod with a template of its own.
fn claiming(spec: Value) -> Value {
    let template = object(
        RESOURCE_API,
        "ResourceClaimTemplate",
        "own",
        json!({ "spec": { "spec": spec } }),
    );
    let claims = json!({ "spec": { "resourceClaims": [{ "name": "own", "resourceClaimTemplateName": "own" }] } });
    json!({ "kind": "List", "items": [template, pod("new", "", Null, claims)] })
}

fn devices(amounts: &Option<api::Resources>) -> BTreeMap<&str, i64> {
    amounts
        .iter()
        .flat_map(|amounts| &amounts.extended)
        .map(|(name, count)| (&**name, *count))
        .collect()
}

async fn cluster_with_two_gpus() -> ControlPlane {
    let plane = ControlPlane::start().await;
    for object in [node("a", Null), gpu_class(), gpu_slice("a", 2)] {
        plane.create(&object).await;
    }
    plane
}

#[tokio::test]
async fn a_class_is_a_resource_and_a_pod_that_has_a_request_and_a_claim_counts_once() {
    let mut slice = gpu_slice("a", 4);
    slice["spec"]["devices"][3]["taints"] = json!([{ "key": "sick", "effect": "NoSchedule" }]);
    let links = device_slice(
        "link.io",
        "links",
        json!({ "allNodes": true, "devices": [{ "name": "only" }] }),
    );
    let objects = [
        node("a", Null),
        node("plugin", offering(json!({ GPU: 8 }))),
        pod("p", "a", gpus(1), Null),
        claim_holding("default/p", &slice, "gpu-0", Null),
        slice,
        links,
        gpu_class(),
        device_class("link", "device.driver == 'link.io'"),
    ];
    let server = Server::of(&objects, "").await;
    let node = server.node("a").await;
    for (amounts, count) in [
        (&node.capacity, 4),
        (&node.allocatable, 3),
        (&node.requested, 1),
        (&node.free, 2),
    ] {
        assert_eq!(devices(amounts), [(CLASS, count), (GPU, count)].into());
    }
    let all = server.statistics().await.all.unwrap();
    assert_eq!(
        devices(&all.free),
        [
            (CLASS, 2),
            (GPU, 10),
            ("deviceclass.resource.kubernetes.io/link", 1)
        ]
        .into()
    );
    let table = server.cli("nodes").await.ok();
    assert!(
        table.contains("GPU.NVIDIA-FREE") && !table.contains("DEVICECLASS"),
        "{table}"
    );
    assert!(
        server
            .cli("fit --device gpu.nvidia.com=2")
            .await
            .ok()
            .starts_with("Fits: room for 1 copy")
    );
}

#[tokio::test]
async fn a_taint_rule_takes_devices_out() {
    let spec = json!({ "deviceSelector": { "pool": "a", "device": "gpu-1" }, "taint": { "key": "sick", "effect": "NoExecute" } });
    let rule = object(
        RESOURCE_API,
        "DeviceTaintRule",
        "sick",
        json!({ "spec": spec }),
    );
    let server = Server::of(&[node("a", Null), gpu_class(), gpu_slice("a", 2), rule], "").await;
    assert_eq!(
        server
            .fit(&claiming(asking_for("gpu.nvidia.com", Null)), &[])
            .await
            .replicas,
        1
    );
}

#[tokio::test]
async fn from_1_35_an_incomplete_pool_offers_nothing() {
    for (version, expected) in [("v1.34.3", 2), ("v1.35.0", 0)] {
        let slice = merged(
            gpu_slice("a", 2),
            json!({ "spec": { "pool": { "resourceSliceCount": 2 } } }),
        );
        let node = node(
            "a",
            json!({ "status": { "nodeInfo": { "kubeletVersion": version } } }),
        );
        let server = Server::of(&[node, gpu_class(), slice], "").await;
        assert_eq!(
            server
                .fit(&claiming(asking_for("gpu.nvidia.com", Null)), &[])
                .await
                .replicas,
            expected,
            "{version}"
        );
    }
}

#[tokio::test]
async fn what_cannot_be_worked_out_is_uncertain_and_what_is_plainly_short_is_not() {
    let server = Server::of(&[node("a", Null), gpu_class(), gpu_slice("a", 31)], "").await;
    let request = |name, count| json!({ "name": name, "exactly": { "deviceClassName": "gpu.nvidia.com", "count": count } });
    let distinct =
        json!({ "devices": { "constraints": [{ "distinctAttribute": "gpu.io/index" }] } });
    for (spec, verdict) in [
        (
            asking_for("gpu.nvidia.com", json!({ "count": 32 })),
            Verdict::Never,
        ),
        (
            asking_for("gpu.nvidia.com", json!({ "adminAccess": true })),
            Verdict::Uncertain,
        ),
        (
            merged(
                asking_for("gpu.nvidia.com", json!({ "count": 31 })),
                distinct,
            ),
            Verdict::Fits,
        ),
        (
            json!({ "devices": { "requests": [request("a", 16), request("b", 16)] } }),
            Verdict::Uncertain,
        ),
        (
            asking_for(
                "gpu.nvidia.com",
                json!({ "selectors": selecting("device.driver.find('x') == ''") }),
            ),
            Verdict::Uncertain,
        ),
    ] {
        let reply = server.fit(&claiming(spec.clone()), &[]).await;
        assert_eq!(reply.verdict(), verdict, "{spec}: {:?}", reply.unchecked);
    }
}

#[tokio::test]
async fn a_mistake_in_a_manifests_claim_is_refused_with_its_cause() {
    let server = Server::of(&[node("a", Null), gpu_class(), gpu_slice("a", 2)], "").await;
    let deep = format!("{}true{}", "(".repeat(4000), ")".repeat(4000));
    for (fields, message) in [
        (
            json!({ "cuont": 8 }),
            "requests[0].exactly.cuont: is not a field",
        ),
        (
            json!({ "capacity": { "requests": { "memory": "-1" } } }),
            "negative",
        ),
        (json!({ "allocationMode": "all" }), "allocationMode"),
        (
            json!({ "selectors": selecting("device.driver = 'a'") }),
            "column",
        ),
        (json!({ "selectors": selecting(&deep) }), "the selector"),
    ] {
        let manifest = claiming(asking_for("gpu.nvidia.com", fields)).to_string();
        let finished = run(
            nodeinfo().args(["fit", "-f", "-", "--server", &server.address]),
            &manifest,
        )
        .await;
        assert!(
            finished.code == 2 && finished.err.contains(message),
            "{message}: {}",
            finished.err
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn an_allocation_lowers_what_is_free_in_an_open_stream() {
    let mut plane = cluster_with_two_gpus().await;
    plane.start_scheduler().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    server.until_synced().await;
    let mut stream = server
        .stock()
        .watch_nodes(api::WatchNodesRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut wait_for_free = async |count| {
        let has_count = |node: &api::Node| devices(&node.free).get(CLASS) == Some(&count);
        let read = async {
            while !stream
                .message()
                .await
                .unwrap()
                .unwrap()
                .upserted
                .iter()
                .any(has_count)
            {}
        };
        tokio::time::timeout(60 * crate::support::SECOND, read)
            .await
            .unwrap();
    };
    wait_for_free(2).await;

    let claim = object(
        RESOURCE_API,
        "ResourceClaim",
        "default/one",
        json!({ "spec": asking_for("gpu.nvidia.com", Null) }),
    );
    plane.create(&claim).await;
    let claims = json!([{ "name": "one", "resourceClaimName": "one" }]);
    let user = pod(
        "p",
        "",
        Null,
        json!({ "spec": { "resourceClaims": claims } }),
    );
    plane.create(&user).await;
    wait_for_free(1).await;
    plane.delete(&path(&user)).await;
    plane
        .patch(
            &format!("{}/status", path(&claim)),
            json!({ "status": { "allocation": null, "reservedFor": null } }),
        )
        .await;
    wait_for_free(2).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn while_there_are_devices_failing_to_follow_claims_makes_the_data_stale() {
    let plane = cluster_with_two_gpus().await;
    let proxy = Proxy::start(&plane).await;
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    server.until_synced().await;
    proxy.inject(&["/resourceclaims?"], Fault::Status(500, "broken"));
    until("staleness", async || server.snapshot().await.stale).await;
    plane.delete(&path(&gpu_slice("a", 2))).await;
    server.until_fresh().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn without_the_right_to_list_claims_no_device_is_free() {
    let plane = cluster_with_two_gpus().await;
    plane
        .account(
            "narrow",
            "--verb=list,watch --resource=nodes,pods,resourceslices,deviceclasses",
        )
        .await;
    let kubeconfig = plane.kubeconfig(&plane.url, json!({ "token": plane.token("narrow").await }));
    let server = Server::start(&format!("--kubeconfig={kubeconfig}")).await;
    server.until_synced().await;
    let node = server.node("a").await;
    assert_eq!(
        [&node.allocatable, &node.free].map(|amounts| devices(amounts)[CLASS]),
        [2, 0]
    );
    let unchecked = server
        .fit(&claiming(asking_for("gpu.nvidia.com", Null)), &[])
        .await
        .unchecked;
    assert!(
        unchecked.contains(&"resourceclaims: the server may not list them".into()),
        "{unchecked:?}"
    );
}

#[tokio::test]
async fn a_partition_that_kube_scheduler_can_miss_behind_a_tainted_one_is_not_promised() {
    let units = |count: u8| json!({ "units": { "value": count } });
    let partition = |name, size| json!({ "name": name, "consumesCounters": [{ "counterSet": "card", "counters": units(size) }] });
    let whole = merged(
        partition("whole", 2),
        json!({ "taints": [{ "key": "sick", "effect": "NoSchedule" }] }),
    );
    let fields = json!({ "nodeName": "a", "devices": [whole, partition("half", 1)], "sharedCounters": [{ "name": "card", "counters": units(2) }] });
    let server = Server::of(
        &[
            node("a", Null),
            gpu_class(),
            device_slice("gpu.io", "a", fields),
        ],
        "",
    )
    .await;
    let reply = server
        .fit(&claiming(asking_for("gpu.nvidia.com", Null)), &[])
        .await;
    assert_eq!((reply.verdict(), reply.replicas), (Verdict::Uncertain, 0));
}

#[tokio::test]
async fn copies_that_share_a_local_device_go_to_the_best_node_even_if_they_also_draw_on_a_common_pool()
 {
    let links: Value = (0..9)
        .map(|index| json!({ "name": format!("link-{index}") }))
        .collect();
    let objects = [
        node("a", offering(json!({ "pods": 2 }))),
        node("b", Null),
        gpu_slice("a", 1),
        gpu_slice("b", 1),
        gpu_class(),
        device_class("link", "device.driver == 'link.io'"),
        device_slice(
            "link.io",
            "links",
            json!({ "allNodes": true, "devices": links }),
        ),
        object(
            RESOURCE_API,
            "ResourceClaim",
            "default/shared",
            json!({ "spec": asking_for("gpu.nvidia.com", Null) }),
        ),
    ];
    let mut manifest = claiming(asking_for("link", Null));
    let claims = manifest["items"][1]["spec"]["resourceClaims"]
        .as_array_mut()
        .unwrap();
    claims.push(json!({ "name": "shared", "resourceClaimName": "shared" }));
    assert_eq!(
        Server::of(&objects, "")
            .await
            .fit(&manifest, &[])
            .await
            .replicas,
        9
    );
}

#[tokio::test]
async fn a_quota_on_devices_is_named_for_a_plain_request_that_a_class_serves() {
    let hard = json!({ "gpu.nvidia.com.deviceclass.resource.k8s.io/devices": "1" });
    let fields = json!({ "spec": { "hard": hard }, "status": { "hard": hard, "used": hard } });
    let quota = object("v1", "ResourceQuota", "default/team", fields);
    let server = Server::of(
        &[node("a", Null), gpu_class(), gpu_slice("a", 2), quota],
        "",
    )
    .await;
    let reply = server.fit(&pod("new", "", gpus(1), Null), &[]).await;
    assert_eq!(
        reply.unchecked,
        ["ResourceQuota \"team\": new device claims"]
    );
}
