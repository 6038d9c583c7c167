//! What the API server's admission plugins would do to a pod, from the cluster's own objects.

mod between_sets;
mod claims;
mod devices;
mod exclusion;
mod limit_range;
mod namespace;
mod priority;
mod quota;
mod runtime_class;

use internment::ArcIntern;

pub use self::{
    between_sets::name_shared_claims,
    claims::{Claims, WaitingClaim},
    devices::{DeviceNeeds, OpenClaim, Request, Role, devices_of},
    quota::{Allowance, QuotaLine},
};
use super::{
    Obstacle, Question,
    cluster::{Cluster, NodeId},
    facts::Facts,
};
use crate::{
    k8s::FieldError,
    kinds::Kind,
    model::{
        KubeVersion, ObjectKey, Placement, Pod, PodIdentity, PodTerm, ResourceName, Resources,
        Submission, Text, accounting,
    },
};

/// Each is counted over the whole cluster.
const MAX_POD_SELECTORS: usize = 32;

/// The pod as kube-scheduler would see it, less whatever cannot be checked.
pub struct Candidate<'a> {
    /// What each copy is to the pods that are placed after it.
    pub pod: Pod,
    /// The requests that nodes have to cover.
    pub needs: Vec<(ResourceName, i128)>,
    pub placement: Placement,
    pub claims: Claims<'a>,
    pub devices: DeviceNeeds<'a>,
    pub quota: Allowance,
    pub may_preempt: bool,
    pub one_per_node: bool,
    /// The node labels whose values all copies must share.
    pub same_domain: Vec<Text>,
}

/// Why a pod could run on no node.
pub struct Refusal {
    pub obstacle: Obstacle,
    /// As far as they had been worked out.
    pub requests: Box<Resources>,
}

impl Candidate<'_> {
    /// How much of a resource a copy needs of any node itself, which is none if a device claim can stand in for it.
    pub fn need_of_node(&self, resource: &ResourceName) -> i128 {
        let need = self.needs.iter().find(|(name, _)| name == resource);
        need.filter(|_| !self.devices.provides(resource))
            .map_or(0, |(_, amount)| *amount)
    }

    pub fn could_preempt_on(&self, cluster: &Cluster<'_>, nodes: &[NodeId]) -> bool {
        let has_victims =
            |node: &NodeId| cluster.entry(*node).usage.has_pods_below(self.pod.priority);
        self.may_preempt && nodes.iter().any(has_victims)
    }
}

/// Admits the pod of one set. It is an error if the pod is wrong whatever the cluster.
pub fn admit<'a, 'q>(
    question: &'q Question,
    set: usize,
    facts: &mut Facts<'a, 'q>,
) -> Result<Result<Candidate<'a>, Refusal>, FieldError> {
    let workload = &question.workload;
    let namespace = question.namespace_of(&workload.sets[set]);
    facts.namespace = namespace;
    let mut pod = workload.sets[set].pod.clone();
    let outcome = run_plugins(&mut pod, namespace, facts);
    // Only now, since a limit range could have supplied it.
    if let Some(error) = missing_limit(&pod) {
        return Err(error);
    }
    Ok(match outcome {
        Ok(resolved) => Ok(Candidate {
            same_domain: workload.domain_keys(set).cloned().collect(),
            ..candidate(pod, resolved, facts)
        }),
        Err(obstacle) => Err(Refusal {
            obstacle,
            requests: Box::new(requests(&pod)),
        }),
    })
}

/// What the plugins have found in the cluster.
type Resolved<'a> = (Allowance, Claims<'a>, DeviceNeeds<'a>);

