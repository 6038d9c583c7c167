//! The loop that carries out a [`Follower`]'s actions, and tells it their outcomes.

use std::time::{Duration, Instant};

use futures_util::{
    FutureExt, StreamExt,
    stream::{self, LocalBoxStream},
};
use tokio::sync::watch;

use super::{
    Collection,
    follower::{Action, Check, Follower, Outcome, Read, Start},
};
use crate::{
    apiserver::Api,
    context::{Change, Progress},
    kinds::Kind,
    metrics::METRICS,
};

const WAIT_FOR_HOLDS: Duration = Duration::from_millis(500);

/// The outcomes of one request. It is empty while none is under way.
type Outcomes<'a> = LocalBoxStream<'a, Outcome>;

/// `restores` tells the loops of all kinds that etcd went back in time.
pub(super) async fn run(
    collection: Collection,
    restores: &watch::Sender<()>,
    holds_listed: &watch::Sender<bool>,
) {
    let kind = collection.kind;
    let mut conversion = collection.conversion.clone();
    if kind == Kind::Pod {
        conversion.wait_for(Option::is_some).await.ok();
        // No hold is granted until pods have been confirmed after that list, and this lets their first confirmation do.
        let mut is_listed = holds_listed.subscribe();
        tokio::time::timeout(WAIT_FOR_HOLDS, is_listed.wait_for(|listed| *listed))
            .await
            .ok();
    }
    let mut restored = restores.subscribe();
    let mut reading: Outcomes<'_> = stream::empty().boxed_local();
    let mut checking: Outcomes<'_> = stream::empty().boxed_local();
    let (mut follower, mut actions) = Follower::start(kind, Instant::now(), fastrand::u64(..));
    loop {
        for action in actions {
            match action {
                Action::Read(start) => reading = read(&collection, start),
                Action::Check(start) => checking = check(&collection, start),
                Action::StopReading => reading = stream::empty().boxed_local(),
                Action::Report(progress) => {
                    log(kind, &progress);
                    collection.feed.send(Change::Progress(kind, progress)).await;
                }
                Action::CountList => {
                    holds_listed.send_modify(|listed| *listed |= kind == Kind::Lease);
                    METRICS.lists.with_label_values(&[kind.plural()]).inc();
                    tracing::info!("listed {}", kind.plural());
                }
                Action::AnnounceRestore => {
                    restores.send_replace(());
                    restored.mark_unchanged();
                }
            }
        }
        let outcome = tokio::select! {
            biased;
            Ok(()) = restored.changed() => Outcome::Restored,
            Ok(()) = conversion.changed(), if kind == Kind::Pod => Outcome::RulesChanged,
            Some(outcome) = checking.next() => outcome,
            Some(outcome) = reading.next() => outcome,
        };
        actions = follower.handle(Instant::now(), outcome);
    }
}

fn read(collection: &Collection, start: Start<Read>) -> Outcomes<'_> {
    let outcomes = async move {
        match wait_for_turn(&collection.reads, start).await {
            Read::List(from) => {
                let outcome = collection
                    .list(from)
                    .await
                    .map_or_else(Outcome::ReadFailed, Outcome::Listed);
                stream::iter([outcome]).boxed_local()
            }
            Read::Watch { from, length } => collection.watch(from, length).await,
        }
    };
    outcomes.flatten_stream().fuse().boxed_local()
}

fn check(collection: &Collection, start: Start<Check>) -> Outcomes<'_> {
    let outcome = async move {
        let check = wait_for_turn(&collection.checks, start).await;
        collection
            .check(check)
            .await
            .unwrap_or_else(Outcome::CheckFailed)
    };
    stream::once(outcome).boxed_local()
}

async fn wait_for_turn<T>(api: &Api, start: Start<T>) -> T {
    if start.on_new_connection {
        api.disconnect();
    }
    // Even a sleep of zero would take until the timer's next tick.
    if !start.after.is_zero() {
        tokio::time::sleep(start.after).await;
    }
    start.request
}

fn log(kind: Kind, progress: &Progress) {
    match progress {
        Progress::Failed(cause) => {
            METRICS
                .source_failures
                .with_label_values(&[kind.plural()])
                .inc();
            tracing::warn!(%cause, "following {} failed", kind.plural());
        }
        Progress::Delayed(cause) => {
            tracing::warn!(%cause, "following {} is held up", kind.plural())
        }
        _ => {}
    }
}
