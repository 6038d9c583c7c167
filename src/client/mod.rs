//! A client that follows pages, and mirrors that keep themselves current.

mod connect;
mod groups;
mod hold;
mod lag;
mod mirror;
mod picture;

use std::time::Duration;

use tonic::{
    Request, Response, Status, service::interceptor::InterceptedService, transport::Channel,
};

use self::connect::Bearer;
pub use self::{
    connect::{ConnectError, Options, Token},
    groups::Group,
    mirror::Mirror,
    picture::{Difference, Picture},
};
use crate::api::{
    self, hold_service_client::HoldServiceClient,
    node_admin_service_client::NodeAdminServiceClient,
    node_info_service_client::NodeInfoServiceClient,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Above the largest reply that the server sends.
const MAX_REPLY_BYTES: usize = 65 << 20;

type Transport = InterceptedService<Channel, Bearer>;

/// A connection to one server, made again whenever it breaks. Clones are cheap and share it.
///
/// Each method is the RPC of the same name, with a deadline of 60 s for each call that it makes.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
}

impl Client {
    /// Connects to `HOST:PORT` in plaintext, or to `https://HOST:PORT` with the system's trusted roots.
    pub async fn connect(address: &str) -> Result<Self, ConnectError> {
        Self::connect_with(address, Options::default()).await
    }

    pub async fn connect_with(address: &str, options: Options) -> Result<Self, ConnectError> {
        let channel = connect::channel(address, &options).await?;
        Ok(Self::from_channel(channel, options.token))
    }

    /// Uses a channel that the caller has set up, such as a lazy or a balanced one.
    pub fn from_channel(channel: Channel, token: Option<Token>) -> Self {
        Self {
            transport: InterceptedService::new(channel, Bearer(token)),
        }
    }

    /// Follows pages, if the request asks for any.
    pub async fn get_available_nodes(
        &self,
        request: api::GetAvailableNodesRequest,
    ) -> Result<api::GetAvailableNodesResponse, Status> {
        let page = |token: Option<String>| {
            let page_token = token.unwrap_or_else(|| request.page_token.clone());
            let request = timed(api::GetAvailableNodesRequest {
                page_token,
                ..request.clone()
            });
            async { self.info().get_available_nodes(request).await }
        };
        all_pages(page, |page| {
            (
                &mut page.snapshot,
                &mut page.nodes,
                &mut page.next_page_token,
            )
        })
        .await
    }

    pub async fn get_node(
        &self,
        request: api::GetNodeRequest,
    ) -> Result<api::GetNodeResponse, Status> {
        self.info()
            .get_node(timed(request))
            .await
            .map(Response::into_inner)
    }

    /// Returns all pages as one. Its snapshot is the first page's, or the first stale one's.
    pub async fn list_nodes(
        &self,
        request: api::ListNodesRequest,
    ) -> Result<api::ListNodesResponse, Status> {
        let page = |token: Option<String>| {
            let later = |page_token| api::ListNodesRequest {
                page_token,
                skip: 0,
                ..request.clone()
            };
            let request = timed(token.map_or_else(|| request.clone(), later));
            async { self.info().list_nodes(request).await }
        };
        all_pages(page, |page| {
            (
                &mut page.snapshot,
                &mut page.nodes,
                &mut page.next_page_token,
            )
        })
        .await
    }

    pub async fn list_node_groups(
        &self,
        request: api::ListNodeGroupsRequest,
    ) -> Result<api::ListNodeGroupsResponse, Status> {
        self.info()
            .list_node_groups(timed(request))
            .await
            .map(Response::into_inner)
    }

    /// Returns all pages as one, as [`Self::list_nodes`] does.
    pub async fn list_pods(
        &self,
        request: api::ListPodsRequest,
    ) -> Result<api::ListPodsResponse, Status> {
        let page = |token: Option<String>| {
            let page_token = token.unwrap_or_else(|| request.page_token.clone());
            let request = timed(api::ListPodsRequest {
                page_token,
                ..request.clone()
            });
            async { self.info().list_pods(request).await }
        };
        all_pages(page, |page| {
            (
                &mut page.snapshot,
                &mut page.pods,
                &mut page.next_page_token,
            )
        })
        .await
    }

