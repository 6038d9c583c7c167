//! Requests to the Kubernetes API server. Nothing here retries.

mod cluster;
mod credentials;
mod error;
pub mod kubeconfig;
mod proxy;
pub mod review;
mod tls;
pub mod write;

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
pub use cluster::Cluster;
pub use error::ApiError;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use kube::client::ConfigExt;
use serde::de::DeserializeOwned;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use self::{credentials::Credentials, proxy::Route};
use crate::k8s::Encoding;

const USER_AGENT: &str = concat!("nodeinfo/", env!("CARGO_PKG_VERSION"));
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const JSON: &str = "application/json";
/// The most that is read of any reply that is not streamed.
const MAX_BODY_BYTES: usize = 64 << 20;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A client with connections of its own. Requests that are made one at a time use a single one.
pub struct Api {
    cluster: Cluster,
    connections: Mutex<Option<Connections>>,
}

struct Connections {
    /// What they were opened with.
    credentials: Arc<Credentials>,
    client: HttpClient,
}

type HttpClient = Client<HttpsConnector<Route>, Full<Bytes>>;

/// A successful reply, whose body is still arriving.
pub struct Objects {
    pub encoding: Encoding,
    pub body: Body,
}

impl Api {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            connections: Mutex::default(),
        }
    }

    /// Call this before setting a deadline, so that the wait for a slow exec plugin does not count against it.
    pub async fn wait_for_credentials(&self) -> Result<(), ApiError> {
        self.cluster.authorize().await?;
        Ok(())
    }

    /// The next request opens a new connection, for which a load balancer may choose another API server.
    pub fn disconnect(&self) {
        *self.connections() = None;
    }

    /// Asks for protobuf unless the request says otherwise, and takes JSON too.
    pub async fn objects(&self, mut request: Request<Vec<u8>>) -> Result<Objects, ApiError> {
        let either =
            HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");
        request
            .headers_mut()
            .entry(header::ACCEPT)
            .or_insert(either);
        let (head, body) = self.send(request).await?.into_parts();
        let content_type = head
            .headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let encoding = match content_type.and_then(|text| text.split(';').next()) {
            Some(PROTOBUF) => Encoding::Protobuf,
            Some(JSON) => Encoding::Json,
            _ => {
                let start = error::describe(read_all(body).await?);
                return Err(ApiError::Malformed(format!(
                    "neither protobuf nor JSON: {start}"
                )));
            }
        };
        Ok(Objects { encoding, body })
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        mut request: Request<Vec<u8>>,
    ) -> Result<T, ApiError> {
        request
            .headers_mut()
            .entry(header::ACCEPT)
            .or_insert(HeaderValue::from_static(JSON));
        let body = read_all(self.objects(request).await?.body).await?;
        // The parser's own error is left out, because a review echoes the token that it was asked about.
        serde_json::from_slice(&body)
            .map_err(|_| ApiError::Malformed("not the expected JSON".into()))
    }

    async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        let authorized = self.cluster.authorize().await?;
        let config = &self.cluster.config;
        let headers = request.headers_mut();
        let brings_token = headers.contains_key(header::AUTHORIZATION);
        headers.extend(
            authorized
                .header
                .map(|value| (header::AUTHORIZATION, value)),
        );
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        // Compression costs the API server more than it saves on a fast link, so a request has to ask for it.
        if config.disable_compression || !headers.contains_key(header::ACCEPT_ENCODING) {
            headers.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            );
        }
        let response = self.exchange(authorized.credentials, request)?.await?;
        if response.status().is_success() {
            return Ok(response);
        }
        if response.status() == StatusCode::UNAUTHORIZED && !brings_token {
            self.cluster.note_refusal();
        }
        let (head, body) = response.into_parts();
        Err(ApiError::from_reply(
            &head,
            read_all(body).await.unwrap_or_default(),
        ))
    }

    fn exchange(
        &self,
        credentials: Arc<Credentials>,
        request: Request<Vec<u8>>,
    ) -> Result<BoxFuture<'static, Result<Response<Body>, ApiError>>, ApiError> {
        let config = &self.cluster.config;
        let impersonation = config
            .extra_headers_layer()
            .map_err(|_| ApiError::credentials("the user to impersonate is not plain text"))?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(impersonation)
            .layer(DecompressionLayer::new())
            .service(self.client(credentials)?);
        let response = service.oneshot(request.map(Full::from));
        Ok(Box::pin(response.map(|response| {
            Ok(response?.map(|body| body.map_err(io::Error::other).boxed_unsync()))
        })))
    }

    fn client(&self, credentials: Arc<Credentials>) -> Result<HttpClient, ApiError> {
        let mut connections = self.connections();
        if let Some(open) = connections
            .as_ref()
            .filter(|open| Arc::ptr_eq(&open.credentials, &credentials))
        {
            return Ok(open.client.clone());
        }
        let mut connector = HttpsConnectorBuilder::new()
            .with_tls_config(credentials.tls.clone())
            .https_or_http();
        if let Some(name) = self.cluster.config.tls_server_name.clone() {
            let name = name
                .try_into()
                .map_err(|_| ApiError::credentials("tls-server-name is not a host's name"))?;
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let route = proxy::route(self.cluster.proxy.as_deref(), &credentials.tls);
        let client = Client::builder(TokioExecutor::new())
            .build(connector.enable_http1().wrap_connector(route));
        *connections = Some(Connections {
            credentials,
            client: client.clone(),
        });
        Ok(client)
    }

    fn connections(&self) -> MutexGuard<'_, Option<Connections>> {
        self.connections
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn get(path: &str) -> Result<Request<Vec<u8>>, ApiError> {
    Request::get(path)
        .body(Vec::new())
        .map_err(|error| ApiError::transport(&error))
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or(Err(ApiError::Silent(limit)))
}

async fn read_all(body: Body) -> Result<Bytes, ApiError> {
    let collected = Limited::new(body, MAX_BODY_BYTES).collect().await;
    Ok(collected
        .map_err(|error| ApiError::transport(&*error))?
        .to_bytes())
}
