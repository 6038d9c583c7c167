//! CheckFit, which counts every copy, beside the time that kube-scheduler takes to find the nodes for one.

use std::time::{Duration, Instant};

use nodeinfo::api::{self, check_fit_request::Candidate, check_fit_response::Verdict};
use prost::Message;
use serde_json::{Value, json};

use crate::{
    Plan,
    report::{Figure, Report, Target, median},
    rich::GPU_DRIVER,
    serving::ROUNDS,
    support::load::{Call, Peer},
    support::{
        control_plane::ControlPlane,
        objects::{RESOURCE_API, asking_for, merged, object, path},
        until,
    },
};

const PODS_TIMED: u32 = 30;
const SIZES_ASKED: u32 = 500;

struct Case {
    name: &'static str,
    spec: Value,
    /// How many times kube-scheduler's rate is the target.
    factor: f64,
}

fn cases() -> [Case; 4] {
    let queue = json!({ "matchLabels": { "queue": "q3" } });
    let term = json!({ "labelSelector": queue, "topologyKey": "kubernetes.io/hostname" });
    let constraint = json!({ "labelSelector": queue, "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule" });
    [
        Case {
            name: "a plain pod",
            spec: json!({}),
            factor: 100.0,
        },
        Case {
            name: "anti-affinity by hostname",
            spec: json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } }),
            factor: 50.0,
        },
        Case {
            name: "spread by zone",
            spec: json!({ "topologySpreadConstraints": [constraint] }),
            factor: 50.0,
        },
        Case {
            name: "a claim for 2 GPUs",
            spec: json!({
                "resourceClaims": [{ "name": "gpus", "resourceClaimTemplateName": "two-gpus" }],
                "tolerations": [{ "key": "nvidia.com/gpu", "operator": "Exists" }],
            }),
            factor: 50.0,
        },
    ]
}

fn two_gpus() -> Value {
    json!({ "spec": asking_for(GPU_DRIVER, json!({ "count": 2 })) })
}

impl Case {
    fn pod(&self, variant: u32) -> Value {
        let requests = json!({ "cpu": format!("{}m", 2000 + variant), "memory": "4Gi" });
        let containers = json!({ "containers": [{ "name": "main", "image": "app", "resources": { "requests": requests } }] });
        let fields = json!({ "metadata": { "labels": { "queue": "q3" } }, "spec": merged(containers, self.spec.clone()) });
        object("v1", "Pod", &format!("team-3/timed-{variant}"), fields)
    }

    fn call(&self, variant: u32) -> Call {
        check_fit(&self.pod(variant))
    }
}

/// kube-scheduler's mean time to filter all nodes for a pod of each case. It leaves the cluster as it was.
pub async fn time_scheduler(plane: &ControlPlane, scheduler: &kube::Client) -> Vec<Duration> {
    let template = json!({ "spec": two_gpus() });
    plane
        .create(&object(
            RESOURCE_API,
            "ResourceClaimTemplate",
            "team-3/two-gpus",
            template,
        ))
        .await;
    let mut times = Vec::new();
    for case in cases() {
        let before = time_spent_filtering(scheduler).await;
        for pod in (0..PODS_TIMED).map(|variant| case.pod(variant)) {
            bind_and_remove(plane, pod).await;
        }
        times.push((time_spent_filtering(scheduler).await - before) / PODS_TIMED);
    }
    times
}

/// No controller runs, so this also makes the pod's claim from its template, and releases it.
async fn bind_and_remove(plane: &ControlPlane, mut pod: Value) {
    let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
    let claim = pod["spec"].get_mut("resourceClaims").map(|claims| {
        *claims = json!([{ "name": "gpus", "resourceClaimName": name }]);
        object(
            RESOURCE_API,
            "ResourceClaim",
            &format!("team-3/{name}"),
            two_gpus(),
        )
    });
    if let Some(claim) = &claim {
        plane.create(claim).await;
    }
    plane.create(&pod).await;
    until("a binding", async || {
        !plane.get(&path(&pod)).await["spec"]["nodeName"].is_null()
    })
    .await;
    plane.delete(&path(&pod)).await;
    if let Some(claim) = &claim {
        plane
            .patch(&path(claim), json!({ "metadata": { "finalizers": null } }))
            .await;
        plane.delete(&path(claim)).await;
    }
}

