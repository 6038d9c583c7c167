//! Unbound pods that kube-scheduler has yet to judge. They are ahead in its queue, and may take any node.

use foldhash::HashMap;
use itertools::Itertools;

use super::{Answer, facts::Facts, rules};
use crate::{
    address::address,
    context::NodeEntry,
    model::{Placement, Pod, Resources, Sign},
};

/// Past this many pairs of a node and a shape of pod, all are taken to contend.
const MAX_PAIRS: usize = 100_000;

/// Names them if the answer has room for all that is wanted, and they could take so much that it would not.
pub fn name(answer: &Answer<'_>, facts: &mut Facts<'_, '_>) {
    if answer.replicas < answer.replicas_wanted.max(1) {
        return;
    }
    let shape = |pod: &&Pod| (address(&*pod.requests), placement(pod).map(address));
    let groups = facts.snapshot.pod_index.unjudged().into_group_map_by(shape);
    let shapes = groups
        .values()
        .map(|pods| (pods[0], pods.len() as i64))
        .collect_vec();
    if shapes.is_empty() {
        return;
    }
    let nodes = placed_requests(answer);
    let is_contended =
        |(entry, placed): &(&NodeEntry, Resources)| is_contended(entry, placed, &shapes);
    let is_at_risk = nodes.len() * shapes.len() > MAX_PAIRS || nodes.iter().any(is_contended);
    if is_at_risk && !has_room_to_spare(answer, &shapes) {
        facts.note(
            "unbound pods: kube-scheduler has yet to judge some, and they may take this room first"
                .into(),
        );
    }
}

fn placement(pod: &Pod) -> Option<&Placement> {
    pod.waiting.as_ref()?.placement.as_deref()
}

/// The nodes of the placement, each with what it puts there.
fn placed_requests<'a>(answer: &Answer<'a>) -> Vec<(&'a NodeEntry, Resources)> {
    let mut by_node = HashMap::default();
    for set in &answer.sets {
        for (entry, count) in &set.placement {
            let (_, total) = by_node
                .entry(address(*entry))
                .or_insert((*entry, Resources::default()));
            total.add_mapped(&set.requests, |amount| {
                amount.saturating_mul((*count).into())
            });
        }
    }
    by_node.into_values().collect()
}

fn is_contended(entry: &NodeEntry, placed: &Resources, shapes: &[(&Pod, i64)]) -> bool {
    let fits = |requests: &Resources| {
        requests
            .iter()
            .all(|(name, amount)| amount <= entry.free.get(&name))
    };
    let could_come = |(pod, _): &&(&Pod, i64)| {
        fits(&pod.requests)
            && placement(pod)
                .is_none_or(|placement| rules::obstacle_for(placement, entry.node()).is_none())
    };
    let mut demand = Resources::default();
    for (pod, count) in shapes.iter().filter(could_come) {
        if !takes_only_amounts(pod) {
            return true;
        }
        demand.add_mapped(&pod.requests, |amount| {
            amount.saturating_mul((*count).into())
        });
    }
    let is_any_coming = demand != Resources::default();
    demand.add(Sign::Plus, placed);
    is_any_coming
        && placed
            .iter()
            .any(|(name, _)| demand.get(&name) > entry.free.get(&name))
}

fn takes_only_amounts(pod: &Pod) -> bool {
    pod.host_ports.is_empty()
        && pod.device_claims.is_empty()
        && pod.identity.template.anti_affinity.is_empty()
}

/// Whether enough copies would be left if each of those pods spoilt the roomiest node.
fn has_room_to_spare(answer: &Answer<'_>, shapes: &[(&Pod, i64)]) -> bool {
    let pods: i64 = shapes.iter().map(|(_, count)| count).sum();
    answer.nodes.first().is_some_and(|(_, most)| {
        !answer.order_dependent
            && answer.replicas - most.saturating_mul(pods) >= answer.replicas_wanted.max(1)
    })
}
