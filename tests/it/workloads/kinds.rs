//! From manifests to pod sets.

use itertools::Itertools;
use nodeinfo::api::check_fit_response::Verdict;
use serde_json::{Value, Value::Null, json};
use tonic::Code;

use super::*;

const POD: &str = "{spec: {containers: [{name: node}]}}";

async fn roomy_server() -> Server {
    Server::of(&[node("a", offering(json!({ "cpu": 64 })))], "").await
}

#[tokio::test]
async fn each_kind_runs_the_pods_that_its_operator_would() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../cases/workloads.json")).unwrap();
    assert!(cases.len() > 25);
    let server = roomy_server().await;
    for case in cases {
        let name = &case["name"];
        let reply = ask(&server, case["manifest"].as_str().unwrap()).await;
        let reply = reply.unwrap_or_else(|error| panic!("{name}: {error}"));
        let describe = |set: &api::PodSet| {
            let requests = set.requests.clone().unwrap();
            let same_domain =
                (!set.same_domain.is_empty()).then(|| json!({ "same_domain": set.same_domain }));
            let sizes = json!({
                "count": set.count,
                "cpu_millis": requests.cpu_millis,
                "memory_bytes": requests.memory_bytes,
                "gpus": requests.extended.get("nvidia.com/gpu").unwrap_or(&0),
            });
            merged(sizes, same_domain.unwrap_or_default())
        };
        assert_eq!(
            reply.pod_sets.iter().map(describe).collect::<Value>(),
            case["pod_sets"],
            "{name}"
        );
        assert!(
            reply.pod_sets.iter().map(|set| &set.name).all_unique(),
            "{name}"
        );
        assert!(
            !reply
                .unchecked
                .iter()
                .any(|what| what.contains("unknown field")),
            "{name}"
        );
    }
}

#[tokio::test]
async fn what_cannot_be_judged_is_refused_with_the_true_reason() {
    let server = roomy_server().await;
    for (manifest, words) in [
        (
            "{apiVersion: argoproj.io/v1alpha1, kind: Workflow, spec: {}}".into(),
            "which steps overlap",
        ),
        (
            "{kind: TrainJob, spec: {runtimeRef: {name: torch}}}".into(),
            "ClusterTrainingRuntime \"torch\"",
        ),
        (
            "{kind: RayJob, spec: {clusterSelector: {a: b}}}".into(),
            "exists already",
        ),
        (
            "{apiVersion: a.io/v1, kind: Model, spec: {}}".into(),
            "which pods it runs is not known",
        ),
        (
            "{kind: Job, spec: {paralelism: 2}}".into(),
            "did you mean `parallelism`",
        ),
        (
            "{kind: PyTorchJob, spec: {pytorchReplicaSpec: {}}}".into(),
            "did you mean `pytorchReplicaSpecs`",
        ),
        (
            format!(
                "{{kind: TFJob, spec: {{tfReplicaSpecs: {{PS: {{replica: 2, template: {POD}}}}}}}}}"
            ),
            "PS.replica: unknown field",
        ),
        (
            format!("{{kind: Job, spec: {{nodeSelector: {{a: b}}, template: {POD}}}}}"),
            "spec.nodeSelector: does not belong",
        ),
        (
            "{kind: SparkApplication, spec: {executor: {memory: 8Gi}}}".into(),
            "spec.executor.memory: \"8Gi\" is not a size",
        ),
        (
            format!(
                "{{kind: Job, spec: {{template: {POD}}}}}\n---\n{{kind: Job, metadata: {{name: b}}, spec: {{}}}}"
            ),
            "Job \"b\": spec.template: is missing",
        ),
        (
            "kind: Pod\nspec: {}\nspec: {}".into(),
            "line 3 repeats the key \"spec\"",
        ),
    ] {
        let error = ask(&server, &manifest).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.message().contains(words), "{manifest}: {error}");
    }
}

#[tokio::test]
async fn what_is_only_partly_known_never_gets_a_plain_yes() {
    let server = roomy_server().await;
    let job =
        |metadata: &str| format!("{{kind: Job, metadata: {metadata}, spec: {{template: {POD}}}}}");
    let spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}], \
        affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
        [{topologyKey: zone, labelSelector: {}, matchLabelKeys: [job-name]}]}}";
    for (manifest, words) in [
        (format!("{{apiVersion: a.io/v1, kind: Flock, spec: {{resources: {{}}, member: {POD}}}}}"), "is a guess"),
        (format!("{{apiVersion: a.io/v1, kind: Job, spec: {{template: {POD}}}}}"), "is a guess"),
        ("{kind: Deployment, spec: {template: {metadata: {labels: {kueue.x-k8s.io/queue-name: q}}, spec: {containers: [{}]}}}}".into(), "quotas and flavors"),
        ("{kind: SparkApplication, spec: {driver: {cores: 99}, sparkConf: {spark.kubernetes.driver.request.cores: '1'}}}".into(), "may be smaller"),
        ("{kind: SparkApplication, spec: {sparkConf: {spark.kubernetes.executor.label.app: x}}}".into(), "label.app"),
        (format!("{{apiVersion: a.io/v1, kind: Flock, spec: {{replicas: auto, member: {POD}}}}}"), "is a guess"),
        (format!("{{workerTemplate: {POD}, size: 4}}"), "is a guess"),
        (format!("{}\n---\n{{apiVersion: a.io/v1, kind: Model}}", job("{}")), "may run pods"),
        (format!("{{kind: Job, spec: {{shards: 4, template: {POD}}}}}"), "spec.shards: unknown field"),
        (job("{labels: {kueue.x-k8s.io/queue-name: team}}"), "Kueue's quotas"),
        (format!("{{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, spec: {{minAvailable: 1, tasks: [{{replicas: 2, template: {POD}}}]}}}}"), "can start with 1 of its 2"),
        ("{kind: SparkApplication, spec: {sparkConf: {spark.executor.memory: 9g}}}".into(), "spark.executor.memory"),
        ("{kind: Pod, metadata: {labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}}, spec: {containers: [{}]}}".into(), "not all of its pods"),
        (format!("{{kind: JobSet, spec: {{replicatedJobs: [{{replicas: 2, template: {{spec: {{template: {{spec: {{containers: [{{}}], {spread}}}}}}}}}}}]}}}}"), "label job-name"),
    ] {
        let reply = ask(&server, &manifest).await.unwrap();
        assert_eq!(reply.verdict(), Verdict::Uncertain, "{manifest}");
        assert!(reply.unchecked.iter().any(|what| what.contains(words)), "{manifest}: {:?}", reply.unchecked);
    }
}

