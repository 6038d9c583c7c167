//! PodTopologySpread, for constraints that say `DoNotSchedule`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::{Itertools, izip};

use super::{
    NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, Tie, UNLIMITED, node_affinity, refuse,
    taints,
};
use crate::model::{SpreadConstraint, Text};

/// What all constraints ask about a node, worked out once.
struct NodeTraits<'a> {
    /// A node needs the label of every constraint.
    missing_key: Option<&'a Text>,
    matches_affinity: bool,
    is_tolerated: bool,
}

struct HasLabels<'a>(Vec<NodeTraits<'a>>);

/// One constraint.
pub struct Spread<'a> {
    constraint: &'a SpreadConstraint,
    namespace: &'a Text,
    /// Each node's index into `counts`, unless it takes no part.
    domains: Vec<Option<usize>>,
    /// The matching pods in each domain.
    counts: Vec<i64>,
    /// How many domains have each count, which gives the smallest at once.
    domains_by_count: BTreeMap<i64, usize>,
    matches_copies: bool,
    counts_copies: bool,
    counts_other_sets: bool,
    counted: Vec<(NodeId, &'a Pod)>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let Setting {
        cluster, candidate, ..
    } = setting;
    let placement = &candidate.placement;
    if placement.spread.is_empty() {
        return;
    }
    let traits_of = |id| {
        let node = cluster.entry(id).node();
        let mut keys = placement
            .spread
            .iter()
            .map(|constraint| &constraint.topology_key);
        NodeTraits {
            missing_key: keys.find(|key| node.labels.get(key).is_none()),
            matches_affinity: node_affinity::obstacle(placement, node).is_none(),
            is_tolerated: taints::obstacle(placement, node).is_none(),
        }
    };
    let traits: Vec<_> = cluster.ids().map(traits_of).collect();
    // A DaemonSet pins each pod by node affinity, which leaves such a constraint no other domain to compare with.
    let constraints = placement
        .spread
        .iter()
        .filter(|constraint| !(candidate.one_per_node && constraint.honors_node_affinity));
    let spreads: Vec<_> = constraints
        .map(|constraint| Spread::new(setting, constraint, &traits))
        .collect();
    rules.push(Box::new(HasLabels(traits)));
    for spread in spreads {
        rules.push(Box::new(spread));
    }
}

impl<'a> Rule<'a> for HasLabels<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        self.0[node].missing_key.map_or(UNLIMITED, |key| {
            refuse(Obstacle::NoSpreadLabel(key.clone()), reject)
        })
    }
}

