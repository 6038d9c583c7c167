//! `v1.Node`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    FieldError,
    meta::{Quantities, Time, resource_list, timestamp},
    slim::slim,
};
use crate::model::{self, NodeEdit, Text};

slim! {
    pub struct Node {
        #[prost(message, required, tag = "1")]
        pub metadata: NodeMeta,
        #[prost(message, required, tag = "2")]
        pub spec: NodeSpec,
        #[prost(message, required, tag = "3")]
        pub status: NodeStatus,
    }

    pub struct NodeMeta {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "5")]
        uid: String,
        #[prost(string, tag = "6")]
        pub resource_version: String,
        #[prost(message, optional, tag = "8")]
        creation_timestamp: Option<Time>,
        #[prost(message, optional, tag = "9")]
        deletion_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "11")]
        labels: BTreeMap<String, String>,
        #[prost(btree_map = "string, string", tag = "12")]
        annotations: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "13")]
        owner_references: Vec<OwnerReference>,
    }

    struct OwnerReference {
        #[prost(string, tag = "1")]
        kind: String,
        #[prost(string, tag = "4")]
        uid: String,
    }

    pub struct NodeSpec {
        #[prost(string, tag = "3")]
        #[serde(rename = "providerID")]
        provider_id: String,
        #[prost(bool, tag = "4")]
        unschedulable: bool,
        #[prost(message, repeated, tag = "5")]
        taints: Vec<Taint>,
    }

    struct Taint {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, tag = "2")]
        value: String,
        #[prost(string, tag = "3")]
        effect: String,
        #[prost(message, optional, tag = "4")]
        time_added: Option<Time>,
    }

    pub struct NodeStatus {
        #[prost(btree_map = "string, message", tag = "1")]
        capacity: Quantities,
        #[prost(btree_map = "string, message", tag = "2")]
        allocatable: Quantities,
        #[prost(message, repeated, tag = "4")]
        conditions: Vec<Condition>,
        #[prost(message, repeated, tag = "5")]
        addresses: Vec<Address>,
        #[prost(message, required, tag = "6")]
        daemon_endpoints: DaemonEndpoints,
        #[prost(message, required, tag = "7")]
        node_info: SystemInfo,
    }

    struct Condition {
        #[prost(string, tag = "1")]
        r#type: String,
        #[prost(string, tag = "2")]
        status: String,
        #[prost(message, optional, tag = "4")]
        last_transition_time: Option<Time>,
        #[prost(string, tag = "5")]
        reason: String,
        #[prost(string, tag = "6")]
        message: String,
    }

    struct Address {
        #[prost(string, tag = "1")]
        r#type: String,
        #[prost(string, tag = "2")]
        address: String,
    }

    struct DaemonEndpoints {
        #[prost(message, required, tag = "1")]
        kubelet_endpoint: DaemonEndpoint,
    }

    struct DaemonEndpoint {
        #[prost(int32, tag = "1")]
        #[serde(rename = "Port")]
        port: i32,
    }

    struct SystemInfo {
        #[prost(string, tag = "1")]
        #[serde(rename = "machineID")]
        machine_id: String,
        #[prost(string, tag = "2")]
        #[serde(rename = "systemUUID")]
        system_uuid: String,
        #[prost(string, tag = "3")]
        #[serde(rename = "bootID")]
        boot_id: String,
        #[prost(string, tag = "4")]
        kernel_version: String,
        #[prost(string, tag = "5")]
        os_image: String,
        #[prost(string, tag = "6")]
        container_runtime_version: String,
        #[prost(string, tag = "7")]
        kubelet_version: String,
        #[prost(string, tag = "9")]
        operating_system: String,
        #[prost(string, tag = "10")]
        architecture: String,
    }
}

impl Node {
    pub fn to_model(&self) -> Result<model::Node, FieldError> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let owner = |owner: &OwnerReference| model::Owner {
            kind: Text::new(&owner.kind),
            uid: Text::new(&owner.uid),
        };
        let internal = status
            .addresses
            .iter()
            .filter(|address| address.r#type == "InternalIP");
        // The API server fills in a missing allocatable the same way.
        let allocatable = if status.allocatable.is_empty() {
            &status.capacity
        } else {
            &status.allocatable
        };
        Ok(model::Node {
            name: Text::new(&metadata.name),
            uid: metadata.uid.clone(),
            created: timestamp(metadata.creation_timestamp),
            deleted: timestamp(metadata.deletion_timestamp),
            labels: metadata.labels.iter().collect(),
            annotations: metadata.annotations.iter().collect(),
            owners: metadata.owner_references.iter().map(owner).collect(),
            provider_id: spec.provider_id.clone(),
            cordoned: spec.unschedulable,
            taints: spec
                .taints
                .iter()
                .map(Taint::to_model)
                .collect::<Result<_, _>>()?,
            capacity: resource_list(&status.capacity, "status.capacity")?.round_up(),
            allocatable: resource_list(allocatable, "status.allocatable")?.round_up(),
            conditions: status.conditions.iter().map(Condition::to_model).collect(),
            internal_ips: internal.map(|address| address.address.clone()).collect(),
            kubelet_port: status.daemon_endpoints.kubelet_endpoint.port,
            system: status.node_info.to_model(),
            unreadable: false,
        })
    }
}

impl Taint {
    fn to_model(&self) -> Result<model::Taint, FieldError> {
        let effect = self
            .effect
            .parse()
            .map_err(|error| FieldError::new("spec.taints", error))?;
        Ok(model::Taint {
            added: timestamp(self.time_added),
            ..model::Taint::new(&self.key, &self.value, effect)
        })
    }
}

impl Condition {
    fn to_model(&self) -> model::Condition {
        model::Condition {
            kind: Text::new(&self.r#type),
            status: Text::new(&self.status),
            reason: Text::new(&self.reason),
            message: Text::new(&self.message),
            since: timestamp(self.last_transition_time),
        }
    }
}

impl SystemInfo {
    fn to_model(&self) -> model::SystemInfo {
        model::SystemInfo {
            machine_id: self.machine_id.clone(),
            system_uuid: self.system_uuid.clone(),
            boot_id: self.boot_id.clone(),
            kernel_version: Text::new(&self.kernel_version),
            os_image: Text::new(&self.os_image),
            container_runtime_version: Text::new(&self.container_runtime_version),
            kubelet_version: Text::new(&self.kubelet_version),
            operating_system: Text::new(&self.operating_system),
            architecture: Text::new(&self.architecture),
        }
    }
}

/// A JSON merge patch that makes `edit` to `node`, and conflicts unless the node is still at `resource_version`.
pub fn node_patch(node: &model::Node, resource_version: &str, edit: &NodeEdit) -> Value {
    let taint = |taint: model::Taint| json!({ "key": *taint.key, "value": *taint.value, "effect": taint.effect.as_str(), "timeAdded": taint.added });
    json!({
        "metadata": { "resourceVersion": resource_version, "labels": edit.labels, "annotations": edit.annotations },
        "spec": {
            "taints": edit.taints_after(&node.taints).into_iter().map(taint).collect::<Value>(),
            "unschedulable": edit.cordon.unwrap_or(node.cordoned),
        },
    })
}
