//! How many copies of a pod kube-scheduler would place, where, and why no more.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::Filter;
use crate::{
    context::{NodeEntry, Snapshot},
    model::{
        Candidate, Effect, HostPort, KubeVersion, Node, ResourceName, Resources, Taint, Text,
        saturate,
    },
};

const EXAMPLES: usize = 3;

pub struct Question<'a> {
    pub candidate: &'a Candidate,
    pub filter: &'a Filter,
    pub topology_key: Option<Text>,
    pub max_nodes: usize,
}

#[derive(Default)]
pub struct Answer<'a> {
    pub replicas: i64,
    pub replicas_if_empty: i64,
    pub replicas_wanted: i64,
    /// Most room first.
    pub nodes: Vec<(&'a NodeEntry, i64)>,
    pub domains: Vec<(&'a Text, i64)>,
    /// Commonest first.
    pub rejections: Vec<(Obstacle, Rejected<'a>)>,
    pub unchecked: Vec<String>,
}

/// What keeps a pod off a node, in the order in which it is checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Obstacle {
    NodeName(Text),
    Cordoned,
    Taint(Taint),
    NodeSelector(Text, Text),
    NodeAffinity,
    Unreadable,
    HostPort(HostPort),
    Insufficient(ResourceName),
}

#[derive(Default)]
pub struct Rejected<'a> {
    pub node_count: i32,
    /// Those that come nearest to fitting first, as they say the most.
    examples: Vec<(Nearness, &'a NodeEntry)>,
}

/// How much of the missing resource a node has free, and in all.
type Nearness = (i128, i128);

impl<'a> Rejected<'a> {
    pub fn examples(&self) -> impl Iterator<Item = &'a NodeEntry> {
        self.examples.iter().map(|(_, entry)| *entry)
    }

    fn add(&mut self, entry: &'a NodeEntry, nearness: Nearness) {
        self.node_count += 1;
        let place = self
            .examples
            .partition_point(|(other, _)| *other >= nearness);
        self.examples.insert(place, (nearness, entry));
        self.examples.truncate(EXAMPLES);
    }
}

pub fn check<'a>(snapshot: &'a Snapshot, question: &Question<'_>) -> Answer<'a> {
    let fitter = Fitter::new(snapshot, question.candidate);
    let replicas_wanted = fitter.wanted(question.filter.select(&snapshot.nodes));
    let mut answer = Answer {
        replicas_wanted,
        unchecked: fitter.unchecked(),
        ..Answer::default()
    };
    let mut domains = HashMap::<_, i64>::default();
    let mut rejections = HashMap::<_, Rejected<'_>>::default();
    for entry in question.filter.select(&snapshot.nodes) {
        let (now, if_empty) = fitter.copies(entry, |obstacle| {
            let nearness = match &obstacle {
                Obstacle::Insufficient(name) => {
                    (entry.free.get(name), entry.node().allocatable.get(name))
                }
                _ => (0, 0),
            };
            rejections.entry(obstacle).or_default().add(entry, nearness);
        });
        answer.replicas = answer.replicas.saturating_add(now);
        answer.replicas_if_empty = answer.replicas_if_empty.saturating_add(if_empty);
        answer.nodes.extend((now > 0).then_some((entry, now)));
        if let Some(value) = question
            .topology_key
            .as_ref()
            .and_then(|key| entry.node().labels.get(key))
        {
            let sum = domains.entry(value).or_default();
            *sum = sum.saturating_add(now);
        }
    }
    let roomiest = answer
        .nodes
        .iter()
        .enumerate()
        .map(|(by_name, (_, copies))| (Reverse(*copies), by_name));
    let roomiest = roomiest.k_smallest_relaxed(question.max_nodes.min(answer.nodes.len()));
    answer.nodes = roomiest.map(|(_, index)| answer.nodes[index]).collect();
    answer.domains = domains
        .into_iter()
        .sorted_by_key(|(value, copies)| (Reverse(*copies), *value))
        .collect();
    answer.rejections = rejections.into_iter().collect();
    answer
        .rejections
        .sort_by(|(a, of_a), (b, of_b)| (of_b.node_count, a).cmp(&(of_a.node_count, b)));
    answer
}

/// A candidate, with what can be worked out once for all nodes.
struct Fitter<'a> {
    candidate: &'a Candidate,
    passes_cordon: bool,
    max_per_node: i64,
    needs: Vec<(ResourceName, i64)>,
    /// Devices that dynamic resource allocation may provide, though no node's allocatable shows it.
    dynamic: Vec<ResourceName>,
}

