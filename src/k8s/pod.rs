//! `v1.Pod`. Environment, arguments and annotations are skipped unread.

use std::collections::BTreeMap;

use compact_str::{CompactString, format_compact};
use internment::ArcIntern;

use super::{
    FieldError,
    meta::{Opaque, Quantities, Time, resource_list},
    placement::{Affinity, OperatingSystem, PodAffinityTerm, SpreadConstraint, Toleration, each},
    slim::slim,
    waiting,
};
use crate::model::{
    self, ContainerKind, HostPort, KubeVersion, ObjectKey, Phase, PodIdentity, ResourceList, Text,
    accounting::{self, Demand, Stages},
};

/// What converting a pod depends on, besides the pod.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    pub managed_label: Option<String>,
    pub version: KubeVersion,
}

slim! {
    pub struct Pod {
        #[prost(message, required, tag = "1")]
        pub metadata: PodMeta,
        #[prost(message, required, tag = "2")]
        pub spec: PodSpec,
        #[prost(message, required, tag = "3")]
        pub status: PodStatus,
    }

    pub struct PodMeta {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "3")]
        namespace: String,
        #[prost(string, tag = "5")]
        uid: String,
        #[prost(string, tag = "6")]
        pub resource_version: String,
        #[prost(message, optional, tag = "9")]
        deletion_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "11")]
        labels: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "13")]
        owner_references: Vec<OwnerReference>,
    }

    struct OwnerReference {
        #[prost(string, tag = "1")]
        kind: String,
    }

    pub struct VolumeSource {
        #[prost(message, optional, tag = "10")]
        pub persistent_volume_claim: Option<ClaimSource>,
        #[prost(message, optional, tag = "29")]
        ephemeral: Option<Opaque>,
    }

    pub struct ClaimSource {
        #[prost(string, tag = "1")]
        pub claim_name: String,
    }

    pub struct Gate {
        #[prost(string, tag = "1")]
        pub name: String,
    }

    pub struct DeviceClaim {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "3")]
        pub resource_claim_name: String,
        #[prost(string, tag = "4")]
        pub resource_claim_template_name: String,
    }

    pub struct MadeClaim {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "2")]
        pub resource_claim_name: String,
    }

    pub struct ExtendedClaim {
        #[prost(string, tag = "2")]
        pub resource_claim_name: String,
    }

    pub struct PodSpec {
        #[prost(message, repeated, tag = "1")]
        pub volumes: Vec<Volume>,
        #[prost(message, repeated, tag = "2")]
        pub containers: Vec<Container>,
        #[prost(btree_map = "string, string", tag = "7")]
        pub node_selector: BTreeMap<String, String>,
        #[prost(string, tag = "10")]
        pub node_name: String,
        #[prost(bool, tag = "11")]
        pub host_network: bool,
        #[prost(message, required, tag = "18")]
        pub affinity: Affinity,
        #[prost(string, tag = "19")]
        pub scheduler_name: String,
        #[prost(message, repeated, tag = "20")]
        pub init_containers: Vec<Container>,
        #[prost(message, repeated, tag = "22")]
        pub tolerations: Vec<Toleration>,
        #[prost(int32, tag = "25")]
        priority: i32,
        #[prost(string, tag = "31")]
        pub preemption_policy: String,
        #[prost(btree_map = "string, message", tag = "32")]
        pub overhead: Quantities,
        #[prost(message, repeated, tag = "33")]
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        #[prost(message, optional, tag = "36")]
        pub os: Option<OperatingSystem>,
        #[prost(message, repeated, tag = "38")]
        pub scheduling_gates: Vec<Gate>,
        #[prost(message, repeated, tag = "39")]
        pub resource_claims: Vec<DeviceClaim>,
        #[prost(message, required, tag = "40")]
        pub resources: Requirements,
    }

    pub struct Container {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(string, tag = "2")]
        image: String,
        #[prost(message, repeated, tag = "6")]
        pub ports: Vec<Port>,
        #[prost(message, required, tag = "8")]
        pub resources: Requirements,
        #[prost(string, tag = "24")]
        pub restart_policy: String,
    }

    pub struct Port {
        #[prost(int32, tag = "2")]
        host_port: i32,
        #[prost(int32, tag = "3")]
        container_port: i32,
        #[prost(string, tag = "4")]
        pub protocol: String,
        #[prost(string, tag = "5")]
        #[serde(rename = "hostIP")]
        host_ip: String,
    }

    pub struct Requirements {
        #[prost(btree_map = "string, message", tag = "1")]
        pub limits: Quantities,
        #[prost(btree_map = "string, message", tag = "2")]
        pub requests: Quantities,
    }

    pub struct PodStatus {
        #[prost(string, tag = "1")]
        phase: String,
        #[prost(message, repeated, tag = "2")]
        pub conditions: Vec<Condition>,
        #[prost(message, repeated, tag = "8")]
        container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = "10")]
        init_container_statuses: Vec<ContainerStatus>,
        #[prost(string, tag = "11")]
        nominated_node_name: String,
        #[prost(message, repeated, tag = "15")]
        pub resource_claim_statuses: Vec<MadeClaim>,
        #[prost(message, optional, tag = "18")]
        pub extended_resource_claim_status: Option<ExtendedClaim>,
        #[prost(btree_map = "string, message", tag = "19")]
        allocated_resources: Quantities,
        #[prost(message, optional, tag = "20")]
        resources: Option<Requirements>,
    }

    pub struct Condition {
        #[prost(string, tag = "1")]
        pub r#type: String,
        #[prost(string, tag = "5")]
        pub reason: String,
        #[prost(string, tag = "6")]
        pub message: String,
    }

    /// As much of a pod as says where it is bound.
    pub struct Binding {
        #[prost(message, required, tag = "2")]
        pub spec: BindingSpec,
    }

    pub struct BindingSpec {
        #[prost(string, tag = "10")]
        pub node_name: String,
    }

    struct ContainerStatus {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(btree_map = "string, message", tag = "10")]
        allocated_resources: Quantities,
        #[prost(message, optional, tag = "11")]
        resources: Option<Requirements>,
    }
}

