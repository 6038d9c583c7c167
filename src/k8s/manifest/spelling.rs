//! Catching misspelt and misplaced fields, which would otherwise pass as a pod that needs less than it does.

use serde_json::Value;

use super::{FieldError, Placement, entries, field::Field, join};
use crate::printable::excerpt;

const POD_SPEC: &str = "activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy \
    enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname \
    hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead preemptionPolicy priority \
    priorityClassName readinessGates resourceClaims resources restartPolicy runtimeClassName schedulerName \
    schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace \
    subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes \
    schedulingGroup workloadRef";
const CONTAINER: &str = "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports \
    readinessProbe resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin \
    stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir";
const RESOURCES: &str = "requests limits claims";
const PORT: &str = "name containerPort hostPort hostIP protocol";
const COUNTS: &str = "replicas parallelism completions";
/// Fields that decide a fit, and so must not be ignored where they do not belong.
const DECISIVE: &str = "resources requests limits cpu memory nodeSelector nodeName affinity nodeAffinity \
    tolerations initContainers hostNetwork hostPort";
/// Mappings whose keys are the writer's to choose.
const FREE_FORM: &str =
    "labels annotations matchLabels nodeSelector volumeAttributes options requests limits overhead";

/// For a mapping around a pod spec, in a text that names no kind.
pub fn check_fragment(parent: &Field<'_>) -> Result<(), FieldError> {
    for (key, _) in fields(parent.value).filter(|(key, _)| !lists(COUNTS, key)) {
        if nearest(key, DECISIVE, 1).is_some() {
            return Err(misplaced(&parent.path, key));
        }
        if let Some(meant) = nearest(key, COUNTS, 1) {
            return Err(misspelt(&parent.path, key, meant));
        }
    }
    check_metadata(parent)
}

/// For a Pod or a pod template, apart from its spec.
pub fn check_template(pod: &Field<'_>) -> Result<(), FieldError> {
    unknown_fields(pod.value, &pod.path, "apiVersion kind metadata spec status")?;
    if let Some(key) = ["containers", "replicas"]
        .into_iter()
        .find(|key| pod.get(key).is_set())
    {
        return Err(misplaced(&pod.path, key));
    }
    check_metadata(pod)
}

pub fn check_metadata(object: &Field<'_>) -> Result<(), FieldError> {
    match stray("metadata", &object.value["metadata"]) {
        Some(stray) => Err(misplaced(&object.path, &format!("metadata{stray}"))),
        None => Ok(()),
    }
}

/// Refuses a field that looks like a mistake, and describes any other unknown one: a newer Kubernetes may know it.
pub fn check_spec(spec: &Field<'_>) -> Result<Vec<String>, FieldError> {
    let Field { value: spec, path } = spec;
    let mut unknown = unknown_fields(spec, path, POD_SPEC)?;
    only(&spec["resources"], &join(path, "resources"), RESOURCES)?;
    for (path, container) in
        entries(spec, path, "initContainers").chain(entries(spec, path, "containers"))
    {
        unknown.extend(unknown_fields(container, &path, CONTAINER)?);
        only(
            &container["resources"],
            &join(&path, "resources"),
            RESOURCES,
        )?;
        entries(container, &path, "ports").try_for_each(|(path, port)| only(port, &path, PORT))?;
    }
    stray("spec", spec).map_or(Ok(unknown), |stray| Err(misplaced(path, &stray[1..])))
}

/// Refuses any unknown field in a toleration, a required term or a spread constraint.
pub fn check_placement(spec: &Field<'_>) -> Result<(), FieldError> {
    let is_checked = |path: &String| {
        let parents = [
            "affinity.",
            "tolerations[",
            "topologySpreadConstraints[",
            "os.",
        ];
        parents.iter().any(|start| path.starts_with(start))
            && !path.contains("preferredDuringSchedulingIgnoredDuringExecution[")
    };
    match unread_fields::<Placement>(spec.value)
        .into_iter()
        .find(is_checked)
    {
        Some(path) => Err(FieldError::new(join(&spec.path, path), "unknown field")),
        None => Ok(()),
    }
}

