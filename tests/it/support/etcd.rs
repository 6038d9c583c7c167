//! Reaching past the API server to etcd: writing to it directly, and a relay that withholds what it sends.

use std::{io, sync::Arc};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use prost::Message;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

pub struct Etcd(Grpc<Channel>);

#[derive(Clone, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

impl Put {
    /// An object, under the key that the API server would give it.
    pub fn of(object: &serde_json::Value) -> Self {
        let folder = match super::objects::plural(object) {
            plural if plural == "nodes" => "minions".into(),
            plural => plural,
        };
        let metadata = &object["metadata"];
        let parts = [
            Some("/registry"),
            Some(&*folder),
            metadata["namespace"].as_str(),
            metadata["name"].as_str(),
        ];
        Self {
            key: itertools::join(parts.into_iter().flatten(), "/"),
            value: object.to_string(),
        }
    }
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, required, tag = "2")]
    put: Put,
}

#[derive(Clone, Message)]
struct Transaction {
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

impl Etcd {
    pub fn new(url: &str) -> Self {
        Self(Grpc::new(
            Endpoint::from_shared(url.to_owned())
                .unwrap()
                .connect_lazy(),
        ))
    }

    /// Writes them all at one version, as soon as etcd is up.
    pub async fn put(&mut self, puts: impl IntoIterator<Item = Put>) {
        let transaction = Transaction {
            success: puts.into_iter().map(|put| Operation { put }).collect(),
        };
        super::until("etcd", async || {
            let request = tonic::Request::new(transaction.clone());
            let path = "/etcdserverpb.KV/Txn".try_into().unwrap();
            self.0.ready().await.is_ok()
                && self
                    .0
                    .unary::<_, (), _>(request, path, ProstCodec::default())
                    .await
                    .is_ok()
        })
        .await;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Withhold {
    Nothing,
    /// They are dropped, so the API server's cache moves on only with a change.
    ProgressNotifications,
    /// They wait, so the API server's cache stalls while etcd still answers it.
    WatchEvents,
    Everything,
}

/// Stands between an API server and etcd.
pub struct Relay {
    pub url: String,
    withheld: watch::Sender<Withhold>,
    _task: AbortOnDropHandle<()>,
}

type Body = UnsyncBoxBody<Bytes, io::Error>;

impl Relay {
    pub async fn start(etcd_url: &str) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let withheld = watch::Sender::new(Withhold::Nothing);
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // A withheld watch must not use up the window that other calls share with it.
        let client = Client::builder(TokioExecutor::new())
            .http2_only(true)
            .http2_initial_connection_window_size(1 << 30)
            .build(connector);
        let upstream = Arc::new(Upstream {
            url: etcd_url.into(),
            client,
            withheld: withheld.subscribe(),
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = socket.accept().await {
                tcp.set_nodelay(true).unwrap();
                let upstream = upstream.clone();
                let service = service_fn(move |request| upstream.clone().forward(request));
                connections.spawn(
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(tcp), service),
                );
            }
        });
        Self {
            url,
            withheld,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn withhold(&self, what: Withhold) {
        self.withheld.send_replace(what);
    }
}

struct Upstream {
    url: String,
    client: Client<HttpConnector, Incoming>,
    withheld: watch::Receiver<Withhold>,
}

impl Upstream {
    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        self.withheld
            .clone()
            .wait_for(|what| *what != Withhold::Everything)
            .await
            .map_err(io::Error::other)?;
        let is_watch = request.uri().path() == "/etcdserverpb.Watch/Watch";
        *request.uri_mut() = format!("{}{}", self.url, request.uri().path())
            .parse()
            .unwrap();
        let response = self
            .client
            .request(request)
            .await
            .map_err(io::Error::other)?;
        let response = response.map(|body| body.map_err(io::Error::other).boxed_unsync());
        Ok(if is_watch {
            response.map(|body| self.censor(body))
        } else {
            response
        })
    }

    fn censor(&self, body: Body) -> Body {
        let mut buffer = BytesMut::new();
        let whole_messages = BodyStream::new(body).map_ok(move |frame| {
            let frames = match frame.into_data() {
                Ok(data) => {
                    buffer.extend(data);
                    std::iter::from_fn(|| take_message(&mut buffer))
                        .map(Frame::data)
                        .collect()
                }
                Err(trailers) => vec![trailers],
            };
            stream::iter(frames).map(Ok)
        });
        let withheld = self.withheld.clone();
        let passed = whole_messages.try_flatten().try_filter(move |frame| {
            let is_progress = frame.data_ref().is_some_and(|message| is_progress(message));
            let mut withheld = withheld.clone();
            async move {
                let passes = |what: &Withhold| {
                    matches!(what, Withhold::Nothing | Withhold::ProgressNotifications)
                };
                withheld
                    .wait_for(passes)
                    .await
                    .is_ok_and(|what| *what == Withhold::Nothing || !is_progress)
            }
        });
        StreamBody::new(passed).boxed_unsync()
    }
}

/// A gRPC message follows a flag and its length.
fn take_message(buffer: &mut BytesMut) -> Option<Bytes> {
    let size = 5 + buffer.get(1..5)?.get_u32() as usize;
    (buffer.len() >= size).then(|| buffer.split_to(size).freeze())
}

#[derive(Message)]
struct WatchResponse {
    #[prost(bool, tag = "3")]
    created: bool,
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<()>,
}

fn is_progress(message: &[u8]) -> bool {
    let response = WatchResponse::decode(&message[5..]).unwrap();
    !response.created && !response.canceled && response.events.is_empty()
}
