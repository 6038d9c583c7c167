//! Following a healthy, real API server.

use std::fs;

use fastrand::Rng;
use nodeinfo::api;
use serde_json::{Value, Value::Null, json};
use tonic::Code;

use crate::support::{
    control_plane::ControlPlane,
    objects::*,
    process::{Process, run, tool},
    server::{Server, names},
    until,
};

#[tokio::test]
#[ignore = "needs a control plane and grpcurl"]
async fn each_kubectl_change_is_one_batch_in_grpcurl_and_heartbeats_and_pods_are_none() {
    let plane = ControlPlane::start().await;
    for name in ["a", "b"] {
        plane.create(&node(name, Null)).await;
    }
    let server = Server::start(&format!(
        "--kubeconfig={} --tolerate=gpu --group-label=type",
        plane.admin_kubeconfig()
    ))
    .await;
    let watch = [
        "-plaintext",
        &server.address,
        "nodeinfo.v1.NodeInfoService/WatchNodeGroups",
    ];
    let grpcurl = Process::spawn(tool("grpcurl").args(watch), server.path("grpcurl.log"));
    let batches = || -> Vec<String> {
        let messages: Vec<Value> = serde_json::Deserializer::from_str(&grpcurl.log())
            .into_iter()
            .map_while(Result::ok)
            .collect();
        assert!(messages.iter().all(|message| message["complete"] == true));
        let describe = |change: &Value| {
            let member = |member: &Value| {
                format!(
                    "{}{}",
                    if member["available"] == true {
                        "+"
                    } else {
                        "!"
                    },
                    member["name"]
                )
            };
            let upserted = change["upserted"]
                .as_array()
                .into_iter()
                .flatten()
                .map(member);
            let removed = change["removed"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|name| format!("-{name}"));
            format!(
                "{} {} {}",
                change["kind"],
                change["id"],
                upserted.chain(removed).collect::<String>()
            )
            .replace('"', "")
        };
        let changes = messages
            .iter()
            .filter_map(|message| message["changes"].as_array());
        changes
            .map(|changes| changes.iter().map(describe).collect::<Vec<_>>().join(", "))
            .collect()
    };
    let mut expected = vec!["KIND_ADDED default +a+b"];
    until("the first batch", async || batches() == expected).await;

    let before = server.snapshot().await.revision;
    let heartbeat =
        json!([{ "type": "Ready", "status": "True", "lastHeartbeatTime": "2027-01-01T00:00:00Z" }]);
    plane
        .patch(
            "/api/v1/nodes/a/status",
            json!({ "status": { "conditions": heartbeat } }),
        )
        .await;
    until("the heartbeat", async || {
        server
            .metric("nodeinfo_watch_events_total{kind=\"nodes\"}")
            .await
            == Some(1.0)
    })
    .await;
    plane.create(&pod("p", "a", cpu("1"), Null)).await;
    until("the pod", async || {
        server.node("a").await.free.unwrap().cpu_millis == 7000
    })
    .await;
    assert_eq!(server.snapshot().await.revision, before + 1);

    for (command, batch) in [
        (
            "taint node a gpu=a100:NoSchedule",
            "KIND_MODIFIED default -a, KIND_ADDED gpu +a",
        ),
        ("cordon a", "KIND_MODIFIED gpu !a"),
        (
            "label node a type=big",
            "KIND_ADDED big !a, KIND_REMOVED gpu -a",
        ),
        ("delete node b", "KIND_REMOVED default -b"),
    ] {
        plane.kubectl(command).await;
        expected.push(batch);
        until(command, async || batches().len() >= expected.len()).await;
        assert_eq!(batches(), expected);
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn stock_grpcurl_reads_the_reference_the_health_and_5000_nodes() {
    let server = Server::start("--demo --demo-nodes=5000 --demo-pods=5000 --demo-rate=0").await;
    let grpcurl = async |args: &str| {
        run(
            tool("grpcurl")
                .args(["-plaintext", &server.address])
                .args(args.split(' ')),
            "",
        )
        .await
        .ok()
    };
    let services = grpcurl("list").await;
    assert!(
        ["grpc.reflection.v1.", "nodeinfo.v1.NodeAdminService"]
            .iter()
            .all(|name| services.contains(name)),
        "{services}"
    );
    assert!(
        grpcurl("describe nodeinfo.v1.Snapshot")
            .await
            .contains("// True when the cluster may have changed unseen.")
    );
    assert!(
        grpcurl("grpc.health.v1.Health/Check")
            .await
            .contains("\"SERVING\"")
    );
    let reply: Value =
        serde_json::from_str(&grpcurl("nodeinfo.v1.NodeInfoService/GetAvailableNodes").await)
            .unwrap();
    assert_eq!(
        reply["nodes"].as_array().unwrap().len() as i32,
        server.statistics().await.counts.unwrap().available
    );

    use tonic_reflection::pb::v1alpha::*;
    let list = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(server_reflection_request::MessageRequest::ListServices(
            String::new(),
        )),
    };
    let mut old_client =
        server_reflection_client::ServerReflectionClient::new(server.endpoint().connect_lazy());
    let reply = old_client
        .server_reflection_info(tokio_stream::once(list))
        .await
        .unwrap()
        .into_inner()
        .message()
        .await;
    assert!(format!("{:?}", reply.unwrap()).contains("nodeinfo.v1.NodeInfoService"));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn kubectls_dumps_give_the_same_answers_as_the_cluster() {
    let plane = ControlPlane::start().await;
    let details = json!({
        "metadata": { "labels": { "yes": "no", "zone": "0" }, "annotations": { "note": "two\nlines" },
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Machine", "name": "m", "uid": "1" }] },
        "spec": { "providerID": "aws:///z/i-1", "taints": [{ "key": "t", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" }] },
        "status": { "addresses": [{ "type": "InternalIP", "address": "192.0.2.1" }], "daemonEndpoints": { "kubeletEndpoint": { "Port": 10250 } },
            "nodeInfo": { "machineID": "m", "systemUUID": "s", "bootID": "b", "kernelVersion": "k", "osImage": "o",
                "containerRuntimeVersion": "c", "kubeletVersion": "v1.34.3", "operatingSystem": "linux", "architecture": "arm64" } },
    });
    plane.create(&node("a", details)).await;
    plane
        .create(&pod(
            "p",
            "a",
            merged(cpu("1500m"), gpus(1)),
            labelled(json!({ "job": "1" })),
        ))
        .await;
    let live = Server::start(&format!(
        "--kubeconfig={} --managed-label=job",
        plane.admin_kubeconfig()
    ))
    .await;
    let node = live.node("a").await;
    assert_eq!(
        (
            node.inventory.as_ref().unwrap().kubelet_port,
            &*node.system_info.as_ref().unwrap().boot_id
        ),
        (10250, "b")
    );
    for format in ["json", "yaml", "kyaml"] {
        fs::write(
            plane.path("dump"),
            plane
                .kubectl(&format!("get nodes,pods -A -o {format}"))
                .await,
        )
        .unwrap();
        let dumped = Server::start(&format!(
            "--from-file={} --managed-label=job",
            plane.path("dump")
        ))
        .await;
        assert_eq!(dumped.node("a").await, node, "{format}");
        let pods = async |server: &Server| {
            server
                .client()
                .list_pods(Default::default())
                .await
                .unwrap()
                .pods
        };
        assert_eq!(pods(&dumped).await, pods(&live).await, "{format}");
    }
}

fn random_selector(rng: &mut Rng) -> String {
    const KEYS: [&str; 6] = ["zone", "cores", "role", "example.com/gpu", "in", "missing"];
    const VALUES: [&str; 7] = ["a", "b", "", "4", "16", "016", "notin"];
    const JUNK: [&str; 16] = [
        ",", "(", ")", "!", "=", "==", "!=", ">", " ", " in ", "-", "/", "A.b/", "é", "_", "a",
    ];
    let requirement = |rng: &mut Rng| {
        let key = rng.choice(KEYS).unwrap();
        let gap = rng.choice(["", "", " "]).unwrap();
        let values: Vec<_> = (0..rng.usize(1..5))
            .map(|_| rng.choice(VALUES).unwrap())
            .collect();
        match rng
            .choice(["", "!", "=", "==", "!=", ">", "<", "in", "notin", "in"])
            .unwrap()
        {
            operator @ ("" | "!") => format!("{operator}{gap}{key}"),
            operator @ ("in" | "notin") => {
                format!("{key} {operator}{gap}({})", values.join(&format!(",{gap}")))
            }
            operator => format!("{key}{gap}{operator}{gap}{}", values[0]),
        }
    };
    let mut selector = (0..rng.usize(1..3))
        .map(|_| requirement(rng))
        .collect::<Vec<_>>()
        .join(",");
    if rng.u8(..3) == 0 {
        selector.insert_str(rng.usize(..=selector.len()), rng.choice(JUNK).unwrap());
    }
    selector
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn selectors_choose_and_refuse_what_kubectl_does() {
    let plane = ControlPlane::start().await;
    let mut rng = Rng::with_seed(1);
    for index in 0..30 {
        let keys = ["zone", "cores", "role", "example.com/gpu", "in"].into_iter();
        let labels = keys.filter_map(|key| {
            Some((
                key,
                rng.choice([
                    None,
                    None,
                    Some("a"),
                    Some("b"),
                    Some(""),
                    Some("4"),
                    Some("16"),
                    Some("32"),
                ])??,
            ))
        });
        plane
            .create(&node(&format!("n{index:02}"), labelled(labels.collect())))
            .await;
    }
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    let long_name = "k".repeat(64);
    let long_value = format!("zone={}", "v".repeat(64));
    let edges = [
        "zone in (a,,)",
        "zone in (,,)",
        "zone in (a,,,)",
        "zone in (a,,b)",
        "cores>-1",
        &long_name,
        &long_value,
    ];
    let generated = std::iter::repeat_with(|| random_selector(&mut rng)).take(400);
    let mut refused = 0;
    for selector in edges.into_iter().map(String::from).chain(generated) {
        let theirs = plane
            .kubectl_with(
                &["get", "nodes", "-o=name", &format!("--selector={selector}")],
                "",
            )
            .await;
        let theirs = (theirs.code == 0).then(|| {
            theirs
                .out
                .replace("node/", "")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        });
        let filter = Some(api::NodeFilter {
            label_selector: selector.clone(),
            ..Default::default()
        });
        let ours = server
            .client()
            .list_nodes(api::ListNodesRequest {
                filter,
                ..Default::default()
            })
            .await;
        let ours = ours.inspect_err(|error| assert_eq!(error.code(), Code::InvalidArgument));
        assert_eq!(
            ours.ok().map(|reply| names(&reply.nodes).join(" ")),
            theirs,
            "{selector:?}"
        );
        refused += usize::from(theirs.is_none());
    }
    assert!((50..250).contains(&refused), "{refused} were refused");
}
