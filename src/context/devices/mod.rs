//! The devices of dynamic resource allocation, kept by pool. A change to a slice or a claim rebuilds only its pool.

mod classes;
mod pool;

use std::{collections::BTreeMap, mem, sync::Arc};

use foldhash::{HashMap, HashSet};
use imbl::OrdMap;

pub use self::{
    classes::{Classes, DeviceCounts},
    pool::{Pool, PoolDevice},
};
use super::Objects;
use crate::{
    kinds::{Content, Kind},
    model::{
        KubeVersion, ObjectKey, Sign, Text,
        devices::{DeviceSlice, Holding, PoolKey},
    },
};

/// The part of a snapshot that belongs to no one node.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    pub classes: Arc<Classes>,
    /// The pools that several nodes draw on, each with the counts of the devices that are no one node's.
    pub shared: OrdMap<PoolKey, (Arc<Pool>, DeviceCounts)>,
    /// The sum of those counts.
    pub shared_counts: DeviceCounts,
}

/// The writer's own records.
#[derive(Default)]
pub(super) struct DeviceIndex {
    by_pool: HashMap<PoolKey, PoolRecords>,
    pools_by_node: HashMap<Text, BTreeMap<PoolKey, Arc<Pool>>>,
    dirty: HashSet<PoolKey>,
    dirty_nodes: HashSet<Text>,
    /// Something has changed that bears on every pool.
    is_all_dirty: bool,
    /// Without all claims, any device may be taken.
    knows_claims: bool,
}

#[derive(Default)]
struct PoolRecords {
    slices: BTreeMap<ObjectKey, Arc<DeviceSlice>>,
    holdings: Vec<Holding>,
    built: Option<Arc<Pool>>,
}

impl DeviceIndex {
    /// Hears of each optional object that joins the store or leaves it.
    pub fn note(&mut self, sign: Sign, key: &ObjectKey, content: &Content) {
        match content {
            Content::ResourceSlice(slice) => {
                let slices = &mut self.records_mut(&slice.pool).slices;
                match sign {
                    Sign::Plus => slices.insert(key.clone(), slice.clone()),
                    Sign::Minus => slices.remove(key),
                };
            }
            Content::ResourceClaim(claim) => claim
                .holdings()
                .iter()
                .for_each(|holding| self.note_holding(sign, holding)),
            Content::DeviceClass(_) | Content::DeviceTaintRule(_) => self.mark_all_dirty(),
            _ => {}
        }
    }

    pub fn mark_all_dirty(&mut self) {
        self.is_all_dirty = true;
    }

    pub fn mark_node_dirty(&mut self, node: &Text) {
        if self.pools_by_node.contains_key(node) {
            self.dirty_nodes.insert(node.clone());
        }
    }

    /// In the order of their keys.
    pub fn pools_of(&self, node: &Text) -> Vec<Arc<Pool>> {
        self.pools_by_node
            .get(node)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }

    /// Rebuilds what has changed, and returns the nodes that it bears on.
    pub fn refresh(
        &mut self,
        devices: &mut Devices,
        objects: &Objects,
        version: KubeVersion,
    ) -> HashSet<Text> {
        let knows_claims = objects.is_whole(Kind::ResourceClaim);
        let claims_changed = mem::replace(&mut self.knows_claims, knows_claims) != knows_claims;
        if mem::take(&mut self.is_all_dirty) || claims_changed {
            devices.classes = Arc::new(Classes::new(objects));
            self.dirty.extend(self.by_pool.keys().cloned());
        }
        let mut nodes = mem::take(&mut self.dirty_nodes);
        for key in mem::take(&mut self.dirty) {
            let Some(records) = self.by_pool.get_mut(&key) else {
                continue;
            };
            let holdings = knows_claims.then_some(&*records.holdings);
            let new = Pool::new(records.slices.values(), holdings, objects, version).map(Arc::new);
            let old = mem::replace(&mut records.built, new.clone());
            if new.is_none() && records.holdings.is_empty() {
                self.by_pool.remove(&key);
            }
            for node in old.iter().flat_map(|pool| pool.nodes()) {
                self.unlink(node, &key);
                nodes.insert(node.clone());
            }
            if let Some((_, counts)) = devices.shared.remove(&key) {
                devices.shared_counts.add(Sign::Minus, &counts);
            }
            if let Some(pool) = new {
                nodes.extend(pool.nodes().cloned());
                self.link(key, pool, devices);
            }
        }
        nodes
    }

    fn link(&mut self, key: PoolKey, pool: Arc<Pool>, devices: &mut Devices) {
        for node in pool.nodes() {
            self.pools_by_node
                .entry(node.clone())
                .or_default()
                .insert(key.clone(), pool.clone());
        }
        if pool.is_shared() {
            let counts = devices.classes.count(pool.local_to(None), None);
            devices.shared_counts.add(Sign::Plus, &counts);
            devices.shared.insert(key, (pool, counts));
        }
    }

    fn unlink(&mut self, node: &Text, key: &PoolKey) {
        if let Some(pools) = self.pools_by_node.get_mut(node) {
            pools.remove(key);
            if pools.is_empty() {
                self.pools_by_node.remove(node);
            }
        }
    }

    fn note_holding(&mut self, sign: Sign, holding: &Holding) {
        let holdings = &mut self.records_mut(&holding.pool).holdings;
        if sign == Sign::Plus {
            holdings.push(holding.clone());
        } else if let Some(index) = holdings.iter().position(|known| known == holding) {
            holdings.swap_remove(index);
        }
    }

    fn records_mut(&mut self, pool: &PoolKey) -> &mut PoolRecords {
        self.dirty.insert(pool.clone());
        self.by_pool.entry(pool.clone()).or_default()
    }
}
