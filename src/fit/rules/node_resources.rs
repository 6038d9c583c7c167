//! NodeResourcesFit.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{
    Arriving, NodeId, Obstacle, Pod, Reject, Rule, Rules, Scenario, Setting, UNLIMITED, refuse,
};
use crate::{
    context::NodeEntry,
    model::{ResourceName, saturate},
};

struct NodeResources<'a> {
    setting: Setting<'a>,
    needs: &'a [(ResourceName, i128)],
    /// What assumed pods take on a node, with an amount for each of `needs`.
    assumed: HashMap<NodeId, SmallVec<[i128; 4]>>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    rules.push(Box::new(NodeResources {
        setting,
        needs: &setting.candidate.needs,
        assumed: HashMap::default(),
    }));
}

impl<'a> Rule<'a> for NodeResources<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let entry = self.setting.cluster.entry(node);
        if entry.usage.unreadable_pods > 0 && !self.setting.scenario.is_empty() {
            return refuse(Obstacle::Unreadable, reject);
        }
        let mut room = UNLIMITED;
        let assumed = self.assumed.get(&node);
        for (index, (name, need)) in self.needs.iter().enumerate() {
            if self.setting.candidate.devices.provides(name)
                && entry.node().allocatable.get(name) == 0
            {
                continue;
            }
            let left =
                free(entry, name, self.setting.scenario) - assumed.map_or(0, |row| row[index]);
            let copies = saturate(left).max(0) / saturate(*need);
            if copies == 0 {
                reject(Obstacle::Insufficient(name.clone()));
            }
            room = room.min(copies);
        }
        room
    }

    /// What is free on a node is net of its arrivals already.
    fn add_arrival(&mut self, _: &'a Arriving<'a>) {}

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        let row = self
            .assumed
            .entry(node)
            .or_insert_with(|| smallvec![0; self.needs.len()]);
        for ((name, _), assumed) in self.needs.iter().zip(row) {
            *assumed += pod.requests.get(name) * i128::from(count);
        }
    }
}

pub fn free(entry: &NodeEntry, name: &ResourceName, scenario: Scenario) -> i128 {
    // Nominated pods count by their priority, when their node is judged.
    let now = || {
        entry.free.get(name)
            + entry
                .incoming
                .as_ref()
                .map_or(0, |incoming| incoming.nominated.get(name))
    };
    match scenario {
        Scenario::Now => now(),
        Scenario::Preempting(priority) => {
            let lower = entry
                .usage
                .by_priority
                .iter()
                .take_while(|((theirs, _), _)| *theirs < priority);
            now()
                + lower
                    .map(|(_, requested)| requested.get(name))
                    .sum::<i128>()
        }
        Scenario::Empty | Scenario::EmptyButForAffinity => {
            entry.allocatable().get(name) - entry.usage.permanent.get(name)
        }
    }
}
