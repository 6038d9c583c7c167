//! One revision of the cluster. Its maps are persistent, so the next revision copies only what changed.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Group, NodeEntry, Pending, Pods, Roster, Slots, Totals};
use crate::model::{KubeVersion, TenantQuota, Text};

pub type Nodes = OrdMap<Text, Arc<NodeEntry>>;
pub type Rosters = OrdMap<Text, Arc<Roster>>;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: u64,
    /// The last revision that changed `nodes`.
    pub nodes_revision: u64,
    /// The last revision that changed `rosters`.
    pub membership_revision: u64,
    pub nodes: Nodes,
    pub groups: OrdMap<Text, Arc<Group>>,
    /// Who is in each group. Kept apart from the groups' totals, so that pod churn leaves it untouched.
    pub rosters: Rosters,
    pub totals: Totals,
    pub pods: Pods,
    pub pending: Pending,
    /// `None` until the source has tried to read it.
    pub quota: Option<Arc<TenantQuota>>,
    pub version: KubeVersion,
    pub unreadable_objects: i64,
    /// For the replies that are the same for every caller.
    pub encoded: Slots<6>,
}
