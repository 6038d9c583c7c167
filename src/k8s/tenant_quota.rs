//! KubeGems' `TenantResourceQuota`, whose values the API server does not validate.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    FieldError, Wire,
    meta::{ObjectMeta, Quantity},
    slim::nullable,
};
use crate::model;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TenantQuota {
    #[serde(deserialize_with = "nullable")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "nullable")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "nullable")]
    hard: BTreeMap<String, Value>,
}

impl Wire for TenantQuota {}

impl TenantQuota {
    pub fn to_model(&self) -> Result<model::TenantQuota, FieldError> {
        let quantity = |value| Quantity::deserialize(value).ok()?.text.parse().ok();
        let hard = self.spec.hard.iter();
        Ok(model::TenantQuota::new(
            hard.map(|(key, value)| (key.as_str(), quantity(value))),
        ))
    }
}
