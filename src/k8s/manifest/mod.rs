//! From a manifest as a person wrote it to the sets of pods that it would run.
//!
//! An adapter in [`workloads`] finds each [`template`] of its kind, and hands it to the [`reader`] with a count.
//! [`pod`] then reads the spec as the API server would.

mod devices;
mod field;
mod pod;
mod reader;
mod requests;
mod security;
mod spelling;
mod template;
mod unchecked;
mod volumes;
mod workloads;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::requests::requested_quantity;
use self::{field::Field, reader::Reader};
use super::{
    FieldError, join,
    placement::{Placement, one_of},
    pod::PodSpec,
};
use crate::{
    model::{Submission, Text, Workload, selector::is_dns_subdomain},
    printable::quoted,
};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 100_000;
const MAX_ALIAS_EVENTS: usize = 10_000;
const MAX_OBJECTS: usize = 1000;
/// Each of these is checked against every node, or added to every other.
pub const MAX_CONSTRAINTS: usize = 1000;
const MAX_CONSTRAINTS_IN_ALL_SETS: usize = 10_000;

pub fn parse(text: &str) -> Result<Workload, FieldError> {
    let documents = documents(text)?;
    let objects = objects(&documents)?;
    let mut reader = Reader::new(&objects);
    for object in &objects {
        workloads::read(&mut reader, object)?;
    }
    let mut workload = reader.finish()?.ok_or_else(|| no_pods(&objects))?;
    workload.objects = objects.iter().filter_map(kind_and_name).collect();
    check_size(&workload)?;
    Ok(workload)
}

fn no_pods(objects: &[Field<'_>]) -> FieldError {
    let is_unknown =
        |object: &&Field<'_>| object.value["kind"].is_string() && !workloads::runs_no_pods(object);
    match objects.iter().find(is_unknown) {
        Some(object) => FieldError::new(
            workloads::describe(object),
            "it has no pod template, so which pods it runs is not known",
        ),
        None => FieldError::new(
            "containers",
            "none found; expected a Pod, a pod spec, or a workload with a pod template",
        ),
    }
}

/// `None` if it is empty.
pub fn namespace_name(path: &str, name: &str) -> Result<Option<Text>, FieldError> {
    if name.is_empty() || is_dns_subdomain(name) {
        Ok(Text::non_empty(name))
    } else {
        Err(FieldError::new(
            path,
            format_args!("{} is not a namespace's name", quoted(name)),
        ))
    }
}

/// The documents, and the items of those that are lists. Where several may run pods, paths begin with which it is.
fn objects(documents: &[Value]) -> Result<Vec<Field<'_>>, FieldError> {
    let values = documents.iter().flat_map(|document| {
        let items = document["items"].as_array();
        items.map_or(std::slice::from_ref(document), Vec::as_slice)
    });
    let mut objects = values
        .filter(|value| !value.is_null())
        .map(|value| Field {
            value,
            path: String::new(),
        })
        .collect_vec();
    if objects.len() > MAX_OBJECTS {
        return Err(FieldError::new(
            "YAML",
            format_args!("has more than {MAX_OBJECTS} objects"),
        ));
    }
    if objects
        .iter()
        .filter(|object| !workloads::runs_no_pods(object))
        .count()
        > 1
    {
        let names = objects.iter().map(workloads::describe).collect_vec();
        let counts = names.iter().counts();
        for (number, (object, name)) in (1..).zip(objects.iter_mut().zip(&names)) {
            object.path = match counts[name] {
                1 => format!("{name}: "),
                _ => format!("{name} (object {number}): "),
            };
        }
    }
    Ok(objects)
}

fn kind_and_name(object: &Field<'_>) -> Option<(String, String)> {
    Some((
        object.value["kind"].as_str()?.into(),
        object.value["metadata"]["name"].as_str()?.into(),
    ))
}

/// Refuses a workload that would take too long to judge.
pub fn check_size(workload: &Workload) -> Result<(), FieldError> {
    let what = "tolerations, selectors, affinity expressions, host ports, claims and resources";
    let counts = workload.sets.iter().map(|set| constraint_count(&set.pod));
    within_limit(counts.clone().max().unwrap_or(0), what)?;
    if counts.sum::<usize>() > MAX_CONSTRAINTS_IN_ALL_SETS {
        let problem = format!("together they have more than {MAX_CONSTRAINTS_IN_ALL_SETS} {what}");
        return Err(FieldError::new("pod sets", problem));
    }
    Ok(())
}

fn constraint_count(submission: &Submission) -> usize {
    let placement = &submission.placement;
    let node_terms = placement
        .node_affinity
        .iter()
        .flat_map(|selector| &selector.0);
    let pod_selectors = placement
        .pod_terms()
        .flat_map(|term| [&term.selector, &term.namespace_selector]);
    let selectors = pod_selectors
        .chain(
            placement
                .spread
                .iter()
                .map(|constraint| &constraint.selector),
        )
        .flatten();
    let counts = [
        node_terms
            .map(|term| term.labels.0.len() + term.names.0.len())
            .sum(),
        selectors.map(|selector| selector.0.len()).sum(),
        placement.tolerations.len(),
        placement.node_selector.len(),
        submission.host_ports.len(),
        submission.claims.len() + submission.claims_per_copy.len() + submission.device_claims.len(),
        submission
            .containers
            .iter()
            .map(|container| container.resources.requests.iter().count())
            .max()
            .unwrap_or(0),
    ];
    counts.iter().sum()
}

fn within_limit(count: usize, what: &str) -> Result<(), FieldError> {
    let refusal = || {
        FieldError::new(
            "spec",
            format_args!("has more than {MAX_CONSTRAINTS} {what}"),
        )
    };
    (count <= MAX_CONSTRAINTS).then_some(()).ok_or_else(refusal)
}

/// JSON is YAML, so one parser reads both. As in kubectl, `yes` and `no` are booleans.
fn documents(text: &str) -> Result<Vec<Value>, FieldError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES, max_total_scalar_bytes: 4 << 20 },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| match error {
        serde_saphyr::Error::DuplicateMappingKey { key, location } => FieldError::new(
            "YAML",
            format_args!(
                "line {} repeats the key {}",
                location.line(),
                quoted(&key.unwrap_or_default())
            ),
        ),
        error => FieldError::new("YAML", error),
    })
}

fn typed<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().len() {
        0 => FieldError::new(path, error.inner()),
        _ => FieldError::new(join(path, error.path()), error.inner()),
    })
}

/// The entries of the list at `key`, each with its path.
fn entries<'a>(
    object: &'a Value,
    path: &str,
    key: &str,
) -> impl Iterator<Item = (String, &'a Value)> + use<'a> {
    let path = join(path, key);
    let items = object[key].as_array().into_iter().flatten();
    items
        .enumerate()
        .map(move |(index, item)| (format!("{path}[{index}]"), item))
}

#[cfg(test)]
mod tests;
