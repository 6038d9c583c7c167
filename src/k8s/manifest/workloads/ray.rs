//! KubeRay: a head and groups of workers, with the containers and the pod that the operator adds.

use serde_json::{Value, json};

use super::{Field, FieldError, Outcome, Reader, Template, add_from};
use crate::k8s::{manifest::requests, placement::one_of};

const CLUSTER: &str = "upgradeStrategy authOptions suspend managedBy autoscalerOptions headServiceAnnotations \
    enableInTreeAutoscaling gcsFaultToleranceOptions historyServerOptions networkPolicy tlsOptions headGroupSpec \
    rayVersion workerGroupSpecs";
const HEAD: &str = "template headService enableIngress ingressOptions resources labels rayStartParams serviceType \
    replicas";
const WORKERS: &str = "suspend groupName replicas minReplicas maxReplicas idleTimeoutSeconds priority resources \
    labels rayStartParams template scaleStrategy numOfHosts";
const JOB: &str = "activeDeadlineSeconds backoffLimit rayClusterSpec submitterPodTemplate metadata clusterSelector \
    submitterConfig managedBy deletionStrategy deletionPolicy entrypoint runtimeEnvYAML jobId submissionMode \
    entrypointResources entrypointNumCpus entrypointNumGpus ttlSecondsAfterFinished preRunningDeadlineSeconds \
    shutdownAfterJobFinishes suspend";
const SERVICE: &str = "rayClusterDeletionDelaySeconds serviceUnhealthySecondThreshold \
    deploymentUnhealthySecondThreshold serveService upgradeStrategy managedBy serveConfigV2 rayClusterConfig \
    excludeHeadPodFromServeSvc suspend";
const GANG_LABELS: [&str; 3] = [
    "ray.io/gang-scheduling-enabled",
    "ray.io/scheduler-name",
    "ray.io/priority-class-name",
];
const MODES: [&str; 4] = ["K8sJobMode", "SidecarMode", "HTTPMode", "InteractiveMode"];

pub fn cluster(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", CLUSTER)?;
    read_cluster(reader, object, &spec, None)
}

pub fn service(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", SERVICE)?;
    let cluster = reader.open(&spec, "rayClusterConfig", CLUSTER)?;
    read_cluster(reader, object, &cluster, None)
}

pub fn job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", JOB)?;
    read_job(reader, object, &spec)
}

pub fn cron_job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", "jobTemplate schedule timeZone suspend")?;
    let job = reader.open(&spec, "jobTemplate", JOB)?;
    read_job(reader, object, &job)
}

fn read_job(reader: &mut Reader<'_>, object: &Field<'_>, spec: &Field<'_>) -> Outcome {
    let selector = spec.get("clusterSelector");
    if selector.is_set() {
        return Err(
            selector.error("the job uses a RayCluster that exists already; send that instead")
        );
    }
    let field = spec.get("submissionMode");
    let stated = field.read::<Option<String>>()?;
    let mode = one_of(&field.path, stated.as_deref().unwrap_or(MODES[0]), &MODES)?;
    let submitter = container("ray-job-submitter", ["500m", "200Mi"], ["1", "1Gi"]);
    let cluster = reader.open(spec, "rayClusterSpec", CLUSTER)?;
    let sidecar = (mode == "SidecarMode").then(|| submitter.clone());
    read_cluster(reader, object, &cluster, sidecar)?;
    if mode != "K8sJobMode" {
        return Ok(());
    }
    let pod = spec.get("submitterPodTemplate");
    let template = if pod.is_set() {
        Template::new(&pod)?
    } else {
        Template::of_container(pod.get("spec").path, submitter)
    };
    add_from(reader, "submitter", 1, &pod, template, object)
}

fn read_cluster(
    reader: &mut Reader<'_>,
    object: &Field<'_>,
    spec: &Field<'_>,
    sidecar: Option<Value>,
) -> Outcome {
    for key in GANG_LABELS {
        reader.note_field(&object.label(key), "the gang scheduler's rules");
    }
    reader.note_field(
        &spec.get("historyServerOptions"),
        "the containers that it adds",
    );
    let autoscaling = spec.get("enableInTreeAutoscaling");
    reader.note_field(&autoscaling, "the autoscaler may add workers");

    let head = reader.open(spec, "headGroupSpec", HEAD)?;
    let mut template = group_template(object, &head, "headgroup", "head")?;
    if autoscaling.read()? {
        template.append("containers", [autoscaler(&spec.get("autoscalerOptions"))?]);
    }
    template.append("containers", sidecar);
    add_from(reader, "head", 1, &head.get("template"), template, object)?;

    for group in spec.items("workerGroupSpecs")? {
        reader.expect_fields(&group, WORKERS)?;
        let name = group.get("groupName").name()?;
        let mut template = group_template(object, &group, &name, "worker")?;
        let size = ["200m", "256Mi"];
        template.append("initContainers", [container("wait-gcs-ready", size, size)]);
        add_from(
            reader,
            &name,
            worker_count(&group)?,
            &group.get("template"),
            template,
            object,
        )?;
    }
    Ok(())
}

fn group_template(
    object: &Field<'_>,
    group: &Field<'_>,
    name: &str,
    node_type: &str,
) -> Result<Template, FieldError> {
    let mut template = Template::new(&group.get("template"))?;
    template.add_labels(&group.get("labels"))?;
    template.label("ray.io/group", name);
    template.label("ray.io/node-type", node_type);
    template.unknown_labels.push("ray.io/");
    // A RayJob or a RayService makes up its cluster's name.
    let cluster = match object.value["kind"].as_str() {
        Some("RayCluster") => object.object_name()?,
        _ => format!("(cluster of {})", object.object_name()?),
    };
    template.label("ray.io/cluster", &cluster);
    Ok(template)
}

fn worker_count(group: &Field<'_>) -> Result<i64, FieldError> {
    if group.get("suspend").read()? {
        return Ok(0);
    }
    let replicas = group.get("replicas").count_or(0)?;
    let least = group.get("minReplicas").count_or(0)?;
    let most = group.get("maxReplicas").count_or(i64::MAX)?;
    if least > most {
        return Err(group.get("minReplicas").error("is more than maxReplicas"));
    }
    Ok(replicas
        .clamp(least, most)
        .saturating_mul(group.get("numOfHosts").count_or(1)?))
}

fn autoscaler(options: &Field<'_>) -> Result<Value, FieldError> {
    let size = ["500m", "512Mi"];
    let mut container = container("autoscaler", size, size);
    let resources = options.get("resources");
    if !resources.value.is_null() {
        requests::check(&resources)?;
        container["resources"] = resources.value.clone();
    }
    Ok(container)
}

/// Each pair is CPU and memory.
fn container(name: &str, requests: [&str; 2], limits: [&str; 2]) -> Value {
    let amounts = |[cpu, memory]: [&str; 2]| json!({ "cpu": cpu, "memory": memory });
    json!({ "name": name, "resources": { "requests": amounts(requests), "limits": amounts(limits) } })
}