async fn time_spent_filtering(scheduler: &kube::Client) -> Duration {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = scheduler.request_text(request).await.unwrap();
    let seconds = metrics
        .lines()
        .filter_map(|line| {
            line.strip_prefix(
                "scheduler_framework_extension_point_duration_seconds_sum{extension_point=\"",
            )
        })
        .filter(|rest| rest.starts_with("PreFilter\"") || rest.starts_with("Filter\""))
        .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .fold(0.0, |total, seconds| total + seconds);
    Duration::from_secs_f64(seconds)
}

pub async fn compare(plan: Plan, report: &mut Report, server: &Peer, scheduler_times: &[Duration]) {
    for (case, theirs) in cases().iter().zip(scheduler_times) {
        let calls: Vec<_> = (0..SIZES_ASKED).map(|variant| case.call(variant)).collect();
        let reply = server.fetch(&calls[0]).await;
        let answer = api::CheckFitResponse::decode(&*reply).unwrap();
        assert_eq!(
            answer.verdict(),
            Verdict::Fits,
            "{}: {:?}",
            case.name,
            answer.unchecked
        );
        let mut rates = Vec::new();
        for _ in 0..ROUNDS {
            rates.push(server.rate(&calls, reply.len(), plan.round).await);
        }
        report.compare(
            &format!("CheckFit, {}", case.name),
            Figure::PerSecond(median(rates)),
            (
                "kube-scheduler's filters",
                Figure::PerSecond(1.0 / theirs.as_secs_f64()),
            ),
            Target::AtLeast(case.factor),
        );
    }
    // The small cluster has no room for it.
    if plan.nodes > Plan::SMALL_NODES {
        compare_large_job(report, server, scheduler_times[0]).await;
    }
}

/// 1,000 pods in three sets, one of them tied to a zone.
fn large_job(variant: u32) -> Call {
    let job = |name: &str, count: u32, cpu_millis: u32, annotations: Value| {
        let requests = json!({ "cpu": format!("{}m", cpu_millis + variant), "memory": "4Gi" });
        let spec = json!({ "containers": [{ "name": "main", "image": "app", "resources": { "requests": requests } }] });
        let pod = json!({ "metadata": { "annotations": annotations }, "spec": spec });
        json!({ "name": name, "template": { "spec": { "parallelism": count, "template": pod } } })
    };
    let in_one_zone =
        json!({ "kueue.x-k8s.io/podset-required-topology": "topology.kubernetes.io/zone" });
    let jobs = [
        job("servers", 50, 4000, json!({})),
        job("trainers", 350, 2000, in_one_zone),
        job("loaders", 600, 1000, json!({})),
    ];
    let job_set = object(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        "team-3/timed",
        json!({ "spec": { "replicatedJobs": jobs } }),
    );
    check_fit(&job_set)
}

fn check_fit(manifest: &Value) -> Call {
    let request = api::CheckFitRequest {
        candidate: Some(Candidate::Manifest(manifest.to_string())),
        ..Default::default()
    };
    Call::new("NodeInfoService/CheckFit", &request)
}

/// One call at a time, as kube-scheduler takes one pod at a time.
async fn compare_large_job(report: &mut Report, server: &Peer, for_plain_pod: Duration) {
    let mut times = Vec::new();
    for call in (0..PODS_TIMED).map(large_job) {
        let started = Instant::now();
        let reply = server.fetch(&call).await;
        times.push(started.elapsed().as_secs_f64());
        let answer = api::CheckFitResponse::decode(&*reply).unwrap();
        assert_eq!((answer.verdict(), answer.replicas), (Verdict::Fits, 1000));
    }
    report.compare(
        "CheckFit, 1,000 pods in three sets",
        Figure::Time(Duration::from_secs_f64(median(times))),
        (
            "kube-scheduler's filters for one plain pod",
            Figure::Time(for_plain_pod),
        ),
        Target::AtMost(1.0),
    );
}
