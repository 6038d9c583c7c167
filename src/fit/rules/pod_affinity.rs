//! InterPodAffinity: the candidate's required affinity and anti-affinity, and other pods' anti-affinity to it.

use foldhash::HashMap;
use itertools::{Either, Itertools};

use super::{
    Arriving, Candidate, NodeId, Obstacle, Pod, Reject, Rule, Rules, Scenario, Setting, Tie,
    UNLIMITED, refuse,
};
use crate::{
    address::address,
    context::Snapshot,
    fit::{cluster::Cluster, facts::Facts, ties::Domain},
    kinds::Kind,
    model::{ObjectKey, PodTerm, Selector, Text, policy::Namespace, selector::Test},
};

struct PodAffinity<'a> {
    setting: Setting<'a>,
    /// Pods that match all of the candidate's affinity terms.
    attracting: DomainCounts<'a>,
    /// The same for pods that are on their way to a node.
    awaited: DomainCounts<'a>,
    /// Pods that match one of its anti-affinity terms.
    repelling: DomainCounts<'a>,
    /// Other pods' terms that match the candidate.
    excluding: DomainCounts<'a>,
    attracts_itself: bool,
    /// The keys of the anti-affinity terms that match the candidate itself.
    exclusive_keys: Vec<&'a Text>,
    counted: Vec<(NodeId, &'a Pod)>,
}

/// Counts by topology key and then by its value. There are few keys, and no zeros.
#[derive(Default)]
struct DomainCounts<'a>(Vec<(Text, HashMap<&'a Text, i64>)>);

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let Setting {
        cluster,
        candidate,
        scenario,
        ..
    } = setting;
    let snapshot = cluster.snapshot;
    let own = &candidate.pod;
    let matches_itself = |term: &&PodTerm| matches(snapshot, term, own, own);
    let mut rule = PodAffinity {
        setting,
        attracting: DomainCounts::default(),
        awaited: DomainCounts::default(),
        repelling: DomainCounts::default(),
        excluding: DomainCounts::default(),
        attracts_itself: attracts(snapshot, own, candidate),
        exclusive_keys: candidate
            .placement
            .anti_affinity
            .iter()
            .filter(matches_itself)
            .map(|term| &term.topology_key)
            .collect(),
        counted: Vec::new(),
    };
    // One pod has to match every affinity term, so the first finds them all.
    let terms = candidate
        .placement
        .affinity
        .iter()
        .take(1)
        .chain(&candidate.placement.anti_affinity);
    let matched = terms.flat_map(|term| pods_matching(snapshot, term, &own.key.namespace));
    for pod in matched
        .chain(pods_excluding(snapshot, own))
        .unique_by(|pod| address(*pod))
    {
        let Some(node) = cluster.node_of(pod) else {
            continue;
        };
        if scenario.keeps_in_cluster(pod) {
            rule.add_pod(node, pod, 1);
            rule.counted.push((node, pod));
        } else if scenario == Scenario::EmptyButForAffinity {
            rule.count_attraction(node, pod, 1);
        }
    }
    // Otherwise kube-scheduler skips the plugin, and so does not see even a nominated pod's anti-affinity.
    let is_against_it = |Arriving { arrival, .. }: &Arriving<'_>| {
        let mut terms = arrival.pod.identity.template.anti_affinity.iter();
        terms.any(|term| matches(snapshot, term, &arrival.pod, own))
    };
    let is_anti_affine = |other: &Candidate<'_>| !other.placement.anti_affinity.is_empty();
    if candidate.placement.pod_terms().next().is_some()
        || !rule.excluding.is_empty()
        || setting.other_sets().any(is_anti_affine)
        || setting.arrivals().iter().any(is_against_it)
    {
        rules.push(Box::new(rule));
    }
}

