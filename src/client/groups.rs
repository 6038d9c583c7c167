//! A group as its stream describes it.

use std::sync::Arc;

use super::{
    mirror::{Framing, Update},
    picture::{Difference, Items, changes},
};
use crate::api::{self, node_group_change::Kind};

/// A group's membership. For its resources, call ListNodeGroups or mirror its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub id: String,
    pub taints: Vec<api::Taint>,
    pub counts: api::NodeCounts,
    members: Items<api::Member>,
}

impl Group {
    pub fn member(&self, name: &str) -> Option<&api::Member> {
        self.members.get(name).map(Arc::as_ref)
    }

    /// In the order of their names.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &api::Member> {
        self.members.values().map(Arc::as_ref)
    }

    pub fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = Difference<'a, api::Member>> {
        changes(&earlier.members, &self.members)
    }
}

impl Update<Group> for api::WatchNodeGroupsResponse {
    fn framing(&self) -> Framing {
        Framing {
            snapshot: self.snapshot.clone(),
            reset: self.reset,
            complete: self.complete,
        }
    }

    fn apply(self, groups: &mut Items<Group>) {
        for change in self.changes {
            if change.kind() == Kind::Removed {
                groups.remove(&change.id);
                continue;
            }
            let group = Arc::make_mut(groups.entry(change.id.clone()).or_default());
            group.id = change.id;
            group.taints = change.taints;
            group.counts = change.counts.unwrap_or_default();
            for name in &change.removed {
                group.members.remove(name);
            }
            group.members.extend(
                change
                    .upserted
                    .into_iter()
                    .map(|member| (member.name.clone(), Arc::new(member))),
            );
        }
    }
}
