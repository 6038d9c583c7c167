//! Placing one set after another, hardest first, each as tightly as it goes.

use itertools::Itertools;

use super::joint::Joint;

const MAX_ORDERS: usize = 3;

/// Leaves the best of a few orders assumed, and returns that order.
pub fn place_most(joint: &mut Joint<'_, '_>) -> Vec<usize> {
    let mut order = hardest_first(joint);
    let mut best = (-1, Vec::new());
    for _ in 0..MAX_ORDERS {
        joint.undo_to(0);
        place_in_order(joint, &order);
        if joint.total_placed() > best.0 {
            best = (joint.total_placed(), order.clone());
        }
        // A set that fell short was harder than it looked.
        let next = order.iter().copied();
        let next = next.sorted_by_key(|set| joint.missing(*set) == 0).collect();
        if next == order || joint.is_over_budget() {
            break;
        }
        order = next;
    }
    let (placed, order) = best;
    if joint.total_placed() < placed {
        joint.undo_to(0);
        joint.renew_budget();
        place_in_order(joint, &order);
    }
    order
}

pub fn place_in_order(joint: &mut Joint<'_, '_>, order: &[usize]) {
    for set in order {
        place_set(joint, *set, order);
    }
}

/// First those that run through several stages, then those tied to a domain, and then those with the least room.
fn hardest_first(joint: &Joint<'_, '_>) -> Vec<usize> {
    let difficulty = |set: &usize| {
        let planned = &joint.plan.sets[*set];
        let member = &joint.members[*set];
        let nodes = joint.only_on.as_ref().unwrap_or(&member.open);
        (
            std::cmp::Reverse(planned.beside.len()),
            planned.groups.is_empty(),
            member.room_on(nodes),
        )
    };
    let sets = joint.plan.set_ids();
    sets.sorted_by_cached_key(difficulty).collect()
}

fn place_set(joint: &mut Joint<'_, '_>, set: usize, order: &[usize]) {
    if joint.members[set].turns > 0 || joint.is_over_budget() {
        return;
    }
    if let Some(group) = joint.undecided_group(set) {
        return place_group(joint, group, order);
    }
    let plan = joint.plan;
    for attractor in &plan.sets[set].attractors {
        place_set(joint, *attractor, order);
    }
    // An attractor's group may have brought this set along.
    if joint.members[set].turns == 0 {
        joint.fill(set);
    }
}

/// Takes the first domain that holds all of the group, or else the one that holds most.
fn place_group(joint: &mut Joint<'_, '_>, group: usize, order: &[usize]) {
    let plan = joint.plan;
    let is_member = |set: &usize| plan.sets[*set].groups.contains(&group);
    let sets = order.iter().copied().filter(is_member).collect_vec();
    let place_within = |joint: &mut Joint<'_, '_>, domain| {
        joint.choose(group, domain);
        for set in &sets {
            place_set(joint, *set, order);
        }
        let missing = sets.iter().map(|set| joint.missing(*set));
        missing.fold(0, i64::saturating_add)
    };
    let start = joint.mark();
    let mut tried = Vec::new();
    for domain in joint.domains_for(group) {
        let missing = place_within(joint, domain);
        if missing == 0 {
            return;
        }
        joint.undo_to(start);
        tried.push((missing, domain));
        if !joint.domains[group].all[domain].could_suffice || joint.is_over_budget() {
            break;
        }
    }
    if let Some((_, domain)) = tried.into_iter().min() {
        place_within(joint, domain);
    }
}