/// Names what the rule would have to know, and cannot.
pub fn name_what_is_unknown(candidate: &Candidate<'_>, facts: &mut Facts<'_, '_>) {
    let placement = &candidate.placement;
    let is_negative = |selector: &Selector| {
        !selector.is_empty()
            && selector
                .0
                .iter()
                .all(|each| matches!(each.test, Test::NotIn(_) | Test::DoesNotExist))
    };
    if placement
        .pod_terms()
        .filter_map(|term| term.namespace_selector.as_ref())
        .any(is_negative)
    {
        facts.note("a namespaceSelector of only NotIn or DoesNotExist: some versions of kube-scheduler take it for every namespace".into());
    }
    if facts.snapshot.unreadable_objects > 0 && !placement.is_only_about_nodes() {
        facts.note("pod affinity and spread: some nodes or pods cannot be decoded, so their labels are unknown".into());
    }
    let depends_on_labels = |term: &PodTerm| {
        term.namespace_selector
            .as_ref()
            .is_some_and(|selector| !selector.is_empty())
            && term.matches_labels(&candidate.pod.identity)
    };
    if !facts.is_current(Kind::Namespace)
        && facts
            .snapshot
            .pod_index
            .anti_affine_templates()
            .flat_map(|template| &template.anti_affinity)
            .any(depends_on_labels)
    {
        facts.knows_named(Kind::Namespace);
    }
}

/// Whether the candidate has required affinity, and `pod` is one of those that it has to be near.
pub fn attracts(snapshot: &Snapshot, pod: &Pod, candidate: &Candidate<'_>) -> bool {
    let terms = &candidate.placement.affinity;
    !terms.is_empty()
        && terms
            .iter()
            .all(|term| matches(snapshot, term, &candidate.pod, pod))
}

fn matches(snapshot: &Snapshot, term: &PodTerm, owner: &Pod, pod: &Pod) -> bool {
    covers(snapshot, term, &owner.key.namespace, &pod.key.namespace)
        && term.matches_labels(&pod.identity)
}

/// Whether a term of a pod in `owner` applies to pods in `namespace`.
fn covers(snapshot: &Snapshot, term: &PodTerm, owner: &Text, namespace: &Text) -> bool {
    let picks = |selector: &Selector| {
        let labels = || {
            Some(
                &snapshot
                    .objects
                    .get::<Namespace>(&ObjectKey::cluster_wide(namespace))?
                    .labels,
            )
        };
        selector.matches_with(|key| labels()?.get(key))
    };
    term.listed_namespaces(owner).contains(namespace)
        || term.namespace_selector.as_ref().is_some_and(picks)
}

fn pods_matching<'a>(snapshot: &'a Snapshot, term: &'a PodTerm, owner: &'a Text) -> Vec<&'a Pod> {
    let index = &snapshot.pod_index;
    let templates = if term.namespace_selector.is_some() {
        Either::Left(
            index
                .templates(None)
                .filter(|template| covers(snapshot, term, owner, &template.namespace)),
        )
    } else {
        Either::Right(
            term.listed_namespaces(owner)
                .flat_map(|namespace| index.templates(Some(namespace))),
        )
    };
    term.selector
        .as_ref()
        .map(|selector| index.matching(templates, selector))
        .unwrap_or_default()
}

/// The bound pods whose anti-affinity matches `pod`.
fn pods_excluding<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> {
    let index = &snapshot.pod_index;
    let excluding = index.anti_affine_templates().filter(|template| {
        template.anti_affinity.iter().any(|term| {
            covers(snapshot, term, &template.namespace, &pod.key.namespace)
                && term.matches_labels(&pod.identity)
        })
    });
    excluding.flat_map(|template| index.bound_with(template))
}

impl PodAffinity<'_> {
    fn count_attraction(&mut self, node: NodeId, pod: &Pod, count: i64) {
        let Setting {
            cluster, candidate, ..
        } = self.setting;
        if attracts(cluster.snapshot, pod, candidate) {
            for term in &candidate.placement.affinity {
                self.attracting
                    .add(cluster, node, &term.topology_key, count);
            }
        }
    }

    fn count_repulsion(&mut self, node: NodeId, pod: &Pod, count: i64) {
        let Setting {
            cluster, candidate, ..
        } = self.setting;
        for term in &candidate.placement.anti_affinity {
            if matches(cluster.snapshot, term, &candidate.pod, pod) {
                self.repelling.add(cluster, node, &term.topology_key, count);
            }
        }
        for term in &pod.identity.template.anti_affinity {
            if matches(cluster.snapshot, term, pod, &candidate.pod) {
                self.excluding.add(cluster, node, &term.topology_key, count);
            }
        }
    }

    /// A group that is attracted to itself could never start unless its first pod may go anywhere.
    fn is_first_of_group(&self) -> bool {
        self.attracts_itself && self.attracting.is_empty()
    }
}

