//! Label selectors and node selectors as objects have them, refused where the API server would refuse them.

use std::collections::BTreeMap;

use super::{FieldError, join, slim::slim};
use crate::{
    model::{
        self, NodeTerm, Selector, Text, TextSet,
        selector::{Requirement, Test, is_label_key},
    },
    printable::quoted,
};

slim! {
    pub struct LabelSelector {
        #[prost(btree_map = "string, string", tag = "1")]
        match_labels: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "2")]
        match_expressions: Vec<Expression>,
    }

    pub struct NodeSelector {
        #[prost(message, repeated, tag = "1")]
        node_selector_terms: Vec<NodeSelectorTerm>,
    }

    struct NodeSelectorTerm {
        #[prost(message, repeated, tag = "1")]
        match_expressions: Vec<Expression>,
        #[prost(message, repeated, tag = "2")]
        match_fields: Vec<Expression>,
    }

    struct Expression {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, tag = "2")]
        operator: String,
        #[prost(string, repeated, tag = "3")]
        values: Vec<String>,
    }
}

pub fn label_key(path: &str, key: &str) -> Result<Text, FieldError> {
    let refusal = || FieldError::new(path, format_args!("{} is not a valid key", quoted(key)));
    is_label_key(key).then(|| key.into()).ok_or_else(refusal)
}

/// The operators that every sort of selector has.
pub fn set_test(path: &str, operator: &str, values: &[String]) -> Result<Test, FieldError> {
    let set = || values.iter().map(Text::new).collect();
    match (operator, values) {
        ("In" | "NotIn", []) => Err(wrong_count(path, "at least one")),
        ("In", _) => Ok(Test::In(set())),
        ("NotIn", _) => Ok(Test::NotIn(set())),
        ("Exists", []) => Ok(Test::Exists),
        ("DoesNotExist", []) => Ok(Test::DoesNotExist),
        ("Exists" | "DoesNotExist", _) => Err(wrong_count(path, "none")),
        _ => Err(FieldError::new(
            join(path, "operator"),
            format_args!(
                "{} is not an operator here, such as In or Exists",
                quoted(operator)
            ),
        )),
    }
}

fn wrong_count(path: &str, values: &str) -> FieldError {
    FieldError::new(
        join(path, "values"),
        format_args!("this operator takes {values}"),
    )
}

impl LabelSelector {
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.match_labels.keys().chain(
            self.match_expressions
                .iter()
                .map(|expression| &expression.key),
        )
    }

    pub fn to_model(&self, path: &str) -> Result<Selector, FieldError> {
        let mut requirements = Vec::new();
        for (key, value) in &self.match_labels {
            let key = label_key(&join(path, "matchLabels"), key)?;
            requirements.push(Requirement {
                key,
                test: Test::In(TextSet::from_iter([Text::new(value)])),
            });
        }
        for (
            index,
            Expression {
                key,
                operator,
                values,
            },
        ) in self.match_expressions.iter().enumerate()
        {
            let path = format!("{path}.matchExpressions[{index}]");
            requirements.push(Requirement {
                key: label_key(&path, key)?,
                test: set_test(&path, operator, values)?,
            });
        }
        Ok(Selector(requirements))
    }
}

impl NodeSelector {
    pub fn to_model(&self, path: &str) -> Result<model::NodeSelector, FieldError> {
        let path = join(path, "nodeSelectorTerms");
        if self.node_selector_terms.is_empty() {
            return Err(FieldError::new(path, "must have at least one term"));
        }
        let terms = self.node_selector_terms.iter().enumerate();
        let terms = terms
            .filter_map(|(index, term)| term.to_model(&format!("{path}[{index}]")).transpose());
        Ok(model::NodeSelector(terms.collect::<Result<_, _>>()?))
    }
}

impl NodeSelectorTerm {
    /// `None` for a term that is admitted and matches no node: an empty one, or one with a bound that is no number.
    fn to_model(&self, path: &str) -> Result<Option<NodeTerm>, FieldError> {
        let mut term = NodeTerm::default();
        let mut can_match = !self.match_expressions.is_empty() || !self.match_fields.is_empty();
        for (index, expression) in self.match_expressions.iter().enumerate() {
            let path = format!("{path}.matchExpressions[{index}]");
            let key = label_key(&path, &expression.key)?;
            match expression.node_test(&path)? {
                Some(test) => term.labels.0.push(Requirement { key, test }),
                None => can_match = false,
            }
        }
        for (
            index,
            Expression {
                key,
                operator,
                values,
            },
        ) in self.match_fields.iter().enumerate()
        {
            let path = format!("{path}.matchFields[{index}]");
            if key != "metadata.name" || values.len() != 1 {
                return Err(FieldError::new(
                    path,
                    "must be metadata.name, In or NotIn, and one value",
                ));
            }
            term.names.0.push(Requirement {
                key: Text::new(key),
                test: set_test(&path, operator, values)?,
            });
        }
        Ok(can_match.then_some(term))
    }
}

impl Expression {
    fn node_test(&self, path: &str) -> Result<Option<Test>, FieldError> {
        let number = |bound: &String| bound.parse().ok().filter(|bound| *bound >= 0);
        match (&*self.operator, &self.values[..]) {
            ("Gt", [bound]) => Ok(number(bound).map(Test::GreaterThan)),
            ("Lt", [bound]) => Ok(number(bound).map(Test::LessThan)),
            ("Gt" | "Lt", _) => Err(wrong_count(path, "exactly one")),
            (operator, values) => set_test(path, operator, values).map(Some),
        }
    }
}
