//! What is known of a workload's sets before any is placed, whatever runs in the cluster.

use std::ops::Range;

use itertools::Itertools;

use crate::{
    fit::{
        admission::Candidate,
        answer::SetAnswer,
        arrivals::Arriving,
        cluster::{Cluster, NodeId},
        facts::Facts,
        rules,
    },
    model::Workload,
    printable::quoted,
};

pub struct Plan<'p, 'a> {
    pub cluster: &'p Cluster<'a>,
    pub workload: &'p Workload,
    pub candidates: &'p [Candidate<'a>],
    pub arrivals: &'p [Arriving<'a>],
    pub sets: Vec<PlannedSet>,
    /// Whether one set's spread constraint counts another's pods, so that they may have to be placed in turns.
    pub interleaves: bool,
    /// Whether a search that has tried everything has thereby shown that there is no placement.
    pub can_be_exact: bool,
}

pub struct PlannedSet {
    pub wanted: i64,
    /// The nodes that the pod could run on, were they empty. In order.
    pub eligible: Vec<NodeId>,
    /// The other sets that run while it does.
    pub beside: Vec<usize>,
    /// Those of them that its pod affinity matches. They are placed first, since they may well be bound first.
    pub attractors: Vec<usize>,
    /// Indexes into the workload's domain groups, widest first.
    pub groups: Vec<usize>,
}

impl<'p, 'a> Plan<'p, 'a> {
    pub fn new(
        cluster: &'p Cluster<'a>,
        workload: &'p Workload,
        candidates: &'p [Candidate<'a>],
        arrivals: &'p [Arriving<'a>],
        considered: &[NodeId],
        facts: &mut Facts<'_, '_>,
    ) -> Self {
        let mut plan = Self {
            cluster,
            workload,
            candidates,
            arrivals,
            sets: Vec::new(),
            interleaves: false,
            can_be_exact: true,
        };
        plan.sets = plan
            .set_ids()
            .map(|set| plan.plan_set(set, considered))
            .collect();
        plan.look_at_affinity(facts);
        plan.look_at_spread(facts);
        // A set hears of all that run beside it, and so counts two of them at once even if those take turns.
        plan.can_be_exact &= plan.sets.iter().all(|set| {
            let waiting = set.beside.iter().map(|other| &workload.sets[*other]);
            !waiting
                .flat_map(|other| &other.starts_after)
                .any(|earlier| set.beside.binary_search(earlier).is_ok())
        });
        plan
    }

    pub fn set_ids(&self) -> Range<usize> {
        0..self.candidates.len()
    }

    pub fn total_wanted(&self) -> i64 {
        let counts = self.sets.iter().map(|set| set.wanted);
        counts.fold(0, i64::saturating_add)
    }

    pub fn has_affinity(&self) -> bool {
        let mut candidates = self.candidates.iter();
        candidates.any(|candidate| !candidate.placement.affinity.is_empty())
    }

    pub fn counts_other_pods(&self) -> bool {
        let mut candidates = self.candidates.iter();
        self.has_affinity() || candidates.any(|candidate| !candidate.placement.spread.is_empty())
    }

    pub fn could_preempt(&self) -> bool {
        let mut pairs = self.candidates.iter().zip(&self.sets);
        pairs.any(|(candidate, set)| candidate.could_preempt_on(self.cluster, &set.eligible))
    }

    pub fn unplaced_sets(&self) -> Vec<SetAnswer<'a>> {
        let pairs = self.candidates.iter().zip(&self.sets);
        pairs
            .map(|(candidate, set)| SetAnswer::new((*candidate.pod.requests).clone(), set.wanted))
            .collect()
    }

    /// Lists of sets that all run at one time. Each of `sets` is in one at least.
    pub fn stages(&self, sets: &[usize]) -> Vec<Vec<usize>> {
        let mut stages = Vec::<Vec<usize>>::new();
        for first in sets {
            if stages.iter().any(|stage| stage.contains(first)) {
                continue;
            }
            let stage = stages.push_mut(vec![*first]);
            for next in sets {
                if stage.iter().all(|set| self.workload.overlap(*set, *next)) {
                    stage.push(*next);
                }
            }
        }
        stages
    }

    fn plan_set(&self, set: usize, considered: &[NodeId]) -> PlannedSet {
        let candidate = &self.candidates[set];
        let is_eligible = |node: &NodeId| {
            !self.cluster.abandoned.is_set()
                && rules::obstacle_of_node(candidate, self.cluster.entry(*node).node()).is_none()
        };
        let eligible = considered.iter().copied().filter(is_eligible).collect_vec();
        let beside = self
            .set_ids()
            .filter(|other| self.workload.overlap(set, *other))
            .collect_vec();
        let groups = &self.workload.domain_groups;
        PlannedSet {
            wanted: self.workload.sets[set]
                .count
                .unwrap_or(eligible.len() as i64),
            eligible,
            attractors: beside
                .iter()
                .copied()
                .filter(|other| self.attracts(*other, set) && !self.are_peers(set, *other))
                .collect(),
            beside,
            groups: groups
                .iter()
                .positions(|group| group.sets.contains(&set))
                .sorted_by_key(|group| std::cmp::Reverse(groups[*group].sets.len()))
                .collect(),
        }
    }

    pub fn attracts(&self, attractor: usize, set: usize) -> bool {
        let pod = &self.candidates[attractor].pod;
        rules::attracts(self.cluster.snapshot, pod, &self.candidates[set])
    }

    /// Sets that seek each other by the same terms bind in any order, as the pods of one set do.
    fn are_peers(&self, one: usize, other: usize) -> bool {
        self.attracts(one, other)
            && self.candidates[one].placement.affinity == self.candidates[other].placement.affinity
    }

    fn look_at_affinity(&mut self, facts: &mut Facts<'_, '_>) {
        let mut waiting = self.set_ids().collect_vec();
        while let Some(ready) = waiting.iter().position(|set| {
            let mut attractors = self.sets[*set].attractors.iter();
            attractors.all(|attractor| waiting.binary_search(attractor).is_err())
        }) {
            waiting.remove(ready);
        }
        if !waiting.is_empty() {
            facts.note(
                "pod affinity: some sets wait for each other, so the order of binding decides"
                    .into(),
            );
        }
        // Such a set might be lucky, and bind anywhere as the first of its group.
        let could_go_first =
            |set: usize| self.attracts(set, set) && !self.sets[set].attractors.is_empty();
        self.can_be_exact &= waiting.is_empty() && !self.set_ids().any(could_go_first);
        for set in waiting {
            self.sets[set].attractors.clear();
        }
    }

    fn look_at_spread(&mut self, facts: &mut Facts<'_, '_>) {
        for (candidate, set) in self.candidates.iter().zip(&self.sets) {
            for constraint in &candidate.placement.spread {
                let mut others = set.beside.iter().map(|other| &self.candidates[*other].pod);
                if !others.any(|other| constraint.matches(&candidate.pod.key.namespace, other)) {
                    continue;
                }
                self.interleaves = true;
                // With the default policy, a pinned pod sees only its own node and always passes.
                if !constraint.honors_node_affinity {
                    facts.note(format!(
                        "spread by {}: it counts another set's pods, so the order of binding decides",
                        quoted(&constraint.topology_key)
                    ));
                }
            }
        }
    }
}
