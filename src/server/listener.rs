//! Accepting gRPC connections, and draining them at shutdown.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::{batching::Batching, tls::Tls};
use crate::{
    grpc::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES, Services},
    metrics::METRICS,
    model::Text,
};

const ACCEPT_QUEUE_LENGTH: u32 = 16_384;
/// File descriptors that clients may not take, so that the watches, probes and metrics go on working.
const RESERVED_DESCRIPTORS: u64 = 96;
const MAX_CONCURRENT_STREAMS: u32 = 13_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const UNUSED_TIMEOUT: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<Tls>>,
    max_connections: usize,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<Arc<Tls>>) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let descriptors = rlimit::increase_nofile_limit(1 << 20)?;
        let max_connections = (descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2)) as usize;
        Ok(Self {
            socket: socket.listen(ACCEPT_QUEUE_LENGTH)?,
            tls,
            max_connections,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Returns once `shutdown` is cancelled and every connection has closed.
    pub async fn serve(self, services: Arc<Services>, shutdown: CancellationToken) {
        let mut connections = JoinSet::new();
        let mut was_full = false;
        while !shutdown.is_cancelled() {
            let full = connections.len() >= self.max_connections;
            if full && !was_full {
                tracing::warn!(
                    open = connections.len(),
                    "new connections must wait; raise the limit on open files"
                );
            }
            was_full = full || (was_full && connections.len() > self.max_connections / 2);
            METRICS.connections.set(connections.len() as i64);
            tokio::select! {
                accepted = self.socket.accept(), if !full => match accepted {
                    Ok((tcp, _)) => {
                        let tls = self.tls.clone();
                        connections.spawn(greet(tcp, tls, services.clone(), shutdown.clone()));
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "accepting a connection failed");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
                () = shutdown.cancelled() => {}
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

async fn greet(
    tcp: TcpStream,
    tls: Option<Arc<Tls>>,
    services: Arc<Services>,
    shutdown: CancellationToken,
) {
    let peer = tcp
        .peer_addr()
        .map(|address| address.ip().to_canonical().to_string());
    let handshake = async {
        tcp.set_nodelay(true)?;
        tcp.readable().await?;
        // Boxed, so that a plain connection does not carry the room for a TLS one.
        io::Result::Ok(match tls {
            Some(tls) => {
                Box::new(Box::pin(tls.acceptor().accept(tcp)).await?) as Box<dyn Connection>
            }
            None => Box::new(tcp),
        })
    };
    match shutdown
        .run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake))
        .await
    {
        Some(Ok(Ok(connection))) => {
            serve_connection(
                connection,
                Text::new(peer.unwrap_or_default()),
                services,
                shutdown,
            )
            .await
        }
        Some(Ok(Err(cause))) => tracing::debug!(%cause, "a handshake failed"),
        Some(Err(_)) | None => {}
    }
}

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Connection for T {}

pub async fn serve_connection(
    io: impl Connection,
    peer_name: Text,
    services: Arc<Services>,
    shutdown: CancellationToken,
) {
    let was_called = AtomicBool::new(false);
    let peer = services.new_peer(peer_name);
    let service = service_fn(|request| {
        was_called.store(true, Ordering::Relaxed);
        let services = services.clone();
        let peer = peer.clone();
        async move { Ok::<_, Infallible>(services.call(request.map(Body::new), peer).await) }
    });
    let io = Batching::new(io);
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        // Above what a connection's share of the budget allows, since at this limit a client waits and is told nothing.
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES as u32)
        // Calls that expire while the process is paused all arrive with their resets. h2's own limits on resets would
        // close the connection, watches and all; what they guard against is bounded by how the socket is read.
        .max_pending_accept_reset_streams(MAX_CONCURRENT_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES as u32)
        .max_send_buf_size(64 << 10)
        .serve_connection(TokioIo::new(&io), service);
    let mut connection = pin!(connection);
    // hyper's pings begin only after the client's preface, so a peer that vanishes before that would stay for ever.
    let unused = async {
        sleep(UNUSED_TIMEOUT).await;
        !was_called.load(Ordering::Relaxed)
    };
    tokio::select! {
        biased;
        () = io.drive(connection.as_mut()) => return,
        () = peer.hang_up().cancelled() => return tracing::warn!(peer = %peer.name, "closed the greediest connection, to give others its memory"),
        true = unused => {}
        () = shutdown.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    // A call that slipped in meanwhile may go on.
    let last_calls = async {
        while timeout(PING_TIMEOUT, io.drive(connection.as_mut()))
            .await
            .is_err()
            && was_called.load(Ordering::Relaxed)
        {}
    };
    peer.hang_up().run_until_cancelled(last_calls).await;
}
