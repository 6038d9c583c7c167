//! A node with what runs on it.

use std::sync::Arc;

use super::{Attachment, Usage};
use crate::model::{Classification, Node, Resources, Rules, Sign};

/// A node and what the rules make of it. Pod churn leaves this alone.
#[derive(Debug)]
pub struct ClassifiedNode {
    pub node: Arc<Node>,
    pub classification: Classification,
}

impl ClassifiedNode {
    pub fn new(node: Arc<Node>, rules: &Rules) -> Arc<Self> {
        Arc::new(Self {
            classification: rules.classify(&node),
            node,
        })
    }
}

/// Never changed, only replaced.
#[derive(Debug)]
pub struct NodeEntry {
    pub classified: Arc<ClassifiedNode>,
    pub usage: Arc<Usage>,
    pub free: Resources,
    /// A copy of the classification's, which saves the commonest scan a pointer to follow for each node.
    pub available: bool,
    pub attachment: Attachment,
}

impl NodeEntry {
    pub fn new(classified: Arc<ClassifiedNode>, usage: Arc<Usage>) -> Self {
        let mut free = classified.node.allocatable.clone();
        free.add(Sign::Minus, &usage.requested);
        if usage.unreadable_pods > 0 {
            free = free.iter().filter(|(_, amount)| *amount < 0).collect();
        }
        Self {
            available: classified.classification.is_available(),
            classified,
            usage,
            free,
            attachment: Attachment::default(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.classified.node
    }

    pub fn classification(&self) -> &Classification {
        &self.classified.classification
    }
}

/// By identity, which is all that comparing two revisions needs.
impl PartialEq for NodeEntry {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
