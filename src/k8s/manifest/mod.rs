//! From a manifest as a person wrote it to the pod that kube-scheduler would see.

mod locate;
mod placement;
mod requests;
mod spelling;
mod unchecked;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{
    placement::{label_key, toleration},
    requests::requested_quantity,
};
use super::{FieldError, pod::PodSpec};
use crate::model::{Candidate, Text};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 100_000;
const MAX_ALIAS_EVENTS: usize = 10_000;
/// Each of these is checked against every node, or added to every other.
const MAX_CONSTRAINTS: usize = 1000;
const MAX_UNCHECKED: usize = 100;

pub fn parse(text: &str) -> Result<Candidate, FieldError> {
    let documents = documents(text)?;
    let template = locate::pod_spec(&documents)?;
    let path = &template.path;
    let mut unchecked = spelling::check(&template)?;
    unchecked.extend(unchecked::constraints(&template));
    if unchecked.len() > MAX_UNCHECKED {
        let rest = unchecked.split_off(MAX_UNCHECKED);
        unchecked.push(format!("and {} more", rest.len()));
    }

    let spec: PodSpec = typed(template.spec, path)?;
    let mut candidate = Candidate {
        node_name: Text::non_empty(&spec.node_name),
        host_ports: spec.host_ports().collect(),
        replicas: template.replicas()?,
        unchecked,
        ..typed::<placement::Placement>(template.spec, path)?.to_candidate(path)?
    };
    if template.kind == "DaemonSet" {
        candidate.run_as_daemon(spec.host_network);
    }
    let containers = spec
        .init_containers
        .iter()
        .chain(&spec.containers)
        .map(|container| &container.resources);
    let sizes = containers
        .chain([&spec.resources])
        .map(|each| 1 + each.requests.len() + each.limits.len());
    within_limit(
        sizes.sum::<usize>() + spec.overhead.len(),
        "containers, requests and limits",
    )?;
    candidate.requests = requests::after_defaulting(spec, path)?;
    admit(candidate)
}

/// Checks a candidate's size and gives it the API server's default tolerations.
pub fn admit(mut candidate: Candidate) -> Result<Candidate, FieldError> {
    let terms = candidate
        .affinity
        .iter()
        .flatten()
        .map(|term| term.labels.0.len() + term.names.0.len());
    let others = [
        candidate.tolerations.len(),
        candidate.node_selector.len(),
        candidate.host_ports.len(),
    ];
    let count = terms.chain(others).sum::<usize>() + candidate.requests.extended().len();
    within_limit(
        count,
        "tolerations, selectors, affinity expressions, host ports and resources",
    )?;
    candidate.add_default_tolerations();
    Ok(candidate)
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

/// JSON is YAML, so one parser reads both.
fn documents(text: &str) -> Result<Vec<Value>, FieldError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES, max_total_scalar_bytes: 4 << 20 },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| FieldError::new("YAML", error))
}

fn typed<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().len() {
        0 => FieldError::new(path, error.inner()),
        _ => FieldError::new(join(path, error.path()), error.inner()),
    })
}

fn join(path: &str, field: impl std::fmt::Display) -> String {
    if path.is_empty() {
        field.to_string()
    } else {
        format!("{path}.{field}")
    }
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
