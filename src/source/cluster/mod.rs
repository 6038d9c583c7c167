//! Following a real cluster: for nodes and for pods, a list, then watches, and a probe beside them.
//!
//! No failure ends this. Each is reported as a change, so that readers learn of it, and then retried.

mod follow;
pub mod framing;
mod list;
mod probe;
mod quota;

use std::{cell::Cell, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use kube::core::Request;
use tokio::sync::watch;

use super::Feed;
use crate::{
    apiserver::{Api, ApiError},
    metrics::METRICS,
    model::{Change, Kind, Signal},
};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// What the loops of both kinds share. They run on one task, so cells are enough.
struct Cluster {
    api: Api,
    feed: Feed,
    managed_label: Option<String>,
    /// For each kind, the highest resource version seen. Kinds may live in different etcds.
    highest_versions: [Cell<u64>; Kind::ALL.len()],
    /// Signals that etcd went back in time.
    restores: watch::Sender<()>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server ended the watch early")]
    EndedEarly,
    #[error("a change could not be decoded, not even its object's name")]
    Nameless,
    #[error("resource versions went backwards, so etcd was restored")]
    Restored,
}

pub(super) async fn run(
    config: kube::Config,
    managed_label: Option<String>,
    feed: Feed,
) -> anyhow::Result<()> {
    let api = Api::new(config)?;
    let cluster = Cluster {
        api,
        feed,
        managed_label,
        highest_versions: Default::default(),
        restores: watch::Sender::new(()),
    };
    tokio::join!(
        follow::run(&cluster, Kind::Node),
        follow::run(&cluster, Kind::Pod),
        probe::run(&cluster, Kind::Node),
        probe::run(&cluster, Kind::Pod),
        quota::run(&cluster),
    );
    Ok(())
}

impl Cluster {
    fn note_version(&self, kind: Kind, version: &str) {
        self.highest_versions[kind as usize].update(|highest| highest.max(version.parse().unwrap_or(0)));
    }

    /// Marks the data stale, then waits out the next pause.
    async fn report_and_pause(&self, signal: Signal, fault: &Fault, backoff: &mut ExponentialBackoff) {
        let (Signal::Watch(kind) | Signal::Probe(kind)) = signal;
        METRICS.source_failures.with_label_values(&[kind.plural()]).inc();
        self.feed.send(Change::Failed(signal, fault.to_string())).await;
        let asked = if let Fault::Api(error) = fault { error.retry_after() } else { None };
        let pause = backoff.next().unwrap_or_default() + asked.unwrap_or_default().min(MAX_RETRY_AFTER);
        tracing::warn!(cause = %fault, retry_in = ?pause, "{signal} failed");
        tokio::time::sleep(pause).await;
    }
}

/// Doubles from 0.1 s to 5 s, and adds up to as much again at random.
fn backoff() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
    pauses.with_max_delay(Duration::from_secs(5)).without_max_times().build()
}

fn collection(kind: Kind) -> Request {
    Request::new(format!("/api/v1/{}", kind.plural()))
}

/// Finished pods hold nothing, so the API server need not send them. One that finishes arrives as a delete.
fn field_selector(kind: Kind) -> Option<String> {
    (kind == Kind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into())
}
