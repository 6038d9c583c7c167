//! `NodeInfoService`. Each handler checks its request, and then freshness.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use tonic::{Request, Response, Status};

use super::{
    access::{Access, Right},
    call::{Call, Cost},
    encoded,
    error::{Error, Result},
    generated::node_info_service_server::NodeInfoService,
    page::{self, Cursor, QueryId},
    question,
    reader::Reader,
    reply::{Fields, Items, Reply, Shared},
    stream::{Replies, Streams, Subscription},
    topics::{GroupTopic, NodeTopic},
    wire::{self, View},
};
use crate::{
    api,
    context::Totals,
    fit::{self, Question},
    model::{ObjectKey, Text},
    query::{self, Filter, Order, PodQuery, Position},
};

const MAX_UNPAGED_BYTES: usize = 64 << 20;
const FEW_NODES: usize = 100;

pub struct Info {
    reader: Arc<Reader>,
    access: Access,
    group_streams: Streams<GroupTopic>,
    node_streams: Streams<NodeTopic>,
}

type Answer<M> = Result<Response<Reply<M>>, Status>;
type StreamAnswer<M> = Result<Response<Replies<M>>, Status>;

#[tonic::async_trait]
impl NodeInfoService for Info {
    type WatchNodeGroupsStream = Replies<api::WatchNodeGroupsResponse>;
    type WatchNodesStream = Replies<api::WatchNodesResponse>;

    async fn get_available_nodes(
        self: Arc<Self>,
        request: Request<api::GetAvailableNodesRequest>,
    ) -> Answer<api::GetAvailableNodesResponse> {
        let call = Call::of(&request);
        let request = request.into_inner();
        self.reader.catch_up(&request.after).await?;
        let is_shared =
            is_absent(&request.filter) && request.page_size == 0 && request.page_token.is_empty();
        let cost = match request.view() {
            api::NodeView::Full if is_shared => Cost::Time,
            _ if is_shared => Cost::Slight,
            _ => self.cost_of_scan(&request.filter, Cost::TimeAndMemory),
        };
        call.reply(cost, move || self.available_nodes(request))
            .await
    }

    async fn get_node(
        self: Arc<Self>,
        request: Request<api::GetNodeRequest>,
    ) -> Answer<api::GetNodeResponse> {
        self.reader.catch_up(&request.get_ref().after).await?;
        Ok(self.node(request.into_inner())?.into())
    }

    async fn list_nodes(
        self: Arc<Self>,
        request: Request<api::ListNodesRequest>,
    ) -> Answer<api::ListNodesResponse> {
        let call = Call::of(&request);
        let request = request.into_inner();
        self.reader.catch_up(&request.after).await?;
        let cost = self.cost_of_scan(&request.filter, Cost::TimeAndMemory);
        call.reply(cost, move || self.nodes(request)).await
    }

    async fn list_node_groups(
        self: Arc<Self>,
        request: Request<api::ListNodeGroupsRequest>,
    ) -> Answer<api::ListNodeGroupsResponse> {
        let call = Call::of(&request);
        let request = request.into_inner();
        self.reader.catch_up(&request.after).await?;
        let cost = self.cost_of_totals(&request.filter);
        call.reply(cost, move || self.groups(request)).await
    }

    async fn list_pods(
        self: Arc<Self>,
        request: Request<api::ListPodsRequest>,
    ) -> Answer<api::ListPodsResponse> {
        let call = Call::of(&request);
        let (metadata, _, request) = request.into_parts();
        self.access
            .require(metadata.as_ref(), Right::list_pods(&request.namespace)?)
            .await?;
        self.reader.catch_up(&request.after).await?;
        let is_lookup =
            !request.node.is_empty() || (!request.namespace.is_empty() && !request.name.is_empty());
        let cost = if is_lookup {
            Cost::Slight
        } else {
            Cost::TimeAndMemory
        };
        call.reply(cost, move || self.page_of_pods(request)).await
    }

    async fn get_cluster_statistics(
        self: Arc<Self>,
        request: Request<api::GetClusterStatisticsRequest>,
    ) -> Answer<api::GetClusterStatisticsResponse> {
        let call = Call::of(&request);
        let request = request.into_inner();
        self.reader.catch_up(&request.after).await?;
        let cost = self.cost_of_totals(&request.filter);
        call.reply(cost, move || self.statistics(request)).await
    }

