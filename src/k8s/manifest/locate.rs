//! Finding the one pod spec in a manifest, whatever kind holds it.

use itertools::Itertools;
use serde_json::Value;

use super::{FieldError, join, typed};

/// Two are enough to refuse a manifest, and a few more describe it.
const MAX_TEMPLATES: usize = 100;
/// Far more than any real kind needs. Every message about the pod repeats its path.
const MAX_PATH_BYTES: usize = 200;
const HOLD_NO_SPEC: [&str; 4] = ["metadata", "status", "data", "stringData"];

pub struct Template<'a> {
    pub spec: &'a Value,
    pub path: String,
    /// The kind of the nearest object around the spec that has one.
    pub kind: &'a str,
    /// The objects around the spec, outermost first, each with its path.
    pub parents: Vec<(String, &'a Value)>,
}

impl Template<'_> {
    /// A field of the metadata of the outermost object that has it, with its path.
    pub fn metadata(&self, field: &str) -> Option<(String, &Value)> {
        self.parents.iter().find_map(|(path, parent)| {
            let value = parent["metadata"]
                .get(field)
                .filter(|value| !value.is_null())?;
            Some((join(path, format_args!("metadata.{field}")), value))
        })
    }

    /// Workloads nest, as Jobs do in a JobSet, so their counts multiply.
    pub fn replicas(&self) -> Result<Option<i64>, FieldError> {
        let at_once = |(path, parent): &(String, &Value)| {
            let count = |key| typed::<Option<u32>>(&parent[key], &join(path, key));
            let wanted = count("replicas")?.or(count("parallelism")?);
            let completions = count("completions")?;
            Ok(wanted.map(|wanted| i64::from(wanted.min(completions.unwrap_or(wanted)))))
        };
        self.parents
            .iter()
            .map(at_once)
            .process_results(|counts| counts.flatten().reduce(i64::saturating_mul))
    }
}

pub fn pod_spec(documents: &[Value]) -> Result<Template<'_>, FieldError> {
    let mut found = Vec::new();
    for document in documents {
        search(document, String::new(), &mut Vec::new(), &mut found);
    }
    if found.len() > 1 {
        let mut places = found
            .iter()
            .take(4)
            .map(|template| format!("{} {}", template.kind, template.path));
        let problem = format!(
            "there are {} pod templates ({}); send one at a time",
            found.len(),
            places.join(", ")
        );
        return Err(FieldError::new("containers", problem));
    }
    let none = "none found; expected a Pod, a pod spec, or a workload with a pod template";
    let template = found
        .pop()
        .ok_or_else(|| FieldError::new("containers", none))?;
    if template.spec["containers"]
        .as_array()
        .is_none_or(Vec::is_empty)
    {
        return Err(FieldError::new(
            join(&template.path, "containers"),
            "must be a list of at least one container",
        ));
    }
    Ok(template)
}

fn search<'a>(
    value: &'a Value,
    path: String,
    parents: &mut Vec<(String, &'a Value)>,
    found: &mut Vec<Template<'a>>,
) {
    if found.len() == MAX_TEMPLATES || path.len() > MAX_PATH_BYTES {
        return;
    }
    match value {
        Value::Object(fields) if fields.contains_key("containers") => {
            let kind = parents
                .iter()
                .rev()
                .find_map(|(_, parent)| parent["kind"].as_str())
                .unwrap_or_default();
            found.push(Template {
                spec: value,
                path,
                kind,
                parents: parents.clone(),
            });
        }
        Value::Object(fields) => {
            parents.push((path.clone(), value));
            for (key, inner) in fields
                .iter()
                .filter(|(key, _)| !HOLD_NO_SPEC.contains(&key.as_str()))
            {
                search(inner, join(&path, key), parents, found);
            }
            parents.pop();
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                search(item, format!("{path}[{index}]"), parents, found);
            }
        }
        _ => {}
    }
}
