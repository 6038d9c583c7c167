//! What a pod says about where it may run.

use super::{Effect, Node, Pod, PodIdentity, Selector, Taint, Text, TextSet, Toleration};

/// Only what is required. A preference never keeps a pod off a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub tolerations: Vec<Toleration>,
    pub node_name: Option<Text>,
    pub node_selector: Vec<(Text, Text)>,
    pub node_affinity: Option<NodeSelector>,
    pub operating_system: Option<Text>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<SpreadConstraint>,
    /// Whether a term, preferred ones included, names namespaces. A quota can depend on that.
    pub looks_across_namespaces: bool,
}

/// One of the terms must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelector(pub Vec<NodeTerm>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// Requirements on the node's name.
    pub names: Selector,
}

/// Some pods, and the node label that makes their surroundings one domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// With no `namespace_selector` either, empty means the namespace of the term's owner.
    pub namespaces: TextSet,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub topology_key: Text,
    pub max_skew: i64,
    pub min_domains: usize,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

impl Placement {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
    }

    /// Adds the tolerations that the API server gives every pod that is silent about them.
    pub fn add_default_tolerations(&mut self) {
        for key in [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ] {
            let taint = Taint::new(key, "", Effect::NoExecute);
            if !self
                .tolerations
                .iter()
                .any(|toleration| toleration.concerns(&taint))
            {
                self.tolerations.push(Toleration::exists(key, taint.effect));
            }
        }
    }

    /// Adds the tolerations that the DaemonSet controller gives its pods.
    pub fn add_daemon_tolerations(&mut self, host_network: bool) {
        let states = [
            "disk-pressure",
            "memory-pressure",
            "pid-pressure",
            "unschedulable",
        ];
        for state in states
            .into_iter()
            .chain(host_network.then_some("network-unavailable"))
        {
            self.tolerations.push(Toleration::exists(
                &format!("node.kubernetes.io/{state}"),
                Effect::NoSchedule,
            ));
        }
    }

    /// Whether it has no rule that looks at other pods.
    pub fn is_only_about_nodes(&self) -> bool {
        self.pod_terms().next().is_none() && self.spread.is_empty()
    }

    pub fn pod_terms(&self) -> impl Iterator<Item = &PodTerm> {
        self.affinity.iter().chain(&self.anti_affinity)
    }
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| {
            term.labels.matches(&node.labels) && term.names.matches_with(|_| Some(&node.name))
        })
    }
}

impl PodTerm {
    /// The namespaces that it names outright.
    pub fn listed_namespaces<'a>(&'a self, owner: &'a Text) -> impl Iterator<Item = &'a Text> {
        let is_silent = self.namespaces.is_empty() && self.namespace_selector.is_none();
        self.namespaces.iter().chain(is_silent.then_some(owner))
    }

    /// Whatever their namespace.
    pub fn matches_labels(&self, pod: &PodIdentity) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches_with(|key| pod.label(key)))
    }
}

impl SpreadConstraint {
    /// `owner` is the namespace of the pod that has the constraint.
    pub fn matches(&self, owner: &Text, pod: &Pod) -> bool {
        let selector = self.selector.as_ref();
        pod.key.namespace == *owner
            && selector.is_some_and(|selector| selector.matches_with(|key| pod.identity.label(key)))
    }
}