fn candidate<'a>(
    mut pod: Submission,
    (quota, claims, devices): Resolved<'a>,
    facts: &mut Facts<'a, '_>,
) -> Candidate<'a> {
    let requests = requests(&pod);
    if facts.snapshot.version >= KubeVersion::V1_36 {
        for path in &pod.needs_node_features {
            facts.note(format!(
                "{path}: only nodes that declare the feature can run it"
            ));
        }
    }
    // A pod that names its node never reaches kube-scheduler.
    let is_scheduled = pod.placement.node_name.is_none();
    if !is_scheduled && !claims.waiting.is_empty() {
        facts.note("nodeName: a claim that waits for its first consumer is bound only through kube-scheduler".into());
    }
    if pod.one_per_node
        && pod
            .placement
            .spread
            .iter()
            .any(|constraint| constraint.honors_node_affinity && constraint.min_domains > 1)
    {
        facts.note("minDomains: each pod of a DaemonSet sees only its own node".into());
    }
    drop_unusable_selectors(&mut pod.placement, facts);
    let namespace = facts.namespace.clone();
    Candidate {
        needs: needs(&requests, facts),
        pod: Pod {
            identity: PodIdentity::new(
                namespace.clone(),
                pod.labels.iter(),
                pod.placement.anti_affinity.clone(),
            ),
            key: ObjectKey {
                namespace,
                name: "".into(),
            },
            priority: pod.priority.unwrap_or(0),
            requests: ArcIntern::new(requests),
            host_ports: pod.host_ports.into(),
            claims: claims
                .shared
                .iter()
                .map(|(name, _)| (**name).into())
                .collect(),
            ..Pod::default()
        },
        placement: pod.placement,
        claims,
        devices,
        quota,
        may_preempt: is_scheduled && pod.may_preempt.unwrap_or(true),
        one_per_node: pod.one_per_node,
        same_domain: Vec::new(),
    }
}

/// In the API server's order.
fn run_plugins<'a>(
    pod: &mut Submission,
    namespace: &Text,
    facts: &mut Facts<'a, '_>,
) -> Result<Resolved<'a>, Obstacle> {
    limit_range::apply(pod, facts).map_err(Obstacle::Admission)?;
    namespace::check(pod, namespace, facts).map_err(Obstacle::Admission)?;
    priority::apply(pod, facts).map_err(Obstacle::Admission)?;
    pod.placement.add_default_tolerations();
    runtime_class::apply(pod, facts).map_err(Obstacle::Admission)?;
    exclusion::apply(pod);
    let quota = quota::allowance(pod, facts).map_err(Obstacle::Admission)?;
    let claims = claims::resolve(pod, namespace, facts).map_err(Obstacle::VolumeClaim)?;
    let devices = devices::resolve(pod, namespace, facts).map_err(Obstacle::DeviceClaim)?;
    Ok((quota, claims, devices))
}

fn missing_limit(pod: &Submission) -> Option<FieldError> {
    pod.containers.iter().find_map(|container| {
        let name = container.resources.missing_limit()?;
        Some(FieldError::new(
            format_args!("{}.resources.limits.{name}", container.path),
            "must be set, and equal the request",
        ))
    })
}

fn requests(pod: &Submission) -> Resources {
    accounting::requests(
        &pod.demand(|each| &each.requests),
        &pod.overhead,
        KubeVersion::default(),
    )
}

/// Leaves out what running pods have and no node lists, which a scheduler extender must be handing out.
fn needs(requests: &Resources, facts: &mut Facts<'_, '_>) -> Vec<(ResourceName, i128)> {
    let totals = facts.snapshot.totals.all();
    let is_from_extender = |name: &ResourceName| {
        name.is_device() && totals.capacity.get(name) == 0 && totals.requested.get(name) > 0
    };
    let (unlisted, listed): (Vec<_>, _) = requests
        .iter()
        .partition(|(name, _)| is_from_extender(name));
    for (name, _) in unlisted {
        facts.note(format!(
            "{name}: running pods have it and no node lists it, so an extender may provide it"
        ));
    }
    listed
}

/// A selector would tell its owner where other people's pods run, so it counts only where they could look anyway.
fn drop_unusable_selectors(placement: &mut Placement, facts: &mut Facts<'_, '_>) {
    let is_too_many = placement.pod_terms().count() + placement.spread.len() > MAX_POD_SELECTORS;
    if is_too_many {
        facts.note(format!(
            "pod affinity and spread: there are more than {MAX_POD_SELECTORS} terms and constraints"
        ));
    }
    let mut is_usable = |what: &str, term: &PodTerm| {
        let selects_by_label = term
            .namespace_selector
            .as_ref()
            .is_some_and(|selector| !selector.is_empty());
        !is_too_many
            && facts.may_use_term(what, term)
            && (!selects_by_label || facts.knows_named(Kind::Namespace))
    };
    // One pod has to match all of these terms, so they stand or fall together.
    if !placement
        .affinity
        .iter()
        .all(|term| is_usable("pod affinity", term))
    {
        placement.affinity.clear();
    }
    placement
        .anti_affinity
        .retain(|term| is_usable("pod anti-affinity", term));
    placement
        .spread
        .retain(|_| !is_too_many && facts.may_use_own("topology spread"));
}
