//! Changing nodes under a caller's bearer token, through a client that has no credentials of its own.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::{HeaderValue, header};
use kube::{
    api::{DeleteParams, GetParams, Patch, PatchParams, Preconditions},
    core::Request,
};

use super::{Api, ApiError, Cluster, read_all, within};
use crate::{
    k8s::{self, Encoding},
    model::{Node, NodeEdit},
    printable::quoted,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const CONFLICT: Option<u16> = Some(409);

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{field}: the node has {}, not {}", quoted(.actual), quoted(.expected))]
    Precondition {
        field: &'static str,
        expected: String,
        actual: String,
    },
    #[error(transparent)]
    BeforeWriting(ApiError),
    #[error(transparent)]
    Writing(#[from] ApiError),
}

/// Which node to change, and as whom.
pub struct Target<'a> {
    /// Must be a valid node name, since it becomes part of a path.
    pub name: &'a str,
    pub authorization: HeaderValue,
    pub dry_run: bool,
}

pub struct Versioned {
    pub node: Node,
    pub resource_version: String,
}

pub struct NodeWriter {
    api: Api,
    nodes: Request,
}

impl NodeWriter {
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        anyhow::ensure!(
            cluster.uses_tls(),
            "--allow-writes needs an https API server: plain HTTP to {cluster} would show callers' \
             tokens, and a local proxy would add rights of its own"
        );
        Ok(Self {
            api: Api::new(cluster.without_credentials()),
            nodes: Request::new("/api/v1/nodes"),
        })
    }

    /// Reads, edits and writes back, and starts over if the node changed in between.
    pub async fn update(
        &self,
        target: &Target<'_>,
        edit: &NodeEdit,
        etag: &str,
    ) -> Result<Versioned, WriteError> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_jitter();
        let mut pauses = pauses
            .with_max_delay(Duration::from_millis(250))
            .with_max_times(40)
            .build();
        let params = PatchParams {
            dry_run: target.dry_run,
            field_manager: Some("nodeinfo".into()),
            ..Default::default()
        };
        loop {
            let current = self.get(target).await.map_err(WriteError::BeforeWriting)?;
            require("etag", etag, current.node.etag())?;
            let patch = Patch::Merge(k8s::node_patch(
                &current.node,
                &current.resource_version,
                edit,
            ));
            let request = self
                .nodes
                .patch(target.name, &params, &patch)
                .map_err(ApiError::from)?;
            match (self.node(target, request).await, pauses.next()) {
                (Err(error), Some(pause)) if error.code() == CONFLICT => {
                    tokio::time::sleep(pause).await
                }
                (outcome, _) => return Ok(outcome?),
            }
        }
    }

    /// Returns the node as it was before.
    pub async fn delete(&self, target: &Target<'_>, uid: &str) -> Result<Versioned, WriteError> {
        let current = self.get(target).await.map_err(WriteError::BeforeWriting)?;
        require("uid", uid, current.node.uid.clone())?;
        let preconditions = Some(Preconditions {
            uid: Some(current.node.uid.clone()),
            resource_version: None,
        });
        let params = DeleteParams {
            dry_run: target.dry_run,
            preconditions,
            ..Default::default()
        };
        self.call(
            target,
            self.nodes
                .delete(target.name, &params)
                .map_err(ApiError::from)?,
        )
        .await?;
        Ok(current)
    }

    async fn get(&self, target: &Target<'_>) -> Result<Versioned, ApiError> {
        self.node(target, self.nodes.get(target.name, &GetParams::default())?)
            .await
    }

    async fn node(
        &self,
        target: &Target<'_>,
        request: http::Request<Vec<u8>>,
    ) -> Result<Versioned, ApiError> {
        let (encoding, body) = self.call(target, request).await?;
        let reply: k8s::Node = encoding.decode_wrapped(body)?;
        let node = reply
            .to_model()
            .map_err(|error| ApiError::Malformed(error.to_string()))?;
        Ok(Versioned {
            node,
            resource_version: reply.metadata.resource_version,
        })
    }

    async fn call(
        &self,
        target: &Target<'_>,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<(Encoding, bytes::Bytes), ApiError> {
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, target.authorization.clone());
        within(TIMEOUT, async {
            let reply = self.api.objects(request).await?;
            Ok((reply.encoding, read_all(reply.body).await?))
        })
        .await
    }
}

fn require(field: &'static str, expected: &str, actual: String) -> Result<(), WriteError> {
    if expected.is_empty() || expected == actual {
        Ok(())
    } else {
        Err(WriteError::Precondition {
            field,
            expected: expected.into(),
            actual,
        })
    }
}
