//! Reading a list, or one page of it, one object at a time.

use std::time::Duration;

use futures_util::TryStreamExt;
use http::{HeaderValue, header::ACCEPT_ENCODING};
use kube::api::{ListParams, VersionMatch};
use tokio::time::{Instant, timeout};

use super::{
    Collection,
    follower::{Fault, ListFrom, Page},
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, Objects, within},
    context::Change,
    k8s::ListMeta,
    kinds::Kind,
};

const PAGE_SIZE: u32 = 500;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// A proxy may hold back a whole reply, which the API server can take a minute to send.
const FIRST_BYTE_LIMIT: Duration = Duration::from_secs(75);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

impl Collection {
    /// Sends the objects to the feed. The first page begins a list there, and the last ends it.
    pub(super) async fn list(&self, from: ListFrom) -> Result<Page, Fault> {
        if !matches!(from, ListFrom::NextPage { .. }) {
            self.nameless.set(0);
            self.feed.send(Change::ListStarted(self.kind)).await;
        }
        self.reads.wait_for_credentials().await?;
        let reply = match within(
            FIRST_BYTE_LIMIT,
            self.get(&self.reads, self.list_request(from)?),
        )
        .await
        {
            Err(error) if is_timeout(&error) => return Err(Fault::ListCutShort(error)),
            reply => reply?,
        };
        let page = self.stage(reply).await.map_err(Fault::ListCutShort)?;
        if page.continue_token.is_none() {
            if self.kind == Kind::Lease {
                self.feed
                    .send(Change::HoldsListedAt(Instant::now().into_std()))
                    .await;
            }
            self.feed
                .send(Change::ListFinished {
                    kind: self.kind,
                    nameless: self.nameless.get(),
                })
                .await;
        }
        Ok(page)
    }

    fn list_request(&self, from: ListFrom) -> Result<http::Request<Vec<u8>>, ApiError> {
        let params = ListParams {
            field_selector: self.field_selector(),
            label_selector: self.label_selector(),
            ..ListParams::default()
        };
        let at_least = |params: ListParams, version: u64| {
            params
                .at(&version.to_string())
                .matching(VersionMatch::NotOlderThan)
        };
        let params = match from {
            ListFrom::Cache { not_older_than } => at_least(params, not_older_than),
            ListFrom::FirstPage {
                not_older_than: None,
            } => params.limit(PAGE_SIZE),
            // At version 0 the API server would ignore the limit.
            ListFrom::FirstPage {
                not_older_than: Some(version),
            } => at_least(params, version.max(1)).limit(PAGE_SIZE),
            ListFrom::NextPage { continue_token } => {
                params.limit(PAGE_SIZE).continue_token(&continue_token)
            }
        };
        let mut request = self.requests().list(&params)?;
        if params.limit.is_some() {
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(request)
    }

    async fn stage(&self, reply: Objects) -> Result<Page, ApiError> {
        let encoding = reply.encoding;
        let conversion = self.conversion();
        let mut next_report = Instant::now() + PROGRESS_INTERVAL;
        let mut count = 0;
        read_page(reply, async |bytes| {
            match self.decode(encoding, bytes, &conversion).object {
                Some(object) => self.feed.send(Change::Listed(object)).await,
                None => self.nameless.update(|nameless| nameless + 1),
            }
            count += 1;
            if Instant::now() > next_report {
                next_report = Instant::now() + PROGRESS_INTERVAL;
                tracing::info!(count, "still listing {}", self.kind.plural());
            }
        })
        .await
    }
}

/// Whether the reply took too long for us, or for something on its way.
fn is_timeout(error: &ApiError) -> bool {
    matches!(
        error,
        ApiError::Silent(_)
            | ApiError::Status {
                code: 502 | 504,
                ..
            }
    ) && !error.is_version_too_large()
}

/// Shows each item to `visit`, still encoded.
pub(super) async fn read_page(
    reply: Objects,
    mut visit: impl AsyncFnMut(&[u8]),
) -> Result<Page, ApiError> {
    let mut parts = framing::list_parts(reply);
    let mut meta = ListMeta::default();
    let mut object_count = 0;
    while let Some(part) = timeout(SILENCE_LIMIT, parts.try_next())
        .await
        .map_err(|_| ApiError::Silent(SILENCE_LIMIT))??
    {
        match part {
            ListPart::Meta(found) => meta = found,
            ListPart::Item(bytes) => {
                object_count += 1;
                visit(&bytes).await;
            }
        }
    }
    let version = meta.resource_version.parse();
    Ok(Page {
        version: version.map_err(|_| {
            ApiError::Malformed("the list has no resource version that is a number".into())
        })?,
        object_count,
        newest_object: 0,
        continue_token: Some(meta.continue_token).filter(|token| !token.is_empty()),
    })
}
