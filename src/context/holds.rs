//! The holds that this replica counts, and how much of each its pods have filled.
//!
//! A hold that has left its store has *ended*, and still counts: its pods come on another watch, and may not have been
//! seen yet. It *lapses* only when the writer is told that they have.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use imbl::OrdMap;
use itertools::Itertools;
use tokio::time::Instant;

use super::{
    arrivals::update,
    incoming::{Arrival, Cause, Destination},
};
use crate::{
    kinds::{Content, OptionalObject},
    model::{
        Pod, Sign, Text,
        hold::{HOLD_LABEL, HeldSet, Hold, MAX_TTL},
    },
};

/// The published part.
#[derive(Clone, Debug, Default)]
pub struct Holds {
    pub by_id: OrdMap<Text, TrackedHold>,
    /// Grows whenever a hold ends.
    pub endings: u64,
    pub unreadable: i64,
}

#[derive(Clone, Debug)]
pub struct TrackedHold {
    pub hold: Arc<Hold>,
    /// Its time is counted from here, so no two clocks have to agree, and it is never cut short.
    pub first_seen: Instant,
    pub has_ended: bool,
}

#[derive(Default)]
pub(super) struct HoldIndex {
    pub published: Holds,
    ids_by_node: HashMap<Text, Vec<Text>>,
    fillings: HashMap<Text, Filling>,
}

/// The bound pods that have taken over a share of one hold. A share stays theirs even when they are gone.
#[derive(Default)]
struct Filling {
    pod_uids: HashSet<Box<str>>,
    by_set_and_node: HashMap<(usize, Text), i64>,
}

/// A Lease that could not even be decoded is a hold that cannot be read.
pub(super) fn of_lease(lease: &OptionalObject) -> Arc<Hold> {
    match &lease.content {
        Some(Content::Lease(hold)) => hold.clone(),
        _ => Arc::new(Hold {
            name: lease.key.name.to_string(),
            id: Text::new(&lease.key.name),
            ttl: MAX_TTL,
            ..Hold::default()
        }),
    }
}

impl Holds {
    /// Those that are still in the store.
    pub fn live(&self) -> impl Iterator<Item = &TrackedHold> {
        self.by_id.values().filter(|tracked| !tracked.has_ended)
    }

    pub fn live_by_name(&self, name: &str) -> Option<&Arc<Hold>> {
        let from_name = self
            .by_id
            .range(Text::new(name)..)
            .map(|(_, tracked)| tracked);
        let mut with_name = from_name.take_while(|tracked| tracked.hold.name == name);
        Some(&with_name.find(|tracked| !tracked.has_ended)?.hold)
    }
}

impl HoldIndex {
    /// This and the next return the nodes that have changed.
    pub fn apply(&mut self, mut hold: Arc<Hold>) -> Vec<Text> {
        // Editing a Lease can change its id, and its deletion would then name only the new one.
        let former = self
            .published
            .live_by_name(&hold.name)
            .map(|former| former.id.clone());
        if let Some(id) = former.filter(|id| *id != hold.id) {
            self.end(&id);
        }
        let known = self.published.by_id.get(&hold.id).cloned();
        // What a hold has never changes, so one that has since been damaged keeps what was read of it.
        if let Some(known) = known.as_ref().filter(|known| known.hold.contents.is_some()) {
            Arc::make_mut(&mut hold)
                .contents
                .clone_from(&known.hold.contents);
        }
        if let Some(known) = &known {
            self.count(Sign::Minus, &known.hold);
        }
        let tracked = TrackedHold {
            hold: hold.clone(),
            first_seen: known.map_or_else(Instant::now, |known| known.first_seen),
            has_ended: false,
        };
        self.published.by_id.insert(hold.id.clone(), tracked);
        self.count(Sign::Plus, &hold)
    }

    pub fn lapse(&mut self, id: &Text) -> Vec<Text> {
        if !self
            .published
            .by_id
            .get(id)
            .is_some_and(|tracked| tracked.has_ended)
        {
            return Vec::new();
        }
        self.fillings.remove(id);
        let lapsed = self.published.by_id.remove(id);
        lapsed.map_or_else(Vec::new, |tracked| self.count(Sign::Minus, &tracked.hold))
    }

