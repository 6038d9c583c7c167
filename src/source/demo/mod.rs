//! A simulated cluster that keeps changing. The same seed gives the same cluster and the same changes.

mod devices;
mod objects;
mod surroundings;

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
pub use objects::TOLERATED_TAINTS;
use tokio::time::{Instant, sleep_until};

use super::{Feed, full_list};
use crate::{context::Change, kinds::Object};

const POD_CHANGES_PER_NODE_CHANGE: u64 = 100;
const MAX_VACANT_SLOTS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: u32,
    pub pods: u32,
    pub seed: u64,
    pub pod_changes_per_second: u32,
}

pub struct Demo {
    shape: Shape,
    managed: bool,
    rng: Rng,
    steps: u64,
    /// A pod is a function of its slot and of how many came before it there, so none has to be kept.
    generations: Vec<u32>,
    vacant: VecDeque<u32>,
    /// The node that is not in its usual state.
    disturbed: Option<u32>,
}

pub(super) async fn run(shape: Shape, managed_label: Option<String>, feed: Feed) {
    let mut demo = Demo::new(shape, managed_label.is_some());
    feed.send_all(demo.start()).await;
    let Some(pause) = Duration::from_secs(1).checked_div(shape.pod_changes_per_second) else {
        return;
    };
    let mut due = Instant::now();
    loop {
        // After a stall, such as a laptop's sleep, the missed changes are not made up for.
        due = (due + pause).max(Instant::now() - Duration::from_secs(1));
        if due > Instant::now() {
            sleep_until(due).await;
        }
        feed.send_all(demo.step()).await;
    }
}

impl Demo {
    pub fn new(shape: Shape, managed: bool) -> Self {
        let rng = Rng::with_seed(shape.seed);
        let generations = vec![0; shape.pods as usize];
        Self {
            shape,
            managed,
            rng,
            steps: 0,
            generations,
            vacant: VecDeque::new(),
            disturbed: None,
        }
    }

    pub fn start(&self) -> impl Iterator<Item = Change> {
        let nodes = (0..self.shape.nodes).map(|index| self.node(index, None));
        let pods = (0..self.shape.pods).flat_map(|slot| self.pod_and_claim(slot));
        let objects = nodes.chain(pods).chain(surroundings::all(self.shape));
        full_list(objects, &surroundings::kinds())
    }

    /// A pod starts or ends, and now and then a node is tainted, leaves or recovers.
    pub fn step(&mut self) -> impl Iterator<Item = Change> + use<> {
        let node = self
            .steps
            .is_multiple_of(POD_CHANGES_PER_NODE_CHANGE)
            .then(|| self.change_node());
        self.steps += 1;
        self.change_pod().into_iter().chain(node)
    }

    fn change_pod(&mut self) -> Vec<Change> {
        let Some(slot) = self.rng.choice(0..self.shape.pods) else {
            return Vec::new();
        };
        if self.vacant.len() < MAX_VACANT_SLOTS && !self.vacant.contains(&slot) {
            self.vacant.push_back(slot);
            return self.pod_and_claim(slot).map(Change::Delete).collect();
        }
        let Some(slot) = self.vacant.pop_front() else {
            return Vec::new();
        };
        self.generations[slot as usize] += 1;
        self.pod_and_claim(slot).map(Change::Apply).collect()
    }

    fn change_node(&mut self) -> Change {
        if let Some(index) = self.disturbed.take() {
            return Change::Apply(self.node(index, None));
        }
        let index = *self.disturbed.insert(self.rng.u32(..self.shape.nodes));
        match self.rng.choice(objects::DISTURBANCES) {
            Some(objects::Disturbance::Gone) => Change::Delete(self.node(index, None)),
            disturbance => Change::Apply(self.node(index, disturbance)),
        }
    }

    fn node(&self, index: u32, disturbance: Option<objects::Disturbance>) -> Object {
        objects::node(self.shape.seed, index, disturbance, self.steps).into()
    }

    fn pod_and_claim(&self, slot: u32) -> impl Iterator<Item = Object> + use<> {
        let pod = objects::pod(
            &self.shape,
            slot,
            self.generations[slot as usize],
            self.managed,
        );
        let has_claim = objects::has_dynamic_gpus(slot % self.shape.nodes)
            && !pod.requests.extended().is_empty();
        let seat = (slot / self.shape.nodes).into();
        let claim = pod
            .node
            .as_ref()
            .filter(|_| has_claim)
            .map(|node| devices::claim(&pod.key, node, seat));
        claim.into_iter().chain([pod.into()])
    }
}
