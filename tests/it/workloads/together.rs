//! Several sets against the same room, and sets that stay within a domain.

use nodeinfo::api::{check_fit_response::Verdict, rejection::Kind};
use serde_json::{Value, Value::Null, json};

use super::*;
use crate::{
    fit::rejections,
    support::process::{nodeinfo, run},
};

fn in_rack(name: &str, rack: &str) -> Value {
    node(name, labelled(json!({ RACK: rack })))
}

/// So many nodes in each rack, named like `r0-1`.
fn racks(sizes: impl IntoIterator<Item = usize>) -> Vec<Value> {
    let nodes = |(rack, size)| {
        (0..size).map(move |index| in_rack(&format!("r{rack}-{index}"), &format!("r{rack}")))
    };
    sizes.into_iter().enumerate().flat_map(nodes).collect()
}

fn whole_node() -> Value {
    template(cpu("8"))
}

fn outcome(reply: &api::CheckFitResponse) -> (Verdict, i64, i64) {
    (reply.verdict(), reply.replicas, reply.replicas_wanted)
}

async fn outcome_on(objects: &[Value], manifest: &Value) -> (Verdict, i64, i64) {
    outcome(&Server::of(objects, "").await.fit(manifest, &[]).await)
}

#[tokio::test]
async fn a_leader_worker_set_wants_every_pod_of_every_group() {
    let manifest = leader_worker_set(2, 4, whole_node());
    assert_eq!(
        outcome_on(&racks([2]), &manifest).await,
        (Verdict::Never, 2, 8)
    );
}

#[tokio::test]
async fn a_master_and_its_workers_do_not_get_the_same_room() {
    let mut objects = racks([4]);
    let job = pytorch_job(whole_node(), 3, whole_node());
    assert_eq!(outcome_on(&objects, &job).await, (Verdict::Fits, 4, 4));

    objects.push(pod("busy", "r0-0", cpu("1"), Null));
    let server = Server::of(&objects, "").await;
    let reply = server.fit(&job, &[]).await;
    assert_eq!(
        (outcome(&reply), reply.replicas_if_empty),
        ((Verdict::FullNow, 3, 4), 4)
    );
    assert_eq!(
        rejections(&reply),
        [
            (Kind::OwnPods, "", 3),
            (Kind::InsufficientResource, "cpu", 1)
        ]
    );
    assert_eq!(reply.pod_sets[0].rejections, []);
    assert_eq!(reply.pod_sets[1].rejections, reply.rejections);

    let arguments = ["fit", "-f", "-", "--server", &server.address];
    let shown = run(nodeinfo().args(arguments), &job.to_string()).await;
    assert_eq!(shown.code, 1);
    insta::assert_snapshot!(shown.out);
}

#[tokio::test]
async fn pods_that_must_share_a_rack_do_not_fit_in_two() {
    let server = Server::of(&[racks([1, 1]), vec![node("bare", Null)]].concat(), "").await;
    let job = |pod| json!({ "kind": "Job", "spec": { "parallelism": 2, "template": pod } });
    let reply = server
        .fit(&job(annotated(whole_node(), REQUIRED_TOPOLOGY, RACK)), &[])
        .await;
    assert_eq!(outcome(&reply), (Verdict::Never, 1, 2));
    assert_eq!(
        rejections(&reply),
        [(Kind::DomainLabel, RACK, 1), (Kind::OtherDomain, RACK, 1)]
    );

    let fit = "fit --cpu=8 --replicas=2";
    assert_eq!(server.cli(&format!("{fit} --by={RACK}")).await.code, 0);
    assert_eq!(
        server
            .cli(&format!("{fit} --same-domain={RACK}"))
            .await
            .code,
        1
    );
}

