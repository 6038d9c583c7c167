//! The domain's types and pure rules. Nothing here does I/O or knows of a transport.

pub mod accounting;
mod candidate;
mod edit;
mod inventory;
mod key;
mod labels;
mod node;
mod pod;
mod quantity;
mod resource_list;
mod resources;
mod rules;
pub mod selector;
mod taint;
mod tenant_quota;
mod text;
mod version;

pub use candidate::{AffinityTerm, Candidate};
pub use edit::NodeEdit;
pub use inventory::{CapacityType, Inventory};
pub use key::ObjectKey;
pub use labels::Labels;
pub use node::{Condition, Node, NodeStatus, Owner, SystemInfo};
pub use pod::{Container, ContainerKind, HostPort, Phase, Pod};
pub use quantity::Quantity;
pub use resource_list::ResourceList;
pub use resources::{ResourceName, Resources, Sign, saturate};
pub use rules::{Classification, Rules, Unavailable, UnavailableKind};
pub use selector::Selector;
pub use taint::{Effect, Taint, Toleration};
pub use tenant_quota::TenantQuota;
pub use text::Text;
pub use version::KubeVersion;
