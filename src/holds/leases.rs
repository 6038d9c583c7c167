//! Holds as Leases in one namespace, which all replicas watch.

use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderValue, header::ACCEPT};
use itertools::Itertools;
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Store, Unchanged};
use crate::{
    apiserver::{Api, ApiError, Cluster, within},
    k8s::{Identity, Lease, NewHold},
    kinds::{Kind, UNFINISHED_PODS},
    model::{
        Text,
        hold::{HOLD_LABEL, Hold},
        selector::is_label_value,
    },
};

const TIMEOUT: Duration = Duration::from_secs(5);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json";

pub struct Leases {
    api: Api,
    leases: Request,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Identity>>,
}

impl Leases {
    pub fn new(cluster: Cluster, namespace: &str) -> Self {
        Self {
            api: Api::new(cluster),
            leases: Request::new(Kind::Lease.path(Some(namespace))),
        }
    }

    async fn hold(
        &self,
        request: http::Request<Vec<u8>>,
        expected: &[u16],
    ) -> Result<Option<Hold>, ApiError> {
        let lease: Option<Lease> = self.call(request, expected).await?;
        let hold = lease.map(|lease| lease.to_model()).transpose();
        hold.map_err(|error| ApiError::Malformed(error.to_string()))
    }

    /// `None` if it is refused with one of the `expected` codes.
    async fn call<T: serde::de::DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
        expected: &[u16],
    ) -> Result<Option<T>, ApiError> {
        match within(TIMEOUT, self.api.json(request)).await {
            Err(error) if error.code().is_some_and(|code| expected.contains(&code)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

#[async_trait]
impl Store for Leases {
    async fn create(&self, hold: &NewHold) -> Result<Option<Hold>, ApiError> {
        let body = hold.to_lease().to_string().into_bytes();
        self.hold(
            self.leases.create(&PostParams::default(), body)?,
            &[CONFLICT],
        )
        .await
    }

    async fn get(&self, name: &str) -> Result<Option<Hold>, ApiError> {
        self.hold(self.leases.get(name, &GetParams::default())?, &[NOT_FOUND])
            .await
    }

    async fn adopt(&self, hold: &Hold) -> Result<Option<Hold>, ApiError> {
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": hold.version.to_string() },
            "spec": { "leaseTransitions": hold.adoptions.saturating_add(1) },
        }));
        self.hold(
            self.leases
                .patch(&hold.name, &PatchParams::default(), &patch)?,
            &[NOT_FOUND, CONFLICT],
        )
        .await
    }

    async fn delete(&self, hold: &Hold, only_if: Unchanged) -> Result<(), ApiError> {
        let preconditions = Preconditions {
            uid: (!hold.uid.is_empty()).then(|| hold.uid.clone()),
            resource_version: (only_if == Unchanged::Version).then(|| hold.version.to_string()),
        };
        let request = self.leases.delete(
            &hold.name,
            &DeleteParams::default().preconditions(preconditions),
        )?;
        self.call::<IgnoredAny>(request, &[NOT_FOUND, CONFLICT])
            .await
            .map(drop)
    }

    /// The newest of the pods' own versions, which the watch of pods is sure to deliver. The list's might never come.
    async fn pods_version(&self, namespace: &str, ids: &[Text]) -> Result<u64, ApiError> {
        // A Lease that someone else made can have a name that no pod could be labeled with.
        let values = ids.iter().filter(|id| is_label_value(id)).join(",");
        if values.is_empty() {
            return Ok(0);
        }
        let selector = format!("{HOLD_LABEL} in ({values})");
        let params = ListParams::default()
            .labels(&selector)
            .fields(UNFINISHED_PODS);
        let path = Kind::Pod.path(Some(namespace).filter(|name| !name.is_empty()));
        let mut request = Request::new(path).list(&params)?;
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        let list: Option<List> = self.call(request, &[]).await?;
        let pods = list.and_then(|list| list.items).unwrap_or_default();
        let versions = pods
            .iter()
            .filter_map(|pod| pod.metadata.resource_version.parse().ok());
        Ok(versions.max().unwrap_or(0))
    }
}
