//! The racks, zones or other domains that a group of sets could stay within.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Plan,
    joint::{Joint, Member},
};
use crate::{
    fit::{cluster::NodeId, evaluation::nodes_by_label},
    model::{DomainGroup, Text},
};

/// In the order in which to try them.
pub struct Domains<'a> {
    pub all: Vec<Domain<'a>>,
    index_by_value: HashMap<&'a Text, usize>,
}

pub struct Domain<'a> {
    value: &'a Text,
    /// Those with room for some set of the group. In order.
    pub nodes: Vec<NodeId>,
    /// Whether it has room for each of the sets by itself.
    pub could_suffice: bool,
}

impl<'a> Domains<'a> {
    pub fn new(plan: &Plan<'_, 'a>, members: &[Member<'_>], group: &DomainGroup) -> Self {
        let has_room = |node: &NodeId| group.sets.iter().any(|set| members[*set].rooms[*node] > 0);
        let open = plan.cluster.ids().filter(has_room).collect_vec();
        let mut ranked = Vec::new();
        for (value, nodes) in nodes_by_label(plan.cluster, &group.key, &open) {
            let mut shortfall = 0;
            let mut room = 0;
            for set in &group.sets {
                let of_set = members[*set].room_on(&nodes);
                shortfall += i128::from((plan.sets[*set].wanted - of_set).max(0));
                room += i128::from(of_set);
            }
            let domain = Domain {
                value,
                nodes,
                could_suffice: shortfall == 0,
            };
            // The tightest domain that will do leaves the larger ones for larger jobs.
            ranked.push(((shortfall, room, value), domain));
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        let all = ranked.into_iter().map(|(_, domain)| domain).collect_vec();
        Self {
            index_by_value: all.iter().map(|domain| domain.value).zip(0..).collect(),
            all,
        }
    }
}

impl Joint<'_, '_> {
    /// The first of a set's groups that has no domain yet.
    pub fn undecided_group(&self, set: usize) -> Option<usize> {
        let mut groups = self.plan.sets[set].groups.iter().copied();
        groups.find(|group| self.chosen[*group].is_none())
    }

    /// The domains that a group could choose, given the choices so far. In order.
    pub fn domains_for(&self, group: usize) -> Vec<usize> {
        let DomainGroup {
            key,
            sets,
            twin,
            is_exclusive,
        } = &self.plan.workload.domain_groups[group];
        let domains = &self.domains[group];
        // Twins could swap places, so each need only look on from where the last went.
        let first = twin
            .and_then(|twin| self.chosen[twin])
            .map_or(0, |taken| taken + usize::from(*is_exclusive));
        let Some(nodes) = self.narrowest_choice(sets[0]) else {
            return (first..domains.all.len()).collect();
        };
        let values = nodes
            .iter()
            .filter_map(|node| self.plan.cluster.label(*node, key));
        values
            .filter_map(|value| domains.index_by_value.get(value).copied())
            .filter(|domain| *domain >= first)
            .sorted_unstable()
            .dedup()
            .collect()
    }

    /// The nodes on which a set could go, given the choices so far. In order.
    pub fn nodes_of(&self, set: usize) -> Vec<NodeId> {
        let member = &self.members[set];
        let Some(nodes) = self.narrowest_choice(set) else {
            return member.open.clone();
        };
        let is_allowed = |node: &NodeId| {
            member.rooms[*node] > 0
                && self.key_ruling_out(set, *node).is_none()
                && (self.only_on.as_ref()).is_none_or(|only| only.binary_search(node).is_ok())
        };
        nodes.iter().copied().filter(is_allowed).collect()
    }

    /// The label by which a node lies outside a domain that was chosen for the set.
    pub fn key_ruling_out(&self, set: usize, node: NodeId) -> Option<&Text> {
        self.choices(set)
            .find(|(key, domain)| self.plan.cluster.label(node, key) != Some(domain.value))
            .map(|(key, _)| key)
    }

    fn choices(&self, set: usize) -> impl Iterator<Item = (&Text, &Domain<'_>)> {
        self.plan.sets[set].groups.iter().filter_map(|group| {
            let key = &self.plan.workload.domain_groups[*group].key;
            Some((key, &self.domains[*group].all[self.chosen[*group]?]))
        })
    }

    fn narrowest_choice(&self, set: usize) -> Option<&Vec<NodeId>> {
        self.choices(set)
            .map(|(_, domain)| &domain.nodes)
            .chain(&self.only_on)
            .min_by_key(|nodes| nodes.len())
    }
}
