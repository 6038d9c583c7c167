//! One adapter for each family of kinds. Each says which pod sets its objects run, as their controller would.
//!
//! The rules follow the operators' sources of mid-2026. To add a kind, write its `read` and list it in [`ADAPTERS`].

mod app_wrapper;
mod apps;
mod armada;
mod jobs;
mod jobset;
mod kubeflow;
mod kueue;
mod leader_worker_set;
mod ray;
mod spark;
mod trainer;
mod unknown;
mod volcano;

use super::{
    FieldError, field::Field, namespace_name, reader::Reader, spelling, template::Template,
};
use crate::{
    model::{
        PodTerm, Selector, Text, TextSet,
        selector::{Requirement, Test},
    },
    printable::{excerpt, quoted},
};

type Outcome = Result<(), FieldError>;
type Adapter = fn(&mut Reader<'_>, &Field<'_>) -> Outcome;

/// By API group and kind. An object with no `apiVersion` gets the first of its kind.
const ADAPTERS: &[(&str, &str, Adapter)] = &[
    ("", "Pod", apps::pod),
    ("", "ReplicationController", apps::replica_set),
    ("apps", "Deployment", apps::deployment),
    ("apps", "ReplicaSet", apps::replica_set),
    ("apps", "StatefulSet", apps::stateful_set),
    ("apps", "DaemonSet", apps::daemon_set),
    ("batch", "Job", jobs::job),
    ("batch", "CronJob", jobs::cron_job),
    ("jobset.x-k8s.io", "JobSet", jobset::read),
    (
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        leader_worker_set::read,
    ),
    ("kubeflow.org", "PyTorchJob", kubeflow::pytorch),
    ("kubeflow.org", "TFJob", kubeflow::tensorflow),
    ("kubeflow.org", "JAXJob", kubeflow::jax),
    ("kubeflow.org", "XGBoostJob", kubeflow::xgboost),
    ("kubeflow.org", "PaddleJob", kubeflow::paddle),
    ("kubeflow.org", "MPIJob", kubeflow::mpi),
    ("trainer.kubeflow.org", "TrainJob", trainer::job),
    ("trainer.kubeflow.org", "TrainingRuntime", trainer::runtime),
    (
        "trainer.kubeflow.org",
        "ClusterTrainingRuntime",
        trainer::runtime,
    ),
    ("ray.io", "RayCluster", ray::cluster),
    ("ray.io", "RayService", ray::service),
    ("ray.io", "RayJob", ray::job),
    ("ray.io", "RayCronJob", ray::cron_job),
    ("batch.volcano.sh", "Job", volcano::job),
    ("batch.volcano.sh", "CronJob", volcano::cron_job),
    (
        "sparkoperator.k8s.io",
        "SparkApplication",
        spark::application,
    ),
    (
        "sparkoperator.k8s.io",
        "ScheduledSparkApplication",
        spark::scheduled,
    ),
    ("kueue.x-k8s.io", "Workload", kueue::workload),
    ("workload.codeflare.dev", "AppWrapper", app_wrapper::read),
    ("argoproj.io", "Workflow", refuse_workflow),
    ("argoproj.io", "CronWorkflow", refuse_workflow),
    ("argoproj.io", "WorkflowTemplate", refuse_workflow),
    ("argoproj.io", "ClusterWorkflowTemplate", refuse_workflow),
];

/// The kinds of these groups run no pods, apart from those above and any that holds a template.
const GROUPS_WITHOUT_PODS: &[&str] = &[
    "",
    "autoscaling",
    "policy",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "cert-manager.io",
    "kueue.x-k8s.io",
    "scheduling.volcano.sh",
];

/// Reads one of the manifest's own objects.
pub fn read(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    if armada::is_submission(object) {
        return armada::read(reader, object);
    }
    let namespace = object.get("metadata").get("namespace");
    reader.namespace = namespace_name(&namespace.path, &namespace.read::<String>()?)?;
    read_object(reader, object)
}

/// Whether it is of a kind that is only passed over.
pub fn runs_no_pods(object: &Field<'_>) -> bool {
    let is_harmless = GROUPS_WITHOUT_PODS.contains(&group(object).unwrap_or_default());
    kind(object).is_some() && is_harmless && adapter(object).is_none()
}

/// Reads an object whose namespace has been settled.
fn read_object(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    reader.owner = object.title()?;
    if !runs_no_pods(object) {
        kueue::note_queue(reader, object);
    }
    match adapter(object) {
        Some(adapter) => {
            reader.expect_fields(object, "apiVersion kind metadata spec status")?;
            spelling::check_metadata(object)?;
            adapter(reader, object)
        }
        None => unknown::read(reader, object),
    }
}

fn adapter(object: &Field<'_>) -> Option<Adapter> {
    let kind = kind(object)?;
    let mut of_kind = ADAPTERS.iter().filter(|(_, known, _)| *known == kind);
    let (.., adapter) =
        of_kind.find(|(known, ..)| group(object).is_none_or(|group| group == *known))?;
    Some(*adapter)
}

fn kind<'a>(object: &Field<'a>) -> Option<&'a str> {
    object.value["kind"].as_str()
}

fn group<'a>(object: &Field<'a>) -> Option<&'a str> {
    let api_version = object.value["apiVersion"].as_str()?;
    Some(api_version.split_once('/').map_or("", |(group, _)| group))
}

fn refuse_workflow(_: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    Err(object.get("kind").error(format_args!(
        "an Argo {} decides as it runs which steps overlap; send the pods that you expect at one time",
        kind(object).unwrap_or_default()
    )))
}

/// How an object is named in a message.
pub fn describe(object: &Field<'_>) -> String {
    let kind = kind(object).map_or("document".into(), |kind| excerpt(kind, 63));
    match object.title() {
        Ok(name) if !name.is_empty() => format!("{kind} {}", quoted(&name)),
        _ => kind,
    }
}

/// The anti-affinity by which a group keeps out of every domain that has pods with another value of `label`.
fn keep_apart(label: &str, own_value: &str, topology_key: &Text) -> PodTerm {
    let own = TextSet::from_iter([Text::new(own_value)]);
    let requirement = |test| Requirement {
        key: label.into(),
        test,
    };
    PodTerm {
        selector: Some(Selector(
            [Test::Exists, Test::NotIn(own)].map(requirement).into(),
        )),
        namespaces: TextSet::default(),
        namespace_selector: None,
        topology_key: topology_key.clone(),
    }
}

/// Adds a set of pods that a controller makes from the template at `pod`, and that Kueue may keep together.
fn add_from(
    reader: &mut Reader<'_>,
    name: &str,
    count: i64,
    pod: &Field<'_>,
    template: Template,
    owner: &Field<'_>,
) -> Outcome {
    match reader.add(name, count, template)? {
        Some(set) => kueue::tie(reader, set, pod, &owner.path),
        None => Ok(()),
    }
}
