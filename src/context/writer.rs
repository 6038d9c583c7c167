//! Applying changes and publishing the result, waking only the readers that it concerns.

use std::{sync::Arc, time::Instant};

use tokio::sync::{mpsc, watch};

use super::{Cache, Change, Context, Freshness, Origin, Progress, State};
use crate::{
    kinds::Kind,
    model::{Rules, devices::DeviceSlice},
};

pub struct Writer {
    cache: Cache,
    next: State,
    published: watch::Sender<State>,
    by_interest: [watch::Sender<()>; 5],
}

impl Writer {
    pub fn new(rules: Rules, origin: Origin) -> (Self, Context) {
        let rules = Arc::new(rules);
        let mut cache = Cache::new(rules.clone());
        let freshness = Arc::new(Freshness::new(origin));
        let next = State {
            snapshot: cache.publish(),
            freshness,
            reached: Default::default(),
        };
        let (published, state) = watch::channel(next.clone());
        let by_interest = [(); 5].map(watch::Sender::new);
        let context = Context {
            state,
            by_interest: by_interest.each_ref().map(watch::Sender::subscribe),
            rules,
        };
        (
            Self {
                cache,
                next,
                published,
                by_interest,
            },
            context,
        )
    }

    /// Runs until the source hangs up. Changes that arrive together are published together.
    pub async fn run(&mut self, mut changes: mpsc::Receiver<Change>) {
        let mut batch = Vec::new();
        while changes.recv_many(&mut batch, usize::MAX).await > 0 {
            self.apply(batch.drain(..));
        }
    }

    /// Applies the changes and publishes them as one revision. A confirmation travels with the changes that it
    /// vouches for, so it is never visible before them.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            match change {
                Change::Apply(object) => self.cache.apply(object),
                Change::Delete(object) => self.cache.delete(&object),
                Change::ListStarted(kind) => self.cache.start_list(kind),
                Change::Listed(object) => self.cache.stage(object),
                Change::ListFinished { kind, nameless } => {
                    self.cache.finish_list(kind, nameless);
                    self.freshness().mark_listed(kind);
                }
                Change::Progress(kind, progress) => self.note(kind, progress),
                Change::HoldsListedAt(instant) => self.freshness().holds_listed = Some(instant),
                Change::HoldLapsed(id) => self.cache.lapse_hold(&id),
                Change::Version(version) => self.cache.set_version(version),
            }
        }
        self.publish();
    }

    fn note(&mut self, kind: Kind, progress: Progress) {
        match progress {
            Progress::Reached(version) => self.next.reached[kind as usize] = version,
            Progress::NotInstalled => {
                self.cache.clear(kind);
                self.freshness().note(kind, progress);
            }
            Progress::Forbidden => {
                self.cache.forget(kind);
                self.freshness().note(kind, progress);
            }
            _ => self.freshness().note(kind, progress),
        }
    }

    fn freshness(&mut self) -> &mut Freshness {
        Arc::make_mut(&mut self.next.freshness)
    }

    fn publish(&mut self) {
        self.next.snapshot = self.cache.publish();
        let has_devices = self
            .next
            .snapshot
            .objects
            .all::<DeviceSlice>()
            .next()
            .is_some();
        if has_devices != self.next.freshness.has_devices {
            self.freshness().has_devices = has_devices;
        }
        let has_unreadable_hold = self.next.snapshot.holds.unreadable > 0;
        if has_unreadable_hold != self.next.freshness.has_unreadable_hold {
            self.freshness().has_unreadable_hold = has_unreadable_hold;
        }
        let old = self.published.send_replace(self.next.clone());
        let new = &self.next;
        let now = Instant::now();
        let trust = |state: &State| {
            state
                .freshness
                .assess(now)
                .map(|assessment| assessment.stale.is_some())
                .ok()
        };
        let trust_changed =
            !Arc::ptr_eq(&old.freshness, &new.freshness) && trust(&old) != trust(new);
        let membership = old.snapshot.membership_revision != new.snapshot.membership_revision;
        let nodes = old.snapshot.nodes_revision != new.snapshot.nodes_revision;
        let holds = old.snapshot.holds.endings != new.snapshot.holds.endings;
        for (readers, changed) in self
            .by_interest
            .iter()
            .zip([false, membership, nodes, holds, true])
        {
            if changed || trust_changed {
                readers.send_replace(());
            }
        }
    }
}
