//! A pod that does not exist yet, as kube-scheduler would see it after admission.

use super::{Effect, HostPort, Node, Resources, Selector, Taint, Text, Toleration};

#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub requests: Resources,
    pub tolerations: Vec<Toleration>,
    pub node_name: Option<Text>,
    pub node_selector: Vec<(Text, Text)>,
    /// If set, one of the terms must match.
    pub affinity: Option<Vec<AffinityTerm>>,
    pub host_ports: Vec<HostPort>,
    /// How many copies the pod's workload runs at once, if it says.
    pub replicas: Option<i64>,
    /// Set for a DaemonSet's pod.
    pub one_per_node: bool,
    /// The constraints that the fields above do not capture.
    pub unchecked: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct AffinityTerm {
    pub labels: Selector,
    /// Requirements on the node's name.
    pub names: Selector,
}

impl AffinityTerm {
    pub fn matches(&self, node: &Node) -> bool {
        self.labels.matches(&node.labels) && self.names.matches_with(|_| Some(&node.name))
    }
}

impl Candidate {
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

    /// Adds what the DaemonSet controller adds to its pods.
    pub fn run_as_daemon(&mut self, host_network: bool) {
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
        self.one_per_node = true;
    }
}
