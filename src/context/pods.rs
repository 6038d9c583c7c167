//! The unfinished pods, by key and by node.

use std::{borrow::Borrow, cmp::Ordering, sync::Arc};

use imbl::{OrdSet, shared_ptr::DefaultSharedPtr};

use crate::model::{ObjectKey, Pod, Text};

type ByNode =
    imbl::GenericHashMap<Text, Arc<Vec<Arc<Pod>>>, foldhash::fast::RandomState, DefaultSharedPtr>;

#[derive(Clone, Debug, Default)]
pub struct Pods {
    by_key: OrdSet<ByKey>,
    by_node: ByNode,
}

impl Pods {
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.by_key.get(key).map(|pod| &pod.0)
    }

    /// The pods from `start` on, in order.
    pub fn starting_at(&self, start: ObjectKey) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_key.range::<_, ObjectKey>(start..).map(|pod| &pod.0)
    }

    /// The pods bound to `node`, whether or not it exists, in no order.
    pub fn on_node(&self, node: &Text) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], |pods| pods)
    }

    /// Stores `pod`, and returns the one that it replaces.
    pub(super) fn insert(&mut self, pod: Arc<Pod>) -> Option<Arc<Pod>> {
        self.by_key.insert(ByKey(pod)).map(|old| old.0)
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Pod>> {
        self.by_key.remove(key).map(|old| old.0)
    }

    pub(super) fn set_on_node(&mut self, node: &Text, pods: &Arc<Vec<Arc<Pod>>>) {
        if pods.is_empty() {
            self.by_node.remove(node);
        } else {
            self.by_node.insert(node.clone(), pods.clone());
        }
    }
}

/// Lets a set be searched by key, which halves what a map would store and copy.
#[derive(Clone, Debug)]
struct ByKey(Arc<Pod>);

impl Borrow<ObjectKey> for ByKey {
    fn borrow(&self) -> &ObjectKey {
        &self.0.key
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.cmp(&other.0.key)
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
