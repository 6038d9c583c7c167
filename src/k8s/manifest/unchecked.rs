//! Naming what in a pod could keep it from being placed, and is not evaluated.

use serde_json::Value;

use super::{entries, join, locate::Template};

/// The volume sources that kube-scheduler has a say on.
const SCHEDULED_VOLUMES: [&str; 12] = [
    "persistentVolumeClaim",
    "ephemeral",
    "csi",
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

pub fn constraints(template: &Template<'_>) -> Vec<String> {
    let Template {
        spec,
        path,
        parents,
        ..
    } = template;
    let mut found = Vec::new();
    let mut note = |present: bool, path: String, what: &str| {
        found.extend(present.then(|| format!("{path}: {what}")))
    };
    for (key, what) in [
        ("podAffinity", "pod affinity"),
        ("podAntiAffinity", "pod anti-affinity"),
    ] {
        let required = &spec["affinity"][key]["requiredDuringSchedulingIgnoredDuringExecution"];
        note(
            is_set(required),
            join(path, format_args!("affinity.{key}")),
            what,
        );
    }
    for (path, constraint) in entries(spec, path, "topologySpreadConstraints") {
        note(
            constraint["whenUnsatisfiable"] != "ScheduleAnyway",
            path,
            "topology spread",
        );
    }
    for (path, volume) in entries(spec, path, "volumes") {
        for source in SCHEDULED_VOLUMES {
            note(
                !volume[source].is_null(),
                join(&path, source),
                "volume binding, zones and attach limits",
            );
        }
    }
    for (path, parent) in parents {
        note(
            is_set(&parent["volumeClaimTemplates"]),
            join(path, "volumeClaimTemplates"),
            "volume claims",
        );
    }
    let mut field = |key: &str, unless: bool, what: &str| {
        note(is_set(&spec[key]) && !unless, join(path, key), what)
    };
    field("resourceClaims", false, "dynamic resource allocation");
    field(
        "schedulingGates",
        false,
        "the pod waits until its gates are removed",
    );
    field(
        "schedulerName",
        spec["schedulerName"] == "default-scheduler",
        "another scheduler's rules",
    );
    field(
        "runtimeClassName",
        is_set(&spec["overhead"]),
        "the class's overhead, node selector and tolerations",
    );
    found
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
