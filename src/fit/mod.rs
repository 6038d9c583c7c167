//! How many copies of a pod kube-scheduler would place, where, and why no more.
//!
//! ```text
//! submission ─► admission ─► candidate ─► rules ─► placement ─► answer
//! ```
//!
//! [`admission`] does to the pod what the API server would. Each of the [`rules`] is one of kube-scheduler's plugins.
//! [`scratch`] runs them over copies that are only assumed, and [`search`] decides where to assume the next.

mod admission;
mod answer;
mod cluster;
mod facts;
mod obstacle;
mod rules;
mod scratch;
mod search;
mod ties;

use std::cmp::Reverse;

use itertools::Itertools;

use self::{
    admission::{Candidate, Refusal},
    answer::Rejections,
    cluster::{Cluster, NodeId},
    facts::Facts,
    rules::Scenario,
    scratch::Scratch,
    search::Found,
};
pub use self::{
    answer::{Answer, Rejected, Verdict},
    facts::{Namespaces, namespaces_used},
    obstacle::Obstacle,
};
use crate::{
    context::{Freshness, Snapshot},
    k8s::FieldError,
    model::{Submission, Text},
    query::Filter,
};

pub struct Question {
    pub submission: Submission,
    pub namespace: Text,
    /// The namespaces whose facts the caller may use.
    pub permitted: Namespaces,
    pub filter: Filter,
    pub topology_key: Option<Text>,
    pub max_nodes: usize,
}

/// It is an error if the pod turns out not to be valid.
pub fn check<'a>(
    snapshot: &'a Snapshot,
    freshness: &Freshness,
    question: &Question,
) -> Result<Answer<'a>, FieldError> {
    let cluster = Cluster::new(snapshot);
    let mut facts = Facts::new(snapshot, freshness, question);
    let considered = cluster
        .ids()
        .filter(|node| question.filter.matches(cluster.entry(*node)));
    let mut answer = match admission::admit(question, &mut facts) {
        Ok(candidate) => {
            rules::name_what_is_unknown(&candidate, &mut facts);
            judge(&cluster, &candidate, considered.collect(), question)
        }
        Err(Refusal::Invalid(error)) => return Err(error),
        Err(Refusal::Blocked(obstacle, requests)) => Answer {
            requests: *requests,
            replicas_wanted: question.submission.replicas.unwrap_or(1),
            rejections: vec![(obstacle, Rejected::without_examples(considered.count()))],
            ..Answer::default()
        },
    };
    answer.conclude(facts.into_unchecked());
    Ok(answer)
}

