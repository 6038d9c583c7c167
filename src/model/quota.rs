//! Totals of KubeGems' tenant quotas.

use std::collections::BTreeMap;

use super::{Quantity, ResourceList, ResourceName};

#[derive(Clone, Debug, PartialEq)]
pub enum TenantQuota {
    Read(QuotaTotals),
    NotInstalled,
    Forbidden,
    Unavailable,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaTotals {
    pub count: usize,
    pub requests: BTreeMap<ResourceName, i128>,
    pub limits: BTreeMap<ResourceName, i128>,
    pub unreadable_values: usize,
}

const OBJECT_COUNTS: [&str; 7] = [
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

impl QuotaTotals {
    /// Adds one quota's `spec.hard`, in which a value that is no quantity is `None`.
    pub fn add<'a>(&mut self, hard: impl IntoIterator<Item = (&'a str, Option<Quantity>)>) {
        let [mut plain, mut requests, mut limits] = <[ResourceList; 3]>::default();
        for (key, quantity) in hard
            .into_iter()
            .filter(|(key, _)| !counts_other_objects(key))
        {
            let (list, name) = match key.split_once('.') {
                Some(("requests", name)) => (&mut requests, name),
                Some(("limits", name)) => (&mut limits, name),
                _ => (&mut plain, key.trim_start_matches("count/")),
            };
            match quantity {
                Some(quantity) => list.set(&name.into(), quantity),
                None => self.unreadable_values += 1,
            }
        }
        let storage = ResourceName::from("storage");
        if let (None, Some(requested)) = (limits.get(&storage), requests.get(&storage)) {
            limits.set(&storage, requested);
        }
        requests
            .iter()
            .for_each(|(name, quantity)| plain.set(name, quantity));
        for (totals, list) in [(&mut self.requests, plain), (&mut self.limits, limits)] {
            list.amounts()
                .for_each(|(name, amount)| *totals.entry(name).or_default() += amount);
        }
        self.count += 1;
    }
}

fn counts_other_objects(key: &str) -> bool {
    let counts = key.starts_with("count/")
        || key.ends_with("persistentvolumeclaims")
        || OBJECT_COUNTS.contains(&key);
    counts && key != "count/pods"
}
