//! From a template to the pod that the API server would be asked to admit.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::{
    FieldError, Placement, PodSpec, devices, entries, field::Field, join, one_of, requests,
    security, spelling, template::Template, typed, unchecked, volumes,
};
use crate::model::{Labels, Submission, Text};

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

/// What a pod takes from the manifest around it.
pub struct Surroundings<'s> {
    pub objects: &'s [Field<'s>],
    pub namespace: Option<Text>,
    /// The index of its set.
    pub set: usize,
}

/// With what it has that is not evaluated.
pub fn read(
    mut template: Template,
    around: Surroundings<'_>,
) -> Result<(Submission, Vec<String>), FieldError> {
    let value = Value::Object(std::mem::take(&mut template.spec));
    let path = &template.spec_path;
    let field = Field {
        value: &value,
        path: path.clone(),
    };
    let mut unchecked = spelling::check_spec(&field)?;
    if value["containers"].as_array().is_none_or(Vec::is_empty) {
        let containers = field.get("containers");
        return Err(containers.error("must be a list of at least one container"));
    }
    let spec: PodSpec = typed(&value, path)?;
    let placement: Placement = typed(&value, path)?;
    spelling::check_placement(&field)?;
    unchecked.extend(unchecked::constraints(&field));
    unchecked.extend(unchecked::labels(&template, &placement));

    let labels = labels(&template, around.set);
    let mut submission = Submission {
        path_prefix: join(path, ""),
        placement: placement.to_model(path, &labels)?,
        labels,
        host_ports: spec.host_ports().collect(),
        claims: volumes::shared_claims(&spec, path)?,
        claims_per_copy: [volumes::ephemeral_claims(&field)?, template.claims_per_copy].concat(),
        device_claims: devices::claims(&field, &around)?,
        namespace: around.namespace,
        one_per_node: template.one_per_node,
        priority_label: template.priority_label,
        exclusion: template.exclusion,
        needs_node_features: unchecked::node_features(&field),
        security: security::departures(&field),
        ..admission_fields(&field)?
    };
    if submission.one_per_node {
        submission
            .placement
            .add_daemon_tolerations(spec.host_network);
    }
    requests::read(&spec, path, &mut submission)?;
    refuse_repeats(&field)?;
    Ok((submission, unchecked))
}

fn labels(template: &Template, set: usize) -> Labels {
    // Parentheses cannot be in a real label's value.
    let new_value = format!("(new {set})");
    let mut labels = template.labels.clone();
    for key in template.new_labels.iter().chain(&template.varying_labels) {
        labels.insert((*key).into(), new_value.clone());
    }
    labels.into_iter().collect()
}

/// The API server allows each host port once, and one spread constraint of each kind for a key.
fn refuse_repeats(spec: &Field<'_>) -> Result<(), FieldError> {
    let Field { value: spec, path } = spec;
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

fn admission_fields(spec: &Field<'_>) -> Result<Submission, FieldError> {
    let fields: AdmissionFields = typed(spec.value, &spec.path)?;
    let path = join(&spec.path, "preemptionPolicy");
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
