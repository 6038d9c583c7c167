//! The one filter that every query about nodes takes.

use foldhash::HashSet;
use itertools::{Either, Itertools};

use crate::{
    context::{NodeEntry, Nodes},
    model::{NodeStatus, Selector, Text},
};

/// Every part must hold. A part that is empty holds for every node.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub groups: HashSet<Text>,
    pub pools: HashSet<Text>,
    pub names: HashSet<Text>,
    pub name_contains: String,
    pub uid: String,
    pub labels: Selector,
    pub annotations: Selector,
    pub owner_uid: Option<Text>,
    pub owner_kind: Option<Text>,
    pub statuses: HashSet<NodeStatus>,
    pub available: Option<bool>,
    pub ready: Option<bool>,
    pub schedulable: Option<bool>,
}

impl Filter {
    /// The matching nodes, by name.
    pub fn select<'a>(&self, nodes: &'a Nodes) -> impl Iterator<Item = &'a NodeEntry> {
        let candidates = if self.names.is_empty() {
            Either::Left(nodes.values())
        } else {
            Either::Right(
                self.names
                    .iter()
                    .sorted()
                    .filter_map(|name| nodes.get(name)),
            )
        };
        candidates
            .map(|entry| &**entry)
            .filter(|entry| self.matches(entry))
    }

    /// Looks at a part of the node only if it has to, since each is a likely cache miss.
    pub fn matches(&self, entry: &NodeEntry) -> bool {
        self.available
            .is_none_or(|wanted| wanted == entry.available)
            && self
                .ready
                .is_none_or(|wanted| wanted == entry.classification().ready)
            && self
                .schedulable
                .is_none_or(|wanted| wanted != entry.node().cordoned)
            && (self.groups.is_empty() || self.groups.contains(&entry.classification().group))
            && (self.pools.is_empty() || self.pools.contains(&entry.classification().pool))
            && (self.statuses.is_empty() || self.statuses.contains(&entry.classification().status))
            && (self.names.is_empty() || self.names.contains(&entry.node().name))
            && (self.name_contains.is_empty() || entry.node().name.contains(&self.name_contains))
            && (self.uid.is_empty() || self.uid == entry.node().uid)
            && (self.labels.is_empty() || self.labels.matches(&entry.node().labels))
            && (self.annotations.is_empty() || self.annotations.matches(&entry.node().annotations))
            && self.matches_owner(entry)
    }

    fn matches_owner(&self, entry: &NodeEntry) -> bool {
        let is = |wanted: &Option<Text>, actual: &Text| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        (self.owner_uid.is_none() && self.owner_kind.is_none())
            || entry
                .node()
                .owners
                .iter()
                .any(|owner| is(&self.owner_uid, &owner.uid) && is(&self.owner_kind, &owner.kind))
    }
}