    pub async fn get_cluster_statistics(
        &self,
        request: api::GetClusterStatisticsRequest,
    ) -> Result<api::GetClusterStatisticsResponse, Status> {
        self.info()
            .get_cluster_statistics(timed(request))
            .await
            .map(Response::into_inner)
    }

    pub async fn check_fit(
        &self,
        request: api::CheckFitRequest,
    ) -> Result<api::CheckFitResponse, Status> {
        self.info()
            .check_fit(timed(request))
            .await
            .map(Response::into_inner)
    }

    /// Give each pod its place with [`api::Hold::pin`].
    pub async fn create_hold(
        &self,
        request: api::CreateHoldRequest,
    ) -> Result<api::CreateHoldResponse, Status> {
        self.holds()
            .create_hold(timed(request))
            .await
            .map(Response::into_inner)
    }

    pub async fn delete_hold(
        &self,
        request: api::DeleteHoldRequest,
    ) -> Result<api::DeleteHoldResponse, Status> {
        self.holds()
            .delete_hold(timed(request))
            .await
            .map(Response::into_inner)
    }

    /// Returns all pages as one, as [`Self::list_nodes`] does.
    pub async fn list_holds(
        &self,
        request: api::ListHoldsRequest,
    ) -> Result<api::ListHoldsResponse, Status> {
        let page = |token: Option<String>| {
            let page_token = token.unwrap_or_else(|| request.page_token.clone());
            let request = timed(api::ListHoldsRequest {
                page_token,
                ..request.clone()
            });
            async { self.holds().list_holds(request).await }
        };
        all_pages(page, |page| {
            (
                &mut page.snapshot,
                &mut page.holds,
                &mut page.next_page_token,
            )
        })
        .await
    }

    pub async fn update_node(
        &self,
        request: api::UpdateNodeRequest,
    ) -> Result<api::UpdateNodeResponse, Status> {
        NodeAdminServiceClient::new(self.transport.clone())
            .update_node(timed(request))
            .await
            .map(Response::into_inner)
    }

    pub async fn delete_node(
        &self,
        request: api::DeleteNodeRequest,
    ) -> Result<api::DeleteNodeResponse, Status> {
        NodeAdminServiceClient::new(self.transport.clone())
            .delete_node(timed(request))
            .await
            .map(Response::into_inner)
    }

    /// Mirrors the nodes that match, by name. It must be called within a tokio runtime.
    pub fn mirror_nodes(&self, request: api::WatchNodesRequest) -> Mirror<api::Node> {
        let info = self.info();
        Mirror::spawn(move || {
            let mut info = info.clone();
            let request = request.clone();
            async move { info.watch_nodes(request).await }
        })
    }

    /// Mirrors groups and their members, by id. It must be called within a tokio runtime.
    pub fn mirror_groups(&self, request: api::WatchNodeGroupsRequest) -> Mirror<Group> {
        let info = self.info();
        Mirror::spawn(move || {
            let mut info = info.clone();
            let request = request.clone();
            async move { info.watch_node_groups(request).await }
        })
    }

    fn holds(&self) -> HoldServiceClient<Transport> {
        HoldServiceClient::new(self.transport.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn info(&self) -> NodeInfoServiceClient<Transport> {
        NodeInfoServiceClient::new(self.transport.clone())
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

fn timed<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(CALL_TIMEOUT);
    request
}

/// A page's snapshot, items and next token.
type PageParts<'a, Item> = (
    &'a mut Option<api::Snapshot>,
    &'a mut Vec<Item>,
    &'a mut String,
);

async fn all_pages<Page, Item, Call: Future<Output = Result<Response<Page>, Status>>>(
    fetch: impl Fn(Option<String>) -> Call,
    parts: fn(&mut Page) -> PageParts<'_, Item>,
) -> Result<Page, Status> {
    let mut whole = fetch(None).await?.into_inner();
    let (snapshot, items, token) = parts(&mut whole);
    let is_stale =
        |snapshot: &Option<api::Snapshot>| snapshot.as_ref().is_some_and(|snapshot| snapshot.stale);
    while !token.is_empty() {
        let mut page = fetch(Some(token.clone())).await?.into_inner();
        let (its_snapshot, its_items, next_token) = parts(&mut page);
        if is_stale(its_snapshot) && !is_stale(snapshot) {
            *snapshot = its_snapshot.take();
        }
        items.append(its_items);
        std::mem::swap(token, next_token);
    }
    Ok(whole)
}
