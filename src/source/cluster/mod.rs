//! Following a real cluster, with one loop for nodes and one for pods.
//!
//! No failure ends this. Each is reported as a change, so that readers learn of it, and then retried.

mod follow;
pub mod framing;
mod list;
mod probe;
mod quota;
mod watch;

use kube::core::Request;

use super::Feed;
use crate::{
    apiserver::{Api, ApiError},
    k8s::{self, Conversion},
    model::{Change, Kind, Object},
};

pub(super) async fn run(
    config: kube::Config,
    managed_label: Option<String>,
    feed: Feed,
) -> anyhow::Result<()> {
    let conversion = Conversion {
        managed_label,
        ..Conversion::default()
    };
    let collection = |kind| {
        let conversion = conversion.clone();
        let feed = feed.clone();
        Api::new(config.clone()).map(|api| Collection {
            kind,
            api,
            conversion,
            feed,
            version: String::new(),
        })
    };
    let restores = tokio::sync::watch::Sender::new(());
    tokio::join!(
        follow::run(collection(Kind::Node)?, &restores),
        follow::run(collection(Kind::Pod)?, &restores),
        quota::run(Api::new(config.clone())?, &feed),
    );
    Ok(())
}

/// All objects of one kind, and how far they have been read.
struct Collection {
    kind: Kind,
    /// Used for one request at a time, so that all go over one connection. Behind a load balancer, a probe then
    /// vouches for the same API server that is being watched.
    api: Api,
    conversion: Conversion,
    feed: Feed,
    /// The last resource version seen, which is empty before the first list.
    version: String,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server ended the watch early")]
    EndedEarly,
    #[error("the watch is still delivering old changes")]
    Backlog,
    #[error("a change could not be decoded, not even its object's name")]
    Nameless,
    #[error("resource versions went backwards, so etcd was restored")]
    Restored,
}

impl Collection {
    fn requests(&self) -> Request {
        Request::new(format!("/api/v1/{}", self.kind.plural()))
    }

    /// Finished pods hold nothing, so the API server need not send them. One that finishes arrives as a delete.
    fn field_selector(&self) -> Option<String> {
        (self.kind == Kind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into())
    }

    /// The object, if it has so much as a name, and its resource version.
    fn decode(&self, bytes: &[u8]) -> (Option<Object>, String) {
        let decoded = k8s::decode(self.kind, bytes, &self.conversion);
        if let Some(problem) = decoded.problem {
            tracing::error!(%problem, "one of the {} cannot be decoded", self.kind.plural());
        }
        (decoded.object, decoded.resource_version)
    }

    fn version_number(&self) -> Option<u64> {
        self.version.parse().ok()
    }

    async fn advance_to(&mut self, version: String) {
        self.version = version;
        if let (Kind::Node, Some(number)) = (self.kind, self.version_number()) {
            self.feed.send(Change::NodesSeenUpTo(number)).await;
        }
    }
}
