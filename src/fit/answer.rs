//! What a fit finds, and the verdict that follows from it.

use foldhash::HashMap;

use super::Obstacle;
use crate::{
    context::NodeEntry,
    model::{Resources, Text},
};

const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Answer<'a> {
    pub verdict: Verdict,
    /// In the workload's order.
    pub sets: Vec<SetAnswer<'a>>,
    pub replicas: i64,
    pub replicas_with_preemption: i64,
    pub replicas_if_empty: i64,
    pub replicas_wanted: i64,
    pub order_dependent: bool,

    /// Most room first.
    pub nodes: Vec<(&'a NodeEntry, i64)>,
    pub domains: Vec<(Text, i64)>,

    pub unchecked: Vec<String>,
    /// Why even a no cannot be trusted: the search gave up, or a selector could not be run.
    pub(super) doubt: Option<String>,
    pub(super) waiting_helps: bool,
}

pub struct SetAnswer<'a> {
    /// What one pod asks for, after admission.
    pub requests: Resources,
    pub count: i64,
    /// Where the wanted pods would go, or as many as have a place. By name.
    pub placement: Vec<(&'a NodeEntry, i64)>,
    /// Commonest first.
    pub rejections: Vec<(Obstacle, Rejected<'a>)>,
}

impl SetAnswer<'_> {
    pub(super) fn new(requests: Resources, count: i64) -> Self {
        Self {
            requests,
            count,
            placement: Vec::new(),
            rejections: Vec::new(),
        }
    }

    /// For a pod that one obstacle keeps off all nodes.
    pub(super) fn block(&mut self, obstacle: Obstacle, node_count: usize) {
        self.rejections = vec![(obstacle, Rejected::without_examples(node_count))];
    }

    pub fn is_short(&self) -> bool {
        self.placement.iter().map(|(_, count)| count).sum::<i64>() < self.count.max(1)
    }
}

#[derive(Clone, Copy, Default)]
pub enum Verdict {
    Fits,
    Uncertain,
    FitsByPreemption,
    FullNow,
    #[default]
    Never,
}

impl<'a> Answer<'a> {
    pub(super) fn of_unplaced(sets: Vec<SetAnswer<'a>>) -> Self {
        Self {
            replicas_wanted: sets
                .iter()
                .map(|set| set.count)
                .fold(0, i64::saturating_add),
            sets,
            ..Self::default()
        }
    }

    /// The set to speak of first: the first that has reasons against it, if any has.
    pub fn leading_set(&self) -> &SetAnswer<'a> {
        let rejected = self.sets.iter().find(|set| !set.rejections.is_empty());
        rejected.unwrap_or(&self.sets[0])
    }

    /// For an answer of [`super::check_held`] whose hold stands, and so has all of its places.
    pub(super) fn conclude_as_held(&mut self) {
        let places = self.sets.iter().flat_map(|set| &set.placement);
        self.replicas = places.map(|(_, count)| count).sum();
        self.replicas_with_preemption = self.replicas;
        self.replicas_if_empty = self.replicas;
        let unchecked = std::mem::take(&mut self.unchecked);
        self.conclude(unchecked);
    }

    pub(super) fn conclude(&mut self, unchecked: Vec<String>) {
        self.unchecked = unchecked;
        self.unchecked.extend(self.doubt.clone());
        let wanted = self.replicas_wanted.max(1);
        self.verdict = if self.replicas >= wanted && self.unchecked.is_empty() {
            Verdict::Fits
        } else if self.replicas >= wanted || self.doubt.is_some() {
            Verdict::Uncertain
        } else if self.replicas_with_preemption >= wanted {
            Verdict::FitsByPreemption
        } else if self.waiting_helps {
            Verdict::FullNow
        } else {
            Verdict::Never
        };
    }
}

/// The nodes that one obstacle keeps the pod off.
#[derive(Default)]
pub struct Rejected<'a> {
    pub node_count: usize,
    /// Those that come nearest to fitting first, as they say the most.
    examples: Vec<(Nearness, &'a NodeEntry)>,
}

/// How much of the missing resource a node has free, and in all.
type Nearness = (i128, i128);

impl<'a> Rejected<'a> {
    pub fn examples(&self) -> impl Iterator<Item = &'a NodeEntry> {
        self.examples.iter().map(|(_, entry)| *entry)
    }

    /// For an obstacle that has nothing to do with any one node.
    pub(super) fn without_examples(node_count: usize) -> Self {
        Self {
            node_count,
            examples: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Rejections<'a>(HashMap<Obstacle, Rejected<'a>>);

impl<'a> Rejections<'a> {
    pub fn add(&mut self, obstacle: Obstacle, entry: &'a NodeEntry) {
        let nearness = match &obstacle {
            Obstacle::Insufficient(name) => (entry.free.get(name), entry.allocatable().get(name)),
            _ => (0, 0),
        };
        let Rejected {
            node_count,
            examples,
        } = self.0.entry(obstacle).or_default();
        *node_count += 1;
        let place = examples.partition_point(|(other, _)| *other >= nearness);
        examples.insert(place, (nearness, entry));
        examples.truncate(EXAMPLES);
    }

    pub fn add_without_examples(&mut self, obstacle: Obstacle, node_count: usize) {
        self.0
            .insert(obstacle, Rejected::without_examples(node_count));
    }

    pub fn has(&self, obstacle: &Obstacle) -> bool {
        self.0.contains_key(obstacle)
    }

    pub fn commonest_first(self) -> Vec<(Obstacle, Rejected<'a>)> {
        let mut rejections = Vec::from_iter(self.0);
        rejections.sort_by(|(a, of_a), (b, of_b)| (of_b.node_count, a).cmp(&(of_a.node_count, b)));
        rejections
    }
}
