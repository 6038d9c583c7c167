//! Small Kubernetes objects.

use serde_json::{Value, json};

/// The CSI driver of all volumes.
pub const DRIVER: &str = "disk.example.com";

/// Ready, with 8 CPUs, 32 GiB and 110 pod slots, and then `changes` merged in.
pub fn node(name: &str, changes: Value) -> Value {
    let size = json!({ "cpu": "8", "memory": "32Gi", "pods": "110" });
    let status = json!({ "capacity": size, "allocatable": size, "conditions": [{ "type": "Ready", "status": "True" }] });
    merged(
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name }, "status": status }),
        changes,
    )
}

/// In `default`, with one container that has `resources`, and then `changes` merged in.
pub fn pod(name: &str, node: &str, resources: Value, changes: Value) -> Value {
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "pause", "resources": resources }] });
    merged(
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" }, "spec": spec }),
        changes,
    )
}

pub fn cpu(quantity: &str) -> Value {
    json!({ "requests": { "cpu": quantity } })
}

pub fn gpus(count: u32) -> Value {
    json!({ "requests": { "nvidia.com/gpu": count.to_string() }, "limits": { "nvidia.com/gpu": count.to_string() } })
}

/// Changes for a node.
pub fn offering(amounts: Value) -> Value {
    json!({ "status": { "capacity": amounts, "allocatable": amounts } })
}

pub fn tainted(taints: &[(&str, &str, &str)]) -> Value {
    let taints: Vec<_> = taints
        .iter()
        .map(|(key, value, effect)| json!({ "key": key, "value": value, "effect": effect }))
        .collect();
    json!({ "spec": { "taints": taints } })
}

pub fn labelled(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

pub fn merged(base: Value, changes: Value) -> Value {
    match (base, changes) {
        (base, Value::Null) => base,
        (Value::Object(mut base), Value::Object(changes)) => {
            for (key, change) in changes {
                let slot = base.entry(key).or_insert(Value::Null);
                *slot = merged(slot.take(), change);
            }
            base.into()
        }
        (_, changes) => changes,
    }
}

/// The kind's name in URLs.
pub fn plural(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    kind + ending
}

/// The URL path at which such an object is created. A pod with no namespace is in `default`.
pub fn collection(object: &Value) -> String {
    let group = match object["apiVersion"].as_str().unwrap() {
        "v1" => "/api/v1".into(),
        other => format!("/apis/{other}"),
    };
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .or((object["kind"] == "Pod").then_some("default"));
    let scope = namespace
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    format!("{group}{scope}/{}", plural(object))
}

pub fn path(object: &Value) -> String {
    format!(
        "{}/{}",
        collection(object),
        object["metadata"]["name"].as_str().unwrap()
    )
}

/// An object of any kind. `name` is `NAME` or `NAMESPACE/NAME`.
pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({ "namespace": namespace, "name": name }),
        None => json!({ "name": name }),
    };
    merged(
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }),
        fields,
    )
}

pub fn priority_class(name: &str, value: i32) -> Value {
    object(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        name,
        json!({ "value": value }),
    )
}

/// A volume and its claim, bound to each other. `claim` is `NAMESPACE/NAME`, and `changes` are for the volume.
pub fn bound_volume(claim: &str, mode: &str, changes: Value) -> [Value; 2] {
    let (namespace, name) = claim.split_once('/').unwrap();
    let volume = format!("{namespace}-{name}");
    let size = json!({ "storage": "1Gi" });
    let volume_spec = json!({
        "accessModes": [mode], "capacity": size, "csi": { "driver": DRIVER, "volumeHandle": volume },
        "claimRef": { "namespace": namespace, "name": name },
    });
    let claim_fields = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
        "spec": { "accessModes": [mode], "storageClassName": "", "resources": { "requests": size }, "volumeName": volume },
    });
    [
        object(
            "v1",
            "PersistentVolume",
            &volume,
            merged(json!({ "spec": volume_spec }), changes),
        ),
        object("v1", "PersistentVolumeClaim", claim, claim_fields),
    ]
}

pub fn mounting(claim: &str) -> Value {
    json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } })
}

pub const RESOURCE_API: &str = "resource.k8s.io/v1";

pub fn selecting(expression: &str) -> Value {
    json!([{ "cel": { "expression": expression } }])
}

pub fn device_class(name: &str, expression: &str) -> Value {
    object(
        RESOURCE_API,
        "DeviceClass",
        name,
        json!({ "spec": { "selectors": selecting(expression) } }),
    )
}

/// A whole pool. `fields` has its devices, and says which nodes reach them.
pub fn device_slice(driver: &str, pool: &str, fields: Value) -> Value {
    let spec = json!({ "driver": driver, "pool": { "name": pool, "generation": 1, "resourceSliceCount": 1 } });
    object(
        RESOURCE_API,
        "ResourceSlice",
        &format!("{pool}-{driver}"),
        json!({ "spec": merged(spec, fields) }),
    )
}

/// A claim's spec with one request, which is named `it`.
pub fn asking_for(class: &str, fields: Value) -> Value {
    json!({ "devices": { "requests": [{ "name": "it", "exactly": merged(json!({ "deviceClassName": class }), fields) }] } })
}

/// A claim that has one device of a slice. `fields` are added to its result.
pub fn claim_holding(name: &str, slice: &Value, device: &str, fields: Value) -> Value {
    let spec = &slice["spec"];
    let result = json!({ "request": "it", "driver": spec["driver"], "pool": spec["pool"]["name"], "device": device });
    let status = json!({ "allocation": { "devices": { "results": [merged(result, fields)] } } });
    object(
        RESOURCE_API,
        "ResourceClaim",
        name,
        json!({ "spec": asking_for("any", Value::Null), "status": status }),
    )
}
