//! `resource.k8s.io/v1`: claims on devices, and their templates.

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    FieldError,
    device_slices::{DeviceSelector, amount, expressions},
    join,
    meta::{FullMeta, ObjectMeta, Opaque, Quantities},
    placement::{Toleration, each, one_of},
    selectors::NodeSelector,
    slim::slim,
};
use crate::model::{
    Text,
    devices::{self, Amounts, DeviceClaim, DeviceRequest, Holding, PoolKey, Reach},
};
use crate::printable::quoted;

slim! {
    pub struct ResourceClaim {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
        #[prost(message, required, tag = "2")]
        spec: ClaimSpec,
        #[prost(message, required, tag = "3")]
        status: ClaimStatus,
    }

    pub struct ResourceClaimTemplate {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: TemplateSpec,
    }

    struct TemplateSpec {
        #[prost(message, required, tag = "2")]
        spec: ClaimSpec,
    }

    pub(super) struct ClaimSpec {
        #[prost(message, required, tag = "1")]
        devices: Wishes,
    }

    struct Wishes {
        #[prost(message, repeated, tag = "1")]
        requests: Vec<Request>,
        #[prost(message, repeated, tag = "2")]
        constraints: Vec<Constraint>,
    }

    struct Request {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(message, optional, tag = "2")]
        exactly: Option<ExactRequest>,
        #[prost(message, repeated, tag = "3")]
        first_available: Vec<Alternative>,
    }

    struct ExactRequest {
        #[prost(string, tag = "1")]
        device_class_name: String,
        #[prost(message, repeated, tag = "2")]
        selectors: Vec<DeviceSelector>,
        #[prost(string, tag = "3")]
        allocation_mode: String,
        #[prost(int64, tag = "4")]
        count: i64,
        #[prost(bool, tag = "5")]
        admin_access: bool,
        #[prost(message, repeated, tag = "6")]
        tolerations: Vec<Toleration>,
        #[prost(message, required, tag = "7")]
        capacity: CapacityRequirements,
    }

    struct Alternative {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(string, tag = "2")]
        device_class_name: String,
        #[prost(message, repeated, tag = "3")]
        selectors: Vec<DeviceSelector>,
        #[prost(string, tag = "4")]
        allocation_mode: String,
        #[prost(int64, tag = "5")]
        count: i64,
        #[prost(message, repeated, tag = "6")]
        tolerations: Vec<Toleration>,
        #[prost(message, required, tag = "7")]
        capacity: CapacityRequirements,
    }

    struct CapacityRequirements {
        #[prost(btree_map = "string, message", tag = "1")]
        requests: Quantities,
    }

    struct Constraint {
        #[prost(string, repeated, tag = "1")]
        requests: Vec<String>,
        #[prost(string, optional, tag = "2")]
        match_attribute: Option<String>,
        #[prost(string, optional, tag = "3")]
        distinct_attribute: Option<String>,
    }

    struct ClaimStatus {
        #[prost(message, optional, tag = "1")]
        allocation: Option<Allocation>,
        #[prost(message, repeated, tag = "2")]
        reserved_for: Vec<Opaque>,
    }

    struct Allocation {
        #[prost(message, required, tag = "1")]
        devices: Results,
        #[prost(message, optional, tag = "3")]
        node_selector: Option<NodeSelector>,
    }

    struct Results {
        #[prost(message, repeated, tag = "1")]
        results: Vec<AllocatedDevice>,
    }

    struct AllocatedDevice {
        #[prost(string, tag = "2")]
        driver: String,
        #[prost(string, tag = "3")]
        pool: String,
        #[prost(string, tag = "4")]
        device: String,
        #[prost(bool, tag = "5")]
        admin_access: bool,
        #[prost(string, optional, tag = "9")]
        #[serde(rename = "shareID")]
        share_id: Option<String>,
        #[prost(btree_map = "string, message", tag = "10")]
        consumed_capacity: Quantities,
    }
}

fn amounts(quantities: &Quantities) -> Result<Amounts, FieldError> {
    quantities
        .iter()
        .map(|(name, quantity)| Ok((Text::new(name), amount(quantity)?)))
        .collect()
}

impl ResourceClaim {
    pub fn to_model(&self) -> Result<DeviceClaim, FieldError> {
        let user_count = self.status.reserved_for.len() as i64;
        let allocation = self
            .status
            .allocation
            .as_ref()
            .map(|allocation| allocation.to_model(user_count));
        Ok(match allocation.transpose()? {
            allocation if self.metadata.deletion_timestamp.is_some() => {
                DeviceClaim::BeingDeleted(allocation)
            }
            Some(allocation) => DeviceClaim::Allocated(allocation),
            None => DeviceClaim::Waiting(self.spec.to_model("spec")?),
        })
    }
}

impl ResourceClaimTemplate {
    pub fn to_model(&self) -> Result<devices::DeviceClaimTemplate, FieldError> {
        self.spec
            .spec
            .to_model("spec.spec")
            .map(devices::DeviceClaimTemplate)
    }
}

