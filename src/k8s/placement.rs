//! The parts of a pod spec that say where it may run, refused where the API server would refuse them.

use std::collections::BTreeMap;

use super::{
    FieldError, join,
    meta::Opaque,
    selectors::{LabelSelector, NodeSelector, label_key},
    slim::slim,
};
use crate::{
    model::{
        self, Effect, Labels, PodTerm, Selector, Text, TextSet,
        selector::{Requirement, Test},
    },
    printable::quoted,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

slim! {
    /// Another view of a pod spec. Of a bound pod's, only the anti-affinity is kept.
    pub struct Placement {
        #[prost(btree_map = "string, string", tag = "7")]
        pub node_selector: BTreeMap<String, String>,
        #[prost(string, tag = "10")]
        pub node_name: String,
        #[prost(message, required, tag = "18")]
        pub affinity: Affinity,
        #[prost(message, repeated, tag = "22")]
        pub tolerations: Vec<Toleration>,
        #[prost(message, repeated, tag = "33")]
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        #[prost(message, optional, tag = "36")]
        pub os: Option<OperatingSystem>,
    }

    pub struct OperatingSystem {
        #[prost(string, tag = "1")]
        name: String,
    }

    pub struct Toleration {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, tag = "2")]
        operator: String,
        #[prost(string, tag = "3")]
        value: String,
        #[prost(string, tag = "4")]
        effect: String,
        #[prost(int64, optional, tag = "5")]
        toleration_seconds: Option<i64>,
    }

    pub struct Affinity {
        #[prost(message, required, tag = "1")]
        node_affinity: NodeAffinity,
        #[prost(message, required, tag = "2")]
        pod_affinity: PodAffinity,
        #[prost(message, required, tag = "3")]
        pub pod_anti_affinity: PodAffinity,
    }

    struct NodeAffinity {
        #[prost(message, optional, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<Opaque>,
    }

    pub struct PodAffinity {
        #[prost(message, repeated, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodAffinityTerm>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<WeightedTerm>,
    }

    struct WeightedTerm {
        #[prost(message, required, tag = "2")]
        pod_affinity_term: PodAffinityTerm,
    }

    pub struct PodAffinityTerm {
        #[prost(message, optional, tag = "1")]
        label_selector: Option<LabelSelector>,
        #[prost(string, repeated, tag = "2")]
        namespaces: Vec<String>,
        #[prost(string, tag = "3")]
        topology_key: String,
        #[prost(message, optional, tag = "4")]
        namespace_selector: Option<LabelSelector>,
        #[prost(string, repeated, tag = "5")]
        match_label_keys: Vec<String>,
        #[prost(string, repeated, tag = "6")]
        mismatch_label_keys: Vec<String>,
    }

    pub struct SpreadConstraint {
        #[prost(int32, tag = "1")]
        max_skew: i32,
        #[prost(string, tag = "2")]
        topology_key: String,
        #[prost(string, tag = "3")]
        when_unsatisfiable: String,
        #[prost(message, optional, tag = "4")]
        label_selector: Option<LabelSelector>,
        #[prost(int32, optional, tag = "5")]
        min_domains: Option<i32>,
        #[prost(string, optional, tag = "6")]
        node_affinity_policy: Option<String>,
        #[prost(string, optional, tag = "7")]
        node_taints_policy: Option<String>,
        #[prost(string, repeated, tag = "8")]
        match_label_keys: Vec<String>,
    }
}

impl Placement {
    /// For a new pod with `labels`, which the API server merges into the selectors that ask for them.
    pub fn to_model(&self, path: &str, labels: &Labels) -> Result<model::Placement, FieldError> {
        let Affinity {
            node_affinity,
            pod_affinity,
            pod_anti_affinity,
        } = &self.affinity;
        let required = |name: &str| join(path, format_args!("affinity.{name}.{REQUIRED}"));
        let terms = |name, affinity: &PodAffinity| {
            each(&required(name), &affinity.required, |term, path| {
                term.to_new_model(path, labels)
            })
        };
        let label = |(key, value): (&String, &String)| {
            Ok((
                label_key(&join(path, "nodeSelector"), key)?,
                Text::new(value),
            ))
        };
        let spread = each(
            &join(path, "topologySpreadConstraints"),
            &self.topology_spread_constraints,
            |constraint, path| constraint.to_model(path, labels),
        )?;
        let operating_system = self
            .os
            .as_ref()
            .map(|os| one_of(&join(path, "os.name"), &os.name, &["linux", "windows"]));
        Ok(model::Placement {
            tolerations: each(
                &join(path, "tolerations"),
                &self.tolerations,
                Toleration::to_model,
            )?,
            node_name: Text::non_empty(&self.node_name),
            node_selector: self
                .node_selector
                .iter()
                .map(label)
                .collect::<Result<_, _>>()?,
            node_affinity: node_affinity
                .required
                .as_ref()
                .map(|selector| selector.to_model(&required("nodeAffinity")))
                .transpose()?,
            operating_system: operating_system.transpose()?.map(Text::new),
            affinity: terms("podAffinity", pod_affinity)?,
            anti_affinity: terms("podAntiAffinity", pod_anti_affinity)?,
            spread: spread.into_iter().flatten().collect(),
            looks_across_namespaces: pod_affinity.names_namespaces()
                || pod_anti_affinity.names_namespaces(),
        })
    }

