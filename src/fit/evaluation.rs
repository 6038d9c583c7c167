//! Counting an admitted pod's copies in each scenario that the answer reports.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{
    Answer, Obstacle, Question,
    admission::Candidate,
    answer::Rejections,
    cluster::{Cluster, NodeId},
    rules::{self, Scenario},
    scratch::Scratch,
    search::{self, Found},
};
use crate::model::Text;

struct Evaluation<'c, 'a> {
    cluster: &'c Cluster<'a>,
    candidate: &'c Candidate<'a>,
    /// The nodes that the pod could run on, were they empty. In order.
    eligible: Vec<NodeId>,
    /// At least 1.
    wanted: i64,
}

/// `considered` has the nodes that pass the question's filter.
pub fn answer<'a>(
    cluster: &Cluster<'a>,
    candidate: &Candidate<'a>,
    considered: &[NodeId],
    question: &Question,
) -> Answer<'a> {
    let mut rejections = Rejections::default();
    let eligible = eligible_nodes(cluster, candidate, considered, &mut rejections);
    // A DaemonSet wants a pod on every node that it may run on, whether or not there is room.
    let replicas_wanted = match question.submission.replicas {
        None if candidate.one_per_node => eligible.len() as i64,
        stated => stated.unwrap_or(1),
    };
    let wanted = replicas_wanted.max(1);
    let evaluation = Evaluation {
        cluster,
        candidate,
        eligible,
        wanted,
    };

    let mut scratch = Scratch::new(cluster, candidate, Scenario::Now);
    let rooms = evaluation.rooms_for_first_copy(&mut scratch, &mut rejections);
    if let Some(error) = scratch.caveats().error {
        let requests = (*candidate.pod.requests).clone();
        return Answer::blocked(error, requests, replicas_wanted, considered.len());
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
        candidate.quota.now,
    );
    let if_empty = evaluation.count_if(Scenario::Empty);

    let caveats = scratch.caveats();
    let search_gave_up = now
        .gave_up
        .then_some("other placements: the search gave up, so more copies may fit");
    let gave_up = search_gave_up
        .or(caveats.gave_up)
        .filter(|_| now.count < wanted);
    let with_entry = |(node, count)| (cluster.entry(node), count);
    let shown = question.max_nodes.min(rooms.len());
    let roomiest = rooms
        .into_iter()
        .k_smallest_relaxed_by_key(shown, |(node, room)| (Reverse(*room), *node));
    Answer {
        requests: (*candidate.pod.requests).clone(),
        replicas: now.count,
        replicas_with_preemption: now.count + evaluation.count_by_preempting(&placed, now.count),
        replicas_if_empty: if_empty.count,
        replicas_wanted,
        // kube-scheduler does not look at the operating system, and so may choose a node whose kubelet refuses.
        order_dependent: now.order_dependent
            || caveats.order_dependent
            || caveats.gave_up.is_some()
            || rejections.has(&Obstacle::OperatingSystem),
        gave_up: caveats.unknown.or(gave_up.map(String::from)),
        waiting_helps: evaluation.waiting_helps(if_empty),
        placement: first_copies(&placed, wanted).map(with_entry).collect(),
        nodes: roomiest.map(with_entry).collect(),
        domains: domains.unwrap_or_default(),
        rejections: rejections.commonest_first(),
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
        match rules::obstacle_of_node(&candidate.placement, entry.node()) {
            Some(obstacle) => rejections.add(obstacle, entry),
            None => eligible.push(node),
        }
    }
    eligible
}

impl<'a> Evaluation<'_, 'a> {
    /// The nodes that could take the first copy, each with the number that it could take in a row.
    fn rooms_for_first_copy(
        &self,
        scratch: &mut Scratch<'_>,
        rejections: &mut Rejections<'a>,
    ) -> Vec<(NodeId, i64)> {
        let quota = &self.candidate.quota;
        let mut rooms = Vec::with_capacity(self.eligible.len());
        for &node in &self.eligible {
            let room = scratch.judge(node, &mut |obstacle| {
                rejections.add(obstacle, self.cluster.entry(node))
            });
            rooms.extend((room > 0).then_some((node, room.min(quota.now))));
        }
        if let Some(line) = quota.tightest.as_ref().filter(|_| quota.now < self.wanted) {
            rejections.add_without_examples(Obstacle::Quota(line.clone()), rooms.len());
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
        let mut by_value = foldhash::HashMap::<_, Vec<_>>::default();
        let mut eligible = self.eligible.iter().peekable();
        for node in considered {
            let node_if_eligible = eligible.next_if_eq(&node);
            if let Some(value) = self.cluster.label(*node, key) {
                by_value.entry(value).or_default().extend(node_if_eligible);
            }
        }
        let mut domains = Vec::new();
        for (value, nodes) in by_value {
            let found = search::count(scratch, &nodes, 0, self.candidate.quota.now);
            domains.push((value.clone(), found.count));
        }
        domains.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        scratch.renew_budget();
        domains
    }

    /// kube-scheduler preempts only when no node has room, so this starts from the `count` copies that are `placed`.
    fn count_by_preempting(&self, placed: &[(NodeId, i64)], count: i64) -> i64 {
        let priority = self.candidate.pod.priority;
        let has_victims = |node: &NodeId| self.cluster.entry(*node).usage.has_pods_below(priority);
        if !self.candidate.may_preempt || !self.eligible.iter().any(has_victims) {
            return 0;
        }
        let mut scratch =
            Scratch::new(self.cluster, self.candidate, Scenario::Preempting(priority));
        for (node, copies) in placed {
            scratch.assume(*node, *copies);
        }
        search::count(
            &mut scratch,
            &self.eligible,
            self.wanted - count,
            self.candidate.quota.now - count,
        )
        .count
    }

    fn count_if(&self, empty: Scenario) -> Found {
        let mut scratch = Scratch::new(self.cluster, self.candidate, empty);
        let found = search::count(
            &mut scratch,
            &self.eligible,
            self.wanted,
            self.candidate.quota.if_empty,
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
