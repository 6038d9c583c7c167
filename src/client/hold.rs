//! Turning a hold into pods.

use serde::{Serialize, de::DeserializeOwned, ser::Error};
use serde_json::{Map, Value, json};

use crate::api::{Hold, HoldPlacement};

impl Hold {
    /// One entry for each pod to submit.
    pub fn places(&self) -> impl Iterator<Item = &HoldPlacement> {
        let places = self.placement.iter();
        places.flat_map(|place| (0..place.count).map(move |_| place))
    }

    /// A copy of `pod` that can run only on the node of `place`, and that takes over its share of this hold.
    ///
    /// `pod` is a Pod or a pod template, as any type that serializes as Kubernetes' JSON, such as
    /// `k8s_openapi::api::core::v1::Pod` or `serde_json::Value`. It is an error if it has another shape.
    pub fn pin<P: Serialize + DeserializeOwned>(
        &self,
        pod: &P,
        place: &HoldPlacement,
    ) -> serde_json::Result<P> {
        let mut pod = serde_json::to_value(pod)?;
        self.pin_value(&mut pod, &place.node)
            .ok_or_else(|| Error::custom("this is not a Pod or a pod template"))?;
        serde_json::from_value(pod)
    }

    fn pin_value(&self, pod: &mut Value, node: &str) -> Option<()> {
        mapping(pod, &["metadata", "labels"])?
            .insert("nodeinfo-hold".into(), self.id.as_str().into());
        let spec = pod.get_mut("spec")?;

        // By name, since a node's hostname label can differ from it. Any one term lets a pod on, so each is narrowed.
        let required = mapping(
            spec,
            &[
                "affinity",
                "nodeAffinity",
                "requiredDuringSchedulingIgnoredDuringExecution",
            ],
        )?;
        let terms = list(required, "nodeSelectorTerms")?;
        if terms.is_empty() {
            terms.push(json!({}));
        }
        for term in terms {
            let only_there = json!({ "key": "metadata.name", "operator": "In", "values": [node] });
            list(term.as_object_mut()?, "matchFields")?.push(only_there);
        }

        // A pinned pod sees only its own domain, and so could never count as many as this asks for.
        let constraints = spec
            .get_mut("topologySpreadConstraints")
            .and_then(Value::as_array_mut);
        for constraint in constraints.into_iter().flatten() {
            if constraint["nodeAffinityPolicy"] != "Ignore" {
                constraint.as_object_mut()?.remove("minDomains");
            }
        }
        Some(())
    }
}

/// This and the next make what is missing, and give `None` for a value of another type.
fn mapping<'a>(mut value: &'a mut Value, path: &[&str]) -> Option<&'a mut Map<String, Value>> {
    for key in path {
        value = field(value.as_object_mut()?, key, json!({}));
    }
    value.as_object_mut()
}

fn list<'a>(fields: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Vec<Value>> {
    field(fields, key, json!([])).as_array_mut()
}

fn field<'a>(fields: &'a mut Map<String, Value>, key: &str, empty: Value) -> &'a mut Value {
    let value = fields.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}
