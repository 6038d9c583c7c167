//! The cluster context: one [`Writer`] applies changes and publishes immutable snapshots, which any number of
//! readers take from a [`Context`] without waiting for it.

mod arrivals;
mod attachment;
mod cache;
mod change;
mod devices;
mod entry;
mod freshness;
mod group;
mod holds;
mod incoming;
mod objects;
mod pod_index;
mod pods;
mod snapshot;
mod totals;
mod usage;
mod writer;

use std::sync::Arc;

pub use attachment::Attachment;
pub use cache::Cache;
pub use change::{Change, Moment, Progress};
pub use devices::{Devices, Pool, PoolDevice};
pub use entry::{ClassifiedNode, NodeEntry};
pub use freshness::{Assessment, Freshness, KindState, Origin};
pub use group::{Group, Member, Membership};
pub use holds::Holds;
pub use incoming::{Arrival, Cause, Incoming};
pub use objects::Objects;
pub use pod_index::PodIndex;
pub use pods::Pods;
pub use snapshot::{Memberships, Nodes, Snapshot};
use tokio::sync::watch;
pub use totals::{Counts, Summary, Totals};
pub use usage::{Pending, Usage};
pub use writer::Writer;

use crate::{
    kinds::{ByKind, Kind},
    model::{Rules, hold::Hold},
};

/// The data, and how far to trust it.
#[derive(Clone, Debug)]
pub struct State {
    pub snapshot: Arc<Snapshot>,
    pub freshness: Arc<Freshness>,
    reached: ByKind<u64>,
}

impl State {
    /// Whether the snapshot has every change to a kind up to a resource version. While the kind cannot be followed that
    /// is unknown, since etcd may have been restored and be giving out the same versions again.
    pub fn has_reached(&self, kind: Kind, version: u64) -> bool {
        self.reached[kind as usize] >= version && !self.freshness.is_failing(kind)
    }

    /// Whether the snapshot has this write of a hold, and every write to a hold before it.
    pub fn has_seen(&self, hold: &Hold) -> bool {
        self.has_reached(Kind::Lease, hold.version)
    }
}

/// What a reader wants to be woken for. Each includes the data becoming synced, stale or fresh.
#[derive(Clone, Copy)]
pub enum Interest {
    Trust,
    Membership,
    Nodes,
    EndedHolds,
    Everything,
}

#[derive(Clone)]
pub struct Context {
    state: watch::Receiver<State>,
    by_interest: [watch::Receiver<()>; 5],
    rules: Arc<Rules>,
}

impl Context {
    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Signals changes from now on. Subscribe before reading, so that none falls between the two.
    pub fn subscribe(&self, interest: Interest) -> watch::Receiver<()> {
        let mut receiver = self.by_interest[interest as usize].clone();
        receiver.mark_unchanged();
        receiver
    }

    /// The first state for which `condition` holds, or `None` if the writer is gone.
    pub async fn wait_for(&self, condition: impl Fn(&State) -> bool) -> Option<State> {
        let mut changes = self.subscribe(Interest::Everything);
        loop {
            let state = self.state();
            if condition(&state) {
                return Some(state);
            }
            changes.changed().await.ok()?;
        }
    }
}

#[cfg(test)]
mod tests;