    /// Ends every hold for which `is_gone` is true.
    pub fn end_where(&mut self, is_gone: impl Fn(&Hold) -> bool) {
        let gone = self
            .published
            .live()
            .filter(|tracked| is_gone(&tracked.hold));
        for id in gone.map(|tracked| tracked.hold.id.clone()).collect_vec() {
            self.end(&id);
        }
    }

    pub fn end(&mut self, id: &Text) {
        if let Some(tracked) = self.published.by_id.get_mut(id) {
            tracked.has_ended = true;
            self.published.endings += 1;
        }
    }

    /// The shares on one node that no pod has taken over. `unbound` has the pods that are on their way there.
    pub fn unfilled_at(
        &mut self,
        to: Destination<'_>,
        bound: &[Arc<Pod>],
        unbound: &[Arrival],
    ) -> Vec<Arrival> {
        let node = &to.node.name;
        let Some(ids) = self.ids_by_node.get(node) else {
            return Vec::new();
        };
        let label = Text::new(HOLD_LABEL);
        let pinned = unbound
            .iter()
            .filter(|arrival| arrival.cause == Cause::Pinned);
        let claimants = bound
            .iter()
            .chain(pinned.map(|arrival| &arrival.pod))
            .filter_map(|pod| Some((pod.identity.label(&label)?, pod)))
            .filter(|(_, pod)| !pod.unreadable && to.knows_claims_of(pod))
            .into_group_map();
        let mut arrivals = Vec::new();
        for id in ids {
            let hold = &self.published.by_id[id].hold;
            let filling = self.fillings.entry(id.clone()).or_default();
            let unfilled = filling.fill(hold, node, claimants.get(id).map_or(&[], Vec::as_slice));
            let shares = hold
                .sets()
                .iter()
                .zip(unfilled)
                .filter(|(_, count)| *count > 0);
            arrivals.extend(shares.map(|(set, count)| to.held(hold, set, count)));
        }
        arrivals
    }

    fn count(&mut self, sign: Sign, hold: &Hold) -> Vec<Text> {
        self.published.unreadable += sign.of(i64::from(hold.contents.is_none()));
        let nodes = hold.nodes().unique().cloned().collect_vec();
        for node in &nodes {
            update(&mut self.ids_by_node, sign, node.clone(), &hold.id);
        }
        nodes
    }
}

impl Filling {
    /// By set, how many shares are left on the node. An unbound pod has its share only for as long as it is on its way.
    fn fill(&mut self, hold: &Hold, node: &Text, pods: &[&Arc<Pod>]) -> Vec<i64> {
        let left = |(index, set): (usize, &Arc<HeldSet>)| {
            let place = set.placement.binary_search_by(|(name, _)| name.cmp(node));
            let filled = self.by_set_and_node.get(&(index, node.clone()));
            place.map_or(0, |at| set.placement[at].1) - filled.unwrap_or(&0)
        };
        let mut unfilled = hold.sets().iter().enumerate().map(left).collect_vec();
        for pod in pods {
            if self.pod_uids.contains(&pod.uid) {
                continue;
            }
            let open = hold
                .sets()
                .iter()
                .enumerate()
                .filter(|(index, _)| unfilled[*index] > 0);
            let rated = open.filter_map(|(index, set)| Some((likeness(pod, set)?, index)));
            let Some((_, index)) = rated.max() else {
                continue;
            };
            unfilled[index] -= 1;
            if pod.node.is_some() {
                self.pod_uids.insert(pod.uid.clone());
                *self
                    .by_set_and_node
                    .entry((index, node.clone()))
                    .or_default() += 1;
            }
        }
        unfilled
    }
}

/// How well a pod matches a set. It is `None` unless the pod takes all that a share does, so that handing the share over
/// frees nothing. The pod may take more, since a webhook can add to it.
fn likeness(pod: &Pod, set: &HeldSet) -> Option<(bool, usize, i128)> {
    let share = &set.pod;
    let covers = pod.key.namespace == share.key.namespace
        && share
            .requests
            .iter()
            .all(|(name, amount)| pod.requests.get(&name) >= amount)
        && share
            .host_ports
            .iter()
            .all(|port| pod.host_ports.contains(port))
        && pod.device_claims.len() >= set.device_claims.len();
    let labels = share.identity.labels();
    let same_labels = labels
        .filter(|(key, value)| pod.identity.label(key) == Some(value))
        .count();
    let is_exact =
        pod.requests == share.requests && pod.device_claims.len() == set.device_claims.len();
    covers.then_some((is_exact, same_labels, share.requests.cpu_millis))
}
