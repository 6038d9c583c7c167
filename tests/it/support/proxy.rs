//! A loopback proxy in front of the real API server, for the faults that it will not produce on demand.

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future::pending, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prost::encoding;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::control_plane::ControlPlane;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Parts of the URLs of each kind of request.
pub const NODE_WATCH: &[&str] = &["/api/v1/nodes?", "watch=true"];
pub const POD_WATCH: &[&str] = &["/api/v1/pods?", "watch=true"];
pub const NODE_LIST: &[&str] = &["/api/v1/nodes?", "resourceVersionMatch"];
pub const POD_LIST: &[&str] = &["/api/v1/pods?", "resourceVersionMatch"];
pub const ANY: &[&str] = &[];

#[derive(Clone, Debug)]
pub enum Fault {
    /// A `Status` with this code and message, and `Retry-After: 2` for a 429.
    Status(u16, &'static str),
    /// An HTML page with this status.
    Html(u16),
    /// A 200 whose body is these bytes.
    Body(Vec<u8>),
    /// The real reply, with the connection cut after this many bytes of it.
    CutAfter(usize),
    /// The real reply, with some bytes replaced by as many others.
    Replace(&'static [u8], &'static [u8]),
    /// The real reply, with a pause before each piece of it.
    Delay(Duration),
    /// Replies come at 900 KB/s, and pause for 0.3 s in every 2 s.
    SlowLink,
    /// This many of a hundred requests get a 429.
    Throttle(u8),
    /// Nothing of a reply is sent until it has ended.
    Buffer,
    /// Each request is held for this long on its way.
    Latency(Duration),
    /// The API server is asked for JSON, whatever the request says.
    JsonOnly,
    /// No reply, and nothing more on replies that have begun.
    Silence,
}

type Rule = Option<(&'static [&'static str], Fault)>;
type Chunks = stream::BoxStream<'static, io::Result<Bytes>>;

struct Seen {
    at: Instant,
    from: SocketAddr,
    /// With the headers after it.
    url: String,
}

pub struct Proxy {
    pub url: String,
    pub kubeconfig: String,
    rule: watch::Sender<Rule>,
    cuts: watch::Sender<()>,
    upstreams: watch::Sender<Vec<kube::Client>>,
    requests: Arc<Mutex<Vec<Seen>>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let kubeconfig = plane.kubeconfig(&url, json!({}));
        let rule = watch::Sender::new(None);
        let cuts = watch::Sender::new(());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let upstreams = watch::Sender::new(vec![plane.client.clone()]);
        let choices = upstreams.subscribe();
        let mut turn = 0;
        let rules = rule.subscribe();
        let log = requests.clone();
        let mut cut = cuts.subscribe();
        let mut service = move |from| {
            turn += 1;
            let upstream = choices.borrow().iter().cycle().nth(turn).cloned().unwrap();
            let rules = rules.clone();
            let log = log.clone();
            service_fn(move |request: Request<_>| {
                log.lock().unwrap().push(Seen {
                    at: Instant::now(),
                    from,
                    url: format!("{} {:?}", request.uri(), request.headers()),
                });
                answer(
                    request.map(|_| kube::client::Body::empty()),
                    upstream.clone(),
                    rules.clone(),
                )
            })
        };
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    _ = cut.changed() => connections.shutdown().await,
                    Ok((tcp, from)) = socket.accept() => {
                        tcp.set_nodelay(true).unwrap();
                        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), service(from)));
                    }
                }
            }
        });
        Self {
            url,
            kubeconfig,
            rule,
            cuts,
            upstreams,
            requests,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// From now on, requests whose URL has all of `parts` meet `fault`.
    pub fn inject(&self, parts: &'static [&'static str], fault: Fault) {
        self.rule.send_replace(Some((parts, fault)));
    }

    /// New connections go to each of these API servers in turn.
    pub fn balance(&self, planes: &[&ControlPlane]) {
        self.upstreams
            .send_replace(planes.iter().map(|plane| plane.client.clone()).collect());
    }

    pub fn heal(&self) {
        self.rule.send_replace(None);
    }

    pub fn cut_connections(&self) {
        self.cuts.send_replace(());
    }

    /// When each request whose URL has all of `parts` arrived.
    pub fn seen(&self, parts: &[&str]) -> Vec<Instant> {
        self.matching(parts, |seen| seen.at)
    }

    /// The connections that those requests came over.
    pub fn connections(&self, parts: &[&str]) -> BTreeSet<SocketAddr> {
        self.matching(parts, |seen| seen.from)
    }

    fn matching<T, C: FromIterator<T>>(&self, parts: &[&str], pick: fn(&Seen) -> T) -> C {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|seen| has_all(&seen.url, parts))
            .map(pick)
            .collect()
    }
}

fn has_all(url: &str, parts: &[&str]) -> bool {
    parts.iter().all(|part| url.contains(part))
}