fn judge<'a>(
    cluster: &Cluster<'a>,
    candidate: &Candidate<'_>,
    considered: Vec<NodeId>,
    question: &Question,
) -> Answer<'a> {
    let mut rejections = Rejections::default();
    let mut eligible = considered.clone();
    eligible.retain(|node| {
        let entry = cluster.entry(*node);
        let obstacle = rules::obstacle_of_node(&candidate.placement, entry.node());
        obstacle
            .map(|obstacle| rejections.add(obstacle, entry))
            .is_none()
    });
    // A DaemonSet wants a pod on every node that it may run on, whether or not there is room.
    let replicas_wanted = match question.submission.replicas {
        None if candidate.one_per_node => eligible.len() as i64,
        stated => stated.unwrap_or(1),
    };
    let wanted = replicas_wanted.max(1);
    let allowed = candidate.quota.now;

    let mut scratch = Scratch::new(cluster, candidate, Scenario::Now);
    let mut rooms = Vec::new();
    for &node in &eligible {
        let room = scratch.judge(node, &mut |obstacle| {
            rejections.add(obstacle, cluster.entry(node))
        });
        rooms.extend((room > 0).then_some((node, room.min(allowed))));
    }
    if let Some(line) = candidate
        .quota
        .tightest
        .clone()
        .filter(|_| allowed < wanted)
    {
        rejections.add_without_examples(Obstacle::Quota(line), rooms.len());
    }
    let domains = question
        .topology_key
        .as_ref()
        .map(|key| count_by_domain(&mut scratch, key, &considered, &eligible, allowed));
    let now = search::fill(&mut scratch, &eligible, wanted, allowed);
    let placed = scratch.placed_since(0);

    let count_in = |scenario, placed: &[(NodeId, i64)], allowed| {
        let mut scratch = Scratch::new(cluster, candidate, scenario);
        placed
            .iter()
            .for_each(|(node, count)| scratch.assume(*node, *count));
        let before: i64 = placed.iter().map(|(_, count)| count).sum();
        let more = search::fill(&mut scratch, &eligible, wanted - before, allowed - before);
        Found {
            count: before + more.count,
            ..more
        }
    };
    let priority = candidate.pod.priority;
    let can_preempt = candidate.may_preempt
        && eligible
            .iter()
            .any(|node| cluster.entry(*node).usage.has_pods_below(priority));
    let with_preemption =
        can_preempt.then(|| count_in(Scenario::Preempting(priority), &placed, allowed));
    let if_empty = count_in(Scenario::Empty, &[], candidate.quota.if_empty);
    let could_fit = |found: &Found| found.count >= wanted || found.gave_up;
    // Emptying the nodes also takes away the pods that this one has to be near.
    let waiting_helps = could_fit(&if_empty)
        || (!candidate.placement.affinity.is_empty()
            && could_fit(&count_in(
                Scenario::EmptyButForAffinity,
                &[],
                candidate.quota.if_empty,
            )));

    let roomiest = rooms
        .into_iter()
        .filter(|(_, room)| *room > 0)
        .k_smallest_relaxed_by_key(question.max_nodes.min(eligible.len()), |(node, room)| {
            (Reverse(*room), *node)
        });
    Answer {
        requests: (*candidate.pod.requests).clone(),
        replicas: now.count,
        replicas_with_preemption: with_preemption.map_or(now.count, |found| found.count),
        replicas_if_empty: if_empty.count,
        replicas_wanted,
        // kube-scheduler does not look at the operating system, and so may choose a node whose kubelet refuses.
        order_dependent: now.order_dependent || rejections.has(&Obstacle::OperatingSystem),
        gave_up: now.gave_up,
        waiting_helps,
        placement: first_copies(&placed, wanted)
            .map(|(node, count)| (cluster.entry(node), count))
            .collect(),
        nodes: roomiest
            .map(|(node, room)| (cluster.entry(node), room))
            .collect(),
        domains: domains.unwrap_or_default(),
        rejections: rejections.commonest_first(),
        ..Answer::default()
    }
}

/// How many copies each value of a node label could take, if all were to go there.
fn count_by_domain(
    scratch: &mut Scratch<'_>,
    key: &Text,
    considered: &[NodeId],
    eligible: &[NodeId],
    allowed: i64,
) -> Vec<(Text, i64)> {
    let cluster = scratch.cluster;
    let by_value = considered
        .iter()
        .filter_map(|node| Some((cluster.label(*node, key)?, *node)))
        .into_group_map();
    let count = |(value, mut nodes): (&Text, Vec<NodeId>)| {
        nodes.retain(|node| eligible.binary_search(node).is_ok());
        (
            value.clone(),
            scratch.trial(|scratch| search::fill(scratch, &nodes, 0, allowed).count),
        )
    };
    let domains = by_value
        .into_iter()
        .map(count)
        .sorted_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)))
        .collect();
    scratch.renew_budget();
    domains
}

/// Where the first `wanted` copies went, by node. Any start of a valid order is valid too.
fn first_copies(placed: &[(NodeId, i64)], wanted: i64) -> impl Iterator<Item = (NodeId, i64)> {
    let mut by_node = std::collections::BTreeMap::new();
    let mut missing = wanted;
    for (node, count) in placed {
        if missing == 0 {
            break;
        }
        *by_node.entry(*node).or_default() += missing.min(*count);
        missing -= missing.min(*count);
    }
    by_node.into_iter()
}
