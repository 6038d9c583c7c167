//! Kubeflow's training jobs, each with a map of roles.

use super::{Field, Outcome, Reader, Template, add_from};
use crate::printable::excerpt;

const ROLE: &str = "replicas template restartPolicy";
const RUN_POLICY: &str = "cleanPodPolicy ttlSecondsAfterFinished activeDeadlineSeconds backoffLimit \
    schedulingPolicy suspend managedBy";
const PREFIX: &str = "training.kubeflow.org/";
const MPI_ROLES: &str = "mpiReplicaSpecs";

pub fn pytorch(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(
        reader,
        object,
        "pytorchReplicaSpecs",
        "elasticPolicy nprocPerNode",
    )
}

pub fn tensorflow(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(
        reader,
        object,
        "tfReplicaSpecs",
        "successPolicy enableDynamicWorker",
    )
}

pub fn jax(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(reader, object, "jaxReplicaSpecs", "")
}

pub fn xgboost(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(reader, object, "xgbReplicaSpecs", "")
}

pub fn paddle(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(reader, object, "paddleReplicaSpecs", "elasticPolicy")
}

pub fn mpi(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let others = "slotsPerWorker cleanPodPolicy mainContainer runLauncherAsWorker sshAuthMountPath \
        launcherCreationPolicy mpiImplementation";
    read(reader, object, MPI_ROLES, others)
}

fn read(reader: &mut Reader<'_>, object: &Field<'_>, roles_key: &str, other_keys: &str) -> Outcome {
    let spec = reader.open(
        object,
        "spec",
        &format!("runPolicy {roles_key} {other_keys}"),
    )?;
    let run_policy = spec.get("runPolicy");
    reader.expect_fields(&run_policy, RUN_POLICY)?;
    reader.note_field(
        &run_policy.get("schedulingPolicy"),
        "the gang scheduler's rules",
    );
    reader.note_field(
        &spec.get("elasticPolicy"),
        "the job may run with another number of workers",
    );

    let is_mpi = roles_key == MPI_ROLES;
    let roles = spec.get(roles_key).required()?;
    for key in roles.keys() {
        let role = reader.open(&roles, key, ROLE)?;
        let name = excerpt(&key.to_lowercase(), 63);
        let default = if is_mpi && name == "worker" { 0 } else { 1 };
        let count = role.get("replicas").count_or(default)?;
        let pod = role.get("template");
        let mut template = Template::new(&pod)?;
        let role_label = if is_mpi { "job-role" } else { "replica-type" };
        template.label(format!("{PREFIX}job-name"), &object.object_name()?);
        template.label(format!("{PREFIX}{role_label}"), &name);
        template.unknown_labels.push(PREFIX);
        add_from(reader, &name, count, &pod, template, object)?;
    }
    Ok(())
}