impl<'a> Fitter<'a> {
    fn new(snapshot: &Snapshot, candidate: &'a Candidate) -> Self {
        let listed = snapshot.totals.all().capacity;
        let may_be_dynamic = |name: &ResourceName| {
            snapshot.version >= KubeVersion::V1_36 && name.is_device() && listed.get(name) == 0
        };
        let needs = candidate
            .requests
            .iter()
            .map(|(name, amount)| (name, saturate(amount)));
        let (dynamic, needs): (Vec<_>, _) = needs.partition(|(name, _)| may_be_dynamic(name));
        Self {
            candidate,
            passes_cordon: candidate.tolerates(&Taint::new(
                Taint::UNSCHEDULABLE,
                "",
                Effect::NoSchedule,
            )),
            max_per_node: if candidate.one_per_node || !candidate.host_ports.is_empty() {
                1
            } else {
                i64::MAX
            },
            dynamic: dynamic.into_iter().map(|(name, _)| name).collect(),
            needs,
        }
    }

    fn unchecked(&self) -> Vec<String> {
        let note = |name| {
            format!("{name}: dynamic resource allocation may provide it, though no node lists it")
        };
        self.candidate
            .unchecked
            .iter()
            .cloned()
            .chain(self.dynamic.iter().map(note))
            .collect()
    }

    /// A DaemonSet wants a pod on every node that it may run on, whether or not there is room.
    fn wanted<'b>(&self, nodes: impl Iterator<Item = &'b NodeEntry>) -> i64 {
        if self.candidate.one_per_node {
            nodes
                .filter(|entry| self.obstacle_of_node(entry.node()).is_none())
                .count() as i64
        } else {
            self.candidate.replicas.unwrap_or(1)
        }
    }

    /// The copies that fit now and on the empty node. If none fits now, `reject` hears why.
    fn copies(&self, entry: &NodeEntry, mut reject: impl FnMut(Obstacle)) -> (i64, i64) {
        let node = entry.node();
        if let Some(obstacle) = self.obstacle_of_node(node) {
            reject(obstacle);
            return (0, 0);
        }
        let if_empty = self.room(&node.allocatable, |_| {});
        match self.obstacle_of_pods(entry) {
            Some(obstacle) => {
                reject(obstacle);
                (0, if_empty)
            }
            None => (
                self.room(&entry.free, |name| {
                    reject(Obstacle::Insufficient(name.clone()))
                }),
                if_empty,
            ),
        }
    }

    fn obstacle_of_node(&self, node: &Node) -> Option<Obstacle> {
        let Candidate {
            node_name,
            node_selector,
            affinity,
            ..
        } = self.candidate;
        if let Some(name) = node_name.as_ref().filter(|name| **name != node.name) {
            Some(Obstacle::NodeName(name.clone()))
        } else if node.unreadable {
            Some(Obstacle::Unreadable)
        } else if node.cordoned && !self.passes_cordon {
            Some(Obstacle::Cordoned)
        } else if let Some(taint) = node
            .taints
            .iter()
            .find(|taint| taint.blocks() && !self.candidate.tolerates(taint))
        {
            Some(Obstacle::Taint(taint.undated()))
        } else if let Some((key, value)) = node_selector
            .iter()
            .find(|(key, value)| node.labels.get(key) != Some(value))
        {
            Some(Obstacle::NodeSelector(key.clone(), value.clone()))
        } else {
            let misses = affinity
                .as_ref()
                .is_some_and(|terms| !terms.iter().any(|term| term.matches(node)));
            misses.then_some(Obstacle::NodeAffinity)
        }
    }

    fn obstacle_of_pods(&self, entry: &NodeEntry) -> Option<Obstacle> {
        let is_taken = |port: &&HostPort| {
            entry
                .usage
                .host_ports
                .keys()
                .any(|taken| taken.conflicts_with(port))
        };
        let port = self
            .candidate
            .host_ports
            .iter()
            .find(is_taken)
            .cloned()
            .map(Obstacle::HostPort);
        (entry.usage.unreadable_pods > 0)
            .then_some(Obstacle::Unreadable)
            .or(port)
    }

    /// The copies that fit in `free`. `short` hears of each resource that is too little for one.
    fn room(&self, free: &Resources, mut short: impl FnMut(&ResourceName)) -> i64 {
        self.needs
            .iter()
            .fold(self.max_per_node, |copies, (name, need)| {
                let room = saturate(free.get(name)).max(0) / need;
                if room == 0 {
                    short(name);
                }
                copies.min(room)
            })
    }
}
