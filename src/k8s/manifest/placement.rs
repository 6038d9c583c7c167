//! The parts of a pod spec that only a candidate needs: tolerations, the node selector and node affinity.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{FieldError, join};
use crate::{
    k8s::slim::nullable,
    model::{
        self, AffinityTerm, Candidate, Effect, Selector, Text,
        selector::{Requirement, Test, is_label_key},
    },
    printable::quoted,
};

const TERMS: &str =
    "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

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
    node: RequiredAndPreferred<NodeSelector>,
    #[serde(rename = "podAffinity")]
    _pod: Option<RequiredAndPreferred<IgnoredAny>>,
    #[serde(rename = "podAntiAffinity")]
    _pod_anti: Option<RequiredAndPreferred<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RequiredAndPreferred<T> {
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
        let tolerations = tolerations
            .map(|(at, each)| each.to_model(&join(path, format_args!("tolerations[{at}]"))));
        let label = |(key, value): (&String, &Option<String>)| {
            Ok((
                label_key(&join(path, "nodeSelector"), key)?,
                Text::new(value.as_deref().unwrap_or("")),
            ))
        };
        let required = self.affinity.node.required.as_ref();
        Ok(Candidate {
            tolerations: tolerations.collect::<Result<_, _>>()?,
            node_selector: self
                .node_selector
                .iter()
                .map(label)
                .collect::<Result<_, _>>()?,
            affinity: required
                .map(|selector| selector.to_model(&join(path, TERMS)))
                .transpose()?,
            ..Candidate::default()
        })
    }
}

impl Toleration {
    fn to_model(&self, path: &str) -> Result<model::Toleration, FieldError> {
        let [key, operator, value, effect] = [&self.key, &self.operator, &self.value, &self.effect]
            .map(|text| text.as_deref().unwrap_or(""));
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
        return Err(FieldError::new(
            join(path, "operator"),
            "must be Exists when the key is empty",
        ));
    }
    if exists && !value.is_empty() {
        return Err(FieldError::new(
            join(path, "value"),
            "must be empty when the operator is Exists",
        ));
    }
    Ok(model::Toleration {
        key: Text::non_empty(key),
        value: (!exists).then(|| value.into()),
        effect,
    })
}

pub fn label_key(path: &str, key: &str) -> Result<Text, FieldError> {
    let refusal = || FieldError::new(path, format_args!("{} is not a valid key", quoted(key)));
    is_label_key(key).then(|| key.into()).ok_or_else(refusal)
}

impl NodeSelector {
    fn to_model(&self, path: &str) -> Result<Vec<AffinityTerm>, FieldError> {
        if self.node_selector_terms.is_empty() {
            return Err(FieldError::new(path, "must have at least one term"));
        }
        let terms = self.node_selector_terms.iter().enumerate();
        terms
            .filter_map(|(at, term)| term.to_model(&format!("{path}[{at}]")).transpose())
            .collect()
    }
}

impl Term {
    /// `None` for a term that is admitted and matches no node: an empty one, or one with a bound that is no number.
    fn to_model(&self, path: &str) -> Result<Option<AffinityTerm>, FieldError> {
        let labels = self
            .match_expressions
            .iter()
            .enumerate()
            .map(|(at, expression)| {
                let path = format!("{path}.matchExpressions[{at}]");
                let key = label_key(&path, &expression.key)?;
                Ok(expression
                    .test(&path)?
                    .map(|test| Requirement { key, test }))
            });
        let names = self
            .match_fields
            .iter()
            .enumerate()
            .map(|(at, expression)| {
                let path = format!("{path}.matchFields[{at}]");
                if !matches!(
                    (&expression.operator, expression.values.len()),
                    (Operator::In | Operator::NotIn, 1)
                ) {
                    return Err(FieldError::new(path, "must be In or NotIn, with one value"));
                }
                Ok(expression.test(&path)?.map(|test| Requirement {
                    key: Text::default(),
                    test,
                }))
            });
        let labels: Option<Vec<_>> = labels.collect::<Result<_, FieldError>>()?;
        let term = labels.zip(names.collect::<Result<_, _>>()?);
        let term = term.map(|(labels, names)| AffinityTerm {
            labels: Selector(labels),
            names: Selector(names),
        });
        Ok(term.filter(|term| !term.labels.is_empty() || !term.names.is_empty()))
    }
}

impl<Key> Expression<Key> {
    fn test(&self, path: &str) -> Result<Option<Test>, FieldError> {
        let set = || self.values.iter().map(Text::new).collect();
        let number = |bound: &String| bound.parse().ok().filter(|bound| *bound >= 0);
        let needs = |values| {
            Err(FieldError::new(
                join(path, "values"),
                format_args!("this operator takes {values}"),
            ))
        };
        match (&self.operator, &self.values[..]) {
            (Operator::In | Operator::NotIn, []) => needs("at least one"),
            (Operator::In, _) => Ok(Some(Test::In(set()))),
            (Operator::NotIn, _) => Ok(Some(Test::NotIn(set()))),
            (Operator::Exists, []) => Ok(Some(Test::Exists)),
            (Operator::DoesNotExist, []) => Ok(Some(Test::DoesNotExist)),
            (Operator::Exists | Operator::DoesNotExist, _) => needs("none"),
            (Operator::Gt, [bound]) => Ok(number(bound).map(Test::GreaterThan)),
            (Operator::Lt, [bound]) => Ok(number(bound).map(Test::LessThan)),
            (Operator::Gt | Operator::Lt, _) => needs("exactly one"),
        }
    }
}
