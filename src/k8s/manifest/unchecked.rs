//! Naming what in a pod could keep it from being placed, and is not evaluated.

use itertools::Itertools;

use super::{Placement, entries, field::Field, join, template::Template};
use crate::printable::excerpt;

/// Disks in the forms from before CSI, which have limits and rules of their own.
const IN_TREE_DISKS: [&str; 9] = [
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];
const FIELDS: [(&str, &str); 4] = [
    (
        "schedulingGates",
        "the pod waits until its gates are removed",
    ),
    ("schedulerName", "another scheduler's rules"),
    ("workloadRef", "the pod waits for the rest of its gang"),
    ("schedulingGroup", "the pod waits for the rest of its gang"),
];

pub fn constraints(field: &Field<'_>) -> Vec<String> {
    let Field { value: spec, path } = field;
    let mut found = Vec::new();
    for (path, volume) in entries(spec, path, "volumes") {
        let disks = IN_TREE_DISKS
            .into_iter()
            .filter(|source| !volume[source].is_null());
        found.extend(disks.map(|source| {
            format!(
                "{}: an in-tree disk's limits and conflicts",
                join(&path, source)
            )
        }));
    }
    for (key, what) in FIELDS {
        if field.get(key).is_set() && spec[key] != "default-scheduler" {
            found.push(format!("{}: {what}", join(path, key)));
        }
    }
    found
}

/// The fields for which, from Kubernetes 1.36, a node must have declared a feature.
pub fn node_features(spec: &Field<'_>) -> Vec<String> {
    let Field { value: spec, path } = spec;
    let containers = entries(spec, path, "initContainers").chain(entries(spec, path, "containers"));
    let rules =
        containers.flat_map(|(path, container)| entries(container, &path, "restartPolicyRules"));
    let restarting_all = rules
        .filter(|(_, rule)| rule["action"] == "RestartAllContainers")
        .map(|(path, _)| path);
    let has_own_users_on_host_network = spec["hostNetwork"] == true && spec["hostUsers"] == false;
    restarting_all
        .take(1)
        .chain(has_own_users_on_host_network.then(|| join(path, "hostUsers")))
        .collect()
}

/// Names each label that a selector looks at, and whose value a controller sets in a way that cannot be known.
pub fn labels(template: &Template, placement: &Placement) -> Vec<String> {
    let is_unknown = |key: &&String| {
        let is_known =
            template.labels.contains_key(*key) || template.new_labels.contains(&key.as_str());
        let may_be_added = template
            .unknown_labels
            .iter()
            .any(|start| key.starts_with(start));
        template.varying_labels.contains(&key.as_str()) || (may_be_added && !is_known)
    };
    let keys = placement.label_keys().filter(is_unknown).unique();
    keys.map(|key| {
        format!(
            "label {}: a selector looks at it, and the controller sets its value",
            excerpt(key, 317)
        )
    })
    .collect()
}
