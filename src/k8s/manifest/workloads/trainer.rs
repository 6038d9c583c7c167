//! Kubeflow Trainer: a TrainJob sizes the JobSet of the runtime that it names.

use std::cell::Cell;

use serde_json::Value;

use super::{Field, FieldError, Outcome, Reader, jobs::Job, jobset::JobSet, kind, kueue};
use crate::{k8s::manifest::template::merge_resources, printable::quoted};

const TRAIN_JOB: &str = "runtimeRef initializer trainer suspend managedBy labels annotations podSpecOverrides \
    podTemplateOverrides runtimePatches activeDeadlineSeconds";
const TRAINER: &str = "image command args env numNodes resourcesPerNode numProcPerNode";
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the trainer's container, and of MPI's job of workers.
const NODE: &str = "node";

pub fn job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", TRAIN_JOB)?;
    reader.expect_fields(&spec.get("trainer"), TRAINER)?;
    for key in ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"] {
        reader.note_field(
            &spec.get(key),
            "these changes to the runtime are not applied",
        );
    }
    let reference = reader.open(&spec, "runtimeRef", "name apiGroup kind")?;
    let runtime = find_runtime(reader, &reference)?;
    kueue::note_queue_in(reader, &spec.get("labels"));
    read(reader, object, runtime, &spec)
}

/// Beside a TrainJob, a runtime is only there to be named.
pub fn runtime(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let is_job = |object: &Value| object["kind"] == "TrainJob";
    let has_job = |object: &Field<'_>| {
        let mut wrapped = object.value["spec"]["components"]
            .as_array()
            .into_iter()
            .flatten();
        is_job(object.value) || wrapped.any(|component| is_job(&component["template"]))
    };
    if reader.objects.iter().any(has_job) {
        return Ok(());
    }
    let no_job = Field {
        value: &Value::Null,
        path: String::new(),
    };
    read(reader, object, object, &no_job)
}

fn find_runtime<'a>(
    reader: &Reader<'a>,
    reference: &Field<'_>,
) -> Result<&'a Field<'a>, FieldError> {
    let name = reference.get("name").name()?;
    let stated = reference.get("kind").name()?;
    let wanted = if stated.is_empty() {
        "ClusterTrainingRuntime"
    } else {
        &stated
    };
    let is_it = |object: &&Field<'_>| {
        let metadata = &object.value["metadata"];
        let namespaces = metadata["namespace"]
            .as_str()
            .zip(reader.namespace.as_deref());
        let is_in_reach =
            wanted != "TrainingRuntime" || namespaces.is_none_or(|(its, own)| its == own);
        kind(object) == Some(wanted) && metadata["name"] == name && is_in_reach
    };
    let objects = reader.objects;
    if objects.iter().filter(is_it).count() > 1 {
        return Err(reference.error(format_args!(
            "the manifest has more than one {wanted} {}",
            quoted(&name)
        )));
    }
    objects.iter().find(is_it).ok_or_else(|| {
        reference.error(format_args!(
            "the pods are those of the {wanted} {}; add that object to the manifest",
            quoted(&name)
        ))
    })
}

fn read(
    reader: &mut Reader<'_>,
    owner: &Field<'_>,
    runtime: &Field<'_>,
    job_spec: &Field<'_>,
) -> Outcome {
    let spec = reader.open(runtime, "spec", "mlPolicy podGroupPolicy template")?;
    let policy = spec.get("mlPolicy");
    reader.expect_fields(&policy, "numNodes torch mpi flux jax xgboost")?;
    reader.note_field(&spec.get("podGroupPolicy"), "the gang scheduler's rules");
    if !policy.value["flux"].is_null() {
        reader.note(format!("{}.flux: what Flux adds to the pods", policy.path));
    }
    let holder = reader.open(&spec, "template", "metadata spec")?;
    let job_set = JobSet {
        owner,
        holder: &holder,
        annotations: vec![
            job_spec.get("annotations"),
            holder.get("metadata").get("annotations"),
        ],
    };
    let trainer = job_spec.get("trainer");
    let is_applied = Cell::new(false);
    job_set.read(reader, |replicated, job| {
        is_applied.set(size(job, replicated, &policy, &trainer)? || is_applied.get());
        Ok(())
    })?;
    if !is_applied.get() {
        for key in ["numNodes", "resourcesPerNode"] {
            reader.note_field(
                &trainer.get(key),
                "the runtime has no trainer with a container named node",
            );
        }
    }
    Ok(())
}

/// Says whether the job has the container that a TrainJob sizes.
fn size(
    job: &mut Job<'_>,
    replicated: &Field<'_>,
    policy: &Field<'_>,
    trainer: &Field<'_>,
) -> Result<bool, FieldError> {
    let is_trainer = replicated.get("template").label(STEP_LABEL).value == "trainer";
    let is_mpi = !policy.value["mpi"].is_null();
    let is_mpi_workers = is_mpi && replicated.value["name"] == NODE;
    let launcher_is_a_node = policy.get("mpi").get("runLauncherAsNode").read::<bool>()?;

    if is_trainer && !policy.value.is_null() {
        job.count = policy.get("numNodes").count_or(1)?;
    }
    match trainer.get("numNodes").count()? {
        Some(nodes) if is_mpi_workers && launcher_is_a_node => job.count = (nodes - 1).max(1),
        Some(nodes) if is_mpi_workers || (is_trainer && !is_mpi) => job.count = nodes,
        _ => {}
    }
    if (is_trainer || (is_mpi_workers && launcher_is_a_node))
        && let Some(container) = job.template.container(Some(NODE))
    {
        merge_resources(container, &trainer.get("resourcesPerNode"))?;
        return Ok(true);
    }
    Ok(false)
}
