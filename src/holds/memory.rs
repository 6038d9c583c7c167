//! Holds in this process alone, for the demo and for dumps.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use foldhash::HashMap;
use tokio::sync::mpsc::UnboundedSender;

use super::{Store, Unchanged};
use crate::{
    apiserver::ApiError,
    context::{Change, Progress},
    k8s::{Lease, NewHold},
    kinds::{Kind, Object, OptionalModel},
    model::{Text, hold::Hold},
};

pub struct Memory(Mutex<Records>);

struct Records {
    by_name: HashMap<String, Hold>,
    version: u64,
    to_writer: UnboundedSender<Change>,
}

impl Memory {
    pub fn new(to_writer: UnboundedSender<Change>) -> Self {
        Self(Mutex::new(Records {
            by_name: HashMap::default(),
            version: 0,
            to_writer,
        }))
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Records {
    fn write(&mut self, hold: Hold) -> Hold {
        let hold = Hold {
            version: self.version + 1,
            ..hold
        };
        self.by_name.insert(hold.name.clone(), hold.clone());
        self.announce(Change::Apply, hold.clone());
        hold
    }

    fn announce(&mut self, change: fn(Object) -> Change, hold: Hold) {
        self.version += 1;
        let name = hold.name.clone();
        let reached = Change::Progress(Kind::Lease, Progress::Reached(self.version));
        for change in [change(hold.into_object("", &name)), reached] {
            self.to_writer.send(change).ok();
        }
    }

    fn has(&self, hold: &Hold, only_if: Unchanged) -> bool {
        let stored = self.by_name.get(&hold.name);
        stored.is_some_and(|stored| {
            stored.id == hold.id
                && (only_if == Unchanged::Identity || stored.version == hold.version)
        })
    }
}

#[async_trait]
impl Store for Memory {
    /// It goes through the stored form, so that a hold means the same here as in a cluster.
    async fn create(&self, hold: &NewHold) -> Result<Option<Hold>, ApiError> {
        let malformed = |cause: String| ApiError::Malformed(cause);
        let lease: Lease = serde_json::from_value(hold.to_lease())
            .map_err(|error| malformed(error.to_string()))?;
        let hold = lease
            .to_model()
            .map_err(|error| malformed(error.to_string()))?;
        let mut records = self.records();
        Ok((!records.by_name.contains_key(&hold.name)).then(|| records.write(hold)))
    }

    async fn get(&self, name: &str) -> Result<Option<Hold>, ApiError> {
        Ok(self.records().by_name.get(name).cloned())
    }

    async fn adopt(&self, hold: &Hold) -> Result<Option<Hold>, ApiError> {
        let adopted = Hold {
            adoptions: hold.adoptions.saturating_add(1),
            ..hold.clone()
        };
        let mut records = self.records();
        Ok(records
            .has(hold, Unchanged::Version)
            .then(|| records.write(adopted)))
    }

    async fn delete(&self, hold: &Hold, only_if: Unchanged) -> Result<(), ApiError> {
        let mut records = self.records();
        if records.has(hold, only_if) {
            records.by_name.remove(&hold.name);
            records.announce(Change::Delete, hold.clone());
        }
        Ok(())
    }

    /// Nobody can add a pod to the demo or to a dump.
    async fn pods_version(&self, _: &str, _: &[Text]) -> Result<u64, ApiError> {
        Ok(0)
    }
}