impl<'a> Spread<'a> {
    fn new(
        setting: Setting<'a>,
        constraint: &'a SpreadConstraint,
        traits: &[NodeTraits<'_>],
    ) -> Self {
        let Setting {
            cluster,
            candidate,
            scenario,
            ..
        } = setting;
        let mut indexes = HashMap::default();
        let domain = |id: NodeId| {
            let node = &traits[id];
            let takes_part = node.missing_key.is_none()
                && (node.matches_affinity || !constraint.honors_node_affinity)
                && (node.is_tolerated || !constraint.honors_taints);
            let value = cluster
                .label(id, &constraint.topology_key)
                .filter(|_| takes_part)?;
            let next = indexes.len();
            Some(*indexes.entry(value).or_insert(next))
        };
        let mut spread = Self {
            constraint,
            namespace: &candidate.pod.key.namespace,
            domains: cluster.ids().map(domain).collect(),
            counts: vec![0; indexes.len()],
            domains_by_count: BTreeMap::new(),
            matches_copies: false,
            counts_copies: false,
            counts_other_sets: false,
            counted: Vec::new(),
        };
        spread.matches_copies = spread.matches(&candidate.pod);
        spread.counts_copies = spread.counts(&candidate.pod);
        spread.counts_other_sets = setting.other_sets().any(|other| spread.counts(&other.pod));

        let index = &cluster.snapshot.pod_index;
        let selector = constraint
            .selector
            .as_ref()
            .filter(|selector| !selector.is_empty());
        for pod in selector
            .map(|selector| index.matching(index.templates(Some(spread.namespace)), selector))
            .unwrap_or_default()
        {
            if !pod.terminating
                && scenario.keeps_in_cluster(pod)
                && let Some(node) = cluster.node_of(pod)
                && let Some(domain) = spread.domains[node]
            {
                spread.counts[domain] += 1;
                spread.counted.push((node, pod));
            }
        }
        for count in &spread.counts {
            *spread.domains_by_count.entry(*count).or_default() += 1;
        }
        spread
    }

    pub fn domain(&self, node: NodeId) -> Option<usize> {
        self.domains[node]
    }

    pub fn counts(&self, pod: &Pod) -> bool {
        // kube-scheduler leaves out what an empty selector matches, but not when it adds a nominated pod.
        let selects = self
            .constraint
            .selector
            .as_ref()
            .is_some_and(|selector| !selector.is_empty());
        self.matches(pod) && (pod.nominated_node.is_some() || (selects && !pod.terminating))
    }

    /// Where up to `limit` more copies end up if nothing else ties the nodes, each of which has the room given.
    ///
    /// Domains fill like vessels, to one level. That rises until it is `maxSkew` above the first domain to run out.
    pub fn share_out(&self, rooms: &[(NodeId, i64)], limit: i64) -> Vec<(NodeId, i64)> {
        let rooms = || {
            rooms
                .iter()
                .filter_map(|(node, room)| Some((*node, self.domains[*node]?, *room)))
        };
        // Only the domains of these nodes are walked, since there may be one for each node of the cluster.
        let mut by_domain = BTreeMap::<_, i64>::new();
        for (_, domain, room) in rooms() {
            let total = by_domain.entry(domain).or_default();
            *total = total.saturating_add(room);
        }
        let open = by_domain
            .iter()
            .map(|(domain, room)| (self.counts[*domain], *room))
            .collect_vec();
        let domains = || open.iter().copied();
        let open_by_count = domains().counts_by(|(count, _)| count);
        let is_closed =
            |(count, domains): &(&i64, &usize)| Some(*domains) > open_by_count.get(*count);
        let smallest_closed = self
            .domains_by_count
            .iter()
            .find(is_closed)
            .map(|(count, _)| *count);
        let floor = domains()
            .map(|(count, room)| count.saturating_add(room))
            .chain(smallest_closed)
            .min()
            .filter(|_| self.has_enough_domains());
        let shares_at =
            |level: i64| domains().map(move |(count, room)| (level - count).clamp(0, room));
        let total_at = |level| shares_at(level).fold(0, i64::saturating_add);

        // The lowest level that holds `limit` copies, unless the highest allowed holds fewer.
        let mut low = 0;
        let mut level = floor.unwrap_or(0).saturating_add(self.constraint.max_skew);
        while low < level {
            let middle = low + (level - low) / 2;
            if total_at(middle) >= limit {
                level = middle;
            } else {
                low = middle + 1;
            }
        }
        let mut excess = (total_at(level) - limit).max(0);
        let mut shares = HashMap::default();
        for (domain, share, lower_share) in
            izip!(by_domain.keys(), shares_at(level), shares_at(level - 1))
        {
            let spared = excess.min(share - lower_share);
            shares.insert(*domain, share - spared);
            excess -= spared;
        }
        let take = |(node, domain, room): (NodeId, usize, i64)| {
            let share = shares.get_mut(&domain)?;
            let count = room.min(*share);
            *share -= count;
            (count > 0).then_some((node, count))
        };
        rooms().filter_map(take).collect()
    }

    fn matches(&self, pod: &Pod) -> bool {
        self.constraint.matches(self.namespace, pod)
    }

    fn has_enough_domains(&self) -> bool {
        self.counts.len() >= self.constraint.min_domains
    }

    /// The smallest count that a domain with `own` pods is held against. `None` if there is no other domain.
    fn smallest_other(&self, own: i64) -> Option<i64> {
        if !self.has_enough_domains() {
            return Some(0);
        }
        let mut counts = self.domains_by_count.iter();
        counts
            .find(|(count, domains)| **count != own || **domains > 1)
            .map(|(count, _)| *count)
    }
}

impl<'a> Rule<'a> for Spread<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let own = self.domains[node].map_or(0, |domain| self.counts[domain]);
        let Some(smallest) = self.smallest_other(own) else {
            return UNLIMITED;
        };
        match smallest.saturating_add(self.constraint.max_skew) - own {
            headroom if headroom < i64::from(self.matches_copies) => refuse(
                Obstacle::Spread(self.constraint.topology_key.clone()),
                reject,
            ),
            headroom if self.counts_copies => headroom,
            _ => UNLIMITED,
        }
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        let Some(domain) = self.domains[node].filter(|_| self.counts(pod)) else {
            return;
        };
        let before = self.counts[domain];
        self.counts[domain] = before.saturating_add(count);
        *self
            .domains_by_count
            .entry(self.counts[domain])
            .or_default() += 1;
        match self.domains_by_count.get_mut(&before) {
            Some(domains @ 2..) => *domains -= 1,
            _ => {
                self.domains_by_count.remove(&before);
            }
        }
    }

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        Vec::from_iter(self.counts_copies.then_some(Tie::Balanced(self)))
    }

    fn depends_on_other_sets(&self) -> bool {
        self.counts_other_sets
    }

    fn counted_pods(&self) -> Option<&[(NodeId, &'a Pod)]> {
        Some(&self.counted)
    }
}
