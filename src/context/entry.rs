//! A node with what runs on it.

use std::sync::Arc;

use super::{
    Arrival, Attachment, Incoming, Pool, Usage,
    devices::{Classes, DeviceCounts},
};
use crate::model::{Classification, Node, Resources, Rules, Sign};

/// A node and what the rules make of it. Pod churn leaves this alone.
#[derive(Debug)]
pub struct ClassifiedNode {
    pub node: Arc<Node>,
    pub classification: Classification,
}

impl ClassifiedNode {
    pub fn new(node: Arc<Node>, rules: &Rules) -> Arc<Self> {
        Arc::new(Self {
            classification: rules.classify(&node),
            node,
        })
    }
}

/// A node's devices from dynamic resource allocation. Pod churn leaves these alone too.
#[derive(Debug)]
pub struct NodeDevices {
    pools: Vec<Arc<Pool>>,
    /// These two include the node's own resources.
    capacity: Resources,
    allocatable: Resources,
    /// The devices alone.
    counts: DeviceCounts,
}

impl NodeDevices {
    pub fn new(node: &Node, pools: Vec<Arc<Pool>>, classes: &Classes) -> Self {
        let local = pools
            .iter()
            .flat_map(|pool| pool.local_to(Some(&node.name)));
        let counts = classes.count(local, Some(&node.allocatable));
        Self {
            capacity: counts.replacing(&node.capacity, &counts.capacity),
            allocatable: counts.replacing(&node.allocatable, &counts.allocatable),
            pools,
            counts,
        }
    }
}

/// Never changed, only replaced.
#[derive(Debug)]
pub struct NodeEntry {
    pub classified: Arc<ClassifiedNode>,
    pub usage: Arc<Usage>,
    /// Net of `incoming`.
    pub free: Resources,
    pub incoming: Option<Box<Incoming>>,
    /// A copy of the classification's, which saves the commonest scan a pointer to follow for each node.
    pub available: bool,
    /// It has only DaemonSet and static pods, and nothing is on its way.
    pub is_idle: bool,
    /// With what is requested of the node, where a pod's plain request for such a device counts only by its claim.
    devices: Option<Box<(Arc<NodeDevices>, Resources)>>,
    pub attachment: Attachment,
}

impl NodeEntry {
    pub fn new(
        classified: Arc<ClassifiedNode>,
        usage: Arc<Usage>,
        devices: Option<Arc<NodeDevices>>,
        arrivals: Vec<Arrival>,
        classes: &Classes,
    ) -> Self {
        let with_requested = |devices: Arc<NodeDevices>| {
            let requested = devices
                .counts
                .replacing(&usage.requested, &devices.counts.taken);
            Box::new((devices, requested))
        };
        let mut entry = Self {
            available: classified.classification.is_available(),
            is_idle: usage.requested.pods == usage.permanent.pods && arrivals.is_empty(),
            devices: devices.map(with_requested),
            classified,
            usage,
            free: Resources::default(),
            incoming: None,
            attachment: Attachment::default(),
        };
        let mut free = entry.allocatable().clone();
        free.add(Sign::Minus, entry.requested());
        entry.incoming =
            Incoming::new(arrivals, entry.node(), entry.allocatable(), classes).map(Box::new);
        if let Some(incoming) = &entry.incoming {
            free.add(Sign::Minus, &incoming.total);
        }
        if entry.usage.unreadable_pods > 0 {
            free = free.iter().filter(|(_, amount)| *amount < 0).collect();
        }
        entry.free = free;
        entry
    }

    /// The same pods and devices, on another version of the node.
    pub fn with_node(&self, classified: Arc<ClassifiedNode>, classes: &Classes) -> Self {
        let devices = self.devices().map(|devices| {
            Arc::new(NodeDevices::new(
                &classified.node,
                devices.pools.clone(),
                classes,
            ))
        });
        Self::new(
            classified,
            self.usage.clone(),
            devices,
            self.arrivals().to_vec(),
            classes,
        )
    }

    pub(super) fn with_arrivals(&self, arrivals: Vec<Arrival>, classes: &Classes) -> Self {
        Self::new(
            self.classified.clone(),
            self.usage.clone(),
            self.devices().cloned(),
            arrivals,
            classes,
        )
    }

    pub fn arrivals(&self) -> &[Arrival] {
        self.incoming
            .as_ref()
            .map_or(&[], |incoming| &incoming.arrivals)
    }

    /// This and the next two include devices from dynamic resource allocation.
    pub fn capacity(&self) -> &Resources {
        self.devices()
            .map_or(&self.node().capacity, |devices| &devices.capacity)
    }

    pub fn allocatable(&self) -> &Resources {
        self.devices()
            .map_or(&self.node().allocatable, |devices| &devices.allocatable)
    }

    pub fn requested(&self) -> &Resources {
        self.devices
            .as_deref()
            .map_or(&self.usage.requested, |(_, requested)| requested)
    }

    /// The pools in which it has devices of its own.
    pub fn pools(&self) -> &[Arc<Pool>] {
        self.devices().map_or(&[], |devices| &devices.pools)
    }

    pub(super) fn has_same_devices(&self, other: &Self) -> bool {
        self.devices().map(Arc::as_ptr) == other.devices().map(Arc::as_ptr)
    }

    fn devices(&self) -> Option<&Arc<NodeDevices>> {
        self.devices.as_deref().map(|(devices, _)| devices)
    }

    pub fn node(&self) -> &Node {
        &self.classified.node
    }

    pub fn classification(&self) -> &Classification {
        &self.classified.classification
    }
}

/// By identity, which is all that comparing two revisions needs.
impl PartialEq for NodeEntry {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
