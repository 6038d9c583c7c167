//! The parts of a pod spec that only a candidate needs: tolerations, the node selector and node affinity.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{FieldError, join};
use crate::{
    k8s::meta::nullable,
    model::{
        self, AffinityTerm, Candidate, Effect, Selector, Text, quoted,
        selector::{Requirement, Test},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    #[serde(deserialize_with = "nullable")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "nullable")]
    node_selector: BTreeMap<String, Option<String>>,
    #[serde(deserialize_with = "nullable")]
    affinity: Affinity,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Toleration {
    key: Option<String>,
    operator: Option<String>,
    value: Option<String>,
    effect: Option<String>,
    #[serde(rename = "tolerationSeconds")]
    _seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Affinity {
    #[serde(rename = "nodeAffinity", deserialize_with = "nullable")]
    node: Terms<NodeSelector>,
    #[serde(rename = "podAffinity")]
    _pod: Option<Terms<IgnoredAny>>,
    #[serde(rename = "podAntiAffinity")]
    _pod_anti: Option<Terms<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Terms<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<T>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    _preferred: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Term {
    #[serde(deserialize_with = "nullable")]
    match_expressions: Vec<Expression<String>>,
    #[serde(deserialize_with = "nullable")]
    match_fields: Vec<Expression<NodeField>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression<Key> {
    key: Key,
    operator: Operator,
    #[serde(default, deserialize_with = "nullable")]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum NodeField {
    #[serde(rename = "metadata.name")]
    Name,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Placement {
    pub fn to_candidate(&self, path: &str) -> Result<Candidate, FieldError> {
        let tolerations = self.tolerations.iter().enumerate();
        let tolerations =
            tolerations.map(|(at, each)| each.to_model(&join(path, format_args!("tolerations[{at}]"))));
        let label =
            |(key, value): (_, &Option<String>)| (Text::new(key), Text::new(value.as_deref().unwrap_or("")));
        let terms = self.affinity.node.required.as_ref().map(|selector| &selector.node_selector_terms);
        Ok(Candidate {
            tolerations: tolerations.collect::<Result<_, _>>()?,
            node_selector: self.node_selector.iter().map(label).collect(),
            affinity: terms.map(|terms| terms.iter().filter_map(Term::to_model).collect()),
            ..Candidate::default()
        })
    }
}

impl Toleration {
    fn to_model(&self, path: &str) -> Result<model::Toleration, FieldError> {
        let [key, operator, value, effect] =
            [&self.key, &self.operator, &self.value, &self.effect].map(|text| text.as_deref().unwrap_or(""));
        if !matches!(operator, "" | "Equal" | "Exists") {
            let problem = format!("{} is not Equal or Exists", quoted(operator));
            return Err(FieldError::new(join(path, "operator"), problem));
        }
        let effect = (!effect.is_empty()).then(|| effect.parse()).transpose();
        let effect = effect.map_err(|error| FieldError::new(join(path, "effect"), error))?;
        toleration(path, key, operator == "Exists", value, effect)
    }
}

/// The toleration at `path`, if the API server would take it.
pub fn toleration(
    path: &str,
    key: &str,
    exists: bool,
    value: &str,
    effect: Option<Effect>,
) -> Result<model::Toleration, FieldError> {
    if key.is_empty() && !exists {
        return Err(FieldError::new(join(path, "operator"), "must be Exists when the key is empty"));
    }
    if exists && !value.is_empty() {
        return Err(FieldError::new(join(path, "value"), "must be empty when the operator is Exists"));
    }
    Ok(model::Toleration { key: Text::non_empty(key), value: (!exists).then(|| value.into()), effect })
}

impl Term {
    /// `None` for a term that kube-scheduler matches to no node: an empty one, or one that it cannot parse.
    fn to_model(&self) -> Option<AffinityTerm> {
        let labels = self.match_expressions.iter().map(|expression| expression.requirement(&expression.key));
        let names = self.match_fields.iter().map(|expression| expression.requirement("metadata.name"));
        let [labels, names] = [labels.collect::<Option<_>>()?, names.collect::<Option<_>>()?].map(Selector);
        (!labels.is_empty() || !names.is_empty()).then_some(AffinityTerm { labels, names })
    }
}

impl<Key> Expression<Key> {
    fn requirement(&self, key: &str) -> Option<Requirement> {
        let set = || self.values.iter().map(Text::new).collect();
        let test = match (&self.operator, &self.values[..]) {
            (Operator::In, [_, ..]) => Test::In(set()),
            (Operator::NotIn, [_, ..]) => Test::NotIn(set()),
            (Operator::Exists, []) => Test::Exists,
            (Operator::DoesNotExist, []) => Test::DoesNotExist,
            (Operator::Gt, [bound]) => Test::GreaterThan(bound.parse().ok().filter(|bound| *bound >= 0)?),
            (Operator::Lt, [bound]) => Test::LessThan(bound.parse().ok().filter(|bound| *bound >= 0)?),
            _ => return None,
        };
        Some(Requirement { key: key.into(), test })
    }
}
