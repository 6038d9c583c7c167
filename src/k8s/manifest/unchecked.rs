//! Naming what in a pod could keep it from being placed, and is not evaluated.

use serde_json::Value;

use super::{entries, join, locate::Template};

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

pub fn constraints(template: &Template<'_>) -> Vec<String> {
    let Template { spec, path, .. } = template;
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
        if is_set(&spec[key]) && spec[key] != "default-scheduler" {
            found.push(format!("{}: {what}", join(path, key)));
        }
    }
    found
}

/// The fields for which, from Kubernetes 1.36, a node must have declared a feature.
pub fn node_features(template: &Template<'_>) -> Vec<String> {
    let Template { spec, path, .. } = template;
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

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}
