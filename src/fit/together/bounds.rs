//! What counting alone can show about all placements, without trying any.

use itertools::Itertools;

use super::joint::Joint;
use crate::{
    fit::{cluster::NodeId, rules, search},
    model::{ResourceName, saturate},
};

/// Each costs a pass over the nodes. Leaving some out only weakens a bound.
const MAX_SIZES: usize = 32;

/// Whether no placement can have all of the pods. Nothing may be assumed yet.
pub fn rule_out(joint: &mut Joint<'_, '_>) -> bool {
    let plan = joint.plan;
    let sets = plan.set_ids().collect_vec();
    let nodes = plan.cluster.ids().collect_vec();
    let mut groups = 0..plan.workload.domain_groups.len();
    plan.stages(&sets)
        .iter()
        .any(|stage| is_over_quota(joint, stage))
        || times_that_fit(joint, &sets, &nodes) == 0
        || groups.any(|group| has_too_few_domains(joint, group))
        || sets.iter().any(|set| is_too_large_alone(joint, *set))
}

/// At most how many groups like this one a domain could hold.
pub fn groups_that_fit(joint: &mut Joint<'_, '_>, group: usize, domain: usize) -> i64 {
    let domains = joint.domains[group].clone();
    let domain = &domains.all[domain];
    let group = &joint.plan.workload.domain_groups[group];
    joint.spend(1 + domain.nodes.len() * group.sets.len());
    match domain.could_suffice {
        true if group.is_exclusive => times_that_fit(joint, &group.sets, &domain.nodes).min(1),
        true => times_that_fit(joint, &group.sets, &domain.nodes),
        false => 0,
    }
}

/// Whether each set would still fit if every other pod took up one of its roomiest nodes.
pub fn fits_in_any_order(joint: &Joint<'_, '_>) -> bool {
    let plan = joint.plan;
    let has_room_to_spare = |set: usize| {
        let planned = &plan.sets[set];
        let member = &joint.members[set];
        let others = planned.beside.iter().map(|other| plan.sets[*other].wanted);
        let spoilt = usize::try_from(others.fold(0, i64::saturating_add)).unwrap_or(usize::MAX);
        let rooms = member.open.iter().map(|node| member.rooms[*node]);
        let left = rooms.k_smallest_relaxed(member.open.len().saturating_sub(spoilt));
        plan.candidates[set].placement.is_only_about_nodes()
            && member.scratch.are_nodes_independent()
            && left.fold(0, i64::saturating_add) >= planned.wanted
    };
    plan.workload.domain_groups.is_empty() && plan.set_ids().all(has_room_to_spare)
}

fn is_over_quota(joint: &Joint<'_, '_>, stage: &[usize]) -> bool {
    let plan = joint.plan;
    let quota = |set: &usize| &plan.candidates[*set].quota;
    let is_unused = joint.members[0].scratch.scenario().is_empty();
    let lines = stage.iter().flat_map(|set| &quota(set).lines);
    lines.unique_by(|line| &line.id).any(|line| {
        let costs = stage
            .iter()
            .map(|set| quota(set).cost(line, plan.sets[*set].wanted));
        costs.fold(0, i128::saturating_add) > line.available(is_unused)
    })
}

/// It counts for the last of a run of twins, and leaves the others to that.
fn has_too_few_domains(joint: &mut Joint<'_, '_>, group: usize) -> bool {
    let groups = &joint.plan.workload.domain_groups;
    if groups.iter().any(|other| other.twin == Some(group)) {
        return false;
    }
    let twins = std::iter::successors(Some(group), |group| groups[*group].twin).count();
    let domains = 0..joint.domains[group].all.len();
    let rooms = domains.map(|domain| groups_that_fit(joint, group, domain));
    rooms.fold(0, i64::saturating_add) < twins as i64
}

fn is_too_large_alone(joint: &mut Joint<'_, '_>, set: usize) -> bool {
    let wanted = joint.plan.sets[set].wanted;
    let member = &mut joint.members[set];
    if member.scratch.depends_on_other_sets() || member.scratch.are_nodes_independent() {
        return false;
    }
    let found = search::count(&mut member.scratch, &member.open, wanted, wanted);
    found.count < wanted && !found.gave_up
}

/// At most how many times over `nodes` could hold all of `sets`.
fn times_that_fit(joint: &Joint<'_, '_>, sets: &[usize], nodes: &[NodeId]) -> i64 {
    let plan = joint.plan;
    let alone = |set: &usize| {
        let room = joint.members[*set].room_on(nodes);
        room.checked_div(plan.sets[*set].wanted)
    };
    let mut times = sets.iter().filter_map(alone).min().unwrap_or(i64::MAX);
    for stage in plan.stages(sets).iter().filter(|stage| stage.len() > 1) {
        let sizes = stage.iter().flat_map(|set| &plan.candidates[*set].needs);
        for (resource, size) in sizes.unique().take(MAX_SIZES) {
            times = times.min(times_by_slots(joint, stage, nodes, resource, *size));
        }
    }
    times
}

/// Cuts what is free of a resource on each node into slots of `size`. A pod uses up all the slots that fit into it.
fn times_by_slots(
    joint: &Joint<'_, '_>,
    sets: &[usize],
    nodes: &[NodeId],
    resource: &ResourceName,
    size: i128,
) -> i64 {
    let plan = joint.plan;
    let mut demand = 0;
    let mut users = Vec::new();
    for set in sets {
        let slots = plan.candidates[*set].need_of_node(resource) / size;
        demand = i128::saturating_add(demand, slots.saturating_mul(plan.sets[*set].wanted.into()));
        users.extend((slots > 0).then_some(&joint.members[*set]));
    }
    let slots_on = |node: &NodeId| {
        // Sets differ in what is free for them only when they preempt, and then the highest priority has most.
        let scenarios = users.iter().filter(|member| member.rooms[*node] > 0);
        let scenarios = scenarios.map(|member| member.scratch.scenario()).dedup();
        let entry = plan.cluster.entry(*node);
        let free = scenarios.map(|scenario| rules::free(entry, resource, scenario));
        free.max().unwrap_or(0) / size
    };
    let supply: i128 = nodes.iter().map(slots_on).sum();
    supply.checked_div(demand).map_or(i64::MAX, saturate)
}
