//! A pod template, to which an adapter does what the workload's controller would.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{FieldError, field::Field, requests, spelling};
use crate::model::{ClaimTemplate, PodTerm, Text};

#[derive(Clone, Default)]
pub struct Template {
    pub spec: Map<String, Value>,
    pub spec_path: String,
    pub labels: BTreeMap<String, String>,
    /// How the keys begin of the labels that controllers add with values that cannot be known.
    pub unknown_labels: Vec<&'static str>,
    /// Labels whose values are hashes or uids that no other pod has.
    pub new_labels: Vec<&'static str>,
    /// Labels that are there, but whose values differ within the set.
    pub varying_labels: Vec<&'static str>,
    pub claims_per_copy: Vec<ClaimTemplate>,
    pub priority_label: Option<Text>,
    pub exclusion: Option<PodTerm>,
    pub one_per_node: bool,
}

impl Template {
    /// `pod` has the metadata and the spec.
    pub fn new(pod: &Field<'_>) -> Result<Self, FieldError> {
        let pod = pod.clone().required()?;
        spelling::check_template(&pod)?;
        let mut template = Self::of_spec(&pod.get("spec"))?;
        template.add_labels(&pod.get("metadata").get("labels"))?;
        Ok(template)
    }

    pub fn of_spec(spec: &Field<'_>) -> Result<Self, FieldError> {
        Ok(Self {
            spec: spec.read()?,
            spec_path: spec.path.clone(),
            ..Self::default()
        })
    }

    /// For a pod that the controller makes up. `path` stands for it in messages.
    pub fn of_container(path: String, container: Value) -> Self {
        let mut template = Self {
            spec_path: path,
            ..Self::default()
        };
        template.append("containers", [container]);
        template
    }

    pub fn label(&mut self, key: impl Into<String>, value: &str) {
        self.labels.insert(key.into(), value.into());
    }

    pub fn add_labels(&mut self, labels: &Field<'_>) -> Result<(), FieldError> {
        for (key, value) in labels.read::<BTreeMap<String, Option<String>>>()? {
            self.labels.insert(key, value.unwrap_or_default());
        }
        Ok(())
    }

    /// Sets a field of the spec, if `value` has anything to set it to.
    pub fn replace(&mut self, key: &str, value: &Field<'_>) {
        if value.is_set() {
            self.spec.insert(key.into(), value.value.clone());
        }
    }

    /// Likewise, unless the spec has its own.
    pub fn default_to(&mut self, key: &str, value: &str) {
        let own = self.spec.entry(key).or_insert(Value::Null);
        if own.is_null() || own == "" {
            *own = value.into();
        }
    }

    /// This and the next leave a value of the wrong type alone, to be refused when the spec is read.
    pub fn append(&mut self, list: &str, items: impl IntoIterator<Item = Value>) {
        if let Value::Array(list) = or_insert(&mut self.spec, list, json!([])) {
            list.extend(items);
        }
    }

    pub fn select_nodes(&mut self, labels: &Field<'_>) -> Result<(), FieldError> {
        let labels: BTreeMap<String, String> = labels.read()?;
        if let Value::Object(own) = or_insert(&mut self.spec, "nodeSelector", json!({})) {
            own.extend(labels.into_iter().map(|(key, value)| (key, value.into())));
        }
        Ok(())
    }

    /// The container with this name, or with `None` the first.
    pub fn container(&mut self, name: Option<&str>) -> Option<&mut Map<String, Value>> {
        let containers = self.spec.get_mut("containers")?.as_array_mut()?;
        let mut containers = containers.iter_mut();
        containers
            .find(|container| name.is_none_or(|name| container["name"] == name))?
            .as_object_mut()
    }
}

/// Merges requests and limits into a container, key by key.
pub fn merge_resources(
    container: &mut Map<String, Value>,
    resources: &Field<'_>,
) -> Result<(), FieldError> {
    requests::check(resources)?;
    for side in ["requests", "limits"] {
        if let Value::Object(given) = &resources.value[side]
            && let Some(own) = amounts(container, side)
        {
            own.extend(given.clone());
        }
    }
    Ok(())
}

/// A container's `requests` or `limits`.
pub fn amounts<'c>(
    container: &'c mut Map<String, Value>,
    side: &str,
) -> Option<&'c mut Map<String, Value>> {
    let resources = or_insert(container, "resources", json!({})).as_object_mut()?;
    or_insert(resources, side, json!({})).as_object_mut()
}

fn or_insert<'m>(fields: &'m mut Map<String, Value>, key: &str, empty: Value) -> &'m mut Value {
    let value = fields.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}
