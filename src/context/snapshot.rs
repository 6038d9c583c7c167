//! One revision of the cluster. Its maps are persistent, so the next revision copies only what changed.

use std::{sync::Arc, time::Instant};

use imbl::OrdMap;
use itertools::Itertools;

use super::{
    Arrival, Attachment, Cause, Devices, Freshness, Group, Holds, KindState, Member, Membership,
    NodeEntry, Objects, Pending, PodIndex, Pods, Totals,
};
use crate::{
    kinds::Kind,
    model::{KubeVersion, Sign, Text, hold::Hold},
};

pub type Nodes = OrdMap<Text, Arc<NodeEntry>>;
pub type Memberships = OrdMap<Text, Arc<Membership>>;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: u64,
    /// The last revision that changed `nodes`.
    pub nodes_revision: u64,
    /// The last revision that changed `memberships`.
    pub membership_revision: u64,
    pub nodes: Nodes,
    pub groups: OrdMap<Text, Arc<Group>>,
    /// Who is in each group. Kept apart from the groups' totals, so that pod churn leaves it untouched.
    pub memberships: Memberships,
    pub totals: Totals,
    pub pods: Pods,
    pub pod_index: PodIndex,
    pub pending: Pending,
    pub holds: Holds,
    pub objects: Arc<Objects>,
    pub devices: Devices,
    pub version: KubeVersion,
    pub unreadable_objects: i64,
    /// Always empty in the writer's draft, which no reader sees.
    pub attachment: Attachment,
}

impl Snapshot {
    /// An optional kind is of no use while some of it is unknown. Nodes and pods each say so for themselves.
    pub fn state_of(&self, kind: Kind, freshness: &Freshness, now: Instant) -> KindState {
        match (freshness.state(kind, now), self.objects.unreadable(kind)) {
            (KindState::Current, count @ 1..) => {
                KindState::Failing(format!("{count} of them cannot be decoded"))
            }
            (state, _) => state,
        }
    }

    /// How many of a hold's places no pod has taken over, on the nodes that exist.
    pub fn unfilled(&self, hold: &Hold) -> i64 {
        let entries = hold
            .nodes()
            .unique()
            .filter_map(|node| self.nodes.get(node));
        let arrivals = entries.flat_map(|entry| entry.arrivals());
        let own = arrivals
            .filter(|arrival| matches!(&arrival.cause, Cause::Held(its, _) if its.id == hold.id));
        own.map(|arrival| arrival.count).sum()
    }

    pub fn has_nodes_of(&self, hold: &Hold) -> bool {
        hold.nodes().all(|node| self.nodes.contains_key(node))
    }

    /// A copy for one fit, in which `nodes` lack some of their arrivals. Its totals are left as they are.
    pub fn without_arrivals<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Text>,
        is_left_out: impl Fn(&Arrival) -> bool,
    ) -> Self {
        let mut copy = Self {
            attachment: Attachment::default(),
            ..self.clone()
        };
        for (name, entry) in nodes.filter_map(|name| self.nodes.get_key_value(name)) {
            let kept = entry
                .arrivals()
                .iter()
                .filter(|arrival| !is_left_out(arrival));
            let entry = entry.with_arrivals(kept.cloned().collect(), &self.devices.classes);
            copy.nodes.insert(name.clone(), Arc::new(entry));
        }
        copy
    }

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
            entry.as_ref().map(|entry| Member(entry.classified.clone()))
        };
        if member(&old) != member(&new) {
            sides()
                .rev()
                .for_each(|(sign, entry)| self.update_membership(sign, entry));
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
        let id = &entry.classification().group;
        let group = Arc::make_mut(self.groups.entry(id.clone()).or_default());
        group.add(sign, entry);
        if group.totals.counts.total == 0 {
            self.groups.remove(id);
        }
    }

    /// The groups must already be up to date.
    fn update_membership(&mut self, sign: Sign, entry: &NodeEntry) {
        let id = &entry.classification().group;
        let Some(group) = self.groups.get(id) else {
            self.memberships.remove(id);
            return;
        };
        let membership = Arc::make_mut(self.memberships.entry(id.clone()).or_default());
        membership.attachment = Attachment::default();
        membership.counts = group.totals.counts;
        membership.taints = group.taints.keys().cloned().collect();
        match sign {
            Sign::Plus => membership
                .members
                .insert(entry.node().name.clone(), Member(entry.classified.clone())),
            Sign::Minus => membership.members.remove(&entry.node().name),
        };
    }
}
