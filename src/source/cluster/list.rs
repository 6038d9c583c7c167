//! Reading a full list, one object at a time.

use std::{pin::pin, time::Duration};

use kube::api::{ListParams, VersionMatch};
use tokio::time::Instant;
use tokio_stream::StreamExt;

use super::{
    Collection,
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, within},
    k8s::ListMeta,
    metrics::METRICS,
    model::Change,
};

const PAGE_SIZE: u32 = 500;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum ListFrom {
    /// The API server's cache, in one reply, and no older than what has been seen.
    Cache,
    /// Whatever is current, in pages, since one reply from etcd can exhaust the API server's memory.
    Storage,
}

struct Progress {
    count: usize,
    nameless: usize,
    next_report: Instant,
}

impl Collection {
    /// Sends the whole list to the feed.
    pub(super) async fn list(&mut self, from: ListFrom) -> Result<(), ApiError> {
        let started = Instant::now();
        let mut progress = Progress {
            count: 0,
            nameless: 0,
            next_report: started + PROGRESS_INTERVAL,
        };
        self.feed.send(Change::ListStarted(self.kind)).await;
        let mut page = self.read_page(self.params(from), &mut progress).await?;
        while !page.continue_token.is_empty() {
            page = self
                .read_page(
                    self.params(ListFrom::Storage)
                        .continue_token(&page.continue_token),
                    &mut progress,
                )
                .await?;
        }
        if page.resource_version.is_empty() {
            return Err(ApiError::Malformed(
                "the list has no resource version".into(),
            ));
        }
        self.feed
            .send(Change::ListFinished {
                kind: self.kind,
                nameless: progress.nameless,
            })
            .await;
        self.advance_to(page.resource_version).await;
        METRICS.lists.with_label_values(&[self.kind.plural()]).inc();
        tracing::info!(count = progress.count, took = ?started.elapsed(), "listed {}", self.kind.plural());
        Ok(())
    }

    fn params(&self, from: ListFrom) -> ListParams {
        let params = ListParams {
            field_selector: self.field_selector(),
            ..ListParams::default()
        };
        match from {
            ListFrom::Cache if self.version.is_empty() => params.match_any(),
            ListFrom::Cache => params
                .at(&self.version)
                .matching(VersionMatch::NotOlderThan),
            ListFrom::Storage => params.limit(PAGE_SIZE),
        }
    }

    async fn read_page(
        &self,
        params: ListParams,
        progress: &mut Progress,
    ) -> Result<ListMeta, ApiError> {
        let body = within(
            SILENCE_LIMIT,
            self.api.protobuf(self.requests().list(&params)?),
        )
        .await?;
        let mut parts = pin!(framing::list_parts(body).timeout(SILENCE_LIMIT));
        let mut meta = ListMeta::default();
        while let Some(part) = parts.next().await {
            match part.map_err(|_| ApiError::Silent(SILENCE_LIMIT))?? {
                ListPart::Meta(found) => meta = found,
                ListPart::Item(bytes) => self.stage(&bytes, progress).await,
            }
        }
        Ok(meta)
    }

    async fn stage(&self, bytes: &[u8], progress: &mut Progress) {
        match self.decode(bytes) {
            (Some(object), _) => self.feed.send(Change::Listed(object)).await,
            (None, _) => progress.nameless += 1,
        }
        progress.count += 1;
        if Instant::now() > progress.next_report {
            progress.next_report = Instant::now() + PROGRESS_INTERVAL;
            tracing::info!(
                count = progress.count,
                "still listing {}",
                self.kind.plural()
            );
        }
    }
}
