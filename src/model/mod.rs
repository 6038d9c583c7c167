//! The domain's types and pure rules. Nothing here does I/O or knows of a transport.

pub mod accounting;
pub mod devices;
mod edit;
pub mod hold;
mod inventory;
mod key;
mod labels;
mod node;
mod placement;
mod pod;
pub mod policy;
mod quantity;
mod resource_list;
mod resources;
mod rules;
pub mod selector;
pub mod storage;
mod submission;
mod taint;
mod template;
mod tenant_quota;
mod text;
mod version;
mod waiting;
mod workload;

pub use edit::NodeEdit;
pub use inventory::{CapacityType, Inventory};
pub use key::ObjectKey;
pub use labels::Labels;
pub use node::{Condition, Node, NodeStatus, Owner, SystemInfo};
pub use placement::{NodeSelector, NodeTerm, Placement, PodTerm, SpreadConstraint};
pub use pod::{Container, ContainerKind, HostPort, Phase, Pod, Tenure};
pub use quantity::Quantity;
pub use resource_list::ResourceList;
pub use resources::{ResourceName, Resources, Sign, saturate};
pub use rules::{Classification, Rules, Unavailable, UnavailableKind};
pub use selector::Selector;
pub use submission::{
    ClaimSource, ClaimTemplate, PodDeviceClaim, Requirements, SecurityDepartures, Submission,
    SubmittedContainer,
};
pub use taint::{Effect, Taint, Toleration};
pub use template::{PodIdentity, Template, is_per_pod_label};
pub use tenant_quota::TenantQuota;
pub use text::{Text, TextSet};
pub use version::KubeVersion;
pub use waiting::{DeviceClaimRef, HOSTNAME_LABEL, Pin, Waiting};
pub use workload::{DomainGroup, PodSet, Workload};
