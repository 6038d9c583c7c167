//! `NodeInfoService`. Each handler checks its request, and then freshness.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tonic::{Request, Response, Status};

use super::{
    access::{Access, Right},
    error::{Error, Result},
    generated::node_info_service_server::NodeInfoService,
    page::{self, Cursor, QueryId},
    reader::Reader,
    reply::{ITEMS_FIELD, Reply},
    stream::{Replies, Streams, Subscription},
    topics::{GroupTopic, NodeTopic},
    unread::UnreadReplies,
    wire::{self, View},
};
use crate::{
    api,
    context::{Snapshot, Totals},
    model::{PodKey, Text},
    query::{self, Filter, Order, PodQuery, Position, fit},
};

const MAX_UNPAGED_BYTES: usize = 64 << 20;
const DEFAULT_FIT_NODES: usize = 100;

/// The slots of a snapshot that hold the replies with no filter.
mod slot {
    /// The first of one for each view.
    pub const AVAILABLE_NODES: usize = 0;
    /// Without members, and then with them.
    pub const GROUPS: usize = 3;
    pub const STATISTICS: usize = 5;
}

pub struct Info {
    reader: Arc<Reader>,
    access: Access,
    streams: Streams,
    unread: UnreadReplies,
}

type Answer<T = Reply> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl NodeInfoService for Info {
    type WatchNodeGroupsStream = Replies;
    type WatchNodesStream = Replies;

    async fn get_available_nodes(&self, request: Request<api::GetAvailableNodesRequest>) -> Answer {
        Ok(self
            .unread
            .reply(|| self.available_nodes(request.into_inner()))
            .await?)
    }

    async fn get_node(&self, request: Request<api::GetNodeRequest>) -> Answer {
        Ok(self.node(request.into_inner())?.into())
    }

    async fn list_nodes(&self, request: Request<api::ListNodesRequest>) -> Answer {
        let filter = wire::filter(&request.get_ref().filter)?;
        Ok(self
            .unread
            .reply(|| self.page_of_nodes("ListNodes", filter, request.into_inner()))
            .await?)
    }

    async fn list_node_groups(&self, request: Request<api::ListNodeGroupsRequest>) -> Answer {
        Ok(self
            .unread
            .reply(|| self.groups(request.into_inner()))
            .await?)
    }

    async fn list_pods(&self, request: Request<api::ListPodsRequest>) -> Answer {
        self.access
            .require(
                request.metadata().as_ref(),
                Right::list_pods(&request.get_ref().namespace)?,
            )
            .await?;
        Ok(self
            .unread
            .reply(|| self.page_of_pods(request.into_inner()))
            .await?)
    }

    async fn get_cluster_statistics(
        &self,
        request: Request<api::GetClusterStatisticsRequest>,
    ) -> Answer {
        Ok(self.statistics(request.into_inner())?.into())
    }

    async fn check_fit(&self, request: Request<api::CheckFitRequest>) -> Answer {
        Ok(self.fit(request.into_inner())?.into())
    }

    async fn watch_node_groups(
        &self,
        request: Request<api::WatchNodeGroupsRequest>,
    ) -> Answer<Replies> {
        let subscription = Subscription::new(&request, request.get_ref().allow_stale, None)?;
        Ok(self
            .streams
            .open(GroupTopic::new(request.get_ref()), subscription)?
            .into())
    }

    async fn watch_nodes(&self, request: Request<api::WatchNodesRequest>) -> Answer<Replies> {
        let subscription = Subscription::new(
            &request,
            request.get_ref().allow_stale,
            request.get_ref().min_interval,
        )?;
        Ok(self
            .streams
            .open(NodeTopic::new(request.get_ref())?, subscription)?
            .into())
    }
}

impl Info {
    pub fn new(reader: Arc<Reader>, access: Access) -> Self {
        Self {
            streams: Streams::new(reader.clone()),
            unread: UnreadReplies::default(),
            reader,
            access,
        }
    }

