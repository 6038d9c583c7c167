//! Small Kubernetes objects.

use serde_json::{Value, json};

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
