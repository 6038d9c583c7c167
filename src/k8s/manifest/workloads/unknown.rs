//! What has no adapter: a bare pod spec, a fragment of a workload, or a kind that is not known.
//!
//! Pod templates are looked for anywhere in it. Any field might multiply them, so their counts are only a guess.

use itertools::Itertools;
use serde_json::Value;

use super::{
    Field, FieldError, Outcome, Reader, Template, apps, describe, kind, runs_no_pods, spelling,
};

/// How the keys begin that the controllers of known kinds add to their pods.
pub const ANY_CONTROLLERS_LABELS: [&str; 11] = [
    "batch.kubernetes.io/",
    "apps.kubernetes.io/",
    "statefulset.kubernetes.io/",
    "job-name",
    "jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "training.kubeflow.org/",
    "ray.io/",
    "volcano.sh/",
    "controller-",
    "pod-template-",
];
/// Far more than any real kind needs. Every message about the pod repeats its path.
const MAX_PATH_BYTES: usize = 400;
const HOLD_NO_SPEC: [&str; 4] = ["metadata", "status", "data", "stringData"];

pub fn read(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let has_kind = kind(object).is_some();
    if !has_kind && has_containers(object.value) {
        return reader.add("", 1, Template::of_spec(object)?).map(drop);
    }
    let is_of_pod = |key| matches!(key, "apiVersion" | "metadata" | "spec" | "status");
    if !has_kind && has_containers(&object.value["spec"]) && object.keys().all(is_of_pod) {
        return apps::pod(reader, object);
    }
    // These have `containers` and run nothing.
    if matches!(
        kind(object),
        Some("CustomResourceDefinition" | "PodTemplate")
    ) {
        return Ok(());
    }
    let found = search(reader, object, &mut Vec::new())?;
    let what = describe(object);
    match (has_kind, found) {
        (false, true) => reader.note("this has no kind, so how many pods it runs is a guess"),
        (true, true) => reader.note(format!(
            "{what}: the kind is not known, so how many pods it runs is a guess"
        )),
        (_, false) if runs_no_pods(object) => {}
        (_, false) => reader.note(format!("{what}: the kind is not known, and may run pods")),
    }
    Ok(())
}

fn has_containers(value: &Value) -> bool {
    value.get("containers").is_some()
}

/// Adds a set for each template within `field`, and says whether there was any. `parents` are the mappings around it.
fn search<'a>(
    reader: &mut Reader<'_>,
    field: &Field<'a>,
    parents: &mut Vec<Field<'a>>,
) -> Result<bool, FieldError> {
    let mut found = false;
    match field.value {
        _ if field.path.len() > MAX_PATH_BYTES => {}
        value if has_containers(value) => {
            add(reader, field, parents)?;
            found = true;
        }
        Value::Object(fields) => {
            parents.push(field.clone());
            for key in fields
                .keys()
                .filter(|key| !HOLD_NO_SPEC.contains(&key.as_str()))
            {
                found |= search(reader, &field.get(key), parents)?;
            }
            parents.pop();
        }
        Value::Array(items) => {
            for (index, value) in items.iter().enumerate() {
                let path = format!("{}[{index}]", field.path);
                found |= search(reader, &Field { value, path }, parents)?;
            }
        }
        _ => {}
    }
    Ok(found)
}

fn add(reader: &mut Reader<'_>, spec: &Field<'_>, parents: &[Field<'_>]) -> Outcome {
    let mut template = Template::of_spec(spec)?;
    template.unknown_labels = ANY_CONTROLLERS_LABELS.into();
    if let Some(holder) = parents.last() {
        template.add_labels(&holder.get("metadata").get("labels"))?;
    }
    // What looks misplaced may be a proper field of a kind that we do not know.
    let is_fragment = parents.first().is_some_and(|object| kind(object).is_none());
    if is_fragment {
        parents.iter().try_for_each(spelling::check_fragment)?;
    }
    // Workloads nest, as Jobs do in a JobSet, so their counts multiply.
    let mut counts = parents.iter().map(at_once);
    let count = match counts.fold_ok(1, i64::saturating_mul) {
        Err(error) if is_fragment => return Err(error),
        count => count.unwrap_or(1),
    };
    let name = reader.owner.clone();
    reader.add(&name, count, template).map(drop)
}

fn at_once(parent: &Field<'_>) -> Result<i64, FieldError> {
    let parallelism = parent.get("parallelism").count_or(1)?;
    let wanted = parent.get("replicas").count_or(parallelism)?;
    Ok(wanted.min(parent.get("completions").count_or(wanted)?))
}
