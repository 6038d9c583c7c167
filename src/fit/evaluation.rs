//! Counting the copies of a workload's only pod set, in each scenario that the answer reports.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Answer, Obstacle, Question,
    admission::Candidate,
    answer::{Rejections, SetAnswer},
    arrivals::Arriving,
    cluster::{Cluster, NodeId},
    rules::{self, Scenario, Setting},
    scratch::Scratch,
    search::{self, Found},
};
use crate::model::Text;

struct Evaluation<'c, 'a> {
    cluster: &'c Cluster<'a>,
    candidate: &'c Candidate<'a>,
    arrivals: &'c [Arriving<'a>],
    /// The nodes that the pod could run on, were they empty. In order.
    eligible: Vec<NodeId>,
    /// At least 1.
    wanted: i64,
}

/// `considered` has the nodes that pass the question's filter.
pub fn answer<'a>(
    cluster: &Cluster<'a>,
    candidate: &Candidate<'a>,
    arrivals: &[Arriving<'a>],
    considered: &[NodeId],
    question: &Question,
) -> Answer<'a> {
    let mut rejections = Rejections::default();
    let eligible = eligible_nodes(cluster, candidate, considered, &mut rejections);
    // A DaemonSet wants a pod on every node that it may run on, whether or not there is room.
    let replicas_wanted = question.workload.sets[0]
        .count
        .unwrap_or(eligible.len() as i64);
    let wanted = replicas_wanted.max(1);
    let evaluation = Evaluation {
        cluster,
        candidate,
        arrivals,
        eligible,
        wanted,
    };

    let mut scratch = evaluation.scratch(Scenario::Now);
    let mut set = SetAnswer::new((*candidate.pod.requests).clone(), replicas_wanted);
    let rooms = evaluation.rooms_for_first_copy(&mut scratch, &mut rejections);
    if let Some(error) = scratch.caveats().error {
        set.block(error, considered.len());
        return Answer::of_unplaced(vec![set]);
    }
    let domains = question
        .topology_key
        .as_ref()
        .map(|key| evaluation.count_by_domain(&mut scratch, key, considered));
    let (now, placed) = search::place(
        &mut scratch,
        &evaluation.eligible,
        &rooms,
        wanted,
        candidate.quota.copies(false),
    );
    if now.count < wanted {
        evaluation.reject_other_domains(&rooms, &placed, &mut rejections);
    }
    let if_empty = evaluation.count_if(Scenario::Empty);

    let caveats = scratch.caveats();
    let with_preemption = evaluation.count_with_preemption(&placed, now);
    let search_gave_up = (now.gave_up || with_preemption.gave_up)
        .then_some("other placements: the search gave up, so more copies may fit");
    let gave_up = search_gave_up
        .or(caveats.gave_up)
        .filter(|_| now.count < wanted);
    let with_entry = |(node, count)| (cluster.entry(node), count);
    let shown = question.max_nodes.min(rooms.len());
    let roomiest = rooms
        .into_iter()
        .k_smallest_relaxed_by_key(shown, |(node, room)| (Reverse(*room), *node));
    // kube-scheduler knows nothing of a domain to stay in, nor that a kubelet will refuse another operating system.
    let must_be_pinned = (now.count > 0 && !candidate.same_domain.is_empty())
        || rejections.has(&Obstacle::OperatingSystem);
    set.placement = first_copies(&placed, wanted).map(with_entry).collect();
    set.rejections = rejections.commonest_first();
    Answer {
        sets: vec![set],
        replicas: now.count,
        replicas_with_preemption: with_preemption.count,
        replicas_if_empty: if_empty.count,
        replicas_wanted,

        order_dependent: now.order_dependent
            || caveats.order_dependent
            || caveats.gave_up.is_some()
            || must_be_pinned,
        doubt: caveats.unknown.or(gave_up.map(String::from)),
        waiting_helps: evaluation.waiting_helps(if_empty),

        nodes: roomiest.map(with_entry).collect(),
        domains: domains.unwrap_or_default(),

        ..Answer::default()
    }
}

fn eligible_nodes<'a>(
    cluster: &Cluster<'a>,
    candidate: &Candidate<'_>,
    considered: &[NodeId],
    rejections: &mut Rejections<'a>,
) -> Vec<NodeId> {
    let mut eligible = Vec::with_capacity(considered.len());
    for &node in considered {
        let entry = cluster.entry(node);
        match rules::obstacle_of_node(candidate, entry.node()) {
            Some(obstacle) => rejections.add(obstacle, entry),
            None => eligible.push(node),
        }
    }
    eligible
}

/// Those of `nodes` that have a label, by its value and still in order.
pub fn nodes_by_label<'a>(
    cluster: &Cluster<'a>,
    key: &Text,
    nodes: &[NodeId],
) -> HashMap<&'a Text, Vec<NodeId>> {
    let mut by_value = HashMap::<_, Vec<_>>::default();
    for node in nodes {
        if let Some(value) = cluster.label(*node, key) {
            by_value.entry(value).or_default().push(*node);
        }
    }
    by_value
}