    async fn check_fit(
        self: Arc<Self>,
        request: Request<api::CheckFitRequest>,
    ) -> Answer<api::CheckFitResponse> {
        let call = Call::of(&request);
        let (metadata, _, request) = request.into_parts();
        let allow_stale = request.allow_stale;
        self.reader.catch_up(&request.after).await?;
        let (question, _charge) =
            question::prepare(&call, &self.access, metadata.as_ref(), request).await?;
        call.reply(Cost::Time, move || self.fit(&question, allow_stale))
            .await
    }

    async fn watch_node_groups(
        self: Arc<Self>,
        request: Request<api::WatchNodeGroupsRequest>,
    ) -> StreamAnswer<api::WatchNodeGroupsResponse> {
        let subscription = Subscription::new(&request, request.get_ref().allow_stale, None)?;
        Ok(self
            .group_streams
            .open(GroupTopic::new(request.get_ref()), subscription)?
            .into())
    }

    async fn watch_nodes(
        self: Arc<Self>,
        request: Request<api::WatchNodesRequest>,
    ) -> StreamAnswer<api::WatchNodesResponse> {
        let subscription = Subscription::new(
            &request,
            request.get_ref().allow_stale,
            request.get_ref().min_interval,
        )?;
        Ok(self
            .node_streams
            .open(NodeTopic::new(request.get_ref())?, subscription)?
            .into())
    }
}

impl Info {
    pub fn new(reader: Arc<Reader>, access: Access) -> Self {
        Self {
            group_streams: Streams::new(reader.clone()),
            node_streams: Streams::new(reader.clone()),
            reader,
            access,
        }
    }

    /// `if_long` unless the filter or the cluster leaves only a few nodes to look at.
    fn cost_of_scan(&self, filter: &Option<api::NodeFilter>, if_long: Cost) -> Cost {
        let named = filter.as_ref().map_or(0, |filter| filter.names.len());
        let nodes = if named > 0 {
            named
        } else {
            self.reader.context.state().snapshot.nodes.len()
        };
        if nodes <= FEW_NODES {
            Cost::Slight
        } else {
            if_long
        }
    }

    /// With no filter they are kept up to date, and need no scan.
    fn cost_of_totals(&self, filter: &Option<api::NodeFilter>) -> Cost {
        if is_absent(filter) {
            Cost::Slight
        } else {
            self.cost_of_scan(filter, Cost::Time)
        }
    }

    fn available_nodes(
        &self,
        request: api::GetAvailableNodesRequest,
    ) -> Result<Reply<api::GetAvailableNodesResponse>> {
        let api::GetAvailableNodesRequest {
            allow_stale,
            filter: given,
            view,
            page_size,
            page_token,
            after: _,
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
            let (head, items) = self.page_of_nodes("GetAvailableNodes", filter, paged)?;
            let head = api::GetAvailableNodesResponse {
                snapshot: head.snapshot,
                nodes: vec![],
                next_page_token: head.next_page_token,
                total_size: head.total_size,
            };
            return Ok(Reply::new(&head).with(items));
        }
        let view = View::parse(view)?;
        let (data, snapshot) = self.reader.read(allow_stale)?;
        let cached = encoded::replies(&data).available_nodes.get(view);
        let head = Reply::new(&api::GetAvailableNodesResponse {
            snapshot,
            ..Default::default()
        });
        let reply = with_fields(head, cached, &given, || {
            let items = filter
                .select(&data.nodes)
                .map(|entry| wire::node_item(entry, view))
                .collect_vec();
            let total = api::GetAvailableNodesResponse {
                total_size: items.len() as i32,
                ..Default::default()
            };
            Fields::concat(&items, &total)
        });
        let way_out = "the reply would pass 64 MiB; set page_size, a filter or a smaller view";
        unpaged(reply, way_out)
    }

    fn node(&self, request: api::GetNodeRequest) -> Result<Reply<api::GetNodeResponse>> {
        let name =
            Text::non_empty(&request.name).ok_or_else(|| Error::invalid("name", "is required"))?;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let entry = data
            .nodes
            .get(&name)
            .ok_or(Error::UnknownNode(request.name))?;
        let node = wire::node_item(entry, View::Full).clone();
        Ok(Reply::new(&api::GetNodeResponse {
            snapshot,
            node: None,
        })
        .with(node))
    }

    fn nodes(&self, request: api::ListNodesRequest) -> Result<Reply<api::ListNodesResponse>> {
        let filter = wire::filter(&request.filter)?;
        let (head, items) = self.page_of_nodes("ListNodes", filter, request)?;
        Ok(Reply::new(&head).with(items))
    }