    /// The pod labels that its required selectors look at.
    pub fn label_keys(&self) -> impl Iterator<Item = &String> {
        let terms = self
            .affinity
            .pod_affinity
            .required
            .iter()
            .chain(&self.affinity.pod_anti_affinity.required);
        let in_terms = terms.flat_map(|term| {
            let in_selector = term.label_selector.iter().flat_map(LabelSelector::keys);
            in_selector
                .chain(&term.match_label_keys)
                .chain(&term.mismatch_label_keys)
        });
        let constraints = self
            .topology_spread_constraints
            .iter()
            .filter(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway");
        in_terms.chain(constraints.flat_map(|constraint| {
            constraint
                .label_selector
                .iter()
                .flat_map(LabelSelector::keys)
                .chain(&constraint.match_label_keys)
        }))
    }
}

/// Converts the entries of the list at `path`, each with its own path.
pub fn each<T, U>(
    path: &str,
    items: &[T],
    convert: impl Fn(&T, &str) -> Result<U, FieldError>,
) -> Result<Vec<U>, FieldError> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| convert(item, &format!("{path}[{index}]")))
        .collect()
}

pub fn one_of<'a>(path: &str, text: &'a str, choices: &[&str]) -> Result<&'a str, FieldError> {
    if choices.contains(&text) {
        Ok(text)
    } else {
        Err(FieldError::new(
            path,
            format_args!("{} is not {}", quoted(text), choices.join(" or ")),
        ))
    }
}

impl Toleration {
    pub fn to_model(&self, path: &str) -> Result<model::Toleration, FieldError> {
        if !self.operator.is_empty() {
            one_of(
                &join(path, "operator"),
                &self.operator,
                &["Equal", "Exists"],
            )?;
        }
        let effect = (!self.effect.is_empty())
            .then(|| self.effect.parse())
            .transpose();
        let effect = effect.map_err(|error| FieldError::new(join(path, "effect"), error))?;
        toleration(
            path,
            &self.key,
            self.operator == "Exists",
            &self.value,
            effect,
        )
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

impl PodAffinity {
    fn names_namespaces(&self) -> bool {
        let preferred = self
            .preferred
            .iter()
            .map(|weighted| &weighted.pod_affinity_term);
        self.required
            .iter()
            .chain(preferred)
            .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    }
}

impl PodAffinityTerm {
    /// For a stored pod, whose label keys the API server has already merged.
    pub fn to_model(&self, path: &str) -> Result<PodTerm, FieldError> {
        Ok(PodTerm {
            selector: selector(&self.label_selector, &join(path, "labelSelector"))?,
            namespaces: self.namespaces.iter().map(Text::new).collect(),
            namespace_selector: selector(
                &self.namespace_selector,
                &join(path, "namespaceSelector"),
            )?,
            topology_key: label_key(&join(path, "topologyKey"), &self.topology_key)?,
        })
    }

    fn to_new_model(&self, path: &str, labels: &Labels) -> Result<PodTerm, FieldError> {
        let mut term = self.to_model(path)?;
        merge(
            &mut term.selector,
            &join(path, "matchLabelKeys"),
            &self.match_label_keys,
            labels,
            Test::In,
        )?;
        merge(
            &mut term.selector,
            &join(path, "mismatchLabelKeys"),
            &self.mismatch_label_keys,
            labels,
            Test::NotIn,
        )?;
        Ok(term)
    }
}

impl SpreadConstraint {
    /// `None` for one that is only a preference.
    fn to_model(
        &self,
        path: &str,
        labels: &Labels,
    ) -> Result<Option<model::SpreadConstraint>, FieldError> {
        let action = one_of(
            &join(path, "whenUnsatisfiable"),
            &self.when_unsatisfiable,
            &["DoNotSchedule", "ScheduleAnyway"],
        )?;
        if action == "ScheduleAnyway" {
            return Ok(None);
        }
        let positive = |field: &str, number: i32| match number {
            1.. => Ok(number),
            _ => Err(FieldError::new(join(path, field), "must be at least 1")),
        };
        let honors = |field: &str, policy: &Option<String>, default| {
            one_of(
                &join(path, field),
                policy.as_deref().unwrap_or(default),
                &["Honor", "Ignore"],
            )
            .map(|policy| policy == "Honor")
        };
        let mut selector = selector(&self.label_selector, &join(path, "labelSelector"))?;
        merge(
            &mut selector,
            &join(path, "matchLabelKeys"),
            &self.match_label_keys,
            labels,
            Test::In,
        )?;
        Ok(Some(model::SpreadConstraint {
            selector,
            topology_key: label_key(&join(path, "topologyKey"), &self.topology_key)?,
            max_skew: positive("maxSkew", self.max_skew)?.into(),
            min_domains: positive("minDomains", self.min_domains.unwrap_or(1))? as usize,
            honors_node_affinity: honors(
                "nodeAffinityPolicy",
                &self.node_affinity_policy,
                "Honor",
            )?,
            honors_taints: honors("nodeTaintsPolicy", &self.node_taints_policy, "Ignore")?,
        }))
    }
}

fn selector(given: &Option<LabelSelector>, path: &str) -> Result<Option<Selector>, FieldError> {
    given
        .as_ref()
        .map(|selector| selector.to_model(path))
        .transpose()
}

/// Narrows a selector by the pod's own value for each of `keys` that it has.
fn merge(
    selector: &mut Option<Selector>,
    path: &str,
    keys: &[String],
    labels: &Labels,
    test: fn(TextSet) -> Test,
) -> Result<(), FieldError> {
    for key in keys {
        let selector = selector
            .as_mut()
            .ok_or_else(|| FieldError::new(path, "needs a labelSelector"))?;
        let key = label_key(path, key)?;
        if let Some(value) = labels.get(&key) {
            selector.0.push(Requirement {
                key,
                test: test(TextSet::from_iter([value.clone()])),
            });
        }
    }
    Ok(())
}
