//! Conversion between the model and the API's messages.

mod fit;
mod kinds;
mod node;
mod pod;
mod request;
mod totals;

use std::collections::BTreeMap;

pub use fit::{fit, question};
pub use kinds::{followed_kinds, tenant_quota};
pub use node::{View, member, node_item};
pub use request::{count, edit, filter, resource_versions};
pub use totals::{all_groups, partial_groups, statistics};

use crate::{
    api,
    model::{Effect, Resources, Taint, saturate},
};

impl From<&Resources> for api::Resources {
    fn from(resources: &Resources) -> Self {
        // Collecting would sort the names again, in a vector of their own.
        let mut extended = BTreeMap::new();
        extended.extend(
            resources
                .extended()
                .iter()
                .map(|(name, amount)| (name.into(), saturate(*amount))),
        );
        Self {
            cpu_millis: saturate(resources.cpu_millis),
            memory_bytes: saturate(resources.memory_bytes),
            ephemeral_storage_bytes: saturate(resources.ephemeral_storage_bytes),
            pods: saturate(resources.pods),
            extended,
        }
    }
}

fn resources(resources: &Resources) -> Option<api::Resources> {
    Some(resources.into())
}

fn unless_zero(amounts: &Resources) -> Option<api::Resources> {
    (*amounts != Resources::default()).then(|| amounts.into())
}

/// A device that is all in use shows as 0 free, where one that is not there does not show.
fn free(free: &Resources, allocatable: &Resources) -> Option<api::Resources> {
    let mut shown = api::Resources::from(free);
    for (name, _) in allocatable.extended() {
        if !shown.extended.contains_key(&**name) {
            shown.extended.insert(name.into(), 0);
        }
    }
    Some(shown)
}

impl From<Effect> for api::TaintEffect {
    fn from(effect: Effect) -> Self {
        match effect {
            Effect::NoSchedule => Self::NoSchedule,
            Effect::PreferNoSchedule => Self::PreferNoSchedule,
            Effect::NoExecute => Self::NoExecute,
        }
    }
}

impl From<&Taint> for api::Taint {
    fn from(taint: &Taint) -> Self {
        let effect = api::TaintEffect::from(taint.effect);
        Self {
            key: taint.key.to_string(),
            value: taint.value.to_string(),
            effect: effect.into(),
        }
    }
}
