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
    /// What one copy asks for, after admission.
    pub requests: Resources,
    pub replicas: i64,
    pub replicas_with_preemption: i64,
    pub replicas_if_empty: i64,
    pub replicas_wanted: i64,
    pub order_dependent: bool,
    /// Where the wanted copies would go, or as many as have a place. By name.
    pub placement: Vec<(&'a NodeEntry, i64)>,
    /// Most room first.
    pub nodes: Vec<(&'a NodeEntry, i64)>,
    pub domains: Vec<(Text, i64)>,
    /// Commonest first.
    pub rejections: Vec<(Obstacle, Rejected<'a>)>,
    pub unchecked: Vec<String>,
    /// Why there might be places that the search did not get to.
    pub(super) gave_up: Option<String>,
    pub(super) waiting_helps: bool,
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

impl Answer<'_> {
    /// For a pod that one obstacle keeps off all nodes.
    pub(super) fn blocked(
        obstacle: Obstacle,
        requests: Resources,
        replicas_wanted: i64,
        node_count: usize,
    ) -> Self {
        Self {
            requests,
            replicas_wanted,
            rejections: vec![(obstacle, Rejected::without_examples(node_count))],
            ..Self::default()
        }
    }

    pub(super) fn conclude(&mut self, unchecked: Vec<String>) {
        self.unchecked = unchecked;
        self.unchecked.extend(self.gave_up.clone());
        let wanted = self.replicas_wanted.max(1);
        self.verdict = if self.replicas >= wanted && self.unchecked.is_empty() {
            Verdict::Fits
        } else if self.replicas >= wanted || self.gave_up.is_some() {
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