    fn available_nodes(&self, request: api::GetAvailableNodesRequest) -> Result<Reply> {
        let api::GetAvailableNodesRequest {
            allow_stale,
            filter: given,
            view,
            page_size,
            page_token,
        } = request;
        let filter = wire::filter(&given)?;
        if filter.available == Some(false) {
            return Err(Error::invalid(
                "filter.available",
                "false matches no available node; use ListNodes",
            ));
        }
        let filter = Filter {
            available: Some(true),
            ..filter
        };
        if page_size != 0 || !page_token.is_empty() {
            let paged = api::ListNodesRequest {
                allow_stale,
                filter: given,
                view,
                page_size,
                page_token,
                ..Default::default()
            };
            return self.page_of_nodes("GetAvailableNodes", filter, paged);
        }
        let view = View::parse(view)?;
        let (data, snapshot) = self.reader.read(allow_stale)?;
        let fields = shared(&data, slot::AVAILABLE_NODES + view as usize, &given, || {
            let mut fields = filter
                .select(&data.nodes)
                .map(|entry| &wire::node_field(entry, view)[..])
                .collect_vec();
            let total = api::GetAvailableNodesResponse {
                total_size: fields.len() as i32,
                ..Default::default()
            }
            .encode_to_vec();
            fields.push(&total);
            fields.concat().into()
        });
        let way_out = "the reply would pass 64 MiB; set page_size, a filter or a smaller view";
        Ok(Reply::new(&api::GetAvailableNodesResponse {
            snapshot,
            ..Default::default()
        })
        .with([unpaged(fields, way_out)?]))
    }

    fn node(&self, request: api::GetNodeRequest) -> Result<Reply> {
        let name =
            Text::non_empty(&request.name).ok_or_else(|| Error::invalid("name", "is required"))?;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let entry = data
            .nodes
            .get(&name)
            .ok_or(Error::UnknownNode(request.name))?;
        let node = wire::node_field(entry, View::Full).clone();
        Ok(Reply::new(&api::GetNodeResponse {
            snapshot,
            node: None,
        })
        .with([node]))
    }

    /// Also serves a paged GetAvailableNodes, whose reply has the same fields.
    fn page_of_nodes(
        &self,
        method: &str,
        filter: Filter,
        request: api::ListNodesRequest,
    ) -> Result<Reply> {
        let api::ListNodesRequest {
            allow_stale,
            filter: given,
            view,
            page_size,
            page_token,
            order_by,
            skip,
        } = request;
        let order: Order = order_by
            .parse()
            .map_err(|error| Error::invalid("order_by", error))?;
        let view = View::parse(view)?;
        let limit = page::limit(page_size)?;
        let skip = wire::count("skip", skip)?;
        let query = api::ListNodesRequest {
            filter: Some(given.unwrap_or_default()),
            view: view as i32,
            order_by,
            ..Default::default()
        };
        let query = QueryId::new(method, &query);
        let cursor = query.cursor(&page_token)?;

        let (data, snapshot) = self.reader.read(allow_stale)?;
        let matching = filter.select(&data.nodes).collect_vec();
        let after = cursor.as_ref().map(|cursor| Position {
            rank: cursor.rank,
            name: &cursor.name,
        });
        let ordered = order
            .first(&matching, after, limit.saturating_add(skip + 1))
            .into_iter()
            .skip(skip);
        let page = page::cut(ordered, limit, |entry, bytes| {
            bytes.extend_from_slice(wire::node_field(entry, view))
        })?;
        let token = |Position { rank, name }| {
            query.token(&Cursor {
                rank,
                name: name.into(),
                ..Cursor::default()
            })
        };
        let next_page_token = page
            .resume_after
            .map(|last| token(order.position(last)))
            .unwrap_or_default();
        let head = api::ListNodesResponse {
            snapshot,
            nodes: vec![],
            next_page_token,
            total_size: matching.len() as i32,
        };
        Ok(Reply::new(&head).with([page.items]))
    }

