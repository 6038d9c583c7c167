//! `resource.k8s.io/v1`: the devices that drivers publish, and the classes and rules that apply to them.

use std::collections::BTreeMap;

use internment::ArcIntern;

use super::{
    FieldError,
    meta::{FullMeta, ObjectMeta, Quantity, timestamp},
    selectors::NodeSelector,
    slim::slim,
};
use crate::model::{
    self, Taint, Text,
    devices::{self, Attribute, Capacity, Description, PoolKey, Reach, Steps},
};

slim! {
    pub struct ResourceSlice {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: SliceSpec,
    }

    struct SliceSpec {
        #[prost(string, tag = "1")]
        driver: String,
        #[prost(message, required, tag = "2")]
        pool: Pool,
        #[prost(string, tag = "3")]
        node_name: String,
        #[prost(message, optional, tag = "4")]
        node_selector: Option<NodeSelector>,
        #[prost(bool, tag = "5")]
        all_nodes: bool,
        #[prost(message, repeated, tag = "6")]
        devices: Vec<Device>,
        #[prost(message, repeated, tag = "8")]
        shared_counters: Vec<CounterSet>,
    }

    struct Pool {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(int64, tag = "2")]
        generation: i64,
        #[prost(int64, tag = "3")]
        resource_slice_count: i64,
    }

    struct Device {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(btree_map = "string, message", tag = "2")]
        attributes: BTreeMap<String, DeviceAttribute>,
        #[prost(btree_map = "string, message", tag = "3")]
        capacity: BTreeMap<String, DeviceCapacity>,
        #[prost(message, repeated, tag = "4")]
        consumes_counters: Vec<CounterSet>,
        #[prost(string, tag = "5")]
        node_name: String,
        #[prost(message, optional, tag = "6")]
        node_selector: Option<NodeSelector>,
        #[prost(bool, tag = "7")]
        all_nodes: bool,
        #[prost(message, repeated, tag = "8")]
        taints: Vec<DeviceTaint>,
        #[prost(bool, tag = "9")]
        binds_to_node: bool,
        #[prost(bool, tag = "12")]
        allow_multiple_allocations: bool,
    }

    struct DeviceAttribute {
        #[prost(int64, optional, tag = "2")]
        int: Option<i64>,
        #[prost(bool, optional, tag = "3")]
        bool: Option<bool>,
        #[prost(string, optional, tag = "4")]
        string: Option<String>,
        #[prost(string, optional, tag = "5")]
        version: Option<String>,
    }

    struct DeviceCapacity {
        #[prost(message, required, tag = "1")]
        value: Quantity,
        #[prost(message, required, tag = "2")]
        request_policy: RequestPolicy,
    }

    struct RequestPolicy {
        #[prost(message, optional, tag = "1")]
        #[serde(rename = "default")]
        default_amount: Option<Quantity>,
        #[prost(message, repeated, tag = "3")]
        valid_values: Vec<Quantity>,
        #[prost(message, optional, tag = "4")]
        valid_range: Option<ValidRange>,
    }

    struct ValidRange {
        #[prost(message, required, tag = "1")]
        min: Quantity,
        #[prost(message, optional, tag = "2")]
        max: Option<Quantity>,
        #[prost(message, optional, tag = "3")]
        step: Option<Quantity>,
    }

    /// What a pool has, or what a device takes of it.
    struct CounterSet {
        #[prost(string, tag = "1")]
        #[serde(alias = "counterSet")]
        name: String,
        #[prost(btree_map = "string, message", tag = "2")]
        counters: BTreeMap<String, Counter>,
    }

    struct Counter {
        #[prost(message, required, tag = "1")]
        value: Quantity,
    }

    struct DeviceTaint {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, tag = "2")]
        value: String,
        #[prost(string, tag = "3")]
        effect: String,
    }

    pub struct DeviceClass {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
        #[prost(message, required, tag = "2")]
        spec: ClassSpec,
    }

    struct ClassSpec {
        #[prost(message, repeated, tag = "1")]
        selectors: Vec<DeviceSelector>,
        #[prost(string, tag = "4")]
        extended_resource_name: String,
    }

    pub(super) struct DeviceSelector {
        #[prost(message, required, tag = "1")]
        cel: Cel,
    }

    struct Cel {
        #[prost(string, tag = "1")]
        expression: String,
    }

    pub struct DeviceTaintRule {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: RuleSpec,
    }

    struct RuleSpec {
        #[prost(message, optional, tag = "1")]
        device_selector: Option<RuleSelector>,
        #[prost(message, required, tag = "2")]
        taint: DeviceTaint,
    }

    struct RuleSelector {
        #[prost(string, tag = "2")]
        driver: String,
        #[prost(string, tag = "3")]
        pool: String,
        #[prost(string, tag = "4")]
        device: String,
    }
}

pub(super) fn expressions(selectors: &[DeviceSelector]) -> Vec<Text> {
    selectors
        .iter()
        .map(|selector| Text::new(&selector.cel.expression))
        .collect()
}

pub(super) fn amount(quantity: &Quantity) -> Result<model::Quantity, FieldError> {
    quantity
        .text
        .parse()
        .map_err(|error| FieldError::new("a device's quantity", error))
}

