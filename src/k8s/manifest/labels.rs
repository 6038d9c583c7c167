//! The labels that a workload's pods will have, which their own selectors may look at.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{FieldError, Placement, join, locate::Template, typed};
use crate::model::{Labels, Text, is_per_pod_label};

/// Stands for a hash or a uid that no existing pod has.
const NEW_VALUE: &str = "(new)";
/// How the keys begin that other controllers add to their pods.
const CONTROLLER_PREFIXES: [&str; 9] = [
    "batch.kubernetes.io/",
    "job-name",
    "jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "training.kubeflow.org/",
    "ray.io/",
    "volcano.sh/",
    "controller-",
    "pod-template-",
];

/// Those of the template, and those that its controller adds alike to every pod.
pub fn of_pods(template: &Template<'_>) -> Result<Labels, FieldError> {
    let mut labels: BTreeMap<String, Option<String>> = match template.parents.last() {
        Some((path, holder)) => typed::<Option<_>>(
            &holder["metadata"]["labels"],
            &join(path, "metadata.labels"),
        )?
        .unwrap_or_default(),
        None => BTreeMap::new(),
    };
    let name = template
        .metadata("name")
        .and_then(|(_, name)| name.as_str());
    let job_name = name.filter(|_| template.kind == "Job").unwrap_or(NEW_VALUE);
    let added: &[_] = match template.kind {
        "Job" | "CronJob" => &[
            ("job-name", job_name),
            ("batch.kubernetes.io/job-name", job_name),
            ("controller-uid", NEW_VALUE),
            ("batch.kubernetes.io/controller-uid", NEW_VALUE),
        ],
        "Deployment" => &[("pod-template-hash", NEW_VALUE)],
        "StatefulSet" | "DaemonSet" => &[("controller-revision-hash", NEW_VALUE)],
        _ => &[],
    };
    for (key, value) in added {
        labels.entry((*key).into()).or_insert(Some((*value).into()));
    }
    Ok(labels
        .iter()
        .map(|(key, value)| (key, value.as_deref().unwrap_or_default()))
        .collect())
}

/// Names each label that a selector looks at, and that a controller may add with a value that cannot be known.
pub fn unknown(template: &Template<'_>, labels: &Labels, placement: &Placement) -> Vec<String> {
    let is_built_in = [
        "Job",
        "CronJob",
        "Deployment",
        "ReplicaSet",
        "StatefulSet",
        "DaemonSet",
    ]
    .contains(&template.kind);
    let may_be_added = |key: &str| match template.kind {
        "" | "Pod" => false,
        _ => {
            is_per_pod_label(key)
                || (!is_built_in
                    && CONTROLLER_PREFIXES
                        .iter()
                        .any(|prefix| key.starts_with(prefix)))
        }
    };
    let keys = placement
        .label_keys()
        .filter(|key| may_be_added(key) && labels.get(&Text::new(key)).is_none());
    keys.unique()
        .map(|key| {
            format!("label {key}: a selector looks at it, and the controller sets its value")
        })
        .collect()
}
