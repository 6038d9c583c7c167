//! The LimitRanger plugin.

use itertools::Itertools;

use crate::{
    fit::facts::Facts,
    model::{
        Requirements, ResourceList, Submission,
        policy::{Bounds, LimitRange},
    },
    printable::quoted,
};

pub fn apply(pod: &mut Submission, facts: &mut Facts<'_, '_>) -> Result<(), String> {
    let ranges = facts.in_namespace::<LimitRange>();
    if ranges.is_empty() {
        return Ok(());
    }
    for container in &mut pod.containers {
        let Requirements { requests, limits } = &mut container.resources;
        fill(
            requests,
            ranges.iter().map(|(_, range)| &range.default_requests),
            facts,
        );
        fill(
            limits,
            ranges.iter().map(|(_, range)| &range.default_limits),
            facts,
        );
    }
    if let Some((path, problem)) = pod.contradiction() {
        return Err(format!("with the LimitRange's defaults, {path} {problem}"));
    }
    let totals = pod.totals();
    for (key, range) in ranges {
        let of_containers = range
            .for_containers
            .iter()
            .cartesian_product(&pod.containers);
        let of_containers =
            of_containers.map(|(bounds, container)| ("container", bounds, &container.resources));
        let of_pod = range.for_pods.iter().map(|bounds| ("pod", bounds, &totals));
        for (whose, bounds, resources) in of_containers.chain(of_pod) {
            if let Some(breach) = breach(bounds, resources) {
                return Err(format!(
                    "LimitRange {} wants a {whose}'s {breach}",
                    quoted(&key.name)
                ));
            }
        }
        if range.bounds_claims && !pod.claims_per_copy.is_empty() {
            facts.note(format!(
                "LimitRange {}: the size of new volume claims",
                quoted(&key.name)
            ));
        }
    }
    Ok(())
}

fn fill<'a>(
    given: &mut ResourceList,
    defaults: impl Iterator<Item = &'a ResourceList>,
    facts: &mut Facts<'_, '_>,
) {
    let own = given.clone();
    for defaults in defaults {
        for (name, amount) in defaults.iter().filter(|(name, _)| own.get(name).is_none()) {
            if given.get(name).is_some_and(|earlier| earlier != amount) {
                facts.note(format!(
                    "the default for {name}: two LimitRanges differ, and either may win"
                ));
            }
        }
        given.fill_from(defaults);
    }
}

/// What the bounds want, if the resources do not give it.
fn breach(bounds: &Bounds, Requirements { requests, limits }: &Requirements) -> Option<String> {
    for (name, min) in bounds.min.iter() {
        if requests.get(name) < Some(min) || limits.get(name).is_some_and(|limit| limit < min) {
            return Some(format!("{name} request to be at least {min}"));
        }
    }
    for (name, max) in bounds.max.iter() {
        if limits.get(name).is_none_or(|limit| limit > max) || requests.get(name) > Some(max) {
            return Some(format!("{name} limit to be set, and at most {max}"));
        }
    }
    for (name, ratio) in bounds.max_limit_to_request.iter() {
        let [request, limit] =
            [requests, limits].map(|list| list.get(name).unwrap_or_default().millis);
        if request == 0 || limit == 0 || limit * 1000 > request.saturating_mul(ratio.millis) {
            return Some(format!(
                "{name} limit to be set, and at most {ratio} times its request"
            ));
        }
    }
    None
}
