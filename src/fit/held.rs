//! Between a fit and a hold: the sets that a hold keeps of an answer, and checking their places again.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    Abandoned, Admitted, Answer, Question,
    admission::{Candidate, Role},
    answer::SetAnswer,
    cluster::Cluster,
    facts::Facts,
    together::{self, Plan},
};
use crate::{
    context::{Freshness, Snapshot},
    k8s::{FieldError, is_stored_alike},
    model::{
        PodSet,
        devices::ClaimSpec,
        hold::{AwaitedClaim, HeldSet, Hold},
    },
};

/// As [`super::check`], with the sets to hold if all of the pods have a place.
pub fn plan_hold<'a>(
    snapshot: &'a Snapshot,
    freshness: &Freshness,
    question: &Question,
    shuffle: Option<u64>,
) -> Result<(Answer<'a>, Option<Vec<HeldSet>>), FieldError> {
    let cluster = Cluster::new(snapshot, question.abandoned.clone(), shuffle);
    let (answer, candidates) = super::check_on(&cluster, freshness, question)?;
    let has_room = !candidates.is_empty() && !answer.sets.iter().any(SetAnswer::is_short);
    let parts = itertools::izip!(&question.workload.sets, &candidates, &answer.sets);
    let sets = has_room.then(|| {
        parts
            .map(|(set, candidate, answer)| held_set(&set.name, candidate, answer))
            .collect()
    });
    Ok((answer, sets))
}

/// What becomes of a question's pods when they are pinned to a hold's places.
#[derive(Clone, Copy, PartialEq)]
pub enum Recheck {
    WouldBind,
    WouldNotBind,
    NotAdmitted,
}

/// With it comes the answer for a caller who is given the hold, or for one whose pods are not admitted.
///
/// It is `None` if the pods are not those that are held.
pub fn check_held<'a>(
    snapshot: &'a Snapshot,
    freshness: &Freshness,
    question: &Question,
    hold: &Hold,
) -> Result<Option<(Recheck, Answer<'a>)>, FieldError> {
    // It is never cut short, since finding no room would withdraw the hold.
    let cluster = Cluster::new(snapshot, Abandoned::default(), None);
    let mut facts = Facts::new(snapshot, freshness, question);
    let Admitted {
        mut candidates,
        arrivals,
    } = match Admitted::new(&cluster, question, &mut facts)? {
        Ok(admitted) => admitted,
        Err(mut refusal) => {
            refusal.conclude(facts.into_unchecked());
            return Ok(Some((Recheck::NotAdmitted, refusal)));
        }
    };
    let sets = &question.workload.sets;
    let held = hold.sets();
    let is_held = |(set, candidate, held): (&PodSet, &Candidate<'_>, &Arc<HeldSet>)| {
        set.count.is_none_or(|count| count.max(1) == held.count())
            && is_stored_alike(&unplaced_set(&set.name, candidate), held, &hold.id)
    };
    if sets.len() != held.len() || !itertools::izip!(sets, &candidates, held).all(is_held) {
        return Ok(None);
    }
    for candidate in &mut candidates {
        // A pinned pod's spread sees only its own node, unless it ignores node affinity.
        candidate
            .placement
            .spread
            .retain(|constraint| !constraint.honors_node_affinity);
    }
    let places = |set: &Arc<HeldSet>| {
        let places = set.placement.iter();
        places
            .filter_map(|(node, count)| Some((cluster.id_of(node)?, *count)))
            .collect_vec()
    };
    let places = held.iter().map(places).collect_vec();
    let nodes = places
        .iter()
        .flatten()
        .map(|(node, _)| *node)
        .sorted_unstable()
        .dedup()
        .collect_vec();
    let plan = Plan::new(
        &cluster,
        &question.workload,
        &candidates,
        &arrivals,
        &nodes,
        &mut facts,
    );
    let mut answer = together::pinned::answer(&plan, &places);
    answer.unchecked = facts.into_unchecked();
    let recheck = if answer.replicas == hold.pod_count() {
        Recheck::WouldBind
    } else {
        Recheck::WouldNotBind
    };
    answer.conclude_as_held();
    Ok(Some((recheck, answer)))
}

fn held_set(name: &str, candidate: &Candidate<'_>, answer: &SetAnswer<'_>) -> HeldSet {
    let places = answer.placement.iter();
    HeldSet {
        placement: places
            .map(|(entry, count)| (entry.node().name.clone(), *count))
            .collect(),
        ..unplaced_set(name, candidate)
    }
}

fn unplaced_set(name: &str, candidate: &Candidate<'_>) -> HeldSet {
    // A claim that stands in for a plain request is worked out again from that request.
    let claims = candidate
        .devices
        .claims
        .iter()
        .filter(|claim| !matches!(claim.role, Role::Extended(_)));
    let claims = claims.map(|claim| {
        let specs = claim
            .requests
            .iter()
            .map(|choices| choices.iter().map(|each| each.spec.clone()).collect());
        AwaitedClaim {
            spec: ClaimSpec {
                requests: specs.collect(),
                constraints: claim.constraints.clone(),
            },
            is_shared: claim.role == Role::Shared,
        }
    });
    HeldSet {
        name: name.into(),
        pod: Arc::new(candidate.pod.clone()),
        device_claims: claims.collect(),
        new_volumes: candidate.claims.drivers_per_copy().cloned().collect(),
        quota_costs: candidate.quota.costs(),
        placement: Vec::new(),
    }
}
