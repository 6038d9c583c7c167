//! KubeGems' `TenantResourceQuota`, whose values the API server does not validate.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::meta::{Quantity, nullable};
use crate::model::QuotaTotals;

#[derive(Deserialize)]
pub struct QuotaList {
    #[serde(deserialize_with = "nullable")]
    pub items: Vec<Quota>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub metadata: QuotaMeta,
    #[serde(deserialize_with = "nullable")]
    pub spec: QuotaSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuotaMeta {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuotaSpec {
    #[serde(deserialize_with = "nullable")]
    hard: BTreeMap<String, Value>,
}

impl<'a> FromIterator<&'a Quota> for QuotaTotals {
    fn from_iter<I: IntoIterator<Item = &'a Quota>>(quotas: I) -> Self {
        let quantity = |value| Quantity::deserialize(value).ok()?.text.parse().ok();
        let mut totals = Self::default();
        for quota in quotas {
            totals.add(
                quota
                    .spec
                    .hard
                    .iter()
                    .map(|(key, value)| (key.as_str(), quantity(value))),
            );
        }
        totals
    }
}
