//! Counting devices by class, which is how they are shown among a node's resources.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{Pool, PoolDevice};
use crate::{
    context::Objects,
    device_selector::{self, Selector},
    model::{
        ResourceName, Resources, Sign, Text,
        devices::{CLASS_PREFIX, DeviceClass, class_resource},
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

impl Class {
    fn names<'a>(&'a self, own: Option<&'a Resources>) -> impl Iterator<Item = &'a ResourceName> {
        let extended = self.extended_resource.iter();
        extended
            .filter(move |name| own.is_none_or(|own| own.get(name) == 0))
            .chain([&self.resource])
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

    /// The class that serves a plain request for a resource, which may be named after the class itself.
    pub fn for_request(&self, resource: &ResourceName) -> Option<Text> {
        let by_own_name = resource.as_str().strip_prefix(CLASS_PREFIX).map(Text::new);
        by_own_name.or_else(|| self.by_extended_resource.get(resource).cloned())
    }

    /// The resources under which a node with its `own` resources shows the devices of a class.
    pub fn names_of<'a>(
        &'a self,
        class: &str,
        own: &'a Resources,
    ) -> impl Iterator<Item = &'a ResourceName> + use<'a> {
        let resource = class_resource(class);
        let shown = self
            .shown
            .iter()
            .filter(move |class| class.resource == resource);
        shown.flat_map(|class| class.names(Some(own)))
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
                let one = class.names(own).map(|name| (name.clone(), 1)).collect();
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
