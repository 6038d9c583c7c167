//! The objects by which the API server changes or refuses a new pod.

use super::{Labels, Quantity, ResourceList, Toleration, selector::Test};

#[derive(Debug, Default, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub terminating: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct LimitRange {
    pub default_requests: ResourceList,
    pub default_limits: ResourceList,
    pub for_containers: Vec<Bounds>,
    pub for_pods: Vec<Bounds>,
    /// Whether it bounds the size of volume claims.
    pub bounds_claims: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Bounds {
    pub min: ResourceList,
    pub max: ResourceList,
    pub max_limit_to_request: ResourceList,
}

#[derive(Debug, Default, PartialEq)]
pub struct ResourceQuota {
    /// All must hold for the quota to apply to a pod.
    pub scopes: Vec<QuotaScope>,
    pub lines: Vec<QuotaLine>,
    /// Whether its controller has counted what is used of every line.
    pub is_counted: bool,
}

#[derive(Debug, PartialEq)]
pub struct QuotaLine {
    /// Such as `pods` or `limits.cpu`.
    pub name: String,
    pub hard: Quantity,
    pub used: Quantity,
}

#[derive(Debug, PartialEq)]
pub enum QuotaScope {
    Terminating(bool),
    BestEffort(bool),
    PriorityClass(Test),
    CrossNamespacePodAffinity,
    /// It is about other objects than pods.
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub struct RuntimeClass {
    pub overhead: ResourceList,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

#[derive(Debug, Default, PartialEq)]
pub struct PriorityClass {
    pub value: i32,
    pub is_default: bool,
    pub may_preempt: bool,
}
