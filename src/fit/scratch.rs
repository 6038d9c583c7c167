//! The cluster with copies assumed and victims evicted, as the rules see it. The snapshot is left alone.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Obstacle,
    admission::Candidate,
    cluster::{Cluster, NodeId},
    rules::{self, Caveats, Reject, Rule, Rules, Scenario, Setting, Spread, UNLIMITED},
    ties::{Domain, Tie},
};
use crate::{address::address, model::Pod};

/// How many times nodes may be judged where the number is not bounded by the cluster's size.
const BUDGET: usize = 300_000;

pub struct Scratch<'a> {
    pub cluster: &'a Cluster<'a>,
    setting: Setting<'a>,
    rules: Rules<'a>,
    /// For each rule, the loosest question that it still takes part in.
    firmness: Vec<Ask>,
    /// Only those that the candidate does not outrank.
    nominated: HashMap<NodeId, Vec<&'a Pod>>,
    /// The pods that may be evicted and bear on other nodes too, highest priority first.
    victims: HashMap<NodeId, Vec<&'a Pod>>,
    steps: Vec<Step<'a>>,
    judgements: usize,
    /// Like `judgements`, but of every kind, and never reset.
    work: usize,
}

enum Step<'a> {
    Assumed(NodeId, i64),
    Evicted(NodeId, &'a Pod),
}

/// Which rules to ask, from most to fewest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Ask {
    All,
    /// Not those that a copy elsewhere could make give way.
    AllButBalancing,
    /// Nor those that another set's pods could.
    OnlyFirm,
}

impl<'a> Scratch<'a> {
    pub fn new(setting: Setting<'a>) -> Self {
        let Setting {
            cluster,
            candidate,
            scenario,
            ..
        } = setting;
        let rules = rules::prepare(setting);
        let mut nominated = HashMap::<_, Vec<_>>::default();
        for pod in cluster.snapshot.pod_index.nominated() {
            if !scenario.is_empty()
                && pod.priority >= candidate.pod.priority
                && let Some(node) = cluster.node_of(pod)
            {
                nominated.entry(node).or_default().push(pod);
            }
        }
        let mut victims = HashMap::<_, Vec<_>>::default();
        if let Scenario::Preempting(priority) = scenario {
            let counted = rules
                .iter()
                .filter_map(|rule| rule.counted_pods())
                .flatten();
            let lower = counted
                .filter(|(_, pod)| pod.priority < priority)
                .unique_by(|(_, pod)| address(*pod));
            for (node, pod) in
                lower.sorted_by_key(|(_, pod)| (std::cmp::Reverse(pod.priority), &pod.key))
            {
                victims.entry(*node).or_default().push(*pod);
            }
        }
        Self {
            cluster,
            setting,
            firmness: rules.iter().map(|rule| firmness(&**rule)).collect(),
            rules,
            work: 0,
            nominated,
            victims,
            steps: Vec::new(),
            judgements: 0,
        }
    }

    /// How many copies the node could take in a row. If none, `reject` hears why.
    pub fn judge(&mut self, node: NodeId, reject: &mut Reject<'_>) -> i64 {
        self.room_with_nominated(node, Ask::All, reject)
    }

    /// The most that it could take, however the other nodes are filled.
    pub fn eventual_room(&mut self, node: NodeId) -> i64 {
        self.with_victims_gone(node, |scratch| {
            scratch.room_with_nominated(node, Ask::AllButBalancing, &mut |_| {})
        })
    }

    /// The same, wherever the other sets go too.
    pub fn most_room(&mut self, node: NodeId) -> i64 {
        self.with_victims_gone(node, |scratch| {
            scratch.room_with_nominated(node, Ask::OnlyFirm, &mut |_| {})
        })
    }

    /// So many pods of another set are now on the node, or with a negative count have left it. They are not undone.
    pub fn add_others(&mut self, node: NodeId, other: &'a Candidate<'a>, count: i64) {
        for rule in &mut self.rules {
            rule.add_others(node, other, count);
        }
    }

    /// Assumes as many copies as the node takes, up to `at_most`, and returns how many.
    pub fn place(&mut self, node: NodeId, at_most: i64) -> i64 {
        self.judgements += 1;
        let count = self
            .with_victims_gone(node, |scratch| scratch.judge(node, &mut |_| {}))
            .min(at_most);
        if count > 0 {
            self.evict_for(node, count);
            self.assume(node, count);
        }
        count
    }

    pub fn assume(&mut self, node: NodeId, count: i64) {
        self.add_copies(node, count);
        self.steps.push(Step::Assumed(node, count));
    }

    /// The copies that have been assumed since a mark, in order.
    pub fn placed_since(&self, mark: usize) -> Vec<(NodeId, i64)> {
        let assumed = self.steps[mark..].iter().filter_map(|step| match step {
            Step::Assumed(node, count) => Some((*node, *count)),
            Step::Evicted(..) => None,
        });
        assumed.collect()
    }

    /// A point to come back to with [`Self::undo_to`].
    pub fn mark(&self) -> usize {
        self.steps.len()
    }

    pub fn undo_to(&mut self, mark: usize) {
        for step in self.steps.split_off(mark).into_iter().rev() {
            match step {
                Step::Assumed(node, count) => self.add_copies(node, -count),
                Step::Evicted(node, pod) => {
                    self.add_victim(node, pod, 1);
                    self.victims.entry(node).or_default().push(pod);
                }
            }
        }
    }

