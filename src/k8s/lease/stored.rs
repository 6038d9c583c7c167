//! The stored form of a hold's contents: JSON, with a version.
//!
//! Replicas of different releases read each other's holds, so these types may not change within a version. They are
//! made from the admitted shape alone, which has nothing of a pod's environment, arguments or annotations.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use internment::ArcIntern;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    self, ObjectKey, PodIdentity, Quantity, Text, TextSet, devices,
    hold::{self, AwaitedClaim, HeldSet},
    saturate,
    selector::{Requirement, Test, is_dns_subdomain},
};

const VERSION: u32 = 1;

/// Derives both directions, and leaves out what is empty.
macro_rules! stored {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        struct $name {$(
            #[serde(skip_serializing_if = "is_default")]
            $field: $type,
        )*}
    )*};
}

stored! {
    struct Contents {
        version: u32,
        namespace: String,
        owner: String,
        expire_time: Timestamp,
        sets: Vec<Set>,
    }

    struct Set {
        name: String,
        placement: BTreeMap<String, u32>,
        priority: i32,
        requests: BTreeMap<String, u64>,
        labels: BTreeMap<String, String>,
        anti_affinity: Vec<Term>,
        host_ports: Vec<Port>,
        volume_claims: Vec<String>,
        new_volumes: Vec<String>,
        device_claims: Vec<Claim>,
        quota_costs: Vec<QuotaCost>,
    }

    struct Term {
        selector: Option<Vec<Expression>>,
        namespaces: Vec<String>,
        namespace_selector: Option<Vec<Expression>>,
        topology_key: String,
    }

    struct Expression {
        key: String,
        negated: bool,
        values: Option<Vec<String>>,
    }

    struct Port {
        port: i32,
        protocol: String,
        ip: String,
    }

    struct Claim {
        shared: bool,
        requests: Vec<Vec<Request>>,
        constraints: Vec<Constraint>,
    }

    struct Request {
        name: String,
        class: String,
        selectors: Vec<String>,
        count: Option<usize>,
        admin_access: bool,
        tolerations: Vec<Toleration>,
        capacity_millis: BTreeMap<String, i128>,
    }

    struct Toleration {
        key: Option<String>,
        value: Option<String>,
        effect: Option<String>,
    }

    struct Constraint {
        requests: Vec<String>,
        attribute: String,
        distinct: bool,
    }

    struct QuotaCost {
        quota: String,
        line: String,
        millis: i128,
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn encode(contents: &hold::Contents, id: &str) -> String {
    let stored = Contents {
        version: VERSION,
        namespace: contents.namespace.to_string(),
        owner: contents.owner.to_string(),
        expire_time: contents.expire_time,
        sets: contents.sets.iter().map(|set| Set::new(set, id)).collect(),
    };
    serde_json::to_string(&stored).expect("every key is a string")
}

pub fn decode(text: &str) -> Result<hold::Contents> {
    let stored: Contents = serde_json::from_str(text)?;
    ensure!(
        stored.version == VERSION,
        "its format has version {}",
        stored.version
    );
    ensure!(
        is_dns_subdomain(&stored.namespace),
        "its namespace is not valid"
    );
    let namespace = Text::new(stored.namespace);
    let sets = stored
        .sets
        .into_iter()
        .map(|set| set.into_model(&namespace).map(Arc::new));
    Ok(hold::Contents {
        sets: sets.try_collect()?,
        namespace,
        owner: Text::new(stored.owner),
        expire_time: stored.expire_time,
    })
}

/// Whether two sets of the hold `id` have the same pods. What the cluster's own objects add to a set is left out, since
/// that changes once the pods are submitted.
pub fn is_stored_alike(one: &HeldSet, other: &HeldSet, id: &str) -> bool {
    let shape = |set| {
        let mut stored = Set {
            placement: BTreeMap::new(),
            quota_costs: Vec::new(),
            new_volumes: Vec::new(),
            ..Set::new(set, id)
        };
        stored.device_claims.retain(|claim| !claim.shared);
        stored
    };
    shape(one) == shape(other)
}

/// A value in parentheses stands for one that a controller has yet to make up, and must differ from any other hold's.
fn label_value(value: &str, id: &str) -> String {
    if value.starts_with('(') && value.ends_with(')') {
        format!("{value} of {id}")
    } else {
        value.into()
    }
}

fn strings<'a>(texts: impl IntoIterator<Item = &'a Text>) -> Vec<String> {
    texts.into_iter().map(String::from).collect()
}

fn texts<C: FromIterator<Text>>(strings: Vec<String>) -> C {
    strings.into_iter().map(Text::new).collect()
}

impl Set {
    fn new(set: &HeldSet, id: &str) -> Self {
        let pod = &set.pod;
        let port = |port: &model::HostPort| Port {
            port: port.port,
            protocol: port.protocol.to_string(),
            ip: port.ip.as_ref().map(String::from).unwrap_or_default(),
        };
        let cost = |hold::QuotaCost {
                        quota,
                        line,
                        millis,
                    }| QuotaCost {
            quota,
            line,
            millis,
        };
        let place =
            |(node, count): &(Text, i64)| (node.into(), u32::try_from(*count).unwrap_or(u32::MAX));
        Self {
            name: set.name.clone(),
            placement: set.placement.iter().map(place).collect(),
            priority: pod.priority,
            requests: pod
                .requests
                .iter()
                .map(|(name, amount)| (name.to_string(), saturate(amount).unsigned_abs()))
                .collect(),
            labels: pod
                .identity
                .labels()
                .map(|(key, value)| (key.into(), label_value(value, id)))
                .collect(),
            anti_affinity: pod
                .identity
                .template
                .anti_affinity
                .iter()
                .map(|term| Term::new(term, id))
                .collect(),
            host_ports: pod.host_ports.iter().map(port).collect(),
            volume_claims: pod.claims.iter().map(ToString::to_string).collect(),
            new_volumes: strings(&set.new_volumes),
            device_claims: set.device_claims.iter().map(Claim::new).collect(),
            quota_costs: set.quota_costs.iter().cloned().map(cost).collect(),
        }
    }

    fn into_model(self, namespace: &Text) -> Result<HeldSet> {
        let port = |port: Port| model::HostPort {
            port: port.port,
            protocol: Text::new(port.protocol),
            ip: Text::non_empty(&port.ip),
        };
        let cost = |QuotaCost {
                        quota,
                        line,
                        millis,
                    }| hold::QuotaCost {
            quota,
            line,
            millis,
        };
        let anti_affinity = self
            .anti_affinity
            .into_iter()
            .map(Term::into_model)
            .collect();
        let requests = self
            .requests
            .iter()
            .map(|(name, amount)| (name.as_str().into(), i128::from(*amount)));
        let pod = model::Pod {
            key: ObjectKey::namespaced(namespace, ""),
            identity: PodIdentity::new(namespace.clone(), self.labels.iter(), anti_affinity),
            priority: self.priority,
            requests: ArcIntern::new(requests.collect()),
            host_ports: self.host_ports.into_iter().map(port).collect(),
            claims: self.volume_claims.into_iter().map(Into::into).collect(),
            ..model::Pod::default()
        };
        Ok(HeldSet {
            name: self.name,
            pod: Arc::new(pod),
            device_claims: self
                .device_claims
                .into_iter()
                .map(Claim::into_model)
                .try_collect()?,
            new_volumes: texts(self.new_volumes),
            quota_costs: self.quota_costs.into_iter().map(cost).collect(),
            placement: self
                .placement
                .into_iter()
                .map(|(node, count)| (Text::new(node), count.into()))
                .collect(),
        })
    }
}

impl Term {
    fn new(term: &model::PodTerm, id: &str) -> Self {
        let expressions = |selector: &model::Selector| {
            selector
                .0
                .iter()
                .map(|each| Expression::new(each, id))
                .collect()
        };
        Self {
            selector: term.selector.as_ref().map(expressions),
            namespaces: strings(term.namespaces.iter().sorted()),
            namespace_selector: term.namespace_selector.as_ref().map(expressions),
            topology_key: term.topology_key.to_string(),
        }
    }

    fn into_model(self) -> model::PodTerm {
        let selector = |all: Vec<Expression>| {
            model::Selector(all.into_iter().map(Expression::into_model).collect())
        };
        model::PodTerm {
            selector: self.selector.map(selector),
            namespaces: texts(self.namespaces),
            namespace_selector: self.namespace_selector.map(selector),
            topology_key: Text::new(self.topology_key),
        }
    }
}

impl Expression {
    fn new(Requirement { key, test }: &Requirement, id: &str) -> Self {
        let sorted = |set: &TextSet| {
            set.iter()
                .map(|value| label_value(value, id))
                .sorted()
                .collect()
        };
        Self {
            key: key.into(),
            negated: matches!(test, Test::NotIn(_) | Test::DoesNotExist),
            // A selector of pods has no comparisons.
            values: match test {
                Test::In(values) | Test::NotIn(values) => Some(sorted(values)),
                _ => None,
            },
        }
    }

    fn into_model(self) -> Requirement {
        let test = match (self.values, self.negated) {
            (Some(values), false) => Test::In(texts(values)),
            (Some(values), true) => Test::NotIn(texts(values)),
            (None, false) => Test::Exists,
            (None, true) => Test::DoesNotExist,
        };
        Requirement {
            key: Text::new(self.key),
            test,
        }
    }
}

impl Claim {
    fn new(AwaitedClaim { spec, is_shared }: &AwaitedClaim) -> Self {
        let constraint = |each: &devices::Constraint| Constraint {
            requests: each.requests.clone(),
            attribute: each.attribute.to_string(),
            distinct: each.is_distinct,
        };
        Self {
            shared: *is_shared,
            requests: spec
                .requests
                .iter()
                .map(|choices| choices.iter().map(Request::new).collect())
                .collect(),
            constraints: spec.constraints.iter().map(constraint).collect(),
        }
    }

    fn into_model(self) -> Result<AwaitedClaim> {
        let constraint = |each: Constraint| devices::Constraint {
            requests: each.requests,
            attribute: Text::new(each.attribute),
            is_distinct: each.distinct,
        };
        let choices =
            |choices: Vec<Request>| choices.into_iter().map(Request::into_model).try_collect();
        let spec = devices::ClaimSpec {
            requests: self.requests.into_iter().map(choices).try_collect()?,
            constraints: self.constraints.into_iter().map(constraint).collect(),
        };
        Ok(AwaitedClaim {
            spec,
            is_shared: self.shared,
        })
    }
}

impl Request {
    fn new(request: &devices::DeviceRequest) -> Self {
        let toleration = |each: &model::Toleration| Toleration {
            key: each.key.as_ref().map(String::from),
            value: each.value.as_ref().map(String::from),
            effect: each.effect.map(|effect| effect.as_str().into()),
        };
        Self {
            name: request.name.clone(),
            class: request.class.to_string(),
            selectors: strings(&request.selectors),
            count: request.count,
            admin_access: request.admin_access,
            tolerations: request.tolerations.iter().map(toleration).collect(),
            capacity_millis: request
                .capacities
                .iter()
                .map(|(name, amount)| (name.into(), amount.millis))
                .collect(),
        }
    }

    fn into_model(self) -> Result<devices::DeviceRequest> {
        let toleration = |each: Toleration| {
            anyhow::Ok(model::Toleration {
                key: each.key.map(Text::new),
                value: each.value.map(Text::new),
                effect: each.effect.map(|effect| effect.parse()).transpose()?,
            })
        };
        Ok(devices::DeviceRequest {
            name: self.name,
            class: Text::new(self.class),
            selectors: texts(self.selectors),
            count: self.count,
            admin_access: self.admin_access,
            tolerations: self.tolerations.into_iter().map(toleration).try_collect()?,
            capacities: self
                .capacity_millis
                .into_iter()
                .map(|(name, millis)| (Text::new(name), Quantity { millis }))
                .collect(),
        })
    }
}
