//! The DaemonSet controller's rule: one copy on each node.

use super::{NodeId, Pod, Reject, Rule, Rules, Setting};

struct OnePerNode {
    copies: Vec<i64>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    if setting.candidate.one_per_node {
        rules.push(Box::new(OnePerNode {
            copies: vec![0; setting.cluster.ids().len()],
        }));
    }
}

impl Rule<'_> for OnePerNode {
    fn room(&self, node: NodeId, _: i64, _: &mut Reject<'_>) -> i64 {
        1 - self.copies[node]
    }

    fn add_copies(&mut self, node: NodeId, _: &Pod, count: i64) {
        self.copies[node] += count;
    }
}
