//! CheckFit's verdict, and how `nodeinfo fit` shows it.

use nodeinfo::api::{check_fit_response::Verdict, rejection::Kind};
use serde_json::{Value, Value::Null, json};

use crate::{
    fit::{rejections, wanting},
    support::{
        objects::*,
        process::{Finished, nodeinfo, run},
        server::Server,
    },
};

const GPU: &str = "nvidia.com/gpu";

async fn verdict(objects: &[Value], manifest: &Value) -> (Verdict, i64) {
    let reply = Server::of(objects, "").await.fit(manifest, &[]).await;
    (reply.verdict(), reply.replicas)
}

async fn fit_command(objects: &[Value], manifest: &str, flags: &[&str]) -> Finished {
    let server = Server::of(objects, "").await;
    run(
        nodeinfo()
            .args(["fit", "-f", "-", "--server", &server.address])
            .args(flags),
        manifest,
    )
    .await
}

fn with_spec(pod: Value, spec: Value) -> Value {
    merged(pod, json!({ "spec": spec }))
}

fn near_by_zone() -> Value {
    let term = json!({ "labelSelector": { "matchLabels": { "app": "a" } }, "topologyKey": "zone" });
    json!({ "affinity": { "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

fn spread_by_zone() -> Value {
    let selector = json!({ "matchLabels": { "app": "a" } });
    let constraint = json!({ "labelSelector": selector, "topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule" });
    json!({ "topologySpreadConstraints": [constraint] })
}

fn at_version(version: &str) -> Value {
    node(
        "a",
        json!({ "status": { "nodeInfo": { "kubeletVersion": version } } }),
    )
}

#[tokio::test]
async fn room_that_a_preemption_is_freeing_is_not_offered() {
    let leaving = json!({ "metadata": { "deletionTimestamp": "2027-01-01T00:00:00Z" } });
    let nominated = json!({ "status": { "phase": "Pending", "nominatedNodeName": "a" } });
    let objects = [
        node("a", Null),
        pod("victim", "a", cpu("4"), leaving),
        pod("nominee", "", cpu("8"), nominated),
    ];
    let reply = Server::of(&objects, "")
        .await
        .fit(&wanting(cpu("4")), &[])
        .await;
    assert_eq!((reply.verdict(), reply.replicas), (Verdict::FullNow, 0));
    assert_eq!(rejections(&reply), [(Kind::NominatedPod, "", 1)]);
}

#[tokio::test]
async fn waiting_does_not_remove_daemon_set_pods_or_static_ones() {
    let owner = |kind| json!({ "ownerReferences": [{ "kind": kind, "name": "owner", "controller": true }] });
    for (metadata, expected) in [
        (owner("DaemonSet"), Verdict::Never),
        (owner("Node"), Verdict::Never),
        (owner("Job"), Verdict::FullNow),
    ] {
        let objects = [
            node("a", offering(json!({ "cpu": 16 }))),
            pod("p", "a", cpu("1.5"), json!({ "metadata": metadata })),
        ];
        assert_eq!(
            verdict(&objects, &wanting(cpu("15"))).await,
            (expected, 0),
            "{metadata}"
        );
    }
}

#[tokio::test]
async fn devices_held_at_a_lower_priority_fit_by_preemption() {
    let objects = [
        node("a", offering(json!({ GPU: 8 }))),
        pod("p", "a", gpus(8), json!({ "spec": { "priority": -1 } })),
        priority_class("urgent", 1000),
        priority_class("idle", -1),
    ];
    let at = |class| with_spec(wanting(gpus(8)), json!({ "priorityClassName": class }));
    assert_eq!(
        verdict(&objects, &at("urgent")).await,
        (Verdict::FitsByPreemption, 0)
    );
    assert_eq!(verdict(&objects, &at("idle")).await, (Verdict::FullNow, 0));
    assert_eq!(verdict(&objects, &at("unknown")).await, (Verdict::Never, 0));
}

#[tokio::test]
async fn a_device_that_no_node_lists_never_fits_unless_running_pods_have_it() {
    assert_eq!(
        verdict(&[at_version("v1.36.0")], &wanting(gpus(8))).await,
        (Verdict::Never, 0)
    );
    let objects = [node("a", Null), pod("p", "a", gpus(1), Null)];
    let reply = Server::of(&objects, "")
        .await
        .fit(&wanting(gpus(1)), &[])
        .await;
    assert_eq!(reply.verdict(), Verdict::Uncertain);
    assert!(reply.unchecked[0].starts_with(GPU), "{:?}", reply.unchecked);
}

#[tokio::test]
async fn a_kubelet_refuses_a_pod_for_another_operating_system() {
    let objects = [node(
        "a",
        labelled(json!({ "kubernetes.io/os": "windows" })),
    )];
    let on = |name| with_spec(wanting(cpu("8")), json!({ "os": { "name": name } }));
    assert_eq!(verdict(&objects, &on("linux")).await, (Verdict::Never, 0));
    assert_eq!(verdict(&objects, &on("windows")).await, (Verdict::Fits, 1));
}

#[tokio::test]
async fn from_1_36_a_feature_that_nodes_must_declare_is_uncertain() {
    let rule = json!({ "action": "RestartAllContainers", "exitCodes": { "operator": "In", "values": [42] } });
    let spec =
        json!({ "containers": [{ "restartPolicy": "Never", "restartPolicyRules": [rule] }] });
    assert_eq!(
        verdict(&[at_version("v1.35.0")], &spec).await.0,
        Verdict::Fits
    );
    assert_eq!(
        verdict(&[at_version("v1.36.0")], &spec).await.0,
        Verdict::Uncertain
    );
}

#[tokio::test]
async fn a_dump_without_a_kind_that_the_pod_names_is_uncertain() {
    let claim =
        json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }] });
    for spec in [
        claim,
        json!({ "runtimeClassName": "kata" }),
        json!({ "priorityClassName": "high" }),
    ] {
        let manifest = with_spec(wanting(cpu("8")), spec);
        assert_eq!(
            verdict(&[node("a", Null)], &manifest).await,
            (Verdict::Uncertain, 1),
            "{manifest}"
        );
    }
}

