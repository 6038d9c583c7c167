//! NodeName and NodeAffinity, and the kubelet's own check of the operating system.

use super::Obstacle;
use crate::model::{Node, Placement};

pub fn name_obstacle(placement: &Placement, node: &Node) -> Option<Obstacle> {
    let name = placement
        .node_name
        .as_ref()
        .filter(|name| **name != node.name)?;
    Some(Obstacle::NodeName(name.clone()))
}

pub fn obstacle(placement: &Placement, node: &Node) -> Option<Obstacle> {
    let mut selector = placement.node_selector.iter();
    if let Some((key, value)) = selector.find(|(key, value)| node.labels.get(key) != Some(value)) {
        return Some(Obstacle::NodeSelector(key.clone(), value.clone()));
    }
    let misses = placement
        .node_affinity
        .as_ref()
        .is_some_and(|affinity| !affinity.matches(node));
    misses.then_some(Obstacle::NodeAffinity)
}

pub fn operating_system_obstacle(placement: &Placement, node: &Node) -> Option<Obstacle> {
    let wanted = placement.operating_system.as_ref()?;
    let actual = node
        .labels
        .first_of(&["kubernetes.io/os"])
        .unwrap_or(&node.system.operating_system);
    (!actual.is_empty() && actual != wanted).then_some(Obstacle::OperatingSystem)
}