#[tokio::test]
async fn the_requests_domain_ties_all_sets_and_each_domain_can_be_counted() {
    let server = Server::of(&racks([2, 5, 3]), "").await;
    let request = api::CheckFitRequest {
        same_domain: RACK.into(),
        topology_key: RACK.into(),
        ..request(pytorch_job(whole_node(), 2, whole_node()))
    };
    let reply = server.client().check_fit(request).await.unwrap();
    assert!(reply.verdict() == Verdict::Fits && reply.order_dependent);
    let mut places = reply.pod_sets.iter().flat_map(|set| &set.placement);
    assert!(
        places.all(|place| place.node.starts_with("r2-")),
        "the tightest rack: {reply:?}"
    );
    let domains: Vec<_> = reply
        .domains
        .iter()
        .map(|each| (&*each.value, each.replicas))
        .collect();
    assert_eq!(domains, [("r1", 3), ("r2", 3), ("r0", 2)]);
}

#[tokio::test]
async fn an_exclusive_job_avoids_the_racks_of_running_ones_at_its_priority() {
    let running = |rack: &str, priority: &str| {
        let labels =
            json!({ "jobset.sigs.k8s.io/job-key": rack, "jobset.sigs.k8s.io/priority": priority });
        let metadata = json!({ "metadata": { "namespace": "other", "labels": labels } });
        pod(rack, &format!("{rack}-0"), Null, metadata)
    };
    let objects = [
        racks([2, 2, 2]),
        vec![running("r0", "0"), running("r1", "5")],
    ]
    .concat();
    let jobs = |replicas| {
        let job_set = job_set([replicated_job("slice", replicas, 1, template(Null))]);
        annotated(job_set, "alpha.jobset.sigs.k8s.io/exclusive-topology", RACK)
    };
    assert_eq!(outcome_on(&objects, &jobs(2)).await, (Verdict::Fits, 2, 2));
    assert_eq!(
        outcome_on(&objects, &jobs(3)).await,
        (Verdict::FullNow, 2, 3)
    );
    assert_eq!(outcome_on(&objects, &jobs(4)).await.0, Verdict::Never);
}

#[tokio::test]
async fn stages_take_turns_in_the_same_room() {
    let stages = |status: &str| {
        let after = json!({ "dependsOn": [{ "name": "fetch", "status": status }] });
        job_set([
            replicated_job("fetch", 1, 2, whole_node()),
            merged(replicated_job("train", 1, 2, whole_node()), after),
        ])
    };
    assert_eq!(
        outcome_on(&racks([2]), &stages("Complete")).await,
        (Verdict::Fits, 4, 4)
    );
    assert_eq!(
        outcome_on(&racks([2]), &stages("Ready")).await,
        (Verdict::Never, 2, 4)
    );
}

#[tokio::test]
async fn counting_settles_a_large_job_and_a_search_that_gives_up_is_no_refusal() {
    let server = Server::of(&racks([7; 30]), "").await;
    let halves = |count, pod: Value| {
        job_set(["a", "b"].map(|name| replicated_job(name, 1, count, pod.clone())))
    };
    let verdict = async |manifest| server.fit(&manifest, &[]).await.verdict();
    assert_eq!(verdict(halves(105, whole_node())).await, Verdict::Fits);
    assert_eq!(verdict(halves(106, whole_node())).await, Verdict::Never);

    let groups =
        |count| leader_worker_set(count, 4, annotated(whole_node(), REQUIRED_TOPOLOGY, RACK));
    assert_eq!(verdict(groups(30)).await, Verdict::Fits);
    assert_eq!(verdict(groups(31)).await, Verdict::Never);

    // No bound knows that the two sets want the same port.
    let with_port = json!({ "spec": { "containers": [{ "ports": [{ "containerPort": 1, "hostPort": 80 }] }] } });
    let reply = server.fit(&halves(106, with_port), &[]).await;
    assert_eq!(outcome(&reply), (Verdict::Uncertain, 210, 212));
    assert!(reply.unchecked[0].contains("gave up"));
}

