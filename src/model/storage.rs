//! Volumes, their claims, and what limits where they can be used.

use compact_str::CompactString;
use internment::ArcIntern;
use jiff::Timestamp;

use super::{Labels, NodeSelector, Text};

/// The labels by which a volume, in the old way, says where it is. Each comes with the key that has replaced it.
pub const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    (
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/region",
    ),
    (
        "failure-domain.beta.kubernetes.io/zone",
        "topology.kubernetes.io/zone",
    ),
    (
        "failure-domain.beta.kubernetes.io/region",
        "topology.kubernetes.io/region",
    ),
];

#[derive(Debug, PartialEq)]
pub struct VolumeClaim {
    pub state: ClaimState,
    /// Empty until it names one.
    pub volume: CompactString,
    pub storage_class: Option<Text>,
    /// Its access mode is `ReadWriteOncePod`.
    pub is_for_one_pod: bool,
}

#[derive(Debug, PartialEq)]
pub enum ClaimState {
    Bound,
    /// It names a volume, and Kubernetes has yet to bind the two.
    BeingBound,
    Unbound {
        selected_node: Option<Text>,
    },
    Lost,
    BeingDeleted,
}

#[derive(Debug, Default, PartialEq)]
pub struct Volume {
    /// Interned, as the volumes of a zone all have the same.
    pub node_affinity: Option<ArcIntern<NodeSelector>>,
    /// Those of [`ZONE_LABELS`] that it has.
    pub zone_labels: Labels,
    pub storage_class: Option<Text>,
    pub is_bound: bool,
    /// The CSI driver whose limit it counts towards.
    pub driver: Option<Text>,
    /// What the driver calls it.
    pub handle: CompactString,
    /// It is in the form from before CSI.
    pub is_in_tree: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct StorageClass {
    pub provisioner: Text,
    pub waits_for_consumer: bool,
    pub allowed_topologies: Option<NodeSelector>,
    pub is_default: bool,
    pub created: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
pub struct CsiNode {
    pub drivers: Vec<NodeDriver>,
}

#[derive(Debug, PartialEq)]
pub struct NodeDriver {
    pub name: Text,
    /// The node labels within which one of its volumes can be reached.
    pub topology_keys: Vec<Text>,
    pub max_volumes: Option<i64>,
}

#[derive(Debug, PartialEq)]
pub struct CsiDriver {
    /// kube-scheduler then compares a new claim with the capacity that the driver publishes.
    pub tracks_capacity: bool,
    pub must_be_on_node: bool,
}

#[derive(Debug, PartialEq)]
pub struct VolumeAttachment {
    pub node: Text,
    pub volume: CompactString,
}

impl CsiNode {
    pub fn driver(&self, name: &Text) -> Option<&NodeDriver> {
        self.drivers.iter().find(|driver| driver.name == *name)
    }
}