    /// The page's nodes, and its other fields. It also serves a paged GetAvailableNodes.
    fn page_of_nodes(
        &self,
        method: &str,
        filter: Filter,
        request: api::ListNodesRequest,
    ) -> Result<(api::ListNodesResponse, Items<api::Node>)> {
        let api::ListNodesRequest {
            allow_stale,
            filter: given,
            view,
            page_size,
            page_token,
            order_by,
            skip,
            after: _,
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
        let page = page::cut(ordered, limit, |entry, items| {
            items.append(wire::node_item(entry, view))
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
        Ok((head, page.items))
    }

    fn page_of_pods(&self, request: api::ListPodsRequest) -> Result<Reply<api::ListPodsResponse>> {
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
            after: None,
            ..request
        };
        let query = QueryId::new("ListPods", &query);
        let after = query.cursor(&request.page_token)?;

        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let after = after.map(|cursor| ObjectKey {
            namespace: Text::new(cursor.namespace),
            name: cursor.name.into(),
        });
        let page = page::cut(pods.select(&data.pods, after), limit, |pod, items| {
            items.push(&api::Pod::from(*pod))
        })?;
        let cursor = |key: &ObjectKey| Cursor {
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
        .with(page.items))
    }

    fn groups(
        &self,
        request: api::ListNodeGroupsRequest,
    ) -> Result<Reply<api::ListNodeGroupsResponse>> {
        let filter = wire::filter(&request.filter)?;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let with_members = request.include_members;
        let replies = encoded::replies(&data);
        let cached = if with_members {
            &replies.groups_with_members
        } else {
            &replies.groups
        };
        let head = Reply::new(&api::ListNodeGroupsResponse {
            snapshot,
            groups: vec![],
        });
        let reply = with_fields(head, cached, &request.filter, || {
            if is_absent(&request.filter) {
                wire::all_groups(&data, with_members).into()
            } else {
                wire::partial_groups(query::groups_of(filter.select(&data.nodes)), with_members)
                    .into()
            }
        });
        let way_out =
            "the reply would pass 64 MiB; set a filter, or page through ListNodes for the members";
        unpaged(reply, way_out)
    }

    fn statistics(
        &self,
        request: api::GetClusterStatisticsRequest,
    ) -> Result<Reply<api::GetClusterStatisticsResponse>> {
        let filter = wire::filter(&request.filter)?;
        let (data, stamp) = self.reader.read_stamped();
        let head = api::GetClusterStatisticsResponse {
            snapshot: Some(self.reader.describe(&stamp, request.allow_stale)?),
            tenant_quota: Some(wire::tenant_quota(&data, &stamp.freshness)),
            kinds: wire::followed_kinds(&data, &stamp.freshness),
            ..Default::default()
        };
        let cached = &encoded::replies(&data).statistics;
        Ok(with_fields(
            Reply::new(&head),
            cached,
            &request.filter,
            || {
                let filtered = (!is_absent(&request.filter))
                    .then(|| filter.select(&data.nodes).collect::<Totals>());
                Fields::of(&wire::statistics(
                    &data,
                    filtered.as_ref().unwrap_or(&data.totals),
                ))
            },
        ))
    }

    fn fit(&self, question: &Question, allow_stale: bool) -> Result<Reply<api::CheckFitResponse>> {
        let (data, stamp) = self.reader.read_stamped();
        let snapshot = Some(self.reader.describe(&stamp, allow_stale)?);
        let answer = fit::check(&data, &stamp.freshness, question)
            .map_err(|error| Error::invalid("manifest", error))?;
        Ok(Reply::new(&api::CheckFitResponse {
            snapshot,
            ..wire::fit(question, answer)
        }))
    }
}

fn is_absent(filter: &Option<api::NodeFilter>) -> bool {
    filter
        .as_ref()
        .is_none_or(|filter| *filter == api::NodeFilter::default())
}

/// With no filter, all callers at one revision get the same fields, so they are encoded once.
fn with_fields<M: prost::Message>(
    head: Reply<M>,
    cached: &OnceLock<Shared<M>>,
    filter: &Option<api::NodeFilter>,
    encode: impl FnOnce() -> Fields<M>,
) -> Reply<M> {
    if is_absent(filter) {
        head.with_shared(cached.get_or_init(|| encode().into()))
    } else {
        head.with(encode())
    }
}

fn unpaged<M>(reply: Reply<M>, way_out: &'static str) -> Result<Reply<M>> {
    if reply.size() > MAX_UNPAGED_BYTES {
        Err(Error::TooLarge(way_out))
    } else {
        Ok(reply)
    }
}