    fn page_of_pods(&self, request: api::ListPodsRequest) -> Result<Reply> {
        let [node, namespace, name, container] = [
            &request.node,
            &request.namespace,
            &request.name,
            &request.container,
        ]
        .map(|name| Text::non_empty(name));
        let pods = PodQuery {
            node,
            namespace,
            name,
            container,
        };
        let limit = page::limit(request.page_size)?;
        let query = api::ListPodsRequest {
            allow_stale: false,
            page_size: 0,
            page_token: String::new(),
            ..request
        };
        let query = QueryId::new("ListPods", &query);
        let after = query.cursor(&request.page_token)?;

        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let after = after.map(|cursor| PodKey {
            namespace: Text::new(cursor.namespace),
            name: cursor.name.into(),
        });
        let encode = |pod: &&_, bytes: &mut _| {
            prost::encoding::message::encode(ITEMS_FIELD, &api::Pod::from(*pod), bytes)
        };
        let page = page::cut(pods.select(&data.pods, after), limit, encode)?;
        let cursor = |key: &PodKey| Cursor {
            rank: 0,
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        };
        let next_page_token = page
            .resume_after
            .map(|last| query.token(&cursor(&last.key)))
            .unwrap_or_default();
        let total_size = pods.count(&data.pods) as i32;
        Ok(Reply::new(&api::ListPodsResponse {
            snapshot,
            pods: vec![],
            next_page_token,
            total_size,
        })
        .with([page.items]))
    }

    fn groups(&self, request: api::ListNodeGroupsRequest) -> Result<Reply> {
        let filter = wire::filter(&request.filter)?;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let with_members = request.include_members;
        let fields = shared(
            &data,
            slot::GROUPS + usize::from(with_members),
            &request.filter,
            || {
                if is_absent(&request.filter) {
                    wire::all_groups(&data, with_members)
                } else {
                    wire::partial_groups(query::groups_of(filter.select(&data.nodes)), with_members)
                }
            },
        );
        let way_out =
            "the reply would pass 64 MiB; set a filter, or page through ListNodes for the members";
        Ok(Reply::new(&api::ListNodeGroupsResponse {
            snapshot,
            groups: vec![],
        })
        .with([unpaged(fields, way_out)?]))
    }

    fn statistics(&self, request: api::GetClusterStatisticsRequest) -> Result<Reply> {
        let filter = wire::filter(&request.filter)?;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let fields = shared(&data, slot::STATISTICS, &request.filter, || {
            let filtered = (!is_absent(&request.filter))
                .then(|| filter.select(&data.nodes).collect::<Totals>());
            wire::statistics(&data, filtered.as_ref().unwrap_or(&data.totals))
                .encode_to_vec()
                .into()
        });
        Ok(Reply::new(&api::GetClusterStatisticsResponse {
            snapshot,
            ..Default::default()
        })
        .with([fields]))
    }

    fn fit(&self, request: api::CheckFitRequest) -> Result<Reply> {
        let candidate = wire::candidate(request.candidate)?;
        let filter = wire::filter(&request.filter)?;
        let max_nodes = Some(wire::count("max_nodes", request.max_nodes)?).filter(|max| *max > 0);
        let question = fit::Question {
            candidate: &candidate,
            filter: &filter,
            topology_key: wire::topology_key(&request.topology_key)?,
            max_nodes: max_nodes.unwrap_or(DEFAULT_FIT_NODES),
        };
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        Ok(Reply::new(&api::CheckFitResponse {
            snapshot,
            ..wire::fit(&candidate, fit::check(&data, &question))
        }))
    }
}

fn is_absent(filter: &Option<api::NodeFilter>) -> bool {
    filter
        .as_ref()
        .is_none_or(|filter| *filter == api::NodeFilter::default())
}

/// With no filter, all callers at one revision get the same fields, so they are encoded once.
fn shared(
    data: &Snapshot,
    slot: usize,
    filter: &Option<api::NodeFilter>,
    encode: impl FnOnce() -> Bytes,
) -> Bytes {
    if is_absent(filter) {
        data.encoded.get_or_init(slot, encode).clone()
    } else {
        encode()
    }
}

fn unpaged(fields: Bytes, way_out: &'static str) -> Result<Bytes> {
    if fields.len() > MAX_UNPAGED_BYTES {
        Err(Error::TooLarge(way_out))
    } else {
        Ok(fields)
    }
}