#[tokio::test]
async fn a_group_that_follows_its_first_pod_is_placed_in_the_largest_zone() {
    let in_zone = |zone, cpu| {
        merged(
            labelled(json!({ "zone": zone })),
            offering(json!({ "cpu": cpu })),
        )
    };
    let manifest = merged(
        with_spec(wanting(cpu("1")), near_by_zone()),
        labelled(json!({ "app": "a" })),
    );
    let server = Server::of(
        &[
            node("a-small", in_zone("x", 1)),
            node("b-large", in_zone("y", 3)),
        ],
        "",
    )
    .await;
    let reply = server.fit(&manifest, &[]).await;
    assert_eq!((reply.replicas, reply.order_dependent), (3, true));
    assert_eq!(reply.pod_sets[0].placement[0].node, "b-large");
}

#[tokio::test]
async fn a_manifest_is_refused_or_read_as_kubectl_and_the_api_server_would() {
    let objects = [node("a", offering(json!({ GPU: 8 })))];
    for (container, spec, message) in [
        (
            "resources: {requests: {nvidia.com/gpu: 1}}",
            "",
            Some("limits.nvidia.com/gpu: must be set"),
        ),
        (
            "resources: {requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}}",
            "",
            Some("must equal its limit"),
        ),
        (
            "ports: [{containerPort: 80, protocol: tcp}]",
            "",
            Some("ports[0].protocol"),
        ),
        (
            "resources: {requests: {cpu: null}}",
            "hostNetwork: yes",
            None,
        ),
    ] {
        let manifest = format!("containers: [{{name: a, {container}}}]\n{spec}");
        let finished = fit_command(&objects, &manifest, &[]).await;
        assert_eq!(
            finished.code,
            message.map_or(0, |_| 2),
            "{manifest}: {}",
            finished.err
        );
        assert!(
            finished.err.contains(message.unwrap_or_default()),
            "{}",
            finished.err
        );
    }
}

#[tokio::test]
async fn the_command_begins_with_the_verdict_and_exits_by_it() {
    let objects = [
        node("a", Null),
        pod("p", "a", cpu("4"), Null),
        priority_class("urgent", 1000),
    ];
    for (cores, spec, start, code) in [
        ("4", Null, "Fits: ", 0),
        ("4", json!({ "schedulerName": "volcano" }), "Uncertain: ", 3),
        (
            "8",
            json!({ "priorityClassName": "urgent" }),
            "Fits by preemption: ",
            1,
        ),
        ("8", Null, "Full now: ", 1),
        ("9", Null, "Never: ", 1),
    ] {
        let finished = fit_command(
            &objects,
            &with_spec(wanting(cpu(cores)), spec).to_string(),
            &[],
        )
        .await;
        assert!(finished.out.starts_with(start), "{}", finished.out);
        assert_eq!(finished.code, code, "{start}");
    }
}

