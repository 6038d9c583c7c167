//! Pods, and the kinds that keep a number of them running.

use super::{Field, Outcome, Reader, Template, add_from, kueue};
use crate::k8s::manifest::volumes;

const REPLICA_SET: &str = "minReadySeconds replicas selector template";
const DEPLOYMENT: &str = "minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit selector \
    strategy template";
const STATEFUL_SET: &str = "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy podManagementPolicy \
    replicas revisionHistoryLimit selector serviceName template updateStrategy volumeClaimTemplates";
const DAEMON_SET: &str = "minReadySeconds revisionHistoryLimit selector template updateStrategy";
const REVISION_LABEL: &str = "controller-revision-hash";

pub fn pod(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    match reader.add(&object.title()?, 1, Template::new(object)?)? {
        Some(set) => kueue::tie_pod(reader, set, object),
        None => Ok(()),
    }
}

pub fn replica_set(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", REPLICA_SET)?;
    kueue::note_queue(reader, &spec.get("template"));
    let template = Template::new(&spec.get("template"))?;
    let count = spec.get("replicas").count_or(1)?;
    reader.add(&object.title()?, count, template)?;
    Ok(())
}

/// Kueue admits each of its pods alone, so a required topology ties nothing.
pub fn deployment(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", DEPLOYMENT)?;
    kueue::note_queue(reader, &spec.get("template"));
    let mut template = Template::new(&spec.get("template"))?;
    template.new_labels.push("pod-template-hash");
    let count = spec.get("replicas").count_or(1)?;
    reader.add(&object.title()?, count, template)?;
    Ok(())
}

pub fn stateful_set(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", STATEFUL_SET)?;
    let name = object.object_name()?;
    let pod = spec.get("template");
    let mut template = Template::new(&pod)?;
    template.new_labels.push(REVISION_LABEL);
    template.unknown_labels = vec!["statefulset.kubernetes.io/", "apps.kubernetes.io/"];
    for claim in spec.items("volumeClaimTemplates")? {
        volumes::add_claim_template(&mut template, &claim, &name)?;
    }
    let count = spec.get("replicas").count_or(1)?;
    add_from(reader, &name, count, &pod, template, object)
}

pub fn daemon_set(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", DAEMON_SET)?;
    kueue::note_queue(reader, &spec.get("template"));
    let mut template = Template::new(&spec.get("template"))?;
    template.new_labels.push(REVISION_LABEL);
    template.unknown_labels.push("pod-template-generation");
    reader.add_one_per_node(&object.title()?, template)
}