impl Allocation {
    fn to_model(&self, user_count: i64) -> Result<devices::Allocation, FieldError> {
        let holding = |result: &AllocatedDevice| {
            let share = result
                .share_id
                .as_ref()
                .map(|_| amounts(&result.consumed_capacity));
            Ok(Holding {
                pool: PoolKey {
                    driver: Text::new(&result.driver),
                    pool: Text::new(&result.pool),
                },
                device: Text::new(&result.device),
                share: share.transpose()?,
            })
        };
        let results = self
            .devices
            .results
            .iter()
            .filter(|result| !result.admin_access);
        let selector = self
            .node_selector
            .as_ref()
            .map(|selector| selector.to_model("status.allocation.nodeSelector"));
        Ok(devices::Allocation {
            holdings: results.map(holding).collect::<Result<_, _>>()?,
            reach: selector.transpose()?.map_or(Reach::All, Reach::Selector),
            user_count,
        })
    }
}

impl ClaimSpec {
    pub(super) fn to_model(&self, path: &str) -> Result<devices::ClaimSpec, FieldError> {
        let spec = devices::ClaimSpec {
            requests: each(
                &join(path, "devices.requests"),
                &self.devices.requests,
                Request::to_model,
            )?,
            constraints: each(
                &join(path, "devices.constraints"),
                &self.devices.constraints,
                Constraint::to_model,
            )?,
        };
        let names = self.devices.requests.iter().map(|request| &request.name);
        if let Some(name) = names.clone().duplicates().next() {
            return Err(FieldError::new(
                join(path, "devices.requests"),
                format_args!("two are named {}", quoted(name)),
            ));
        }
        let known: HashSet<_> = names
            .chain(spec.requests.iter().flatten().map(|request| &request.name))
            .collect();
        match spec
            .constraints
            .iter()
            .flat_map(|constraint| &constraint.requests)
            .find(|name| !known.contains(name))
        {
            Some(name) => Err(FieldError::new(
                join(path, "devices.constraints"),
                format_args!("no request is named {}", quoted(name)),
            )),
            None => Ok(spec),
        }
    }
}

impl Request {
    fn to_model(&self, path: &str) -> Result<Vec<DeviceRequest>, FieldError> {
        match (&self.exactly, &self.first_available[..]) {
            (Some(exactly), []) => Ok(vec![
                exactly.to_model(self.name.clone(), &join(path, "exactly"))?,
            ]),
            (None, [_, ..]) => each(
                &join(path, "firstAvailable"),
                &self.first_available,
                |alternative, path| {
                    ExactRequest::from(alternative.clone())
                        .to_model(format!("{}/{}", self.name, alternative.name), path)
                },
            ),
            _ => Err(FieldError::new(
                path,
                "needs either exactly or firstAvailable",
            )),
        }
    }
}

impl From<Alternative> for ExactRequest {
    fn from(alternative: Alternative) -> Self {
        Self {
            device_class_name: alternative.device_class_name,
            selectors: alternative.selectors,
            allocation_mode: alternative.allocation_mode,
            count: alternative.count,
            admin_access: false,
            tolerations: alternative.tolerations,
            capacity: alternative.capacity,
        }
    }
}

impl ExactRequest {
    fn to_model(&self, name: String, path: &str) -> Result<DeviceRequest, FieldError> {
        let refusal = |field, problem| FieldError::new(join(path, field), problem);
        let wants_all = !self.allocation_mode.is_empty()
            && one_of(
                &join(path, "allocationMode"),
                &self.allocation_mode,
                &["ExactCount", "All"],
            )? == "All";
        let count = usize::try_from(self.count).map_err(|_| refusal("count", "is negative"))?;
        let capacities = amounts(&self.capacity.requests)?;
        if capacities.values().any(|amount| amount.millis < 0) {
            return Err(refusal("capacity.requests", "has a negative amount"));
        }
        if wants_all && count > 0 {
            return Err(refusal(
                "count",
                "must be left out when allocationMode is All",
            ));
        }
        Ok(DeviceRequest {
            name,
            class: Text::non_empty(&self.device_class_name)
                .ok_or_else(|| refusal("deviceClassName", "is missing"))?,
            selectors: expressions(&self.selectors),
            count: (!wants_all).then_some(count.max(1)),
            admin_access: self.admin_access,
            tolerations: each(
                &join(path, "tolerations"),
                &self.tolerations,
                Toleration::to_model,
            )?,
            capacities,
        })
    }
}

impl Constraint {
    fn to_model(&self, path: &str) -> Result<devices::Constraint, FieldError> {
        match (&self.match_attribute, &self.distinct_attribute) {
            (Some(name), None) | (None, Some(name)) if name.contains('/') => {
                Ok(devices::Constraint {
                    requests: self.requests.clone(),
                    attribute: Text::new(name),
                    is_distinct: self.distinct_attribute.is_some(),
                })
            }
            _ => Err(FieldError::new(
                path,
                "needs either matchAttribute or distinctAttribute, as DOMAIN/NAME",
            )),
        }
    }
}