impl<'c, 'a> Evaluation<'c, 'a> {
    fn scratch(&self, scenario: Scenario) -> Scratch<'c> {
        Scratch::new(Setting {
            cluster: self.cluster,
            candidate: self.candidate,
            arrivals: self.arrivals,
            all_sets: std::slice::from_ref(self.candidate),
            scenario,
        })
    }

    /// Counts the nodes that have room, but lie outside the domain in which the copies are `placed`.
    fn reject_other_domains(
        &self,
        rooms: &[(NodeId, i64)],
        placed: &[(NodeId, i64)],
        rejections: &mut Rejections<'a>,
    ) {
        let Some((first, _)) = placed.first() else {
            return;
        };
        for (node, _) in rooms {
            let differs =
                |key: &&Text| self.cluster.label(*node, key) != self.cluster.label(*first, key);
            if let Some(key) = self.candidate.same_domain.iter().find(differs) {
                rejections.add(
                    Obstacle::OtherDomain(key.clone()),
                    self.cluster.entry(*node),
                );
            }
        }
    }

    /// The nodes that could take the first copy, each with the number that it could take in a row.
    fn rooms_for_first_copy(
        &self,
        scratch: &mut Scratch<'_>,
        rejections: &mut Rejections<'a>,
    ) -> Vec<(NodeId, i64)> {
        let quota = &self.candidate.quota;
        let allowed = quota.copies(false);
        let mut rooms = Vec::with_capacity(self.eligible.len());
        for &node in &self.eligible {
            let room = scratch.judge(node, &mut |obstacle| {
                rejections.add(obstacle, self.cluster.entry(node))
            });
            rooms.extend((room > 0).then_some((node, room.min(allowed))));
        }
        if let Some(line) = quota.tightest().filter(|_| allowed < self.wanted) {
            rejections.add_without_examples(Obstacle::Quota(line.to_string()), rooms.len());
        }
        rooms.retain(|(_, room)| *room > 0);
        rooms
    }

    /// How many copies each value of a node label could take, if all were to go there. Most first.
    fn count_by_domain(
        &self,
        scratch: &mut Scratch<'_>,
        key: &Text,
        considered: &[NodeId],
    ) -> Vec<(Text, i64)> {
        let mut domains = Vec::new();
        for (value, mut nodes) in nodes_by_label(self.cluster, key, considered) {
            nodes.retain(|node| self.eligible.binary_search(node).is_ok());
            let found = search::count(scratch, &nodes, 0, self.candidate.quota.copies(false));
            domains.push((value.clone(), found.count));
        }
        domains.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        scratch.renew_budget();
        domains
    }

    /// kube-scheduler preempts only when no node has room, so this starts from the copies that are `placed` now.
    fn count_with_preemption(&self, placed: &[(NodeId, i64)], now: Found) -> Found {
        if !self
            .candidate
            .could_preempt_on(self.cluster, &self.eligible)
        {
            return now;
        }
        let mut scratch = self.scratch(Scenario::Preempting(self.candidate.pod.priority));
        // With evictions another domain may be the best, so then nothing is kept.
        let placed = if self.candidate.same_domain.is_empty() {
            placed
        } else {
            &[]
        };
        let mut kept = 0;
        for (node, copies) in placed {
            scratch.assume(*node, *copies);
            kept += copies;
        }
        let allowed = self.candidate.quota.copies(false);
        let more = search::count(
            &mut scratch,
            &self.eligible,
            self.wanted - kept,
            allowed - kept,
        );
        Found {
            count: (kept + more.count).max(now.count),
            ..more
        }
    }

    fn count_if(&self, empty: Scenario) -> Found {
        let mut scratch = self.scratch(empty);
        let found = search::count(
            &mut scratch,
            &self.eligible,
            self.wanted,
            self.candidate.quota.copies(true),
        );
        Found {
            gave_up: found.gave_up || scratch.caveats().gave_up.is_some(),
            ..found
        }
    }

    fn waiting_helps(&self, if_empty: Found) -> bool {
        let could_fit = |found: Found| found.count >= self.wanted || found.gave_up;
        // Emptying the nodes also takes away the pods that this one has to be near.
        let has_affinity = !self.candidate.placement.affinity.is_empty();
        could_fit(if_empty)
            || (has_affinity && could_fit(self.count_if(Scenario::EmptyButForAffinity)))
    }
}

/// Where the first `wanted` copies went, by node. Any start of a valid order is valid too.
fn first_copies(placed: &[(NodeId, i64)], wanted: i64) -> impl Iterator<Item = (NodeId, i64)> {
    let mut by_node = BTreeMap::new();
    for (node, count) in search::up_to(wanted, placed) {
        *by_node.entry(node).or_default() += count;
    }
    by_node.into_iter()
}
