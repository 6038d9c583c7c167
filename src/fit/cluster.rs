//! The snapshot's nodes by number, which is how the rules refer to them.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::Abandoned;
use crate::{
    context::{NodeEntry, Snapshot},
    model::{Pod, Text},
};

/// A node's place in the order of names.
pub type NodeId = usize;

pub struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    entries: Vec<&'a NodeEntry>,
    /// A seed that varies the choice among nodes that are about as good, so that callers at one moment choose apart.
    pub shuffle: Option<u64>,
    pub abandoned: Abandoned,
    /// Most fits look up no pod, and so never need this.
    ids_by_name: OnceCell<HashMap<Text, NodeId>>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot, abandoned: Abandoned, shuffle: Option<u64>) -> Self {
        Self {
            shuffle,
            abandoned,
            snapshot,
            entries: snapshot.nodes.values().map(|entry| &**entry).collect(),
            ids_by_name: OnceCell::new(),
        }
    }

    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.entries.len()
    }

    pub fn entry(&self, node: NodeId) -> &'a NodeEntry {
        self.entries[node]
    }

    pub fn label(&self, node: NodeId, key: &Text) -> Option<&'a Text> {
        self.entry(node).node().labels.get(key)
    }

    /// For a few names. Many are quicker by [`Self::node_of`].
    pub fn id_of(&self, name: &Text) -> Option<NodeId> {
        self.entries
            .binary_search_by(|entry| entry.node().name.cmp(name))
            .ok()
    }

    /// The node that a pod is bound or nominated to, if that exists.
    pub fn node_of(&self, pod: &Pod) -> Option<NodeId> {
        let ids_by_name = self
            .ids_by_name
            .get_or_init(|| self.snapshot.nodes.keys().cloned().zip(0..).collect());
        ids_by_name
            .get(pod.node.as_ref().or(pod.nominated_node.as_ref())?)
            .copied()
    }
}
