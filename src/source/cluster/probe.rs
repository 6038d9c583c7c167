//! Checking that the API server can still reach etcd, and that etcd has not gone back in time.
//!
//! Watches and cached lists succeed in both cases, so only a consistent read can tell.

use std::time::Duration;

use futures_util::TryStreamExt;

use super::{
    Cluster, Fault, backoff,
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, within},
    model::{Change, Kind, Moment, Signal},
};

const INTERVAL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);

/// The first check is made by the kind's list.
pub(super) async fn run(cluster: &Cluster, kind: Kind) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut pauses = backoff();
        while let Err(fault) = check(cluster, kind).await {
            cluster.report_and_pause(Signal::Probe(kind), &fault, &mut pauses).await;
        }
    }
}

pub(super) async fn check(cluster: &Cluster, kind: Kind) -> Result<(), Fault> {
    let highest = &cluster.highest_versions[kind as usize];
    let (sent, seen_before) = (Moment::now(), highest.get());
    let version = within(TIMEOUT, current_version(cluster, kind)).await?;
    // A highest version that has dropped meanwhile means that another probe has already noticed.
    if version.parse().is_ok_and(|version: u64| version < seen_before.min(highest.get())) {
        cluster.highest_versions.iter().for_each(|highest| highest.set(0));
        cluster.restores.send_replace(());
        return Err(Fault::Restored);
    }
    cluster.note_version(kind, &version);
    cluster.feed.send(Change::Confirmed(Signal::Probe(kind), sent)).await;
    Ok(())
}

/// A list of one name is a single lookup, whether or not anything has that name.
async fn current_version(cluster: &Cluster, kind: Kind) -> Result<String, ApiError> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static(match kind {
        Kind::Node => "/api/v1/nodes?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s",
        Kind::Pod => {
            "/api/v1/namespaces/default/pods?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s"
        }
    });
    let (mut parts, mut version) = (framing::list_parts(cluster.api.protobuf(request).await?), String::new());
    while let Some(part) = parts.try_next().await? {
        if let ListPart::Meta(meta) = part {
            version = meta.resource_version;
        }
    }
    Ok(version)
}
