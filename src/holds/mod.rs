//! Holds: a fit that claims its placement, so that no two callers are given the same room.
//!
//! Replicas share holds through a [`Store`], and agree without talking to each other. [`grant`] writes a hold, waits
//! until its own watch delivers it, and checks it again against the holds that were written before. Every replica sees
//! those in the same order, so of two that overlap the later is withdrawn. [`upkeep`] removes what has expired, and
//! frees a hold's room only once the pods that filled it have been seen.

mod grant;
mod leases;
mod limits;
mod memory;
mod upkeep;

use std::{sync::Mutex, time::Duration};

use async_trait::async_trait;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

pub use self::{grant::Request, leases::Leases, memory::Memory};
use crate::{
    apiserver::ApiError,
    context::{Change, Context, State},
    k8s::{FieldError, NewHold},
    model::{
        Text,
        hold::{self, Hold},
    },
};

/// How long a write may take to come back on a watch.
const WATCH_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, thiserror::Error)]
pub enum HoldError {
    #[error(transparent)]
    Invalid(#[from] FieldError),
    #[error("no hold is granted on stale data: {0}")]
    Stale(String),
    #[error("the store of holds cannot be used: {0}")]
    Store(#[from] ApiError),
    #[error("the store of holds was written, but this server has not seen that yet; call again")]
    NotSeen,
    #[error("{0}")]
    OverLimit(String),
    #[error("other callers kept taking the same room; call again")]
    Contended,
}

/// Where holds are kept. Every change to it also reaches each replica's writer, in order.
#[async_trait]
pub trait Store: Send + Sync {
    /// `None` if there is a hold with that name already.
    async fn create(&self, hold: &NewHold) -> Result<Option<Hold>, ApiError>;

    async fn get(&self, name: &str) -> Result<Option<Hold>, ApiError>;

    /// Counts one more adoption. `None` if the hold is no longer at this version.
    async fn adopt(&self, hold: &Hold) -> Result<Option<Hold>, ApiError>;

    /// Does nothing if the hold is gone, or the condition fails.
    async fn delete(&self, hold: &Hold, only_if: Unchanged) -> Result<(), ApiError>;

    /// A resource version that is at or past each write so far to the pods of these holds, or 0 if they have none.
    async fn pods_version(&self, namespace: &str, ids: &[Text]) -> Result<u64, ApiError>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unchanged {
    /// It is the same hold, and not a later one with its name.
    Identity,
    /// Nor has it been adopted.
    Version,
}

/// One replica's part.
pub struct Holds {
    store: Box<dyn Store>,
    context: Context,
    to_writer: UnboundedSender<Change>,
    last_conflict: Mutex<Option<Instant>>,
}

impl Holds {
    pub fn new(
        store: impl Store + 'static,
        context: Context,
        to_writer: UnboundedSender<Change>,
    ) -> Self {
        Self {
            store: Box::new(store),
            context,
            to_writer,
            last_conflict: Mutex::default(),
        }
    }

    /// As the store has it now, whatever this replica has seen.
    pub async fn find(&self, id: &str) -> Result<Option<Hold>, HoldError> {
        let stored = self.store.get(hold::name_of(id)).await?;
        Ok(stored.filter(|hold| *hold.id == *id))
    }

    /// Returns once this replica offers the room again.
    pub async fn release(&self, hold: &Hold) -> Result<(), HoldError> {
        self.remove(hold, Unchanged::Identity).await
    }

    async fn remove(&self, hold: &Hold, only_if: Unchanged) -> Result<(), HoldError> {
        self.store.delete(hold, only_if).await?;
        let is_settled = |state: &State| match state.snapshot.holds.by_id.get(&hold.id) {
            Some(tracked) => only_if == Unchanged::Version && tracked.hold.version > hold.version,
            None => state.has_seen(hold),
        };
        self.until(is_settled).await.map(drop)
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) -> Result<State, HoldError> {
        let waiting = tokio::time::timeout(WATCH_TIMEOUT, self.context.wait_for(condition));
        waiting.await.ok().flatten().ok_or(HoldError::NotSeen)
    }
}

#[cfg(test)]
mod tests;
