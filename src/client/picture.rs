//! What a mirror holds at one moment.

use std::{sync::Arc, time::Duration};

use imbl::OrdMap;
use tokio::time::Instant;
use tonic::Status;

use crate::{STALE_AFTER, api, map_diff::differences};

/// The server speaks every 10 s.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(15);

pub(super) type Items<T> = OrdMap<String, Arc<T>>;

/// The state after a whole batch, never after part of one. It does not change, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Picture<T> {
    pub(super) items: Items<T>,
    pub(super) snapshot: Option<api::Snapshot>,
    pub(super) error: Option<Status>,
    pub(super) heard: Instant,
    pub(super) age_when_heard: Duration,
}

/// An item that was added, changed or removed.
#[derive(Debug)]
pub struct Difference<'a, T> {
    pub key: &'a str,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
}

impl<T> Picture<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.items.get(key).map(Arc::as_ref)
    }

    /// In the order of their names or ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.items.values().map(Arc::as_ref)
    }

    /// That of the last batch or heartbeat, and `None` before the first.
    pub fn snapshot(&self) -> Option<&api::Snapshot> {
        self.snapshot.as_ref()
    }

    /// Why the stream is down, if it is.
    pub fn error(&self) -> Option<&Status> {
        self.error.as_ref()
    }

    /// Whether the cluster may have changed unseen. A picture that is kept becomes stale when the server would call its
    /// data so, and after 15 s at the latest.
    pub fn is_stale(&self) -> bool {
        self.stale_cause().is_some()
    }

    pub fn stale_cause(&self) -> Option<&str> {
        match (&self.error, &self.snapshot) {
            (Some(error), _) => Some(error.message()),
            (None, None) => Some("nothing has been received yet"),
            (None, Some(snapshot)) if snapshot.stale => Some(&snapshot.stale_cause),
            (None, Some(_)) if self.heard.elapsed() > SILENCE_LIMIT => {
                Some("the last heartbeat is too old")
            }
            (None, Some(_)) => (self.age_when_heard + self.heard.elapsed() >= STALE_AFTER)
                .then_some("the last confirmation is too old"),
        }
    }

    /// What differs from an earlier picture of the same mirror, in time proportional to the difference.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Difference<'a, T>>
    where
        T: PartialEq,
    {
        changes(&earlier.items, &self.items)
    }
}

impl<T> Default for Picture<T> {
    fn default() -> Self {
        Self {
            items: Items::new(),
            snapshot: None,
            error: None,
            heard: Instant::now(),
            age_when_heard: Duration::ZERO,
        }
    }
}

pub(super) fn changes<'a, T: PartialEq>(
    old: &'a Items<T>,
    new: &'a Items<T>,
) -> impl Iterator<Item = Difference<'a, T>> {
    differences(old, new).map(|(key, old, new)| Difference {
        key,
        old: old.map(Arc::as_ref),
        new: new.map(Arc::as_ref),
    })
}
