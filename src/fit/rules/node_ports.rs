//! NodePorts.

use foldhash::HashMap;

use super::{NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, refuse};
use crate::model::HostPort;

struct NodePorts<'a> {
    setting: Setting<'a>,
    /// How many assumed pods on each node have one of the candidate's ports.
    assumed: HashMap<NodeId, i64>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    if !setting.candidate.pod.host_ports.is_empty() {
        rules.push(Box::new(NodePorts {
            setting,
            assumed: HashMap::default(),
        }));
    }
}

impl<'a> Rule<'a> for NodePorts<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let Setting {
            cluster,
            candidate,
            scenario,
            ..
        } = self.setting;
        let held = cluster.entry(node).usage.host_ports.keys();
        let mut staying = held.filter(|(_, tenure)| scenario.keeps_on_node(*tenure));
        let taken = staying.find_map(|(port, _)| self.wanted_port(port));
        let is_assumed_taken = self.assumed.get(&node) > Some(&0);
        match taken.or(candidate
            .pod
            .host_ports
            .first()
            .filter(|_| is_assumed_taken))
        {
            Some(port) => refuse(Obstacle::HostPort(port.clone()), reject),
            None => 1,
        }
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        if pod
            .host_ports
            .iter()
            .any(|port| self.wanted_port(port).is_some())
        {
            *self.assumed.entry(node).or_default() += count;
        }
    }
}

impl NodePorts<'_> {
    /// The candidate's port that conflicts with another pod's.
    fn wanted_port(&self, other: &HostPort) -> Option<&HostPort> {
        self.setting
            .candidate
            .pod
            .host_ports
            .iter()
            .find(|port| port.conflicts_with(other))
    }
}
