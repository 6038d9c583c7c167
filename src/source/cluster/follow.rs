//! The loop that keeps one kind current, and decides what each failure calls for.
//!
//! A quiet watch sends nothing, so watches are short and ending on time is their sign of life. They end on time
//! with etcd down or restored too, so the data is confirmed only by a probe after each.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::watch;

use super::{Collection, Fault, list::ListFrom};
use crate::{
    apiserver::ApiError,
    metrics::METRICS,
    model::{Change, Kind, Moment},
};

const WATCH_SECONDS: u32 = 10;
/// For the watch after a failure, so that the data is fresh again soon.
const CATCH_UP_SECONDS: u32 = 1;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const VERSION_TOO_LARGE: &str = "Too large resource version";

struct Follower<'a> {
    collection: Collection,
    /// Tells the loops of all kinds that etcd went back in time.
    restores: &'a watch::Sender<()>,
    must_list: Option<ListFrom>,
    /// Whether the last round confirmed the data.
    is_current: bool,
    /// Whether a watch or a connection has broken since then.
    lost_contact: bool,
    /// What the last probe returned. Each kind has its own, since kinds may live in different etcds.
    probed_version: Option<u64>,
}

pub(super) async fn run(collection: Collection, restores: &watch::Sender<()>) {
    let kind = collection.kind;
    let feed = collection.feed.clone();
    let must_list = Some(ListFrom::Cache);
    let mut follower = Follower {
        collection,
        restores,
        must_list,
        is_current: false,
        lost_contact: false,
        probed_version: None,
    };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_jitter();
    let backoff = backoff
        .with_max_delay(Duration::from_secs(5))
        .without_max_times();
    let mut restored = restores.subscribe();
    let mut pauses = backoff.build();
    loop {
        let outcome = tokio::select! {
            biased;
            _ = restored.changed() => Err(Fault::Restored),
            outcome = follower.round() => outcome,
        };
        let Err(fault) = outcome else {
            pauses = backoff.build();
            continue;
        };
        follower.plan_recovery(&fault);
        METRICS
            .source_failures
            .with_label_values(&[kind.plural()])
            .inc();
        feed.send(Change::Failed(kind, fault.to_string())).await;
        let asked = if let Fault::Api(error) = &fault {
            error.retry_after()
        } else {
            None
        };
        let pause =
            pauses.next().unwrap_or_default() + asked.unwrap_or_default().min(MAX_RETRY_AFTER);
        tracing::warn!(cause = %fault, retry_in = ?pause, "following {} failed", kind.plural());
        tokio::time::sleep(pause).await;
    }
}

impl Follower<'_> {
    /// One watch and one probe, after whatever the last failure calls for.
    async fn round(&mut self) -> Result<(), Fault> {
        if !self.is_current {
            self.probe().await?;
        }
        if self.collection.kind == Kind::Pod && self.collection.check_release().await? {
            self.relist();
        }
        if let Some(from) = self.must_list {
            let is_first = self.collection.version.is_empty();
            let started = Moment::now();
            self.collection.list(from).await?;
            self.must_list = None;
            // After a failure the API server's cache may trail, so then only a watch can show that we are current.
            if is_first {
                self.confirm(started).await;
            }
        }
        let seconds = if self.is_current {
            WATCH_SECONDS
        } else {
            CATCH_UP_SECONDS
        };
        let ended_busy = self
            .collection
            .watch(seconds)
            .await
            .inspect_err(|_| self.lost_contact = true)?;
        // A watch ends on time even in the middle of a backlog.
        if ended_busy && self.collection.version_number() < self.probed_version {
            return Err(Fault::Backlog);
        }
        let ended = Moment::now();
        self.probe().await?;
        self.confirm(ended).await;
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Fault> {
        let version = self.collection.probe().await.inspect_err(|error| {
            // An API server that was away may be back with another history, which a resumed watch would hide.
            if self.lost_contact {
                self.relist();
            }
            self.lost_contact |= error.code().is_none();
        })?;
        let seen = self.collection.version_number().max(self.probed_version);
        let is_noticed = self.must_list == Some(ListFrom::Storage);
        if version.is_some() && version < seen && !is_noticed {
            self.restores.send_replace(());
            return Err(Fault::Restored);
        }
        self.probed_version = version;
        Ok(())
    }

    async fn confirm(&mut self, moment: Moment) {
        self.is_current = true;
        self.lost_contact = false;
        self.collection
            .feed
            .send(Change::Confirmed(self.collection.kind, moment))
            .await;
    }

    fn relist(&mut self) {
        self.must_list.get_or_insert(ListFrom::Cache);
    }

    fn plan_recovery(&mut self, fault: &Fault) {
        self.is_current = false;
        match fault {
            Fault::Restored => self.must_list = Some(ListFrom::Storage),
            // The API server does not have our version yet, and after a restore it never will.
            Fault::Api(ApiError::Status {
                code: 504, message, ..
            }) if message.contains(VERSION_TOO_LARGE) => {
                self.must_list = Some(ListFrom::Storage);
            }
            // Resuming from the same version would fail in the same way.
            Fault::Nameless
            | Fault::Api(ApiError::Status { code: 410, .. } | ApiError::Malformed(_)) => {
                self.relist()
            }
            Fault::Api(_) | Fault::EndedEarly | Fault::Backlog => {}
        }
    }
}