#[tokio::test]
async fn sets_share_a_quota_and_may_preempt_together() {
    let job = pytorch_job(whole_node(), 2, whole_node());
    let status = json!({ "hard": { "requests.cpu": "24" }, "used": { "requests.cpu": "1" } });
    let quota = object(
        "v1",
        "ResourceQuota",
        "default/team",
        json!({ "spec": { "hard": status["hard"] }, "status": status }),
    );
    let reply = Server::of(&[racks([5]), vec![quota]].concat(), "")
        .await
        .fit(&job, &[])
        .await;
    assert_eq!(outcome(&reply), (Verdict::FullNow, 2, 3));
    assert_eq!(
        rejections(&reply)[0],
        (Kind::Quota, "team: requests.cpu", 3)
    );

    let low = pod(
        "low",
        "r0-0",
        cpu("1"),
        json!({ "spec": { "priority": -1 } }),
    );
    assert_eq!(
        outcome_on(&[racks([3]), vec![low]].concat(), &job).await,
        (Verdict::FitsByPreemption, 2, 3)
    );
}

#[tokio::test]
async fn sets_share_devices_and_are_kept_apart_where_one_could_take_the_others() {
    let device = |size: i64| json!({ "name": format!("gpu-{size}"), "attributes": { "size": { "int": size } } });
    let slice = device_slice(
        "gpu.io",
        "a",
        json!({ "nodeName": "a", "devices": [device(1), device(2), device(3)] }),
    );
    let server = Server::of(&[node("a", Null), device_class("gpu", "true"), slice], "").await;
    let job = |of_master: Value, workers| {
        let claiming = |name: &str| {
            let claims = json!([{ "name": "gpu", "resourceClaimTemplateName": name }]);
            merged(
                template(Null),
                json!({ "spec": { "resourceClaims": claims } }),
            )
        };
        let claim = |name, fields| {
            object(
                RESOURCE_API,
                "ResourceClaimTemplate",
                name,
                json!({ "spec": { "spec": asking_for("gpu", fields) } }),
            )
        };
        let job = pytorch_job(claiming("master"), workers, claiming("worker"));
        json!({ "items": [claim("master", of_master), claim("worker", Null), job] })
    };
    let verdict = async |manifest| server.fit(&manifest, &[]).await.verdict();
    assert_eq!(verdict(job(json!({ "count": 2 }), 1)).await, Verdict::Fits);
    assert_eq!(verdict(job(json!({ "count": 2 }), 2)).await, Verdict::Never);
    let largest = json!({ "selectors": selecting("device.attributes['gpu.io'].size == 3") });
    assert_eq!(verdict(job(largest, 1)).await, Verdict::Uncertain);
}

#[tokio::test]
async fn pods_need_pinning_only_where_room_is_short() {
    let job = pytorch_job(template(cpu("1")), 2, whole_node());
    let needs_pinning = async |nodes| {
        Server::of(&racks([nodes]), "")
            .await
            .fit(&job, &[])
            .await
            .order_dependent
    };
    assert!(!needs_pinning(3).await);
    let job = pytorch_job(whole_node(), 2, template(cpu("4")));
    let reply = Server::of(&racks([2]), "").await.fit(&job, &[]).await;
    assert!(reply.verdict() == Verdict::Fits && reply.order_dependent);
}

#[tokio::test]
async fn a_search_by_preemption_that_gives_up_is_no_refusal_either() {
    let low = |node: &Value| {
        let name = node["metadata"]["name"].as_str().unwrap();
        pod(name, name, cpu("8"), json!({ "spec": { "priority": -1 } }))
    };
    let nodes = racks([70]);
    let objects = [nodes.iter().map(low).collect(), nodes].concat();
    // They fit only as one and two on each node.
    let job = job_set([
        replicated_job("a", 1, 70, template(cpu("3200m"))),
        replicated_job("b", 1, 140, template(cpu("2400m"))),
    ]);
    assert_eq!(outcome_on(&objects, &job).await.0, Verdict::Uncertain);
}
