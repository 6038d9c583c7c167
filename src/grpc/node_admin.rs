//! `NodeAdminService`. A write goes to the API server, and reaches the context only by way of the watch.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Response, Status, metadata::MetadataMap};

use super::{
    access::Token,
    error::{Error, Result},
    generated::node_admin_service_server::NodeAdminService,
    reader::Reader,
    reply::Reply,
    wire::{self, View},
};
use crate::{
    api,
    apiserver::write::{NodeWriter, Target, Versioned},
    context::{ClassifiedNode, NodeEntry, Snapshot, State},
    kinds::Kind,
    model::selector::is_dns_subdomain,
    printable::quoted,
};

const WATCH_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Admin {
    pub reader: Arc<Reader>,
    pub writer: Option<NodeWriter>,
}

#[tonic::async_trait]
impl NodeAdminService for Admin {
    async fn update_node(
        self: Arc<Self>,
        request: Request<api::UpdateNodeRequest>,
    ) -> Result<Response<Reply<api::UpdateNodeResponse>>, Status> {
        let (metadata, _, request) = request.into_parts();
        let (writer, target) = self.prepare(&metadata, &request.name, request.dry_run)?;
        self.reader.catch_up(&request.after).await?;
        let written = writer
            .update(&target, &wire::edit(&request)?, &request.etag)
            .await;
        let written = written.map_err(|error| Error::from_write(error, target.name))?;
        if !request.dry_run {
            self.until_seen(&written, |_| true).await?;
        }
        let (data, snapshot) = self.read_after(&target)?;
        let node = match data.nodes.get(&written.node.name) {
            Some(entry) if !request.dry_run => wire::node_item(entry, View::Full).clone(),
            // Nothing was written, or the node has been deleted since.
            stored => {
                let classified =
                    ClassifiedNode::new(written.node.into(), self.reader.context.rules());
                let entry = match stored {
                    Some(entry) => entry.with_node(classified, &data.devices.classes),
                    None => NodeEntry::new(
                        classified,
                        Default::default(),
                        None,
                        Vec::new(),
                        &data.devices.classes,
                    ),
                };
                wire::node_item(&entry, View::Full).clone()
            }
        };
        Ok(Reply::new(&api::UpdateNodeResponse {
            snapshot,
            node: None,
        })
        .with(node)
        .into())
    }

    async fn delete_node(
        self: Arc<Self>,
        request: Request<api::DeleteNodeRequest>,
    ) -> Result<Response<Reply<api::DeleteNodeResponse>>, Status> {
        let (metadata, _, request) = request.into_parts();
        let (writer, target) = self.prepare(&metadata, &request.name, request.dry_run)?;
        self.reader.catch_up(&request.after).await?;
        let before = writer
            .delete(&target, &request.uid)
            .await
            .map_err(|error| Error::from_write(error, target.name))?;
        if !request.dry_run {
            // A node with finalizers stays, marked as being deleted.
            let lives = |entry: &Arc<NodeEntry>| {
                entry.node().uid == before.node.uid && entry.node().deleted.is_none()
            };
            self.until_seen(&before, |state| {
                !state
                    .snapshot
                    .nodes
                    .get(&before.node.name)
                    .is_some_and(lives)
            })
            .await?;
        }
        Ok(Reply::new(&api::DeleteNodeResponse {
            snapshot: self.read_after(&target)?.1,
        })
        .into())
    }
}

impl Admin {
    fn prepare<'a>(
        &self,
        metadata: &MetadataMap,
        name: &'a str,
        dry_run: bool,
    ) -> Result<(&NodeWriter, Target<'a>)> {
        let writer = self.writer.as_ref().ok_or(Error::WritesOff)?;
        let authorization = Token::from_headers(metadata.as_ref())?.header()?;
        if !is_dns_subdomain(name) {
            return Err(Error::invalid(
                "name",
                format_args!("{} is not a node's name", quoted(name)),
            ));
        }
        self.reader.read(false)?;
        Ok((
            writer,
            Target {
                name,
                authorization,
                dry_run,
            },
        ))
    }

    /// A plain refusal here would pass for a write that was never made.
    fn read_after(&self, target: &Target<'_>) -> Result<(Arc<Snapshot>, Option<api::Snapshot>)> {
        self.reader.read(true).map_err(|error| {
            if target.dry_run {
                error
            } else {
                Error::WriteNotSeen
            }
        })
    }

    async fn until_seen(&self, node: &Versioned, also: impl Fn(&State) -> bool) -> Result<()> {
        let version: u64 = node
            .resource_version
            .parse()
            .map_err(|_| Error::WriteNotSeen)?;
        let seen = self
            .reader
            .context
            .wait_for(|state| state.has_reached(Kind::Node, version) && also(state));
        match tokio::time::timeout(WATCH_TIMEOUT, seen).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) | Err(_) => Err(Error::WriteNotSeen),
        }
    }
}
