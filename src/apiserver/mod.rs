//! Requests to the Kubernetes API server. Nothing here retries or waits without a deadline.

mod error;
pub mod review;
pub mod write;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
pub use error::ApiError;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::DeserializeOwned;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The most that is read of any reply that is not streamed.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Api {
    config: Arc<kube::Config>,
    client: Arc<Mutex<kube::Client>>,
}

impl Api {
    /// Connections will be driven by the runtime that this is called on.
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        // kube would otherwise hide 429, 503 and 504 behind minutes of retries.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        let client = kube::Client::try_from(config.clone())?;
        Ok(Self {
            config: Arc::new(config),
            client: Arc::new(Mutex::new(client)),
        })
    }

    /// The body of a successful protobuf reply, as it arrives.
    pub async fn protobuf(&self, mut request: Request<Vec<u8>>) -> Result<Body, ApiError> {
        request
            .headers_mut()
            .insert(header::ACCEPT, HeaderValue::from_static(PROTOBUF));
        let response = self.send(request).await?;
        let content_type = response.headers().get(header::CONTENT_TYPE);
        if content_type.is_some_and(|value| value.as_bytes().starts_with(PROTOBUF.as_bytes())) {
            Ok(response.into_body())
        } else {
            Err(ApiError::Malformed(format!(
                "not protobuf: {}",
                error::describe(read_all(response.into_body()).await?)
            )))
        }
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<T, ApiError> {
        let body = read_all(self.send(request).await?.into_body()).await?;
        serde_json::from_slice(&body).map_err(|_| {
            let start = if body.starts_with(b"{") {
                String::new()
            } else {
                format!(": {}", error::describe(body))
            };
            // A JSON body is left out, because a review echoes the token that it was asked about.
            ApiError::Malformed(format!("not the expected JSON{start}"))
        })
    }

    async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        request.headers_mut().insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        // Lets the last request's connection get back to the pool first, so that this one takes it and opens no other.
        tokio::task::yield_now().await;
        let client = self
            .client
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let brings_token = request.headers().contains_key(header::AUTHORIZATION);
        let response = client
            .send(request.map(Body::from))
            .await
            .map_err(|error| ApiError::transport(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        if response.status() == StatusCode::UNAUTHORIZED && !brings_token {
            self.reload_credentials();
        }
        let (head, body) = response.into_parts();
        Err(ApiError::from_reply(
            &head,
            read_all(body).await.unwrap_or_default(),
        ))
    }

    /// kube reads a token file only once a minute, and a client certificate only once.
    fn reload_credentials(&self) {
        if let Ok(client) = kube::Client::try_from((*self.config).clone()) {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
        }
    }
}

pub fn get(path: &'static str) -> Request<Vec<u8>> {
    let mut request = Request::default();
    *request.uri_mut() = http::Uri::from_static(path);
    request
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
