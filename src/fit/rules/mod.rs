//! kube-scheduler's filter plugins, one to a file.
//!
//! Those that look only at a node are plain functions. The others are a [`Rule`]: prepared once for the cluster, asked
//! about one node at a time, and told of each pod that is assumed or removed.

mod devices;
mod node_affinity;
mod node_ports;
mod node_resources;
mod one_per_node;
mod pod_affinity;
mod spread;
mod taints;
mod volume_binding;
mod volume_limits;
mod volume_restrictions;
mod volume_zone;

pub use node_resources::free;
pub use pod_affinity::{attracts, name_what_is_unknown};
pub use spread::Spread;

use super::{
    Obstacle,
    admission::Candidate,
    arrivals::Arriving,
    cluster::{Cluster, NodeId},
    ties::Tie,
};
use crate::model::{Node, Placement, Pod, Tenure};

/// A node's room for copies, when a rule sets no limit.
pub const UNLIMITED: i64 = i64::MAX;

pub type Reject<'r> = dyn FnMut(Obstacle) + 'r;
pub type Rules<'a> = Vec<Box<dyn Rule<'a> + 'a>>;

pub trait Rule<'a> {
    /// How many more copies the node could take in a row. The answer need be exact only below `at_most`. If it is 0,
    /// `reject` hears why.
    fn room(&self, node: NodeId, at_most: i64, reject: &mut Reject<'_>) -> i64;

    /// `count` such pods are now on the node, or with a negative count have left it.
    fn add_pod(&mut self, _node: NodeId, _pod: &Pod, _count: i64) {}

    /// The same for copies of the candidate, which `copy` describes.
    fn add_copies(&mut self, node: NodeId, copy: &Pod, count: i64) {
        self.add_pod(node, copy, count);
    }

    /// The same for the pods of another set, of which more is known than of a pod that exists.
    fn add_others(&mut self, node: NodeId, other: &'a Candidate<'a>, count: i64) {
        self.add_pod(node, &other.pod, count);
    }

    /// Hears once, before any node is judged, of what is on its way to a node.
    fn add_arrival(&mut self, arriving: &'a Arriving<'a>) {
        let Arriving { node, arrival, .. } = arriving;
        if arrival.is_assumed() {
            self.add_pod(*node, &arrival.pod, arrival.count);
        }
    }

    /// Whether another set's pods could make it accept a node that it refuses now.
    fn depends_on_other_sets(&self) -> bool {
        false
    }

    /// How the next copy on one node would bear on other nodes.
    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        Vec::new()
    }

    /// For a rule that looks beyond the node, the bound pods that it has counted. Preemption has to remove those one
    /// node at a time. Any other rule just starts without the pods that the scenario lets go.
    fn counted_pods(&self) -> Option<&[(NodeId, &'a Pod)]> {
        None
    }

    /// What it has run into while judging nodes.
    fn caveats(&self) -> Option<Caveats> {
        None
    }
}

#[derive(Clone, Default)]
pub struct Caveats {
    /// kube-scheduler would fail on some node, which stops the pod on all of them.
    pub error: Option<Obstacle>,
    /// What could change the answer either way.
    pub unknown: Option<String>,
    /// Why a node that was given no more copies might take some.
    pub gave_up: Option<&'static str>,
    pub order_dependent: bool,
}

impl Caveats {
    pub fn or(self, other: Self) -> Self {
        Self {
            error: self.error.or(other.error),
            unknown: self.unknown.or(other.unknown),
            gave_up: self.gave_up.or(other.gave_up),
            order_dependent: self.order_dependent || other.order_dependent,
        }
    }
}

/// Which of the cluster's pods are taken to be there.
#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    Now,
    /// Those below this priority may be evicted.
    Preempting(i32),
    /// Only DaemonSet and static pods.
    Empty,
    /// The same, except that every pod still satisfies the candidate's affinity.
    EmptyButForAffinity,
}

impl Scenario {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Empty | Self::EmptyButForAffinity)
    }

    /// Whether such a pod is in the way on its own node.
    fn keeps_on_node(self, tenure: Tenure) -> bool {
        match self {
            Self::Now => true,
            Self::Preempting(priority) => tenure.priority >= priority,
            Self::Empty | Self::EmptyButForAffinity => tenure.permanent,
        }
    }

    /// Whether it bears on other nodes, for whose sake no pod is ever evicted.
    fn keeps_in_cluster(self, pod: &Pod) -> bool {
        pod.permanent || !self.is_empty()
    }
}

/// What every rule is prepared from.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub cluster: &'a Cluster<'a>,
    pub candidate: &'a Candidate<'a>,
    /// The candidates of the whole workload, which include that one.
    pub all_sets: &'a [Candidate<'a>],
    pub arrivals: &'a [Arriving<'a>],
    pub scenario: Scenario,
}

impl<'a> Setting<'a> {
    /// Waiting sees them come and go like any other pod.
    fn arrivals(self) -> &'a [Arriving<'a>] {
        if self.scenario.is_empty() {
            &[]
        } else {
            self.arrivals
        }
    }

    fn other_sets(self) -> impl Iterator<Item = &'a Candidate<'a>> {
        self.all_sets
            .iter()
            .filter(move |other| !std::ptr::eq(*other, self.candidate))
    }
}

/// What rules a node out, whatever runs on it.
pub fn obstacle_of_node(candidate: &Candidate<'_>, node: &Node) -> Option<Obstacle> {
    let missing_label = || {
        candidate
            .same_domain
            .iter()
            .find(|key| node.labels.get(key).is_none())
    };
    obstacle_for(&candidate.placement, node)
        .or_else(|| missing_label().cloned().map(Obstacle::NoDomainLabel))
}

/// The part of that which kube-scheduler and the kubelet check.
pub fn obstacle_for(placement: &Placement, node: &Node) -> Option<Obstacle> {
    node_affinity::name_obstacle(placement, node)
        .or_else(|| node.unreadable.then_some(Obstacle::Unreadable))
        .or_else(|| taints::cordon_obstacle(placement, node))
        .or_else(|| taints::obstacle(placement, node))
        .or_else(|| node_affinity::obstacle(placement, node))
        .or_else(|| node_affinity::operating_system_obstacle(placement, node))
}

/// The rules that have something to say about the candidate, in kube-scheduler's order.
pub fn prepare(setting: Setting<'_>) -> Rules<'_> {
    let mut rules = Rules::new();
    one_per_node::prepare(setting, &mut rules);
    node_ports::prepare(setting, &mut rules);
    node_resources::prepare(setting, &mut rules);
    volume_restrictions::prepare(setting, &mut rules);
    volume_limits::prepare(setting, &mut rules);
    volume_binding::prepare(setting, &mut rules);
    volume_zone::prepare(setting, &mut rules);
    spread::prepare(setting, &mut rules);
    pod_affinity::prepare(setting, &mut rules);
    devices::prepare(setting, &mut rules);
    for rule in &mut rules {
        for arriving in setting.arrivals() {
            rule.add_arrival(arriving);
        }
    }
    rules
}

/// No room, and the reason.
fn refuse(obstacle: Obstacle, reject: &mut Reject<'_>) -> i64 {
    reject(obstacle);
    0
}
