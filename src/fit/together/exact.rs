//! Trying every choice of domains, and every node for every pod.

use itertools::Itertools;

use super::{bounds, joint::Joint};
use crate::fit::search::{MAX_PODS_TO_ENUMERATE, Visited};

struct Exact<'j, 'p, 'a> {
    joint: &'j mut Joint<'p, 'a>,
    /// Smallest first, since the last set is placed all at once.
    order: Vec<usize>,
    interleaves: bool,
    has_tried_all: bool,
}

/// Says whether it settled the matter, by leaving all of the pods assumed or by showing that they cannot be.
pub fn place_all(joint: &mut Joint<'_, '_>) -> bool {
    let plan = joint.plan;
    let wanted = |set: &usize| plan.sets[*set].wanted;
    let order = plan.set_ids().sorted_by_key(wanted).collect_vec();
    if plan.total_wanted() - order.last().map_or(0, wanted) > MAX_PODS_TO_ENUMERATE {
        return false;
    }
    let interleaves = plan.interleaves && plan.total_wanted() <= MAX_PODS_TO_ENUMERATE;
    joint.renew_budget();
    let mut search = Exact {
        joint,
        order,
        interleaves,
        has_tried_all: plan.can_be_exact && interleaves == plan.interleaves,
    };
    search.choose_domains() || (search.has_tried_all && !search.joint.is_over_budget())
}

impl Exact<'_, '_, '_> {
    fn choose_domains(&mut self) -> bool {
        let mut sets = self.joint.plan.set_ids();
        let Some(group) = sets.find_map(|set| self.joint.undecided_group(set)) else {
            return self.place_rest(&mut Visited::default(), 0);
        };
        let start = self.joint.mark();
        for domain in self.joint.domains_for(group) {
            if self.joint.is_over_budget() {
                break;
            }
            if bounds::groups_that_fit(self.joint, group, domain) > 0 {
                self.joint.choose(group, domain);
                if self.choose_domains() {
                    return true;
                }
                self.joint.undo_to(start);
            }
        }
        false
    }

    /// `depth` is how many pods it has placed one by one.
    fn place_rest(&mut self, visited: &mut Visited, depth: i64) -> bool {
        let unfinished = self.order.iter().copied();
        let unfinished = unfinished
            .filter(|set| self.joint.missing(*set) > 0)
            .collect_vec();
        match unfinished[..] {
            [] => return true,
            [last] => return self.fill_last(last),
            _ if depth > MAX_PODS_TO_ENUMERATE => {
                self.has_tried_all = false;
                return false;
            }
            _ => {}
        }
        let plan = self.joint.plan;
        let interleaves = self.interleaves;
        let is_ready = |set: &&usize| {
            let mut attractors = plan.sets[**set].attractors.iter();
            // In turns, a set can begin beside an attractor that is not complete, as long as it cannot begin without one.
            (interleaves && !plan.attracts(**set, **set))
                || attractors.all(|attractor| !unfinished.contains(attractor))
        };
        let choices = if interleaves { usize::MAX } else { 1 };
        let mut next_sets = unfinished.iter().filter(is_ready).take(choices);
        next_sets.any(|set| self.place_one_more(*set, visited, depth))
    }

    fn place_one_more(&mut self, set: usize, visited: &mut Visited, depth: i64) -> bool {
        let start = self.joint.mark();
        for node in self.joint.nodes_of(set) {
            if self.joint.is_over_budget() {
                break;
            }
            if self.joint.place(set, &[node], 1).count > 0 {
                if visited.enter((set, node)) && self.place_rest(visited, depth + 1) {
                    return true;
                }
                visited.leave((set, node));
            }
            self.joint.undo_to(start);
        }
        false
    }

    fn fill_last(&mut self, set: usize) -> bool {
        let start = self.joint.mark();
        self.has_tried_all &= !self.joint.fill(set).gave_up;
        let is_complete = self.joint.missing(set) == 0;
        if !is_complete {
            self.joint.undo_to(start);
        }
        is_complete
    }
}
