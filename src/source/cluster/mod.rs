//! Following a real cluster, with one loop for each kind.
//!
//! [`follower`] decides what to do, and the rest of this module does it. No failure ends a loop: each is reported as a
//! change, so that readers learn of it, and then retried.

mod check;
mod follow;
mod follower;
pub mod framing;
mod list;
mod release;
mod watch;

use futures_util::future::join_all;
use kube::core::Request;

use super::Feed;
use crate::{
    apiserver::{Api, ApiError, Cluster, Objects},
    context::{Change, Progress},
    k8s::{Conversion, Encoding},
    kinds::{self, Decoded, Kind, Scope, UNFINISHED_PODS},
    model::hold::HOLD_LABEL,
};

pub(super) async fn run(
    cluster: Cluster,
    hold_namespace: Option<String>,
    managed_label: Option<String>,
    feed: Feed,
) {
    let follows_holds = hold_namespace.is_some();
    if !follows_holds {
        feed.send(Change::Progress(Kind::Lease, Progress::NotInstalled))
            .await;
    }
    let kinds = Kind::ALL
        .into_iter()
        .filter(|kind| follows_holds || *kind != Kind::Lease);
    let holds_listed = tokio::sync::watch::Sender::new(!follows_holds);
    let restores = tokio::sync::watch::Sender::new(());
    let conversion = tokio::sync::watch::Sender::new(None);
    let follow = |kind| {
        let collection = Collection {
            kind,
            namespace: hold_namespace.clone().filter(|_| kind == Kind::Lease),
            reads: Api::new(cluster.clone()),
            checks: Api::new(cluster.clone()),
            conversion: conversion.subscribe(),
            nameless: Default::default(),
            feed: feed.clone(),
        };
        follow::run(collection, &restores, &holds_listed)
    };
    tokio::join!(
        release::track(Api::new(cluster.clone()), managed_label, &conversion, &feed),
        join_all(kinds.map(follow)),
    );
}

/// All objects of one kind on the API server.
struct Collection {
    kind: Kind,
    /// Set if it is followed in one namespace alone.
    namespace: Option<String>,
    reads: Api,
    checks: Api,
    /// `None` until the Kubernetes release is known.
    conversion: tokio::sync::watch::Receiver<Option<Conversion>>,
    /// The objects without a name in the pages of the current list.
    nameless: std::cell::Cell<usize>,
    feed: Feed,
}

impl Collection {
    fn requests(&self) -> Request {
        Request::new(self.kind.path(self.namespace.as_deref()))
    }

    fn label_selector(&self) -> Option<String> {
        (self.kind == Kind::Lease).then(|| HOLD_LABEL.into())
    }

    /// A pod that finishes arrives as a delete.
    fn field_selector(&self) -> Option<String> {
        (self.kind == Kind::Pod).then(|| UNFINISHED_PODS.into())
    }

    fn conversion(&self) -> Conversion {
        self.conversion.borrow().clone().unwrap_or_default()
    }

    fn decode(&self, encoding: Encoding, bytes: &[u8], conversion: &Conversion) -> Decoded {
        let decoded = kinds::decode(self.kind, encoding, bytes, conversion);
        if let Some(problem) = &decoded.problem {
            tracing::error!(%problem, "one of the {} cannot be decoded", self.kind.plural());
        }
        decoded
    }

    async fn get(&self, api: &Api, request: http::Request<Vec<u8>>) -> Result<Objects, ApiError> {
        api.objects(request)
            .await
            .map_err(|error| self.explain_refusal(error))
    }

    /// The API server's own message would blame the name that a check asks for, in one namespace.
    fn explain_refusal(&self, mut error: ApiError) -> ApiError {
        if let ApiError::Status {
            code: 403, message, ..
        } = &mut error
            && let Some((_, rest)) = message.split_once(" is forbidden: ")
            && let Some((user, _)) = rest.split_once(" cannot ")
        {
            let scope = match self.kind.declaration().scope {
                Scope::Namespaced if self.namespace.is_some() => " in --hold-namespace",
                Scope::Namespaced => " in all namespaces",
                Scope::Cluster => "",
            };
            *message = format!(
                "{} must be listable and watchable{scope} by {user}",
                self.kind.plural()
            );
        }
        error
    }
}
