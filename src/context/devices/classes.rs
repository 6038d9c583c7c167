//! Counting devices by class, which is how they are shown among a node's resources.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{Pool, PoolDevice};
use crate::{
    context::Objects,
    device_selector::{self, Selector},
    model::{
        ResourceName, Resources, Sign, Text,
        devices::{DeviceClass, class_resource},
    },
};

#[derive(Debug, Default)]
pub struct Classes {
    /// Without those whose selectors cannot be compiled.
    shown: Vec<Class>,
    /// The class that serves plain requests for each extended resource.
    by_extended_resource: BTreeMap<ResourceName, Text>,
}

#[derive(Debug)]
struct Class {
    resource: ResourceName,
    extended_resource: Option<ResourceName>,
    selectors: Vec<Arc<Selector>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceCounts {
    pub capacity: Resources,
    /// Without the untaken devices that are tainted or short of counters.
    pub allocatable: Resources,
    pub taken: Resources,
}

impl DeviceCounts {
    /// `own`, with one of these `figures` in place of whatever it says about the same resources.
    pub fn replacing(&self, own: &Resources, figures: &Resources) -> Resources {
        let others = own.iter().filter(|(name, _)| self.capacity.get(name) == 0);
        others.chain(figures.iter()).collect()
    }

    pub fn add(&mut self, sign: Sign, other: &Self) {
        self.capacity.add(sign, &other.capacity);
        self.allocatable.add(sign, &other.allocatable);
        self.taken.add(sign, &other.taken);
    }
}

impl Classes {
    pub(super) fn new(objects: &Objects) -> Self {
        // Later entries win: the newest class, and of equally new ones the first by name.
        let by_extended_resource: BTreeMap<_, _> = objects
            .all::<DeviceClass>()
            .sorted_by_key(|(key, class)| (class.created, Reverse(*key)))
            .filter_map(|(key, class)| {
                Some((class.extended_resource.clone()?, Text::new(&key.name)))
            })
            .collect();
        let shown = objects.all::<DeviceClass>().filter_map(|(key, class)| {
            let selectors = class.selectors.iter().map(device_selector::compile).collect::<Result<_, _>>();
            let serves = |name: &ResourceName| *by_extended_resource[name] == *key.name;
            Some(Class {
                resource: class_resource(&key.name),
                extended_resource: class.extended_resource.clone().filter(serves),
                selectors: selectors.inspect_err(|failure| tracing::warn!(class = ?key.name, cause = ?failure.to_string(), "cannot count a device class")).ok()?,
            })
        });
        Self {
            shown: shown.collect(),
            by_extended_resource,
        }
    }

    pub fn serving(&self, resource: &ResourceName) -> Option<&Text> {
        self.by_extended_resource.get(resource)
    }

    /// A class is counted under its extended resource too, unless that is among the node's `own` resources.
    pub(in crate::context) fn count<'a>(
        &self,
        devices: impl Iterator<Item = (&'a Pool, &'a PoolDevice)>,
        own: Option<&Resources>,
    ) -> DeviceCounts {
        let mut counts = DeviceCounts::default();
        for (pool, each) in devices {
            let device = each.device();
            let is_usable =
                each.is_taken || (each.taints.is_empty() && pool.has_counters_for(device));
            let classes = self.shown.iter().filter(|class| {
                class
                    .selectors
                    .iter()
                    .all(|selector| selector.matches(&device.description) == Ok(true))
            });
            for class in classes {
                let extended = class
                    .extended_resource
                    .iter()
                    .filter(|name| own.is_none_or(|own| own.get(name) == 0));
                let one = extended
                    .chain([&class.resource])
                    .map(|name| (name.clone(), 1))
                    .collect();
                counts.capacity.add(Sign::Plus, &one);
                if is_usable {
                    counts.allocatable.add(Sign::Plus, &one);
                }
                if each.is_taken {
                    counts.taken.add(Sign::Plus, &one);
                }
            }
        }
        counts
    }
}
