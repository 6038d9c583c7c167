//! What the API server's admission plugins would do to a pod, from the cluster's own objects.

mod claims;
mod devices;
mod limit_range;
mod namespace;
mod priority;
mod quota;
mod runtime_class;

use internment::ArcIntern;

pub use self::{
    claims::{Claims, WaitingClaim},
    devices::{DeviceNeeds, OpenClaim, Request, Role},
    quota::Allowance,
};
use super::{Obstacle, Question, facts::Facts};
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
}

pub enum Refusal {
    /// The pod is wrong whatever the cluster.
    Invalid(FieldError),
    /// It could run on no node. Its requests are as far as they had been worked out.
    Blocked(Obstacle, Box<Resources>),
}

pub fn admit<'a>(question: &Question, facts: &mut Facts<'a, '_>) -> Result<Candidate<'a>, Refusal> {
    let mut pod = question.submission.clone();
    let outcome = run_plugins(&mut pod, &question.namespace, facts);
    // Only now, since a limit range could have supplied it.
    if let Some(error) = missing_limit(&pod) {
        return Err(Refusal::Invalid(error));
    }
    let requests = requests(&pod);
    let (quota, claims, devices) =
        outcome.map_err(|obstacle| Refusal::Blocked(obstacle, Box::new(requests.clone())))?;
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
    let namespace = question.namespace.clone();
    Ok(Candidate {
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
    })
}

/// In the API server's order.
fn run_plugins<'a>(
    pod: &mut Submission,
    namespace: &Text,
    facts: &mut Facts<'a, '_>,
) -> Result<(Allowance, Claims<'a>, DeviceNeeds<'a>), Obstacle> {
    limit_range::apply(pod, facts).map_err(Obstacle::Admission)?;
    namespace::check(pod, namespace, facts).map_err(Obstacle::Admission)?;
    priority::apply(pod, facts).map_err(Obstacle::Admission)?;
    pod.placement.add_default_tolerations();
    runtime_class::apply(pod, facts).map_err(Obstacle::Admission)?;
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