async fn answer(
    mut request: Request<kube::client::Body>,
    upstream: kube::Client,
    rules: watch::Receiver<Rule>,
) -> Result<Response<StreamBody<stream::BoxStream<'static, io::Result<Frame<Bytes>>>>>, kube::Error>
{
    let url = request.uri().to_string();
    let fault = move || {
        rules
            .borrow()
            .clone()
            .filter(|(parts, _)| has_all(&url, parts))
            .map(|(_, fault)| fault)
    };
    let whole = |bytes: Vec<u8>| stream::iter([Ok(bytes.into())]).boxed();
    let head = |code: u16, content_type: &str| {
        Response::builder()
            .status(code)
            .header("content-type", content_type)
    };
    let (head, chunks): (_, Chunks) = match fault() {
        Some(Fault::Silence) => pending().await,
        Some(Fault::Throttle(percent)) if fastrand::u8(..100) < percent => (
            head(429, PROTOBUF).header("retry-after", 1),
            whole(status(429, "slow down")),
        ),
        Some(Fault::Status(429, message)) => (
            head(429, PROTOBUF).header("retry-after", 2),
            whole(status(429, message)),
        ),
        Some(Fault::Status(code, message)) => (head(code, PROTOBUF), whole(status(code, message))),
        Some(Fault::Html(code)) => (
            head(code, "text/html"),
            whole("<html>\n<h1>Bad \x1b[31mGateway</h1>".into()),
        ),
        Some(Fault::Body(bytes)) => (head(200, PROTOBUF), whole(bytes)),
        other => {
            request.headers_mut().remove("host");
            request.headers_mut().remove("authorization");
            match other {
                Some(Fault::Latency(latency)) => sleep(latency).await,
                Some(Fault::JsonOnly) => {
                    request.headers_mut().remove("accept");
                }
                _ => {}
            }
            let (real, body) = upstream.send(request).await?.into_parts();
            let mut head = Response::builder().status(real.status);
            for name in ["content-type", "content-encoding"] {
                if let Some(value) = real.headers.get(name) {
                    head = head.header(name, value);
                }
            }
            let chunks = match other {
                Some(Fault::Buffer) => whole(body.collect().await?.to_bytes().into()),
                _ => tamper(
                    body.into_data_stream().map_err(io::Error::other).boxed(),
                    fault,
                ),
            };
            (head, chunks)
        }
    };
    Ok(head
        .body(StreamBody::new(chunks.map_ok(Frame::data).boxed()))
        .unwrap())
}

fn tamper(chunks: Chunks, fault: impl Fn() -> Option<Fault> + Send + Sync + 'static) -> Chunks {
    let next = |(mut chunks, sent, fault): (
        Chunks,
        usize,
        Box<dyn Fn() -> Option<Fault> + Send + Sync>,
    )| async move {
        if matches!(fault(), Some(Fault::CutAfter(limit)) if sent >= limit) {
            // Yielding lets what came before reach the client.
            tokio::task::yield_now().await;
            return Err(io::Error::other("cut"));
        }
        let chunk = chunks.try_next().await?;
        let chunk = match (fault(), chunk) {
            (Some(Fault::Silence), _) => pending().await,
            (_, None) => return Ok(None),
            (Some(Fault::CutAfter(limit)), Some(chunk)) => {
                chunk.slice(..limit.saturating_sub(sent).min(chunk.len()))
            }
            (Some(Fault::Replace(old, new)), Some(chunk)) => {
                replaced(chunk.into(), old, new).into()
            }
            (Some(Fault::Delay(pause)), Some(chunk)) => sleep(pause).map(|()| chunk).await,
            (Some(Fault::SlowLink), Some(chunk)) => {
                sleep(slow_link_time(sent, chunk.len())).await;
                chunk
            }
            (_, Some(chunk)) => chunk,
        };
        let sent = sent + chunk.len();
        Ok(Some((chunk, (chunks, sent, fault))))
    };
    stream::try_unfold((chunks, 0, Box::new(fault) as Box<_>), next).boxed()
}

/// How long `size` more bytes take, after `sent` bytes.
fn slow_link_time(sent: usize, size: usize) -> Duration {
    const BYTES_PER_SECOND: usize = 900_000;
    const BYTES_BETWEEN_PAUSES: usize = BYTES_PER_SECOND * 17 / 10;
    let pauses = (sent + size) / BYTES_BETWEEN_PAUSES - sent / BYTES_BETWEEN_PAUSES;
    Duration::from_secs_f64(size as f64 / BYTES_PER_SECOND as f64 + 0.3 * pauses as f64)
}

fn replaced(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..at + old.len()].copy_from_slice(new);
    }
    bytes
}

fn field(number: u32, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
    bytes
}

fn status(code: u16, message: &str) -> Vec<u8> {
    let mut status = field(3, message.as_bytes());
    encoding::int32::encode(6, &code.into(), &mut status);
    [&b"k8s\0"[..], &field(2, &status)].concat()
}

/// How a watch says that its version has expired.
pub fn gone_frame() -> Fault {
    let event = [
        field(1, b"ERROR"),
        field(2, &field(1, &status(410, "too old resource version"))),
    ]
    .concat();
    Fault::Body([&(event.len() as u32).to_be_bytes(), &event[..]].concat())
}
