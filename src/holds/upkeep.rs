//! Removing holds that have expired, whoever made them, and freeing the room of those that have ended.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use tokio::time::sleep;

use super::{HoldError, Holds, Unchanged};
use crate::{
    context::{Change, Interest, State},
    kinds::Kind,
    model::{Text, hold::Hold},
};

/// Time for a pod that was submitted just before its hold expired to be written.
const GRACE: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(500);
const REQUESTS_AT_ONCE: usize = 8;
/// They all go in one URL.
const IDS_IN_A_REQUEST: usize = 50;

impl Holds {
    /// Never returns.
    pub async fn keep_up(&self) {
        tokio::join!(self.remove_expired(), self.free_ended());
    }

    async fn remove_expired(&self) {
        loop {
            sleep(INTERVAL).await;
            let holds = self.context.state().snapshot.holds.clone();
            let expired = holds
                .live()
                .filter(|tracked| tracked.first_seen.elapsed() >= tracked.hold.ttl + GRACE);
            let expired = expired.map(|tracked| tracked.hold.clone()).collect_vec();
            let remove = |hold: Arc<Hold>| async move {
                Ok(self.store.delete(&hold, Unchanged::Identity).await?)
            };
            run_all(
                "an expired hold could not be removed",
                expired.into_iter().map(remove).collect(),
            )
            .await;
        }
    }

    /// The part that only reads. It never returns.
    pub async fn free_ended(&self) {
        let mut endings = self.context.subscribe(Interest::EndedHolds);
        loop {
            let batches = self.ended_holds();
            if batches.is_empty() && endings.changed().await.is_err() {
                return std::future::pending().await;
            }
            let free = |(namespace, ids)| self.free(namespace, ids);
            run_all(
                "the room of an ended hold could not be freed",
                batches.into_iter().map(free).collect(),
            )
            .await;
        }
    }

    /// Each batch has the namespace in which to look for its pods, unless there can be none that has not been seen.
    fn ended_holds(&self) -> Vec<(Option<Text>, Vec<Text>)> {
        let snapshot = self.context.state().snapshot;
        let ended = snapshot
            .holds
            .by_id
            .values()
            .filter(|tracked| tracked.has_ended);
        let by_namespace = ended.map(|tracked| {
            let hold = &tracked.hold;
            let is_filled = snapshot.has_nodes_of(hold) && snapshot.unfilled(hold) == 0;
            let namespace = match &hold.contents {
                Some(contents) => (!is_filled).then(|| contents.namespace.clone()),
                None => Some(Text::default()),
            };
            (namespace, hold.id.clone())
        });
        let mut batches = Vec::new();
        for (namespace, ids) in by_namespace.into_group_map() {
            batches.extend(
                ids.chunks(IDS_IN_A_REQUEST)
                    .map(|ids| (namespace.clone(), ids.to_vec())),
            );
        }
        batches
    }

    async fn free(&self, namespace: Option<Text>, ids: Vec<Text>) -> Result<(), HoldError> {
        if let Some(namespace) = namespace {
            let version = self.store.pods_version(&namespace, &ids).await?;
            self.until(|state| state.has_reached(Kind::Pod, version))
                .await?;
        }
        for id in &ids {
            self.to_writer.send(Change::HoldLapsed(id.clone())).ok();
        }
        let is_waiting = |state: &State, id| {
            state
                .snapshot
                .holds
                .by_id
                .get(id)
                .is_some_and(|tracked| tracked.has_ended)
        };
        self.until(|state| !ids.iter().any(|id| is_waiting(state, id)))
            .await
            .map(drop)
    }
}

/// Stops at the first failure, which it logs. Whatever is left is found again in the next round.
async fn run_all(failure: &str, tasks: Vec<impl Future<Output = Result<(), HoldError>>>) {
    let mut outcomes = stream::iter(tasks).buffer_unordered(REQUESTS_AT_ONCE);
    while let Some(outcome) = outcomes.next().await {
        if let Err(cause) = outcome {
            tracing::warn!(%cause, "{failure}");
            return sleep(2 * INTERVAL).await;
        }
    }
}
