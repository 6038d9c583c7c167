//! The one stream of changes that every source produces and the context consumes.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use super::{KubeVersion, Node, Pod, TenantQuota};

#[derive(Clone, Debug)]
pub enum Change {
    Apply(Object),
    Delete(Object),
    /// Begins a full list of one kind, and abandons any that did not finish.
    ListStarted(Kind),
    Listed(Object),
    /// Replaces all objects of the kind by those listed. `nameless` more could not even be identified.
    ListFinished {
        kind: Kind,
        nameless: usize,
    },
    /// All that happened to the kind before the moment has been sent.
    Confirmed(Kind, Moment),
    /// Changes to the kind may be going unseen, until its next confirmation.
    Failed(Kind, String),
    /// All node changes up to this resource version have been sent.
    NodesSeenUpTo(u64),
    Version(KubeVersion),
    Quota(TenantQuota),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Pod,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Node, Self::Pod];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Node => "nodes",
            Self::Pod => "pods",
        }
    }
}

/// One time by two clocks: ages come from the monotonic one, and replies show the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub instant: Instant,
    pub time: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            instant: Instant::now(),
            time: SystemTime::now(),
        }
    }
}

impl From<Node> for Object {
    fn from(node: Node) -> Self {
        Self::Node(Arc::new(node))
    }
}

impl From<Pod> for Object {
    fn from(pod: Pod) -> Self {
        Self::Pod(Arc::new(pod))
    }
}
