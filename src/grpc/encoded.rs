//! Encodings that are made once and then shared by every call.
//!
//! Each is attached to the published value that it encodes, and is dropped with it. A change publishes a new
//! value, so there is nothing to invalidate, and what did not change keeps its encoding.

use std::sync::OnceLock;

use bytes::Bytes;

use super::{
    reply::{Items, Shared},
    wire::View,
};
use crate::{
    api,
    context::{Group, Membership, NodeEntry, Snapshot},
};

/// The replies to requests that have no filter.
#[derive(Default)]
pub struct SharedReplies {
    pub available_nodes: ByView<Shared<api::GetAvailableNodesResponse>>,
    pub groups: OnceLock<Shared<api::ListNodeGroupsResponse>>,
    pub groups_with_members: OnceLock<Shared<api::ListNodeGroupsResponse>>,
    pub tenant_quota: OnceLock<api::TenantQuota>,
    pub statistics: OnceLock<Shared<api::GetClusterStatisticsResponse>>,
}

pub struct ByView<T> {
    basic: OnceLock<T>,
    allocation: OnceLock<T>,
    full: OnceLock<T>,
}

pub fn replies(snapshot: &Snapshot) -> &SharedReplies {
    snapshot.attachment.get()
}

pub fn node(entry: &NodeEntry) -> &ByView<Items<api::Node>> {
    entry.attachment.get()
}

/// The fields of a `NodeGroup` other than its members.
pub fn group_totals(group: &Group) -> &OnceLock<Bytes> {
    group.attachment.get()
}

/// The `members` field of a `NodeGroup`.
pub fn group_members(membership: &Membership) -> &OnceLock<Bytes> {
    membership.attachment.get()
}

impl<T> ByView<T> {
    pub fn get(&self, view: View) -> &OnceLock<T> {
        match view {
            View::Basic => &self.basic,
            View::Allocation => &self.allocation,
            View::Full => &self.full,
        }
    }
}

impl<T> Default for ByView<T> {
    fn default() -> Self {
        Self {
            basic: OnceLock::new(),
            allocation: OnceLock::new(),
            full: OnceLock::new(),
        }
    }
}
