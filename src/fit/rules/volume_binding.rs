//! VolumeBinding: where a claim's volume is, or could be made.

use super::{
    Arriving, NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, Tie, UNLIMITED, refuse,
};
use crate::{
    fit::{admission::WaitingClaim, ties::Domain},
    model::{NodeSelector, Text, storage::CsiNode},
};

struct BoundVolume<'a> {
    setting: Setting<'a>,
    claim: &'a Text,
    node_affinity: &'a NodeSelector,
}

struct NewVolume<'a> {
    setting: Setting<'a>,
    claim: &'a WaitingClaim<'a>,
    /// The nodes around the first copy that could reach its volume. `None` if copies need not stay together.
    reach: Option<Domain>,
    first_node: Option<NodeId>,
    copies: i64,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let claims = &setting.candidate.claims;
    for (claim, volume) in &claims.bound {
        if let Some(node_affinity) = &volume.node_affinity {
            rules.push(Box::new(BoundVolume {
                setting,
                claim,
                node_affinity,
            }));
        }
    }
    for claim in &claims.waiting {
        let reach =
            (claim.is_shared && claim.selected_node.is_none()).then(|| reach(setting, claim));
        rules.push(Box::new(NewVolume {
            setting,
            claim,
            reach,
            first_node: None,
            copies: 0,
        }));
    }
}

/// The driver decides, and says how on the nodes. Where nothing says, only the same node is safe.
fn reach(setting: Setting<'_>, claim: &WaitingClaim<'_>) -> Domain {
    let class = claim.class;
    let mut csi_nodes = setting.cluster.snapshot.objects.all::<CsiNode>();
    let of_driver = csi_nodes.find_map(|(_, csi_node)| csi_node.driver(&class.provisioner));
    let of_class = class
        .allowed_topologies
        .iter()
        .flat_map(|selector| &selector.0)
        .flat_map(|term| &term.labels.0);
    let mut keys: Vec<_> = of_class
        .map(|requirement| requirement.key.clone())
        .collect();
    match of_driver {
        Some(driver) => keys.extend_from_slice(&driver.topology_keys),
        None if keys.is_empty() => return Domain::Node,
        None => {}
    }
    Domain::Labels(keys)
}

impl<'a> Rule<'a> for BoundVolume<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        // kube-scheduler shows a volume's terms only the node's labels.
        let labels = &self.setting.cluster.entry(node).node().labels;
        if self
            .node_affinity
            .0
            .iter()
            .any(|term| term.labels.matches(labels))
        {
            UNLIMITED
        } else {
            refuse(Obstacle::VolumeLocation(self.claim.clone()), reject)
        }
    }
}

impl<'a> Rule<'a> for NewVolume<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let cluster = self.setting.cluster;
        let here = cluster.entry(node).node();
        let is_in_reach =
            |(reach, first): (&Domain, NodeId)| reach.of(cluster, first) == reach.of(cluster, node);
        let can_have_it = self
            .claim
            .selected_node
            .is_none_or(|selected| *selected == here.name)
            && self
                .claim
                .class
                .allowed_topologies
                .as_ref()
                .is_none_or(|allowed| allowed.matches(here))
            && self
                .reach
                .as_ref()
                .zip(self.first_node)
                .is_none_or(is_in_reach);
        if can_have_it {
            UNLIMITED
        } else {
            refuse(Obstacle::VolumeLocation(self.claim.name.clone()), reject)
        }
    }

    fn add_copies(&mut self, node: NodeId, _: &Pod, count: i64) {
        self.copies += count;
        self.first_node = (self.copies > 0).then(|| self.first_node.unwrap_or(node));
    }

    /// Its pod may be the one for which the volume is made.
    fn add_arrival(&mut self, Arriving { node, arrival, .. }: &'a Arriving<'a>) {
        let pod = &arrival.pod;
        if arrival.is_assumed()
            && pod.key.namespace == self.setting.candidate.pod.key.namespace
            && pod.claims.iter().any(|name| **name == *self.claim.name)
        {
            self.add_copies(*node, pod, arrival.count);
        }
    }

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        self.reach
            .iter()
            .filter(|_| self.first_node.is_none())
            .cloned()
            .map(Tie::FollowsFirst)
            .collect()
    }
}
