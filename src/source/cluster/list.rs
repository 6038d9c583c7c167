//! Reading a full list, one object at a time.

use std::{pin::pin, time::Duration};

use kube::api::{ListParams, VersionMatch};
use tokio::time::Instant;
use tokio_stream::StreamExt;

use super::{
    Cluster, collection, field_selector,
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, within},
    k8s::{self, Conversion, Decoded, ListMeta},
    metrics::METRICS,
    model::{Change, Kind},
};

const PAGE_SIZE: u32 = 500;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum ListFrom {
    /// The API server's cache, in one reply, and no older than what has been seen.
    Cache,
    /// Whatever is current, in pages, since one reply from etcd can exhaust the API server's memory.
    Storage,
}

/// Sends the whole list to the feed, and returns its resource version.
pub(super) async fn read(
    cluster: &Cluster,
    kind: Kind,
    from: ListFrom,
    seen_version: &str,
    conversion: &Conversion,
) -> Result<String, ApiError> {
    let mut params = first_page(kind, from, seen_version);
    let (started, mut next_report) = (Instant::now(), PROGRESS_INTERVAL);
    let (mut count, mut nameless) = (0_usize, 0);
    cluster.feed.send(Change::ListStarted(kind)).await;
    let version = loop {
        let body = within(SILENCE_LIMIT, cluster.api.protobuf(collection(kind).list(&params)?)).await?;
        let (mut parts, mut meta) =
            (pin!(framing::list_parts(body).timeout(SILENCE_LIMIT)), ListMeta::default());
        while let Some(part) = parts.next().await {
            let bytes = match part.map_err(|_| ApiError::Silent(SILENCE_LIMIT))?? {
                ListPart::Item(bytes) => bytes,
                ListPart::Meta(found) => {
                    meta = found;
                    continue;
                }
            };
            let decoded = k8s::decode(kind, &bytes, conversion);
            log_problem(kind, &decoded);
            match decoded.object {
                Some(object) => cluster.feed.send(Change::Listed(object)).await,
                None => nameless += 1,
            }
            count += 1;
            if started.elapsed() > next_report {
                next_report += PROGRESS_INTERVAL;
                tracing::info!(count, "still listing {}", kind.plural());
            }
        }
        if meta.continue_token.is_empty() {
            break meta.resource_version;
        }
        params = first_page(kind, ListFrom::Storage, "").continue_token(&meta.continue_token);
    };
    if version.is_empty() {
        return Err(ApiError::Malformed("the list has no resource version".into()));
    }
    cluster.feed.send(Change::ListFinished { kind, nameless }).await;
    METRICS.lists.with_label_values(&[kind.plural()]).inc();
    tracing::info!(count, took = ?started.elapsed(), "listed {}", kind.plural());
    Ok(version)
}

fn first_page(kind: Kind, from: ListFrom, seen_version: &str) -> ListParams {
    let params = ListParams { field_selector: field_selector(kind), ..ListParams::default() };
    match from {
        ListFrom::Cache if seen_version.is_empty() => params.match_any(),
        ListFrom::Cache => params.at(seen_version).matching(VersionMatch::NotOlderThan),
        ListFrom::Storage => params.limit(PAGE_SIZE),
    }
}

pub(super) fn log_problem(kind: Kind, decoded: &Decoded) {
    if let Some(problem) = &decoded.problem {
        tracing::error!(%problem, "one of the {} cannot be decoded", kind.plural());
    }
}
