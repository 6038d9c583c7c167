//! One revision of the cluster. Its maps are persistent, so the next revision copies only what changed.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Group, Member, NodeEntry, Pending, Pods, Roster, Slots, Totals};
use crate::model::{KubeVersion, Sign, TenantQuota, Text};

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

impl Snapshot {
    /// Brings all that is derived from one node up to date with it.
    pub(super) fn replace_entry(
        &mut self,
        name: Text,
        old: Option<Arc<NodeEntry>>,
        new: Option<Arc<NodeEntry>>,
    ) {
        let sides = || {
            [(Sign::Plus, &new), (Sign::Minus, &old)]
                .into_iter()
                .filter_map(|(s, e)| Some((s, e.as_ref()?)))
        };
        sides().for_each(|(sign, entry)| self.count_node(sign, entry));
        let member = |entry: &Option<Arc<NodeEntry>>| {
            entry.as_ref().map(|entry| Member(entry.rated.clone()))
        };
        if member(&old) != member(&new) {
            sides()
                .rev()
                .for_each(|(sign, entry)| self.enrol(sign, entry));
            self.membership_revision = self.revision;
        }
        match new {
            Some(entry) => self.nodes.insert(name, entry),
            None => self.nodes.remove(&name),
        };
        self.nodes_revision = self.revision;
    }

    fn count_node(&mut self, sign: Sign, entry: &NodeEntry) {
        self.totals.add(sign, entry);
        self.unreadable_objects += sign.of(i64::from(entry.node().unreadable));
        let id = &entry.standing().group;
        let group = Arc::make_mut(self.groups.entry(id.clone()).or_default());
        group.add(sign, entry);
        if group.totals.counts.total == 0 {
            self.groups.remove(id);
        }
    }

    /// The groups must already be up to date.
    fn enrol(&mut self, sign: Sign, entry: &NodeEntry) {
        let id = &entry.standing().group;
        let Some(group) = self.groups.get(id) else {
            return drop(self.rosters.remove(id));
        };
        let roster = Arc::make_mut(self.rosters.entry(id.clone()).or_default());
        roster.counts = group.totals.counts;
        roster.taints = group.taints.keys().cloned().collect();
        match sign {
            Sign::Plus => roster
                .members
                .insert(entry.node().name.clone(), Member(entry.rated.clone())),
            Sign::Minus => roster.members.remove(&entry.node().name),
        };
    }
}
