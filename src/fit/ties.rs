//! How a copy on one node bears on other nodes, which decides whether the order of placing them matters.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    cluster::{Cluster, NodeId},
    rules::Spread,
};
use crate::model::Text;

pub enum Tie<'r, 'a> {
    /// The whole cluster takes at most so many more copies.
    AtMost(i64),
    /// Several nodes draw on the same devices.
    SharedSupply,
    /// Each value of this node label takes at most one copy.
    OnePerDomain(&'a Text),
    /// All copies have to be in the domain of the first.
    FollowsFirst(Domain),
    /// No domain may get far ahead of the others.
    Balanced(&'r Spread<'a>),
}

/// What a set of nodes has in common.
#[derive(Clone)]
pub enum Domain {
    Node,
    Labels(Vec<Text>),
}

impl Domain {
    /// Equal for the nodes of one domain.
    pub fn of<'a>(&self, cluster: &Cluster<'a>, node: NodeId) -> Vec<Option<&'a Text>> {
        match self {
            Self::Node => vec![Some(&cluster.entry(node).node().name)],
            Self::Labels(keys) => keys.iter().map(|key| cluster.label(node, key)).collect(),
        }
    }
}

/// Those of `keys` that limit `nodes` together. One that is on single nodes, or nested in another, adds nothing.
pub fn binding_keys<'a>(
    cluster: &Cluster<'_>,
    mut keys: Vec<&'a Text>,
    nodes: &[NodeId],
) -> Vec<&'a Text> {
    for key in keys.clone() {
        let groups = nodes
            .iter()
            .filter_map(|node| Some((cluster.label(*node, key)?, *node)))
            .into_group_map();
        let is_within = |group: &[NodeId], wider: &Text| {
            matches!(
                group
                    .iter()
                    .map(|node| cluster.label(*node, wider))
                    .all_equal_value(),
                Ok(Some(_))
            )
        };
        let is_covered = |group: &Vec<NodeId>| {
            group.len() == 1
                || keys
                    .iter()
                    .any(|other| *other != key && is_within(group, other))
        };
        if groups.values().all(is_covered) {
            keys.retain(|other| *other != key);
        }
    }
    keys.into_iter().unique().collect()
}

/// How many copies there is room for if each value of `key` takes one.
pub fn one_per_domain(cluster: &Cluster<'_>, key: &Text, rooms: &[(NodeId, i64)]) -> i64 {
    let mut by_value = HashMap::<_, i64>::default();
    for (node, room) in rooms {
        let value = cluster.label(*node, key);
        let total = by_value.entry(value).or_default();
        *total = if value.is_some() {
            1
        } else {
            total.saturating_add(*room)
        };
    }
    by_value.into_values().fold(0, i64::saturating_add)
}
