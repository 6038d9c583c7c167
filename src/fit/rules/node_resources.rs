//! NodeResourcesFit.

use super::{NodeId, Obstacle, Pod, Reject, Rule, Rules, Scenario, Setting, UNLIMITED, refuse};
use crate::{
    context::NodeEntry,
    model::{ResourceName, saturate},
};

struct NodeResources<'a> {
    setting: Setting<'a>,
    needs: &'a [(ResourceName, i128)],
    /// What assumed pods take: a row for each node, with an amount for each of `needs`. It is empty until then.
    assumed: Vec<i128>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    rules.push(Box::new(NodeResources {
        setting,
        needs: &setting.candidate.needs,
        assumed: Vec::new(),
    }));
}

impl<'a> Rule<'a> for NodeResources<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let entry = self.setting.cluster.entry(node);
        if entry.usage.unreadable_pods > 0 && !self.setting.scenario.is_empty() {
            return refuse(Obstacle::Unreadable, reject);
        }
        let mut room = UNLIMITED;
        for ((name, need), index) in self.needs.iter().zip(node * self.needs.len()..) {
            if self.setting.candidate.devices.provides(name)
                && entry.node().allocatable.get(name) == 0
            {
                continue;
            }
            let left =
                free(entry, name, self.setting.scenario) - self.assumed.get(index).unwrap_or(&0);
            let copies = saturate(left).max(0) / saturate(*need);
            if copies == 0 {
                reject(Obstacle::Insufficient(name.clone()));
            }
            room = room.min(copies);
        }
        room
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        self.assumed
            .resize(self.setting.cluster.ids().len() * self.needs.len(), 0);
        let row = &mut self.assumed[node * self.needs.len()..];
        for ((name, _), assumed) in self.needs.iter().zip(row) {
            *assumed += pod.requests.get(name) * i128::from(count);
        }
    }
}

fn free(entry: &NodeEntry, name: &ResourceName, scenario: Scenario) -> i128 {
    match scenario {
        Scenario::Now => entry.free.get(name),
        Scenario::Preempting(priority) => {
            let lower = entry
                .usage
                .by_priority
                .iter()
                .take_while(|((theirs, _), _)| *theirs < priority);
            entry.free.get(name)
                + lower
                    .map(|(_, requested)| requested.get(name))
                    .sum::<i128>()
        }
        Scenario::Empty | Scenario::EmptyButForAffinity => {
            entry.allocatable().get(name) - entry.usage.permanent.get(name)
        }
    }
}