/// Its source is a field of its own in protobuf, and inline in JSON.
#[derive(Clone, PartialEq, prost::Message, serde::Deserialize)]
pub struct Volume {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(message, required, tag = "2")]
    #[serde(flatten)]
    pub source: VolumeSource,
}

impl Pod {
    pub fn to_model(&self, conversion: &Conversion) -> Result<model::Pod, FieldError> {
        let Self {
            metadata,
            spec,
            status,
        } = self;

        let [requests, limits] = self.demands()?;
        let overhead = resource_list(&spec.overhead, "spec.overhead")?;
        let sizes = requests.containers.iter().zip(&limits.containers);
        let containers =
            spec.all_containers()
                .zip(sizes)
                .map(|((kind, container), (requests, limits))| model::Container {
                    name: Text::new(&container.name),
                    image: Text::new(&container.image),
                    kind,
                    requests: ArcIntern::new(requests.1.desired.round_up()),
                    limits: ArcIntern::new(limits.1.desired.round_up()),
                });

        let key = ObjectKey::namespaced(&metadata.namespace, &metadata.name);
        let anti_affinity = each(
            "spec.affinity.podAntiAffinity",
            &spec.affinity.pod_anti_affinity.required,
            PodAffinityTerm::to_model,
        )?;
        Ok(model::Pod {
            identity: PodIdentity::new(
                key.namespace.clone(),
                metadata.labels.iter(),
                anti_affinity,
            ),
            key,
            nominated_node: Text::non_empty(&status.nominated_node_name)
                .filter(|_| spec.node_name.is_empty()),
            // A static pod's mirror is owned by its node.
            permanent: metadata
                .owner_references
                .iter()
                .any(|owner| matches!(&*owner.kind, "DaemonSet" | "Node")),
            claims: spec
                .volumes
                .iter()
                .filter_map(|volume| volume.claim_name(&metadata.name))
                .collect(),
            uid: metadata.uid.as_str().into(),
            node: Text::non_empty(&spec.node_name),
            phase: status.phase(),
            priority: spec.priority,
            managed: conversion
                .managed_label
                .as_ref()
                .is_some_and(|key| metadata.labels.contains_key(key)),
            terminating: metadata.deletion_timestamp.is_some(),
            unreadable: false,
            requests: ArcIntern::new(accounting::requests(
                &requests,
                &overhead,
                conversion.version,
            )),
            limits: ArcIntern::new(accounting::limits(&limits, &overhead, conversion.version)),
            containers: containers.collect(),
            host_ports: spec.host_ports().collect(),
            device_claims: waiting::device_claims(spec, status),
            waiting: spec
                .node_name
                .is_empty()
                .then(|| Box::new(waiting::waiting(spec, status))),
        })
    }

