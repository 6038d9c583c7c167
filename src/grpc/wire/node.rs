//! Nodes on the wire.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{free, request::enumerator, resources, unless_zero};
use crate::{
    api::{self, unavailable_reason::Kind},
    context::{ClassifiedNode, NodeEntry},
    grpc::{encoded, error::Result, reply::Items},
    model::{
        CapacityType, Condition, Inventory, Labels, Node, NodeStatus, Resources, SystemInfo,
        Unavailable, UnavailableKind,
    },
};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum View {
    Basic,
    Allocation,
    Full,
}

impl View {
    pub fn parse(number: i32) -> Result<Self> {
        Ok(match enumerator("view", number)? {
            api::NodeView::Unspecified | api::NodeView::Basic => Self::Basic,
            api::NodeView::Allocation => Self::Allocation,
            api::NodeView::Full => Self::Full,
        })
    }
}

/// The node as an item of a reply, encoded at most once for each view.
pub fn node_item(entry: &NodeEntry, view: View) -> &Items<api::Node> {
    encoded::node(entry).get(view).get_or_init(|| {
        let node = match view {
            View::Basic => basic(entry),
            View::Allocation => allocation(entry),
            View::Full => full(entry),
        };
        Items::one(&node)
    })
}

pub fn member(
    ClassifiedNode {
        node,
        classification,
    }: &ClassifiedNode,
) -> api::Member {
    api::Member {
        name: node.name.to_string(),
        available: classification.is_available(),
        unavailable_reasons: classification.unavailable.iter().map(reason).collect(),
        taints: node.taints.iter().map(Into::into).collect(),
    }
}

fn basic(entry: &NodeEntry) -> api::Node {
    let api::Member {
        name,
        available,
        unavailable_reasons,
        taints,
    } = member(&entry.classified);
    let classification = entry.classification();
    api::Node {
        name,
        available,
        unavailable_reasons,
        taints,
        group: classification.group.to_string(),
        pool: classification.pool.to_string(),
        labels: pairs(&classification.tracked_labels),
        allocatable: resources(entry.allocatable()),
        free: free(&entry.free, entry.allocatable()),
        incoming: entry
            .incoming
            .as_ref()
            .and_then(|incoming| unless_zero(&incoming.total)),
        unreadable_pods: entry.usage.unreadable_pods as i32,
        ..Default::default()
    }
}

fn allocation(entry: &NodeEntry) -> api::Node {
    let usage = &entry.usage;
    let fractions = |used: &Resources| {
        let fraction = |(name, _)| {
            Some((
                format!("{name}"),
                used.fraction_of(entry.allocatable(), &name)?,
            ))
        };
        entry.allocatable().iter().filter_map(fraction).collect()
    };
    let by_priority = usage
        .by_priority
        .iter()
        .map(
            |&((priority, managed), ref requested)| api::PriorityRequests {
                priority,
                managed,
                requested: resources(requested),
            },
        );
    api::Node {
        capacity: resources(entry.capacity()),
        requested: resources(entry.requested()),
        limits: resources(&usage.limits),
        releasing: resources(&usage.releasing),
        request_fractions: fractions(entry.requested()),
        limit_fractions: fractions(&usage.limits),
        requested_by_priority: by_priority.collect(),
        container_count: usage.container_count as i32,
        ..basic(entry)
    }
}

fn full(entry: &NodeEntry) -> api::Node {
    let node = entry.node();
    let status = match entry.classification().status {
        NodeStatus::Running => api::NodeStatus::Running,
        NodeStatus::Warning => api::NodeStatus::Warning,
        NodeStatus::Unschedulable => api::NodeStatus::Unschedulable,
    };
    api::Node {
        labels: pairs(&node.labels),
        annotations: pairs(&node.annotations),
        uid: node.uid.clone(),
        etag: node.etag(),
        create_time: timestamp(node.created),
        unschedulable: node.cordoned,
        status: status.into(),
        conditions: node.conditions.iter().map(condition).collect(),
        system_info: Some(system_info(&node.system)),
        inventory: Some(inventory(node)),
        ..allocation(entry)
    }
}

fn reason(reason: &Unavailable) -> api::UnavailableReason {
    let (kind, taint) = match &reason.kind {
        UnavailableKind::Cordoned => (Kind::Cordoned, None),
        UnavailableKind::NotReady => (Kind::NotReady, None),
        UnavailableKind::Deleting => (Kind::Deleting, None),
        UnavailableKind::UntoleratedTaint(taint) => (Kind::UntoleratedTaint, Some(taint.into())),
        UnavailableKind::Unreadable => (Kind::Unreadable, None),
    };
    api::UnavailableReason {
        kind: kind.into(),
        taint,
        since: timestamp(reason.since),
    }
}

fn condition(condition: &Condition) -> api::Condition {
    api::Condition {
        r#type: condition.kind.to_string(),
        status: condition.status.to_string(),
        reason: condition.reason.to_string(),
        message: condition.message.to_string(),
        transition_time: timestamp(condition.since),
    }
}

fn system_info(system: &SystemInfo) -> api::SystemInfo {
    api::SystemInfo {
        machine_id: system.machine_id.clone(),
        system_uuid: system.system_uuid.clone(),
        boot_id: system.boot_id.clone(),
        kernel_version: system.kernel_version.to_string(),
        os_image: system.os_image.to_string(),
        container_runtime_version: system.container_runtime_version.to_string(),
        kubelet_version: system.kubelet_version.to_string(),
        operating_system: system.operating_system.to_string(),
        architecture: system.architecture.to_string(),
    }
}

fn inventory(node: &Node) -> api::Inventory {
    let found = Inventory::of(node);
    let capacity_type = match found.capacity_type {
        None => api::CapacityType::Unspecified,
        Some(CapacityType::OnDemand) => api::CapacityType::OnDemand,
        Some(CapacityType::Spot) => api::CapacityType::Spot,
        Some(CapacityType::Reserved) => api::CapacityType::Reserved,
    };
    api::Inventory {
        internal_ips: node.internal_ips.clone(),
        kubelet_port: node.kubelet_port,
        provider_id: node.provider_id.clone(),
        capacity_type: capacity_type.into(),
        roles: found.roles,
        provider: found.provider,
        region: found.region,
        zone: found.zone,
        instance_type: found.instance_type,
        instance_family: found.instance_family,
        instance_size: found.instance_size,
        node_pool: found.node_pool,
        gpu_product: found.gpu_product,
    }
}

fn pairs(labels: &Labels) -> BTreeMap<String, String> {
    labels
        .iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn timestamp(time: Option<Timestamp>) -> Option<prost_types::Timestamp> {
    time.map(|time| prost_types::Timestamp {
        seconds: time.as_second(),
        nanos: 0,
    })
}
