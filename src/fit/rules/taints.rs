//! NodeUnschedulable and TaintToleration. Readiness acts only through its taints.

use super::Obstacle;
use crate::model::{Effect, Node, Placement, Taint};

pub fn cordon_obstacle(placement: &Placement, node: &Node) -> Option<Obstacle> {
    let is_tolerated =
        || placement.tolerates(&Taint::new(Taint::UNSCHEDULABLE, "", Effect::NoSchedule));
    (node.cordoned && !is_tolerated()).then_some(Obstacle::Cordoned)
}

pub fn obstacle(placement: &Placement, node: &Node) -> Option<Obstacle> {
    let taint = node
        .taints
        .iter()
        .find(|taint| taint.blocks() && !placement.tolerates(taint))?;
    Some(Obstacle::Taint(taint.undated()))
}