fn reach(
    node_name: &str,
    selector: &Option<NodeSelector>,
    all_nodes: bool,
) -> Result<Option<Reach>, FieldError> {
    Ok(match (Text::non_empty(node_name), selector) {
        (Some(name), _) => Some(Reach::Node(name)),
        (None, Some(selector)) => Some(Reach::Selector(selector.to_model("nodeSelector")?)),
        (None, None) => all_nodes.then_some(Reach::All),
    })
}

fn counters(sets: &[CounterSet]) -> Result<Vec<devices::Counter>, FieldError> {
    let all = sets
        .iter()
        .flat_map(|set| set.counters.iter().map(move |counter| (set, counter)));
    all.map(|(set, (name, counter))| {
        Ok(devices::Counter {
            key: (Text::new(&set.name), Text::new(name)),
            amount: amount(&counter.value)?,
        })
    })
    .collect()
}

impl ResourceSlice {
    pub fn to_model(&self) -> Result<devices::DeviceSlice, FieldError> {
        let spec = &self.spec;
        let pool = PoolKey {
            driver: Text::new(&spec.driver),
            pool: Text::new(&spec.pool.name),
        };
        let reach = reach(&spec.node_name, &spec.node_selector, spec.all_nodes)?;
        let devices = spec
            .devices
            .iter()
            .map(|device| device.to_model(&pool.driver, &reach));
        Ok(devices::DeviceSlice {
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count,
            devices: devices.collect::<Result<_, _>>()?,
            counters: counters(&spec.shared_counters)?,
            pool,
            reach,
        })
    }
}

impl Device {
    fn to_model(
        &self,
        driver: &Text,
        reach_of_slice: &Option<Reach>,
    ) -> Result<devices::Device, FieldError> {
        let attributes = self
            .attributes
            .iter()
            .map(|(name, value)| Ok((Text::new(name), value.to_model(name)?)));
        let capacities = self
            .capacity
            .iter()
            .map(|(name, value)| Ok((Text::new(name), value.to_model()?)));
        let own_reach = reach(&self.node_name, &self.node_selector, self.all_nodes)?;
        Ok(devices::Device {
            name: Text::new(&self.name),
            reach: reach_of_slice.clone().or(own_reach).ok_or_else(|| {
                FieldError::new("spec.nodeName", "or another choice of nodes must be set")
            })?,
            description: ArcIntern::new(Description {
                driver: driver.clone(),
                attributes: attributes.collect::<Result<_, _>>()?,
                capacities: capacities.collect::<Result<_, _>>()?,
                is_shareable: self.allow_multiple_allocations,
            }),
            consumes: counters(&self.consumes_counters)?,
            taints: self
                .taints
                .iter()
                .filter_map(DeviceTaint::to_model)
                .collect(),
            binds_to_node: self.binds_to_node,
        })
    }
}

impl DeviceAttribute {
    fn to_model(&self, name: &str) -> Result<Attribute, FieldError> {
        let refusal = |problem: &dyn std::fmt::Display| {
            FieldError::new(format_args!("attributes.{name}"), problem)
        };
        match self {
            Self {
                int: Some(value), ..
            } => Ok(Attribute::Int(*value)),
            Self {
                bool: Some(value), ..
            } => Ok(Attribute::Bool(*value)),
            Self {
                string: Some(value),
                ..
            } => Ok(Attribute::String(value.as_str().into())),
            Self {
                version: Some(value),
                ..
            } => value
                .parse()
                .map(Attribute::Version)
                .map_err(|error| refusal(&error)),
            _ => Err(refusal(&"has no value of a known type")),
        }
    }
}

impl DeviceCapacity {
    fn to_model(&self) -> Result<Capacity, FieldError> {
        let optional = |quantity: &Option<Quantity>| quantity.as_ref().map(amount).transpose();
        let policy = &self.request_policy;
        let steps = match &policy.valid_range {
            Some(range) => Steps::Range {
                min: amount(&range.min)?,
                max: optional(&range.max)?,
                step: optional(&range.step)?,
            },
            None if policy.valid_values.is_empty() => Steps::Any,
            None => Steps::Listed(
                policy
                    .valid_values
                    .iter()
                    .map(amount)
                    .collect::<Result<_, _>>()?,
            ),
        };
        Ok(Capacity {
            total: amount(&self.value)?,
            default: optional(&policy.default_amount)?,
            steps,
        })
    }
}

impl DeviceTaint {
    /// `None` for an effect that keeps nothing off the device.
    fn to_model(&self) -> Option<Taint> {
        Some(Taint::new(
            &self.key,
            &self.value,
            self.effect.parse().ok()?,
        ))
        .filter(Taint::blocks)
    }
}

impl DeviceClass {
    pub fn to_model(&self) -> Result<devices::DeviceClass, FieldError> {
        let name = &self.spec.extended_resource_name;
        Ok(devices::DeviceClass {
            selectors: expressions(&self.spec.selectors),
            extended_resource: (!name.is_empty()).then(|| name.as_str().into()),
            created: timestamp(self.metadata.creation_timestamp),
        })
    }
}

impl DeviceTaintRule {
    pub fn to_model(&self) -> Result<devices::DeviceTaintRule, FieldError> {
        let rule = self
            .spec
            .device_selector
            .as_ref()
            .map(|selector| devices::DeviceTaintRule {
                driver: Text::non_empty(&selector.driver),
                pool: Text::non_empty(&selector.pool),
                device: Text::non_empty(&selector.device),
                taint: self.spec.taint.to_model(),
            });
        Ok(rule.unwrap_or_default())
    }
}