impl<'a> Rule<'a> for PodAffinity<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let cluster = self.setting.cluster;
        let is_met = |key: &Text| match cluster.label(node, key) {
            Some(value) if self.is_first_of_group() => {
                self.awaited.is_empty() || self.awaited.has(key, value)
            }
            Some(value) => self.attracting.has(key, value),
            None => false,
        };
        let mut affinity_keys = self
            .setting
            .candidate
            .placement
            .affinity
            .iter()
            .map(|term| &term.topology_key);
        if let Some(key) = affinity_keys.find(|key| !is_met(key)) {
            refuse(Obstacle::PodAffinity(key.clone()), reject)
        } else if let Some(key) = self.repelling.key_around(cluster, node) {
            refuse(Obstacle::PodAntiAffinity(key.clone()), reject)
        } else if let Some(key) = self.excluding.key_around(cluster, node) {
            refuse(Obstacle::OthersAntiAffinity(key.clone()), reject)
        } else if self
            .exclusive_keys
            .iter()
            .any(|key| cluster.label(node, key).is_some())
        {
            1
        } else {
            UNLIMITED
        }
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        self.count_attraction(node, pod, count);
        self.count_repulsion(node, pod, count);
    }

    /// A pod that has yet to be bound may never be, and so is nothing to be near. It may also be bound first, so a new
    /// group has to start beside it.
    fn add_arrival(&mut self, Arriving { node, arrival, .. }: &'a Arriving<'a>) {
        let Setting {
            cluster, candidate, ..
        } = self.setting;
        if !arrival.is_assumed() {
            return;
        }
        self.count_repulsion(*node, &arrival.pod, arrival.count);
        if attracts(cluster.snapshot, &arrival.pod, candidate) {
            for term in &candidate.placement.affinity {
                self.awaited
                    .add(cluster, *node, &term.topology_key, arrival.count);
            }
        }
    }

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        let keys = self
            .setting
            .candidate
            .placement
            .affinity
            .iter()
            .map(|term| term.topology_key.clone())
            .collect_vec();
        let follows = (!keys.is_empty() && self.is_first_of_group())
            .then_some(Tie::FollowsFirst(Domain::Labels(keys)));
        self.exclusive_keys
            .iter()
            .map(|key| Tie::OnePerDomain(key))
            .chain(follows)
            .collect()
    }

    fn depends_on_other_sets(&self) -> bool {
        let Setting {
            cluster, candidate, ..
        } = self.setting;
        self.setting
            .other_sets()
            .any(|other| attracts(cluster.snapshot, &other.pod, candidate))
    }

    fn counted_pods(&self) -> Option<&[(NodeId, &'a Pod)]> {
        Some(&self.counted)
    }
}

impl<'a> DomainCounts<'a> {
    fn add(&mut self, cluster: &Cluster<'a>, node: NodeId, key: &Text, count: i64) {
        let Some(value) = cluster.label(node, key) else {
            return;
        };
        let by_value = match self.0.iter().position(|(known, _)| known == key) {
            Some(index) => &mut self.0[index].1,
            None => &mut self.0.push_mut((key.clone(), HashMap::default())).1,
        };
        let total = by_value.entry(value).or_default();
        *total = total.saturating_add(count);
        if *total == 0 {
            by_value.remove(value);
        }
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, by_value)| by_value.is_empty())
    }

    fn has(&self, key: &Text, value: &Text) -> bool {
        self.0
            .iter()
            .any(|(known, by_value)| known == key && by_value.contains_key(value))
    }

    /// A key by which the node shares a domain with something counted.
    fn key_around(&self, cluster: &Cluster<'a>, node: NodeId) -> Option<&Text> {
        let mut keys = self.0.iter();
        keys.find(|(key, by_value)| {
            cluster
                .label(node, key)
                .is_some_and(|value| by_value.contains_key(value))
        })
        .map(|(key, _)| key)
    }
}