#[tokio::test]
async fn a_valid_field_of_a_known_kind_is_not_blamed() {
    let server = roomy_server().await;
    for manifest in [
        "{kind: SparkApplication, spec: {nodeSelector: {}, driver: {tolerations: []}, executor: {memory: 2g, cores: 2}}}".into(),
        format!("{{kind: RayCluster, spec: {{headGroupSpec: {{resources: {{CPU: '1'}}, template: {POD}}}}}}}"),
        format!("{{kind: Job, spec: {{template: {POD}}}}}\n---\n{{apiVersion: v1, kind: LimitRange2, spec: {{limits: []}}}}"),
    ] {
        let reply = ask(&server, &manifest).await.unwrap();
        assert_eq!(reply.verdict(), Verdict::Fits, "{manifest}: {:?}", reply.unchecked);
    }
}

#[tokio::test]
async fn replicas_is_only_for_a_single_set_and_a_workload_of_none_still_has_a_shape() {
    let server = roomy_server().await;
    let with_replicas = async |manifest: Value| {
        let request = api::CheckFitRequest {
            replicas: 3,
            ..request(manifest)
        };
        server.client().check_fit(request).await
    };
    let idle =
        json!({ "kind": "Deployment", "spec": { "replicas": 0, "template": template(cpu("32")) } });
    let reply = server.fit(&idle, &[]).await;
    assert_eq!(
        (reply.verdict(), reply.replicas, reply.replicas_wanted),
        (Verdict::Fits, 2, 0)
    );
    assert_eq!(with_replicas(idle).await.unwrap().verdict(), Verdict::Never);
    let error = with_replicas(pytorch_job(template(Null), 1, template(Null)))
        .await
        .unwrap_err();
    assert!(
        error
            .message()
            .starts_with("replicas: is for a single pod set"),
        "{error}"
    );
}

#[tokio::test]
async fn a_manifest_that_multiplies_itself_is_refused() {
    let server = roomy_server().await;
    let exclusive = "leaderworkerset.sigs.k8s.io/exclusive-topology";
    let many = annotated(
        leader_worker_set(u32::MAX, 2, template(Null)),
        exclusive,
        RACK,
    );
    assert!(
        ask(&server, many)
            .await
            .unwrap_err()
            .message()
            .contains("more than 256 pod sets")
    );
    let unknown = (0..150).map(|index| format!("future{index}: 1")).join(",");
    let reply = ask(&server, format!("{{containers: [{{}}], {unknown}}}"))
        .await
        .unwrap();
    assert_eq!(reply.unchecked[100..], ["and 50 more"]);
}

#[tokio::test]
async fn a_train_job_uses_its_own_runtime_and_that_runs_nothing_more() {
    let runtime = |namespace: &str, cpus: &str| {
        let pod = json!({ "spec": { "containers": [{ "name": "node", "resources": cpu(cpus) }] } });
        let job = json!({ "template": labelled(json!({ "trainer.kubeflow.org/trainjob-ancestor-step": "trainer" })) });
        let jobs = job_set([merged(replicated_job("node", 1, 1, pod), job)]);
        let spec = json!({ "spec": { "template": { "spec": jobs["spec"] } } });
        object(
            "trainer.kubeflow.org/v1alpha1",
            "TrainingRuntime",
            &format!("{namespace}/torch"),
            spec,
        )
    };
    let spec = json!({ "runtimeRef": { "name": "torch", "kind": "TrainingRuntime" }, "trainer": { "numNodes": 2 } });
    let components =
        json!({ "spec": { "components": [{ "template": { "kind": "TrainJob", "spec": spec } }] } });
    let wrapper = object(
        "workload.codeflare.dev/v1beta2",
        "AppWrapper",
        "prod/job",
        components,
    );
    let manifest = json!({ "items": [runtime("dev", "1"), runtime("prod", "5"), wrapper] });
    let reply = roomy_server().await.fit(&manifest, &[]).await;
    assert_eq!(
        (reply.replicas_wanted, reply.requests.unwrap().cpu_millis),
        (2, 5000)
    );
}
