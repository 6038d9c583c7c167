//! What keeps a pod off a node. None names another pod, which the caller may have no right to see.

use crate::model::{HostPort, ResourceName, Taint, Text};

/// In the order in which they are checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Obstacle {
    /// Why the API server would refuse the pod.
    Admission(String),
    /// The quota and its line.
    Quota(String),
    /// A claim, and why it cannot be used anywhere.
    VolumeClaim(String),
    /// The same for a device claim.
    DeviceClaim(String),
    NodeName(Text),
    Cordoned,
    Taint(Taint),
    NodeSelector(Text, Text),
    NodeAffinity,
    OperatingSystem,
    /// The node lacks a label whose value the pods must share.
    NoDomainLabel(Text),
    Unreadable,
    HostPort(HostPort),
    Insufficient(ResourceName),
    /// These three name the claim, and the next the driver.
    VolumeInUse(Text),
    VolumeLocation(Text),
    VolumeZone(Text),
    VolumeLimit(Text),
    /// These five name the topology key.
    NoSpreadLabel(Text),
    Spread(Text),
    PodAffinity(Text),
    PodAntiAffinity(Text),
    OthersAntiAffinity(Text),
    /// A claim that is allocated, and that the node cannot use.
    DeviceLocation(Text),
    /// The classes that the claims ask for.
    InsufficientDevices(Text),
    /// The pod would fit but for pods that are nominated to the node.
    Nominated,
    /// The pods must share their value of this label, and have gone where it is another.
    OtherDomain(Text),
    /// The room that the node had has gone to the workload's own pods.
    OwnPods,
}