#[tokio::test]
async fn the_command_says_when_the_cause_of_a_no_lies_in_the_question() {
    let objects = [node(
        "a",
        merged(
            offering(json!({ GPU: 8 })),
            tainted(&[(GPU, "present", "NoSchedule")]),
        ),
    )];
    let manifest = wanting(gpus(1)).to_string();
    let printed = fit_command(&objects, &manifest, &[]).await.out;
    assert!(
        printed.contains("ExtendedResourceToleration")
            && printed.contains("--toleration nvidia.com/gpu"),
        "{printed}"
    );
    assert_eq!(
        fit_command(&objects, &manifest, &["--toleration", GPU])
            .await
            .code,
        0
    );

    let running = pod("p", "a", cpu("8"), Null);
    let objects = [node("a", Null), node("b", Null), running.clone()];
    let printed = fit_command(&objects, &running.to_string(), &[]).await.out;
    assert!(printed.contains("nodeName pins it to a."), "{printed}");
}

#[tokio::test]
async fn a_claim_for_one_pod_allows_one_copy_however_they_would_spread() {
    let mut objects = Vec::from(bound_volume("default/data", "ReadWriteOncePod", Null));
    objects.extend(["a", "b"].map(|zone| node(zone, labelled(json!({ "zone": zone })))));
    let spec = merged(json!({ "volumes": [mounting("data")] }), spread_by_zone());
    let manifest = merged(
        with_spec(wanting(cpu("1")), spec),
        labelled(json!({ "app": "a" })),
    );
    assert_eq!(verdict(&objects, &manifest).await.1, 1);
}

#[tokio::test]
async fn a_pod_that_its_namespaces_security_level_may_refuse_is_uncertain() {
    let locked_down = json!({
        "allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": { "drop": ["ALL"] }, "seccompProfile": { "type": "RuntimeDefault" },
    });
    for (level, context, expected) in [
        ("privileged", json!({ "privileged": true }), Verdict::Fits),
        (
            "baseline",
            json!({ "privileged": true }),
            Verdict::Uncertain,
        ),
        ("baseline", json!({}), Verdict::Fits),
        ("restricted", json!({}), Verdict::Uncertain),
        ("restricted", locked_down, Verdict::Fits),
    ] {
        let namespace = object(
            "v1",
            "Namespace",
            "default",
            labelled(json!({ "pod-security.kubernetes.io/enforce": level })),
        );
        let manifest = json!({ "containers": [{ "securityContext": context }] });
        assert_eq!(
            verdict(&[namespace, node("a", Null)], &manifest).await.0,
            expected,
            "{level}: {context}"
        );
    }
}

#[tokio::test]
async fn a_quota_that_comes_in_the_same_manifest_is_uncertain() {
    let quota = object(
        "v1",
        "ResourceQuota",
        "default/none",
        json!({ "spec": { "hard": { "pods": "0" } } }),
    );
    let manifest = json!({ "kind": "List", "items": [quota, wanting(cpu("8"))] });
    assert_eq!(
        verdict(&[node("a", Null)], &manifest).await,
        (Verdict::Uncertain, 1)
    );
}

#[tokio::test]
async fn a_daemon_sets_pods_are_pinned_and_so_never_too_uneven() {
    let objects =
        ["a1", "a2", "a3", "b1"].map(|name| node(name, labelled(json!({ "zone": name[..1] }))));
    let template = merged(
        with_spec(wanting(cpu("1")), spread_by_zone()),
        labelled(json!({ "app": "a" })),
    );
    let daemon = json!({ "kind": "DaemonSet", "spec": { "template": { "metadata": template["metadata"], "spec": template["spec"] } } });
    assert_eq!(verdict(&objects, &daemon).await, (Verdict::Fits, 4));
}

#[tokio::test]
async fn preemption_never_evicts_the_last_pod_that_the_candidate_has_to_be_near() {
    let mut objects = vec![priority_class("urgent", 1000)];
    for name in ["a", "b"] {
        objects.push(node(name, labelled(json!({ "zone": "x" }))));
        objects.push(pod(name, name, cpu("8"), labelled(json!({ "app": "a" }))));
    }
    let urgent = with_spec(wanting(cpu("8")), json!({ "priorityClassName": "urgent" }));
    let server = Server::of(&objects, "").await;
    let reply = server
        .fit(&with_spec(urgent.clone(), near_by_zone()), &[])
        .await;
    assert_eq!(reply.replicas_with_preemption, 1);
    let bypassing = server
        .fit(&with_spec(urgent, json!({ "nodeName": "a" })), &[])
        .await;
    assert_eq!(bypassing.replicas_with_preemption, 0);
}

#[tokio::test]
async fn a_dump_of_some_namespaces_does_not_deny_the_others() {
    let namespace = |name| object("v1", "Namespace", name, Null);
    let elsewhere = merged(
        wanting(Null),
        json!({ "metadata": { "namespace": "other" } }),
    );
    let mut objects = vec![node("a", Null), namespace("team")];
    assert_eq!(verdict(&objects, &elsewhere).await.0, Verdict::Fits);
    objects.push(namespace("default"));
    assert_eq!(verdict(&objects, &elsewhere).await.0, Verdict::Never);
}
