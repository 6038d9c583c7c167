//! Whether a placement that was chosen earlier would bind now, with every pod pinned to its node.

use itertools::Itertools;

use super::{Assumption, Plan, joint::Joint};
use crate::fit::{Answer, cluster::NodeId, rules::Scenario};

/// `places` is by set. The answer's `replicas` is how many of those pods would bind.
pub fn answer<'a>(plan: &Plan<'_, 'a>, places: &[Vec<(NodeId, i64)>]) -> Answer<'a> {
    let mut joint = Joint::new(plan, Assumption::Same(Scenario::Now));
    let mut waiting = Vec::new();
    for (set, places) in places.iter().enumerate() {
        let eligible = &plan.sets[set].eligible;
        let places = places
            .iter()
            .filter(|(node, _)| eligible.binary_search(node).is_ok());
        waiting.extend(places.map(|(node, count)| (set, *node, *count)));
    }
    // As in kube-scheduler, a pod that has to wait for others gets another turn.
    loop {
        let before = joint.total_placed();
        for (set, node, missing) in &mut waiting {
            *missing -= joint.place(*set, &[*node], *missing).count;
        }
        waiting.retain(|(.., missing)| *missing > 0);
        if joint.total_placed() == before {
            break;
        }
    }
    let mut sets = plan.unplaced_sets();
    for (set, places) in sets.iter_mut().zip(places) {
        set.placement = places
            .iter()
            .map(|(node, count)| (plan.cluster.entry(*node), *count))
            .collect_vec();
    }
    Answer {
        replicas: joint.total_placed(),
        order_dependent: true,
        ..Answer::of_unplaced(sets)
    }
}
