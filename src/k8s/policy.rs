//! Namespaces, limit ranges, resource quotas, runtime classes and priority classes.

use std::collections::BTreeMap;

use super::{
    FieldError,
    meta::{FullMeta, ObjectMeta, Quantities, resource_list},
    placement::{Toleration, each},
    selectors::set_test,
    slim::slim,
};
use crate::model::{
    Quantity,
    policy::{self, Bounds, QuotaLine, QuotaScope},
};

slim! {
    pub struct Namespace {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
    }

    pub struct LimitRange {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: LimitRangeSpec,
    }

    struct LimitRangeSpec {
        #[prost(message, repeated, tag = "1")]
        limits: Vec<LimitRangeItem>,
    }

    struct LimitRangeItem {
        #[prost(string, tag = "1")]
        r#type: String,
        #[prost(btree_map = "string, message", tag = "2")]
        max: Quantities,
        #[prost(btree_map = "string, message", tag = "3")]
        min: Quantities,
        #[prost(btree_map = "string, message", tag = "4")]
        #[serde(rename = "default")]
        default_limit: Quantities,
        #[prost(btree_map = "string, message", tag = "5")]
        default_request: Quantities,
        #[prost(btree_map = "string, message", tag = "6")]
        max_limit_request_ratio: Quantities,
    }

    pub struct ResourceQuota {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: ResourceQuotaSpec,
        #[prost(message, required, tag = "3")]
        status: ResourceQuotaStatus,
    }

    struct ResourceQuotaSpec {
        #[prost(btree_map = "string, message", tag = "1")]
        hard: Quantities,
        #[prost(string, repeated, tag = "2")]
        scopes: Vec<String>,
        #[prost(message, required, tag = "3")]
        scope_selector: ScopeSelector,
    }

    struct ScopeSelector {
        #[prost(message, repeated, tag = "1")]
        match_expressions: Vec<ScopeExpression>,
    }

    struct ScopeExpression {
        #[prost(string, tag = "1")]
        scope_name: String,
        #[prost(string, tag = "2")]
        operator: String,
        #[prost(string, repeated, tag = "3")]
        values: Vec<String>,
    }

    struct ResourceQuotaStatus {
        #[prost(btree_map = "string, message", tag = "1")]
        hard: Quantities,
        #[prost(btree_map = "string, message", tag = "2")]
        used: Quantities,
    }

    pub struct RuntimeClass {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "3")]
        overhead: Overhead,
        #[prost(message, required, tag = "4")]
        scheduling: Scheduling,
    }

    struct Overhead {
        #[prost(btree_map = "string, message", tag = "1")]
        pod_fixed: Quantities,
    }

    struct Scheduling {
        #[prost(btree_map = "string, string", tag = "1")]
        node_selector: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "2")]
        tolerations: Vec<Toleration>,
    }

    pub struct PriorityClass {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(int32, tag = "2")]
        value: i32,
        #[prost(bool, tag = "3")]
        global_default: bool,
        #[prost(string, tag = "5")]
        preemption_policy: String,
    }
}

impl Namespace {
    pub fn to_model(&self) -> Result<policy::Namespace, FieldError> {
        Ok(policy::Namespace {
            labels: self.metadata.labels.iter().collect(),
            terminating: self.metadata.deletion_timestamp.is_some(),
        })
    }
}

impl LimitRange {
    pub fn to_model(&self) -> Result<policy::LimitRange, FieldError> {
        let mut range = policy::LimitRange::default();
        let list = |quantities| resource_list(quantities, "spec.limits");
        for item in &self.spec.limits {
            let bounds = Bounds {
                min: list(&item.min)?,
                max: list(&item.max)?,
                max_limit_to_request: list(&item.max_limit_request_ratio)?,
            };
            match &*item.r#type {
                "Container" => {
                    // A stored object is already completed in this way, but one written by hand is not.
                    range.default_limits.fill_from(&list(&item.default_limit)?);
                    range.default_limits.fill_from(&bounds.max);
                    range
                        .default_requests
                        .fill_from(&list(&item.default_request)?);
                    range.default_requests.fill_from(&range.default_limits);
                    range.default_requests.fill_from(&bounds.min);
                    range.for_containers.push(bounds);
                }
                "Pod" => range.for_pods.push(bounds),
                other => range.bounds_claims |= other == "PersistentVolumeClaim",
            }
        }
        Ok(range)
    }
}

impl ResourceQuota {
    pub fn to_model(&self) -> Result<policy::ResourceQuota, FieldError> {
        let ResourceQuotaStatus { hard, used } = &self.status;
        let amount = |quantities: &Quantities, name: &String| match quantities.get(name) {
            Some(quantity) => quantity
                .text
                .parse()
                .map_err(|error| FieldError::new("status", error)),
            None => Ok(Quantity::default()),
        };
        let line = |name: &String| {
            Ok(QuotaLine {
                name: name.clone(),
                hard: amount(hard, name)?,
                used: amount(used, name)?,
            })
        };
        let listed = self
            .spec
            .scopes
            .iter()
            .map(|name| scope(name, "Exists", &[]));
        let selected = self
            .spec
            .scope_selector
            .match_expressions
            .iter()
            .map(|each| scope(&each.scope_name, &each.operator, &each.values));
        Ok(policy::ResourceQuota {
            scopes: listed.chain(selected).collect::<Result<_, _>>()?,
            lines: hard.keys().map(line).collect::<Result<_, _>>()?,
            is_counted: self
                .spec
                .hard
                .keys()
                .all(|name| hard.contains_key(name) && used.contains_key(name)),
        })
    }
}

fn scope(name: &str, operator: &str, values: &[String]) -> Result<QuotaScope, FieldError> {
    Ok(match name {
        "Terminating" => QuotaScope::Terminating(true),
        "NotTerminating" => QuotaScope::Terminating(false),
        "BestEffort" => QuotaScope::BestEffort(true),
        "NotBestEffort" => QuotaScope::BestEffort(false),
        "PriorityClass" => {
            QuotaScope::PriorityClass(set_test("spec.scopeSelector", operator, values)?)
        }
        "CrossNamespacePodAffinity" => QuotaScope::CrossNamespacePodAffinity,
        _ => QuotaScope::Other,
    })
}

impl RuntimeClass {
    pub fn to_model(&self) -> Result<policy::RuntimeClass, FieldError> {
        Ok(policy::RuntimeClass {
            overhead: resource_list(&self.overhead.pod_fixed, "overhead.podFixed")?,
            node_selector: self.scheduling.node_selector.iter().collect(),
            tolerations: each(
                "scheduling.tolerations",
                &self.scheduling.tolerations,
                Toleration::to_model,
            )?,
        })
    }
}

impl PriorityClass {
    pub fn to_model(&self) -> Result<policy::PriorityClass, FieldError> {
        Ok(policy::PriorityClass {
            value: self.value,
            is_default: self.global_default,
            may_preempt: self.preemption_policy != "Never",
        })
    }
}
