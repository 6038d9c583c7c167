//! One pool's devices, and what claims hold of them.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use crate::{
    context::Objects,
    model::{
        KubeVersion, Taint, Text,
        devices::{Amounts, Device, DeviceSlice, DeviceTaintRule, Holding, PoolKey, Reach},
    },
};

#[derive(Debug)]
pub struct Pool {
    pub key: PoolKey,
    /// In the order of their slices' names, and then as published. There are none if the pool cannot be used.
    pub devices: Vec<PoolDevice>,
    pub counters: HashMap<(Text, Text), Stock>,
    pub is_incomplete: bool,
    /// Two devices have one name, and kube-scheduler takes that for an error.
    pub is_in_error: bool,
    reaches: Vec<Reach>,
}

/// One counter, in thousandths.
#[derive(Debug, Default)]
pub struct Stock {
    pub total: i128,
    /// After what the taken devices consume.
    pub left: i128,
}

#[derive(Debug)]
pub struct PoolDevice {
    pub slice: Arc<DeviceSlice>,
    index: usize,
    /// Its own and those of rules.
    pub taints: Vec<Taint>,
    /// Whether any claim has some of it.
    pub is_taken: bool,
    /// What the claims that share it have together. `None` if one has all of it.
    pub shares: Option<Amounts>,
}

impl PoolDevice {
    pub fn device(&self) -> &Device {
        &self.slice.devices[self.index]
    }

    fn hold(&mut self, share: Option<&Amounts>) {
        self.is_taken = true;
        let (Some(total), Some(share)) = (&mut self.shares, share) else {
            self.shares = None;
            return;
        };
        for (name, amount) in share {
            total.entry(name.clone()).or_default().millis += amount.millis;
        }
    }
}

impl Pool {
    /// `None` if there is no slice. Without `holdings`, every device counts as taken.
    pub(super) fn new<'a>(
        slices: impl Iterator<Item = &'a Arc<DeviceSlice>>,
        holdings: Option<&[Holding]>,
        objects: &Objects,
        version: KubeVersion,
    ) -> Option<Self> {
        let slices = slices.max_set_by_key(|slice| slice.generation);
        let first = slices.first()?;
        let mut devices = slices
            .iter()
            .flat_map(|slice| devices_of(slice, objects))
            .collect_vec();
        let by_name: HashMap<_, _> = devices
            .iter()
            .map(|each| each.device().name.clone())
            .zip(0..)
            .collect();
        match holdings {
            Some(holdings) => {
                // A claim may name a device that no longer exists.
                let known = holdings
                    .iter()
                    .filter_map(|holding| Some((*by_name.get(&holding.device)?, holding)));
                known.for_each(|(index, holding): (usize, _)| {
                    devices[index].hold(holding.share.as_ref())
                });
            }
            None => devices.iter_mut().for_each(|each| each.hold(None)),
        }
        let is_incomplete = slices.len() as i64 != first.slice_count;
        let has_repeats = by_name.len() < devices.len();
        let of_slices = slices.iter().filter_map(|slice| slice.reach.as_ref());
        let reaches = of_slices
            .chain(devices.iter().map(|each| &each.device().reach))
            .dedup()
            .cloned()
            .collect();
        if has_repeats || (is_incomplete && version >= KubeVersion::V1_35) {
            devices.clear();
        }
        Some(Self {
            key: first.pool.clone(),
            counters: stocks(&slices, &devices),
            is_incomplete,
            is_in_error: has_repeats && version < KubeVersion::V1_35,
            devices,
            reaches,
        })
    }

    /// The nodes that have something of it to themselves.
    pub fn nodes(&self) -> impl Iterator<Item = &Text> {
        self.reaches.iter().filter_map(Reach::only_node)
    }

    /// Whether several nodes draw on it, if only on its counters.
    pub fn is_shared(&self) -> bool {
        !matches!(self.reaches[..], [] | [Reach::Node(_)])
    }

    pub fn reaches(&self) -> &[Reach] {
        &self.reaches
    }

    /// The devices that only this node reaches, or with `None` those that several do.
    pub fn local_to<'a>(
        &'a self,
        node: Option<&'a Text>,
    ) -> impl Iterator<Item = (&'a Self, &'a PoolDevice)> {
        let devices = self
            .devices
            .iter()
            .filter(move |each| each.device().reach.only_node() == node);
        devices.map(move |each| (self, each))
    }

    pub fn has_counters_for(&self, device: &Device) -> bool {
        device.consumes.iter().all(|counter| {
            self.counters
                .get(&counter.key)
                .is_some_and(|stock| stock.left >= counter.amount.millis)
        })
    }
}

fn devices_of<'a>(
    slice: &'a Arc<DeviceSlice>,
    objects: &'a Objects,
) -> impl Iterator<Item = PoolDevice> {
    slice
        .devices
        .iter()
        .enumerate()
        .map(move |(index, device)| {
            let of_rules = objects
                .all::<DeviceTaintRule>()
                .filter_map(|(_, rule)| rule.taint_for(&slice.pool, &device.name));
            PoolDevice {
                slice: slice.clone(),
                index,
                taints: device.taints.iter().chain(of_rules).cloned().collect(),
                is_taken: false,
                shares: Some(Amounts::new()),
            }
        })
}

fn stocks(slices: &[&Arc<DeviceSlice>], devices: &[PoolDevice]) -> HashMap<(Text, Text), Stock> {
    let mut stocks = HashMap::default();
    for counter in slices.iter().flat_map(|slice| &slice.counters) {
        let total = counter.amount.millis;
        stocks.insert(counter.key.clone(), Stock { total, left: total });
    }
    for counter in devices
        .iter()
        .filter(|each| each.is_taken)
        .flat_map(|each| &each.device().consumes)
    {
        stocks.entry(counter.key.clone()).or_default().left -= counter.amount.millis;
    }
    stocks
}
