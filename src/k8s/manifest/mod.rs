//! From a manifest as a person wrote it to the pod that the API server would be asked to admit.

mod devices;
mod labels;
mod locate;
mod requests;
mod security;
mod spelling;
mod unchecked;
mod volumes;

use itertools::Itertools;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::locate::Template;
pub use self::requests::requested_quantity;
use super::{
    FieldError, join,
    placement::{Placement, one_of},
    pod::PodSpec,
};
use crate::{
    model::{Submission, Text, selector::is_dns_subdomain},
    printable::quoted,
};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 100_000;
const MAX_ALIAS_EVENTS: usize = 10_000;
/// Each of these is checked against every node, or added to every other.
const MAX_CONSTRAINTS: usize = 1000;
const MAX_UNCHECKED: usize = 100;

/// The fields of a pod spec that only admission reads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionFields {
    runtime_class_name: Option<String>,
    priority_class_name: Option<String>,
    priority: Option<i32>,
    preemption_policy: Option<String>,
    active_deadline_seconds: Option<i64>,
}

pub fn parse(text: &str) -> Result<Submission, FieldError> {
    let documents = documents(text)?;
    let template = locate::pod_spec(&documents)?;
    let path = &template.path;
    let mut unchecked = spelling::check(&template)?;
    unchecked.extend(unchecked::constraints(&template));

    let spec: PodSpec = typed(template.spec, path)?;
    let placement: Placement = typed(template.spec, path)?;
    spelling::check_placement(&template)?;
    let labels = labels::of_pods(&template)?;
    unchecked.extend(labels::unknown(&template, &labels, &placement));
    if unchecked.len() > MAX_UNCHECKED {
        let rest = unchecked.split_off(MAX_UNCHECKED);
        unchecked.push(format!("and {} more", rest.len()));
    }
    let mut submission = Submission {
        name: template
            .metadata("name")
            .map(|(_, name)| name.as_str().unwrap_or_default().into())
            .unwrap_or_default(),
        namespace: namespace(&template)?,
        path_prefix: join(path, ""),
        placement: placement.to_model(path, &labels)?,
        labels,
        host_ports: spec.host_ports().collect(),
        claims: volumes::shared_claims(&spec, &template)?,
        claims_per_copy: volumes::claims_per_copy(&template)?,
        device_claims: devices::claims(&template, &documents)?,
        replicas: template.replicas()?,
        one_per_node: template.kind == "DaemonSet",
        companions: documents
            .iter()
            .flat_map(objects)
            .filter_map(kind_and_name)
            .collect(),
        needs_node_features: unchecked::node_features(&template),
        security: security::departures(&template),
        unchecked,
        ..admission_fields(&template)?
    };
    if submission.one_per_node {
        submission
            .placement
            .add_daemon_tolerations(spec.host_network);
    }
    requests::read(&spec, path, &mut submission)?;
    check_size(&submission)?;
    refuse_repeats(&template)?;
    Ok(submission)
}

/// The API server allows each host port once, and one spread constraint of each kind for a key.
fn refuse_repeats(template: &Template<'_>) -> Result<(), FieldError> {
    let Template { spec, path, .. } = template;
    let ports = entries(spec, path, "containers")
        .flat_map(|(path, container)| entries(container, &path, "ports"))
        .filter(|(_, port)| port["hostPort"].as_i64() > Some(0));
    let repeated_ports = ports.duplicates_by(|(_, port)| {
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        (
            &port["hostPort"],
            protocol,
            port["hostIP"].as_str().unwrap_or_default(),
        )
    });
    let repeated_constraints =
        entries(spec, path, "topologySpreadConstraints").duplicates_by(|(_, constraint)| {
            (&constraint["topologyKey"], &constraint["whenUnsatisfiable"])
        });
    match repeated_ports.chain(repeated_constraints).next() {
        Some((path, _)) => Err(FieldError::new(path, "repeats an earlier one")),
        None => Ok(()),
    }
}

fn admission_fields(template: &Template<'_>) -> Result<Submission, FieldError> {
    let fields: AdmissionFields = typed(template.spec, &template.path)?;
    let path = join(&template.path, "preemptionPolicy");
    let policy = fields
        .preemption_policy
        .as_ref()
        .map(|policy| one_of(&path, policy, &["PreemptLowerPriority", "Never"]));
    Ok(Submission {
        runtime_class: fields
            .runtime_class_name
            .as_deref()
            .and_then(Text::non_empty),
        priority_class: fields
            .priority_class_name
            .as_deref()
            .and_then(Text::non_empty),
        priority: fields.priority,
        may_preempt: policy.transpose()?.map(|policy| policy != "Never"),
        has_deadline: fields.active_deadline_seconds.is_some(),
        ..Submission::default()
    })
}

fn namespace(template: &Template<'_>) -> Result<Option<Text>, FieldError> {
    match template.metadata("namespace") {
        Some((path, value)) => namespace_name(&path, &typed::<String>(value, &path)?),
        None => Ok(None),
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

/// The document itself, or the items of a list.
fn objects(document: &Value) -> &[Value] {
    document["items"]
        .as_array()
        .map_or(std::slice::from_ref(document), Vec::as_slice)
}

fn kind_and_name(object: &Value) -> Option<(String, String)> {
    Some((
        object["kind"].as_str()?.into(),
        object["metadata"]["name"].as_str()?.into(),
    ))
}

/// Refuses a pod that would take too long to judge.
pub fn check_size(submission: &Submission) -> Result<(), FieldError> {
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
    within_limit(
        counts.iter().sum(),
        "tolerations, selectors, affinity expressions, host ports, claims and resources",
    )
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