    /// Runs `attempt`, and takes back all that it did.
    pub fn trial<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let outcome = attempt(self);
        self.undo_to(mark);
        outcome
    }

    pub fn ties(&self) -> Vec<Tie<'_, 'a>> {
        let Setting {
            candidate,
            all_sets,
            ..
        } = self.setting;
        // Where there are several sets, whoever places them has chosen the domain already.
        let chooses_domain = !candidate.same_domain.is_empty() && all_sets.len() == 1;
        let domain = chooses_domain
            .then(|| Tie::FollowsFirst(Domain::Labels(candidate.same_domain.clone())));
        self.rules
            .iter()
            .flat_map(|rule| rule.ties())
            .chain(domain)
            .collect()
    }

    pub fn scenario(&self) -> Scenario {
        self.setting.scenario
    }

    pub fn depends_on_other_sets(&self) -> bool {
        self.rules.iter().any(|rule| rule.depends_on_other_sets())
    }

    pub fn work(&self) -> usize {
        self.work
    }

    pub fn caveats(&self) -> Caveats {
        self.rules
            .iter()
            .find_map(|rule| rule.caveats())
            .unwrap_or_default()
    }

    /// Whether what happens on one node leaves the others as they are, so that their rooms simply add up.
    pub fn are_nodes_independent(&self) -> bool {
        self.ties().is_empty() && !self.has_victims()
    }

    pub fn has_victims(&self) -> bool {
        !self.victims.is_empty()
    }

    /// Whether a pod that is nominated to one of `nodes` counts towards the constraint.
    pub fn counts_nominated(&self, spread: &Spread<'_>, nodes: &[NodeId]) -> bool {
        nodes
            .iter()
            .filter_map(|node| self.nominated.get(node))
            .flatten()
            .any(|pod| spread.counts(pod))
    }

    pub fn is_over_budget(&self) -> bool {
        self.judgements > BUDGET + 2 * self.cluster.ids().len() || self.cluster.abandoned.is_set()
    }

    pub fn renew_budget(&mut self) {
        self.judgements = 0;
    }

    /// A node has to pass both with its nominated pods and without, since they may never arrive.
    fn room_with_nominated(&mut self, node: NodeId, ask: Ask, reject: &mut Reject<'_>) -> i64 {
        if self.cluster.abandoned.is_set() {
            return 0;
        }
        self.work += 1;
        let without = self.room(node, ask, UNLIMITED, reject);
        let Some(nominated) = self.nominated.get(&node).filter(|_| without > 0).cloned() else {
            return without;
        };
        nominated.iter().for_each(|pod| self.add_pod(node, pod, 1));
        let with = self.room(node, ask, without, &mut |_| {});
        nominated.iter().for_each(|pod| self.add_pod(node, pod, -1));
        if with == 0 {
            reject(Obstacle::Nominated);
        }
        with
    }

    fn room(&self, node: NodeId, ask: Ask, at_most: i64, reject: &mut Reject<'_>) -> i64 {
        let mut room = at_most;
        for (rule, firmness) in self.rules.iter().zip(&self.firmness) {
            if room > 0 && ask <= *firmness {
                room = room.min(rule.room(node, room, reject));
            }
        }
        room
    }

    fn with_victims_gone(&mut self, node: NodeId, measure: impl FnOnce(&mut Self) -> i64) -> i64 {
        let victims = self.victims.get(&node).cloned().unwrap_or_default();
        victims
            .iter()
            .for_each(|pod| self.add_victim(node, pod, -1));
        let room = measure(self);
        victims.iter().for_each(|pod| self.add_victim(node, pod, 1));
        room
    }

    /// As kube-scheduler does, takes away all victims, and then spares each with which the copies still fit.
    fn evict_for(&mut self, node: NodeId, copies: i64) {
        let Some(mut victims) = self.victims.get(&node).cloned() else {
            return;
        };
        victims
            .iter()
            .for_each(|pod| self.add_victim(node, pod, -1));
        // A pod that is spared needs its resources too, so every rule hears of it.
        victims.retain(|pod| {
            self.add_pod(node, pod, 1);
            let is_spared = self.judge(node, &mut |_| {}) >= copies;
            if !is_spared {
                self.add_pod(node, pod, -1);
                self.steps.push(Step::Evicted(node, pod));
            }
            is_spared
        });
        for pod in &victims {
            self.add_pod(node, pod, -1);
            self.add_victim(node, pod, 1);
        }
        self.victims.insert(node, victims);
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        self.rules
            .iter_mut()
            .for_each(|rule| rule.add_pod(node, pod, count));
    }

    fn add_copies(&mut self, node: NodeId, count: i64) {
        self.rules
            .iter_mut()
            .for_each(|rule| rule.add_copies(node, &self.setting.candidate.pod, count));
    }

    fn add_victim(&mut self, node: NodeId, pod: &Pod, count: i64) {
        for rule in self
            .rules
            .iter_mut()
            .filter(|rule| rule.counted_pods().is_some())
        {
            rule.add_pod(node, pod, count);
        }
    }
}

fn firmness(rule: &dyn Rule<'_>) -> Ask {
    if rule
        .ties()
        .iter()
        .any(|tie| matches!(tie, Tie::Balanced(_)))
    {
        Ask::All
    } else if rule.depends_on_other_sets() {
        Ask::AllButBalancing
    } else {
        Ask::OnlyFirm
    }
}
