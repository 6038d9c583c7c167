//! A gRPC client that decodes nothing, so that the server is what gets measured.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

const CONNECTIONS: usize = 2;
const IN_FLIGHT: usize = 8;
const GRPC_HEADER_BYTES: usize = 5;

#[derive(Clone, Default)]
pub struct Peer {
    pub address: String,
    pub authority: Option<PathBuf>,
    pub token: Option<String>,
}

#[derive(Clone)]
pub struct Call {
    uri: http::Uri,
    pub body: Bytes,
}

impl Call {
    pub fn new(method: &str, request: &impl Message) -> Self {
        Self::at(&format!("/nodeinfo.v1.{method}"), request)
    }

    pub fn head(&self) -> http::request::Builder {
        http::Request::post(self.uri.clone())
            .header("content-type", "application/grpc")
            .header("te", "trailers")
    }

    pub fn at(path: &str, request: &impl Message) -> Self {
        let request = request.encode_to_vec();
        let uri = format!("http://localhost{path}").parse().unwrap();
        Self {
            uri,
            body: [&[0][..], &(request.len() as u32).to_be_bytes(), &request]
                .concat()
                .into(),
        }
    }
}

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    authorization: Option<http::HeaderValue>,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Peer {
    pub fn plain(address: &str) -> Self {
        Self {
            address: address.into(),
            ..Self::default()
        }
    }

    pub async fn try_socket(&self) -> std::io::Result<Box<dyn Socket>> {
        let tcp = TcpStream::connect(&self.address).await?;
        tcp.set_nodelay(true)?;
        Ok(match &self.authority {
            Some(file) => Box::new(
                connector(file)
                    .connect("localhost".try_into().unwrap(), tcp)
                    .await?,
            ),
            None => Box::new(tcp),
        })
    }

    pub async fn connect(&self) -> Connection {
        Connection {
            sender: handshake(self.try_socket().await.unwrap()).await,
            authorization: self
                .token
                .as_ref()
                .map(|token| format!("Bearer {token}").parse().unwrap()),
        }
    }

    /// Calls a second, taking `calls` in turn. Every call must succeed with a reply of about `size` bytes.
    pub async fn rate(&self, calls: &[Call], size: usize, length: Duration) -> f64 {
        let connections = join_all((0..CONNECTIONS).map(|_| self.connect())).await;
        let started = Instant::now();
        let callers = connections
            .iter()
            .cycle()
            .take(IN_FLIGHT)
            .cloned()
            .map(|mut connection| {
                let mut calls = Vec::from(calls).into_iter().cycle();
                tokio::spawn(async move {
                    let mut count = 0;
                    while started.elapsed() < length {
                        let received = connection.unary(&calls.next().unwrap(), |_| {}).await;
                        assert!(
                            (size / 2..=size * 2 + 16).contains(&received),
                            "{received} bytes, not about {size}"
                        );
                        count += 1;
                    }
                    count
                })
            });
        f64::from(
            join_all(callers)
                .await
                .into_iter()
                .map(Result::unwrap)
                .sum::<u32>(),
        ) / started.elapsed().as_secs_f64()
    }

    /// The encoded reply to one call.
    pub async fn fetch(&self, call: &Call) -> Vec<u8> {
        let mut reply = Vec::new();
        self.connect()
            .await
            .unary(call, |chunk| reply.extend_from_slice(chunk))
            .await;
        reply.split_off(GRPC_HEADER_BYTES)
    }
}

impl Connection {
    pub async fn open(&mut self, call: &Call) -> Incoming {
        let mut request = call.head();
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let response = self
            .sender
            .send_request(request.body(Full::new(call.body.clone())).unwrap())
            .await
            .unwrap();
        assert_eq!(response.headers().get("grpc-message"), None, "{}", call.uri);
        response.into_body()
    }

    /// Returns the size of the reply.
    pub async fn unary(&mut self, call: &Call, mut read: impl FnMut(&[u8])) -> usize {
        let mut body = self.open(call).await;
        let mut size = 0;
        loop {
            let frame = body.frame().await.unwrap().unwrap();
            if let Some(trailers) = frame.trailers_ref() {
                assert_eq!(trailers["grpc-status"], "0");
                return size - GRPC_HEADER_BYTES;
            }
            size += frame
                .data_ref()
                .inspect(|chunk| read(chunk))
                .map_or(0, Bytes::len);
        }
    }
}

async fn handshake(io: Box<dyn Socket>) -> SendRequest<Full<Bytes>> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .initial_stream_window_size(1 << 30)
        .initial_connection_window_size(1 << 30);
    let (sender, connection) = builder.handshake(TokioIo::new(io)).await.unwrap();
    tokio::spawn(connection);
    sender
}

#[allow(deprecated, reason = "ring is the only provider in the build")]
fn connector(authority: &PathBuf) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(authority).unwrap())
        .unwrap();
    let mut config = ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}
