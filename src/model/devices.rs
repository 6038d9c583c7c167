//! Dynamic resource allocation: the devices that drivers publish, and the claims on them.

use std::collections::BTreeMap;

use internment::ArcIntern;
use jiff::Timestamp;

use super::{Node, NodeSelector, Quantity, ResourceName, Taint, Text, Toleration};

/// Every class is shown as a resource, whose name is this and then the class's.
pub const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

pub type Amounts = BTreeMap<Text, Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PoolKey {
    pub driver: Text,
    pub pool: Text,
}

#[derive(Debug, Default, PartialEq)]
pub struct DeviceSlice {
    pub pool: PoolKey,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: i64,
    /// `None` if each device says so for itself.
    pub reach: Option<Reach>,
    pub devices: Vec<Device>,
    pub counters: Vec<Counter>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub name: Text,
    pub reach: Reach,
    pub description: ArcIntern<Description>,
    /// Its share of the pool's counters, which partitions of one piece of hardware compete for.
    pub consumes: Vec<Counter>,
    /// Only those that keep claims off it.
    pub taints: Vec<Taint>,
    /// Once allocated, it can be used only on the node of that pod.
    pub binds_to_node: bool,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    Node(Text),
    Selector(NodeSelector),
    #[default]
    All,
}

/// All that a selector can see of a device. Names are as published, with or without a domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Description {
    pub driver: Text,
    pub attributes: Vec<(Text, Attribute)>,
    pub capacities: Vec<(Text, Capacity)>,
    /// It serves several claims, until a capacity is used up.
    pub is_shareable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Box<str>),
    Version(semver::Version),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub total: Quantity,
    /// What a request that names no amount takes.
    pub default: Option<Quantity>,
    pub steps: Steps,
}

/// The amounts to which a request is rounded up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Steps {
    #[default]
    Any,
    Listed(Vec<Quantity>),
    Range {
        min: Quantity,
        max: Option<Quantity>,
        step: Option<Quantity>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// Its set's name, and its own.
    pub key: (Text, Text),
    pub amount: Quantity,
}

#[derive(Debug, Default, PartialEq)]
pub struct DeviceClass {
    pub selectors: Vec<Text>,
    pub extended_resource: Option<ResourceName>,
    pub created: Option<Timestamp>,
}

/// Taints devices from outside their slices. A part that is `None` matches all.
#[derive(Debug, Default, PartialEq)]
pub struct DeviceTaintRule {
    pub driver: Option<Text>,
    pub pool: Option<Text>,
    pub device: Option<Text>,
    /// `None` if it keeps no claim off any device.
    pub taint: Option<Taint>,
}

#[derive(Debug, PartialEq)]
pub enum DeviceClaim {
    Waiting(ClaimSpec),
    Allocated(Allocation),
    BeingDeleted(Option<Allocation>),
}

#[derive(Debug, PartialEq)]
pub struct DeviceClaimTemplate(pub ClaimSpec);

#[derive(Debug, Default, PartialEq)]
pub struct Allocation {
    /// Without those that it has for admin access, which stay free.
    pub holdings: Vec<Holding>,
    pub reach: Reach,
    pub user_count: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub pool: PoolKey,
    pub device: Text,
    /// `None` is the whole device.
    pub share: Option<Amounts>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimSpec {
    /// The alternatives of each request, best first.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceRequest {
    /// `REQUEST`, or for an alternative `REQUEST/ALTERNATIVE`.
    pub name: String,
    pub class: Text,
    pub selectors: Vec<Text>,
    /// `None` is all that match.
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacities: Amounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    /// Empty means all.
    pub requests: Vec<String>,
    /// With its domain.
    pub attribute: Text,
    /// Whether the devices' values must all differ, and not all be the same.
    pub is_distinct: bool,
}

impl Reach {
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selector(selector) => selector.matches(node),
            Self::All => true,
        }
    }

    pub fn only_node(&self) -> Option<&Text> {
        match self {
            Self::Node(name) => Some(name),
            Self::Selector(_) | Self::All => None,
        }
    }
}

impl Description {
    /// The domain and the rest. A name that has no domain belongs to the driver's.
    pub fn qualify<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.driver, name))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let wanted = self.qualify(name);
        let (_, value) = self
            .attributes
            .iter()
            .find(|(known, _)| self.qualify(known) == wanted)?;
        Some(value)
    }
}

impl Capacity {
    /// What a shareable device gives to a request, unless its policy refuses that.
    pub fn granted(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let Some(requested) = requested else {
            return Some(self.default.unwrap_or(self.total));
        };
        match &self.steps {
            Steps::Any => Some(requested),
            Steps::Listed(amounts) => amounts
                .iter()
                .copied()
                .filter(|amount| *amount >= requested)
                .min(),
            Steps::Range { min, max, step } => {
                let step = step.map_or(1, |step| step.millis.max(1));
                let above_min = (requested.millis - min.millis).max(0);
                let millis = min.millis + (above_min + step - 1) / step * step;
                Some(Quantity { millis }).filter(|amount| max.is_none_or(|max| *amount <= max))
            }
        }
    }
}

impl DeviceClaim {
    pub fn holdings(&self) -> &[Holding] {
        match self {
            Self::Allocated(allocation) | Self::BeingDeleted(Some(allocation)) => {
                &allocation.holdings
            }
            Self::Waiting(_) | Self::BeingDeleted(None) => &[],
        }
    }
}

impl DeviceTaintRule {
    pub fn taint_for(&self, pool: &PoolKey, device: &Text) -> Option<&Taint> {
        let parts = [
            (&self.driver, &pool.driver),
            (&self.pool, &pool.pool),
            (&self.device, device),
        ];
        let applies = parts
            .iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual));
        self.taint.as_ref().filter(|_| applies)
    }
}

impl ClaimSpec {
    /// For so many devices of each class, and nothing more particular.
    pub fn counting(counts: impl IntoIterator<Item = (Text, usize)>) -> Self {
        let request = |(class, count): (Text, usize)| {
            vec![DeviceRequest {
                name: class.to_string(),
                class,
                count: Some(count),
                ..DeviceRequest::default()
            }]
        };
        Self {
            requests: counts.into_iter().map(request).collect(),
            constraints: Vec::new(),
        }
    }
}

impl Constraint {
    pub fn covers(&self, request: &DeviceRequest) -> bool {
        let parent = request.name.split('/').next();
        self.requests.is_empty()
            || self
                .requests
                .iter()
                .any(|name| *name == request.name || Some(&**name) == parent)
    }
}

pub fn class_resource(class: &str) -> ResourceName {
    format!("{CLASS_PREFIX}{class}").as_str().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_rounded_up_by_the_policy_or_refused() {
        let of = |units: i128| Quantity {
            millis: units * 1000,
        };
        let range = Steps::Range {
            min: of(2),
            max: Some(of(8)),
            step: Some(of(3)),
        };
        let listed = Steps::Listed(vec![of(1), of(4)]);
        for (steps, default, requested, granted) in [
            (&Steps::Any, None, None, Some(10)),
            (&range, Some(2), None, Some(2)),
            (&range, None, Some(1), Some(2)),
            (&range, None, Some(3), Some(5)),
            (&range, None, Some(9), None),
            (&listed, None, Some(2), Some(4)),
            (&listed, None, Some(5), None),
        ] {
            let capacity = Capacity {
                total: of(10),
                default: default.map(of),
                steps: steps.clone(),
            };
            assert_eq!(
                capacity.granted(requested.map(of)),
                granted.map(of),
                "{steps:?} {requested:?}"
            );
        }
    }
}
