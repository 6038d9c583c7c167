//! NodePorts.

use foldhash::HashMap;

use super::{NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, refuse};
use crate::model::HostPort;

struct NodePorts<'a> {
    setting: Setting<'a>,
    /// How many assumed pods on a node conflict with each of the candidate's ports.
    assumed: HashMap<(NodeId, &'a HostPort), i64>,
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
        } = self.setting;
        let is_taken = |port: &&HostPort| {
            let mut held = cluster.entry(node).usage.host_ports.keys();
            held.any(|(other, tenure)| {
                other.conflicts_with(port) && scenario.keeps_on_node(*tenure)
            }) || self.assumed.get(&(node, *port)) > Some(&0)
        };
        match candidate.pod.host_ports.iter().find(is_taken) {
            Some(port) => refuse(Obstacle::HostPort(port.clone()), reject),
            None => 1,
        }
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        for port in &self.setting.candidate.pod.host_ports {
            if pod
                .host_ports
                .iter()
                .any(|other| other.conflicts_with(port))
            {
                *self.assumed.entry((node, port)).or_default() += count;
            }
        }
    }
}
