//! KubeGems' tenant quotas.

use std::collections::BTreeMap;

use super::{Quantity, ResourceList, ResourceName};

/// One quota, or the sum of several.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TenantQuota {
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

impl TenantQuota {
    /// From a quota's `spec.hard`, in which a value that is no quantity is `None`.
    pub fn new<'a>(hard: impl IntoIterator<Item = (&'a str, Option<Quantity>)>) -> Self {
        let mut unreadable_values = 0;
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
                None => unreadable_values += 1,
            }
        }
        let storage = ResourceName::from("storage");
        if let (None, Some(requested)) = (limits.get(&storage), requests.get(&storage)) {
            limits.set(&storage, requested);
        }
        requests
            .iter()
            .for_each(|(name, quantity)| plain.set(name, quantity));
        Self {
            requests: plain.amounts().collect(),
            limits: limits.amounts().collect(),
            unreadable_values,
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (totals, amounts) in [
            (&mut self.requests, &other.requests),
            (&mut self.limits, &other.limits),
        ] {
            for (name, amount) in amounts {
                *totals.entry(name.clone()).or_default() += amount;
            }
        }
        self.unreadable_values += other.unreadable_values;
    }
}

fn counts_other_objects(key: &str) -> bool {
    let counts = key.starts_with("count/")
        || key.ends_with("persistentvolumeclaims")
        || OBJECT_COUNTS.contains(&key);
    counts && key != "count/pods"
}
