//! The one stream of changes that every source produces and the context consumes.

use std::time::{Instant, SystemTime};

use crate::{
    kinds::{Kind, Object},
    model::{KubeVersion, Text},
};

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
    Progress(Kind, Progress),
    Version(KubeVersion),
    /// When the list of holds that is about to finish had been read.
    HoldsListedAt(Instant),
    /// All pods that filled this hold have been applied, so what is left of it is free.
    HoldLapsed(Text),
}

/// How the following of one kind is going.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// All changes up to this resource version have been sent.
    Reached(u64),
    /// All that happened before this moment has been sent.
    Confirmed(Moment),
    /// Why the next confirmation is late. By itself this makes nothing stale.
    Delayed(String),
    /// Changes may be going unseen, until the next confirmation.
    Failed(String),
    /// The cluster lacks this optional kind, or the dump has none of it.
    NotInstalled,
    /// This optional kind may not be listed.
    Forbidden,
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