/// The paths in `value` that `T` does not read.
pub fn unread_fields<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    let _: Result<T, _> = serde_ignored::deserialize(value, |path| paths.push(dotted(&path)));
    paths
}

fn dotted(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Map { parent, key } => join(&dotted(parent), excerpt(key, 63)),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => dotted(parent),
    }
}

/// The path to a decisive field that is indented into something else, within the value of the field `name`.
fn stray(name: &str, value: &Value) -> Option<String> {
    if let Some(items) = value.as_array() {
        return items
            .iter()
            .enumerate()
            .find_map(|(at, item)| Some(format!("[{at}]{}", stray(name, item)?)));
    }
    fields(value).find_map(|(key, inner)| {
        let may_be_here = match name {
            // These have had all of their fields checked.
            "spec" | "containers" | "initContainers" | "resources" | "ports" => true,
            "affinity" => key == "nodeAffinity",
            _ => lists(FREE_FORM, name) && !inner.is_object() && !inner.is_array(),
        };
        let rest = match key {
            _ if !may_be_here && lists(DECISIVE, key) => String::new(),
            // These have `resources` of their own, which take nothing from a node.
            "volumeClaimTemplate" | "ephemeralContainers" => return None,
            _ => stray(key, inner)?,
        };
        Some(format!(".{}{rest}", excerpt(key, 63)))
    })
}

pub fn unknown_fields(object: &Value, path: &str, known: &str) -> Result<Vec<String>, FieldError> {
    let describe = |(key, value): (&str, &Value)| {
        let here = join(path, excerpt(key, 63));
        if let Some(meant) = nearest(key, known, 2) {
            Err(misspelt(path, key, meant))
        } else if nearest(key, DECISIVE, 2).is_some() {
            Err(misplaced(path, key))
        } else if fields(value).any(|(inner, _)| nearest(inner, DECISIVE, 1).is_some()) {
            Err(FieldError::new(
                here,
                "unknown field, so what it holds would be ignored",
            ))
        } else {
            Ok(format!("{here}: unknown field"))
        }
    };
    fields(object)
        .filter(|(key, _)| !lists(known, key))
        .map(describe)
        .collect()
}

pub fn check_resources(resources: &Field<'_>) -> Result<(), FieldError> {
    only(resources.value, &resources.path, RESOURCES)
}

fn only(object: &Value, path: &str, known: &str) -> Result<(), FieldError> {
    // serde would take a list's entries for the fields, in their order.
    if object.is_array() {
        return Err(FieldError::new(path, "must be a mapping, not a list"));
    }
    let Some((key, _)) = fields(object).find(|(key, _)| !lists(known, key)) else {
        return Ok(());
    };
    let problem = format!(
        "unknown field; expected one of {}",
        known.replace(' ', ", ")
    );
    Err(FieldError::new(join(path, excerpt(key, 63)), problem))
}

fn misspelt(path: &str, key: &str, meant: &str) -> FieldError {
    FieldError::new(
        join(path, key),
        format_args!("unknown field; did you mean `{meant}`?"),
    )
}

fn misplaced(path: &str, key: &str) -> FieldError {
    FieldError::new(
        join(path, key),
        "does not belong here and would be ignored; check its indentation",
    )
}

fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value))
}

fn lists(names: &str, key: &str) -> bool {
    names.split(' ').any(|name| name == key)
}

/// The name that `key` is within `max_edits` of, case aside. Short names allow fewer edits.
fn nearest<'a>(key: &str, names: &'a str, max_edits: usize) -> Option<&'a str> {
    let similar = names
        .split(' ')
        .filter(|name| name.len().abs_diff(key.len()) <= max_edits);
    let edits = similar.map(|name| {
        (
            strsim::osa_distance(&key.to_lowercase(), &name.to_lowercase()),
            name,
        )
    });
    edits
        .filter(|(edits, name)| *edits <= max_edits.min(name.len() / 4))
        .min()
        .map(|(_, name)| name)
}
