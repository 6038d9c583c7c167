//! Placing several pod sets against the same room.
//!
//! [`greedy`] places nearly every job that fits. When it falls short, [`bounds`] often proves that nothing would do
//! better, and otherwise [`exact`] tries every placement of a small job. If neither settles it, the search gives up.

mod bounds;
mod domains;
mod exact;
mod greedy;
mod joint;
pub mod pinned;
mod plan;
mod reasons;

use itertools::Itertools;

use self::joint::Joint;
pub use self::plan::Plan;
use super::{
    Answer, Question, answer::SetAnswer, cluster::NodeId, evaluation::nodes_by_label,
    rules::Scenario,
};
use crate::model::Text;

const GAVE_UP: &str = "other placements: the search gave up, so all of the pods may fit";

/// Which of the cluster's pods are taken to be there. Each set has a [`Scenario`] of its own, by its priority.
#[derive(Clone, Copy, PartialEq)]
enum Assumption {
    Preempting,
    Same(Scenario),
}

#[derive(Clone, Copy)]
struct Outcome {
    placed: i64,
    gave_up: bool,
}

pub fn answer<'a>(plan: &Plan<'_, 'a>, considered: &[NodeId], question: &Question) -> Answer<'a> {
    let wanted = plan.total_wanted();
    let mut joint = Joint::new(plan, Assumption::Same(Scenario::Now));
    if let Some((set, error)) = joint.error() {
        let mut sets = plan.unplaced_sets();
        sets[set].block(error, considered.len());
        return Answer::of_unplaced(sets);
    }
    let domains = question
        .topology_key
        .as_ref()
        .map(|key| count_by_domain(&mut joint, key, considered));
    let now = search(&mut joint);
    let fits = now.placed == wanted;

    let with_preemption = if !fits && plan.could_preempt() {
        count_if(plan, Assumption::Preempting)
    } else {
        now
    };
    // Only a rule that counts other pods can be worse off for their going.
    let if_empty = if fits && !plan.counts_other_pods() {
        now
    } else {
        count_if(plan, Assumption::Same(Scenario::Empty))
    };
    let could_fit = |outcome: Outcome| outcome.placed == wanted || outcome.gave_up;
    let waiting_helps = could_fit(if_empty)
        || (plan.has_affinity()
            && could_fit(count_if(
                plan,
                Assumption::Same(Scenario::EmptyButForAffinity),
            )));

    let caveats = joint.caveats();
    let gave_up =
        (now.gave_up || with_preemption.gave_up).then(|| caveats.gave_up.unwrap_or(GAVE_UP));
    let order_dependent =
        now.placed > 0 && (!fits || caveats.order_dependent || !bounds::fits_in_any_order(&joint));
    Answer {
        replicas: now.placed,
        replicas_with_preemption: with_preemption.placed.max(now.placed),
        replicas_if_empty: if_empty.placed,
        replicas_wanted: wanted,
        order_dependent,
        doubt: caveats.unknown.or(gave_up.map(String::from)),
        waiting_helps,
        domains: domains.unwrap_or_default(),
        sets: set_answers(&mut joint, considered),
        ..Answer::default()
    }
}

/// Leaves the best placement that it finds assumed.
fn search(joint: &mut Joint<'_, '_>) -> Outcome {
    let order = greedy::place_most(joint);
    let mut gave_up = false;
    if !joint.is_complete() {
        joint.undo_to(0);
        let is_settled = bounds::rule_out(joint) || exact::place_all(joint);
        if !joint.is_complete() {
            gave_up = !is_settled || joint.caveats().gave_up.is_some();
            joint.renew_budget();
            greedy::place_in_order(joint, &order);
        }
    }
    Outcome {
        placed: joint.total_placed(),
        gave_up: gave_up && !joint.is_complete(),
    }
}

fn count_if(plan: &Plan<'_, '_>, assumption: Assumption) -> Outcome {
    search(&mut Joint::new(plan, assumption))
}

/// How many of the pods each value of a node label could take together. Most first.
fn count_by_domain(
    joint: &mut Joint<'_, '_>,
    key: &Text,
    considered: &[NodeId],
) -> Vec<(Text, i64)> {
    let mut domains = Vec::new();
    for (value, nodes) in nodes_by_label(joint.plan.cluster, key, considered) {
        joint.only_on = Some(nodes);
        greedy::place_most(joint);
        domains.push((value.clone(), joint.total_placed()));
        joint.undo_to(0);
    }
    joint.only_on = None;
    joint.renew_budget();
    domains.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    domains
}

fn set_answers<'a>(joint: &mut Joint<'_, 'a>, considered: &[NodeId]) -> Vec<SetAnswer<'a>> {
    let plan = joint.plan;
    let complete = |(set, answer)| SetAnswer {
        placement: joint
            .placement(set)
            .map(|(node, count)| (plan.cluster.entry(node), count))
            .collect(),
        rejections: reasons::of_set(joint, set, considered),
        ..answer
    };
    plan.unplaced_sets()
        .into_iter()
        .enumerate()
        .map(complete)
        .collect_vec()
}