    /// The pod's requests and its limits.
    fn demands(&self) -> Result<[Demand; 2], FieldError> {
        let Self { spec, status, .. } = self;
        let infeasible = status
            .conditions
            .iter()
            .any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible");
        let pod_level = stages(
            &spec.resources,
            &status.allocated_resources,
            status.resources.as_ref(),
        )?;
        let mut demands = pod_level.map(|pod_level| Demand {
            containers: Vec::new(),
            pod_level,
            infeasible,
        });
        let none = Quantities::new();
        for (kind, container) in spec.all_containers() {
            let mut statuses = status
                .container_statuses
                .iter()
                .chain(&status.init_container_statuses);
            let status = statuses.find(|status| status.name == container.name);
            let allocated = status.map_or(&none, |status| &status.allocated_resources);
            let sizes = stages(
                &container.resources,
                allocated,
                status.and_then(|status| status.resources.as_ref()),
            )?;
            demands
                .iter_mut()
                .zip(sizes)
                .for_each(|(demand, size)| demand.containers.push((kind, size)));
        }
        Ok(demands)
    }
}

/// The stages of the requests and of the limits.
fn stages(
    spec: &Requirements,
    allocated: &Quantities,
    actuated: Option<&Requirements>,
) -> Result<[Stages; 2], FieldError> {
    let requests = Stages {
        desired: resource_list(&spec.requests, "resources.requests")?,
        allocated: resource_list(allocated, "allocatedResources")?,
        actuated: actuated
            .map(|status| resource_list(&status.requests, "resources.requests"))
            .transpose()?,
    };
    let limits = Stages {
        desired: resource_list(&spec.limits, "resources.limits")?,
        allocated: ResourceList::default(),
        actuated: actuated
            .map(|status| resource_list(&status.limits, "resources.limits"))
            .transpose()?,
    };
    Ok([requests, limits])
}

impl PodSpec {
    pub(super) fn all_containers(&self) -> impl Iterator<Item = (ContainerKind, &Container)> {
        let init = self
            .init_containers
            .iter()
            .map(|container| match &*container.restart_policy {
                "Always" => (ContainerKind::Sidecar, container),
                _ => (ContainerKind::Init, container),
            });
        init.chain(
            self.containers
                .iter()
                .map(|container| (ContainerKind::App, container)),
        )
    }

    /// The ports that the pod holds for as long as it runs, which leaves out those of plain init containers.
    pub(super) fn host_ports(&self) -> impl Iterator<Item = HostPort> {
        let running = self
            .all_containers()
            .filter(|(kind, _)| *kind != ContainerKind::Init);
        running
            .flat_map(|(_, container)| &container.ports)
            .filter_map(|port| {
                let number = if self.host_network && port.host_port == 0 {
                    port.container_port
                } else {
                    port.host_port
                };
                (number > 0).then(|| HostPort {
                    port: number,
                    protocol: Text::non_empty(&port.protocol).unwrap_or_else(|| "TCP".into()),
                    ip: Text::non_empty(&port.host_ip).filter(|ip| &**ip != "0.0.0.0"),
                })
            })
    }
}

impl Volume {
    fn claim_name(&self, pod_name: &str) -> Option<CompactString> {
        match &self.source {
            VolumeSource {
                persistent_volume_claim: Some(claim),
                ..
            } => Some(claim.claim_name.as_str().into()),
            VolumeSource {
                ephemeral: Some(_), ..
            } => Some(format_compact!("{pod_name}-{}", self.name.as_ref()?)),
            _ => None,
        }
    }
}

impl PodStatus {
    fn phase(&self) -> Phase {
        match &*self.phase {
            "" | "Pending" => Phase::Pending,
            "Running" => Phase::Running,
            "Succeeded" | "Failed" => Phase::Finished,
            _ => Phase::Unknown,
        }
    }
}
