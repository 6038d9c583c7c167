//! The domain's types and pure rules. Nothing here does I/O or knows of a transport.

pub mod accounting;
mod candidate;
mod change;
mod edit;
mod inventory;
mod labels;
mod node;
mod pod;
mod quantity;
mod quota;
mod resource_list;
mod resources;
mod rules;
pub mod selector;
mod taint;
mod text;
mod version;

pub use candidate::{AffinityTerm, Candidate};
pub use change::{Change, Kind, Moment, Object};
pub use edit::NodeEdit;
pub use inventory::{CapacityType, Inventory};
pub use labels::Labels;
pub use node::{Condition, Node, NodeStatus, Owner, SystemInfo};
pub use pod::{Container, ContainerKind, HostPort, Phase, Pod, PodKey};
pub use quantity::Quantity;
pub use quota::{QuotaTotals, TenantQuota};
pub use resource_list::ResourceList;
pub use resources::{ResourceName, Resources, Sign, saturate};
pub use rules::{Classification, Rules, Unavailable, UnavailableKind};
pub use selector::Selector;
pub use taint::{Effect, Taint, Toleration};
pub use text::Text;
pub use version::KubeVersion;
