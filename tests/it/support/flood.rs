//! Clients that ask for as much as they can, and read nothing. One that is disconnected comes back.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::Frame,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodeinfo::api::{self, NodeView, check_fit_request::Candidate};
use tokio::{sync::oneshot, time::sleep};

use super::load::{Call, Peer};

type Sender = SendRequest<BoxBody<Bytes, Infallible>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    UnreadLists,
    /// Behind some of those, so that they have to wait.
    HugeFilters,
    UnfinishedRequests,
    UnreadWatches,
    UnreadFits,
    HealthWatches,
    /// These are read, and each is sent again.
    CostlyFits,
}

/// Dropping it ends the load.
pub struct Flood(oneshot::Sender<()>);

impl Load {
    pub const ALL: [Self; 7] = [
        Self::UnreadLists,
        Self::HugeFilters,
        Self::UnfinishedRequests,
        Self::UnreadWatches,
        Self::UnreadFits,
        Self::HealthWatches,
        Self::CostlyFits,
    ];

    fn call_count(self) -> usize {
        match self {
            Self::UnreadLists => 40,
            Self::HugeFilters => 108,
            Self::UnfinishedRequests => 1100,
            Self::UnreadWatches => 6000,
            Self::UnreadFits => 9000,
            Self::HealthWatches => 30_000,
            Self::CostlyFits => 128,
        }
    }

    /// Its calls, which differ where that keeps the server from sharing the work.
    fn calls(self, count: usize) -> Vec<Call> {
        let filter = |index| {
            Some(api::NodeFilter {
                label_selector: format!("!absent{index}"),
                ..Default::default()
            })
        };
        let list = |index| {
            let request = api::GetAvailableNodesRequest {
                view: NodeView::Full.into(),
                filter: filter(index),
                ..Default::default()
            };
            Call::new("NodeInfoService/GetAvailableNodes", &request)
        };
        let huge = || {
            let filter = Some(api::NodeFilter {
                names: vec!["a".into(); 349_000],
                ..Default::default()
            });
            Call::new(
                "NodeInfoService/ListNodes",
                &api::ListNodesRequest {
                    filter,
                    ..Default::default()
                },
            )
        };
        match self {
            Self::UnreadLists => (0..count).map(list).collect(),
            Self::HugeFilters => (0..3)
                .map(list)
                .take(count / 36)
                .chain(vec![huge(); count])
                .take(count)
                .collect(),
            Self::UnfinishedRequests => vec![huge(); count],
            Self::UnreadWatches => {
                let request = |index| api::WatchNodesRequest {
                    filter: filter(index),
                    ..Default::default()
                };
                (0..count)
                    .map(|index| Call::new("NodeInfoService/WatchNodes", &request(index)))
                    .collect()
            }
            Self::UnreadFits => vec![fit(1, "kubernetes.io/hostname"); count],
            Self::HealthWatches => vec![Call::at("/grpc.health.v1.Health/Watch", &()); count],
            Self::CostlyFits => vec![fit(999, ""); count],
        }
    }
}

/// The request for a pod that wants so many kinds of device.
pub fn fit_request(resources: usize, topology_key: &str) -> api::CheckFitRequest {
    let requests = (0..resources).map(|index| (format!("example.com/device{index}"), "1".into()));
    api::CheckFitRequest {
        candidate: Some(Candidate::Pod(api::PodShape {
            requests: requests.collect(),
            ..Default::default()
        })),
        topology_key: topology_key.into(),
        ..Default::default()
    }
}

fn fit(resources: usize, topology_key: &str) -> Call {
    Call::new(
        "NodeInfoService/CheckFit",
        &fit_request(resources, topology_key),
    )
}

impl Flood {
    /// Spreads each load over so many connections, on a thread of its own.
    pub fn start(peer: &Peer, loads: &[Load], connections: usize) -> Self {
        let mut clients = Vec::new();
        for load in loads {
            let calls = load.calls(load.call_count().max(connections));
            let shares = calls.chunks(calls.len().div_ceil(connections));
            clients.extend(shares.map(|calls| keep_calling(peer.clone(), *load, calls.to_vec())));
        }
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            // The load stands for other machines, and should not take the server's processors.
            rustix::process::nice(5).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            for client in clients {
                runtime.spawn(client);
            }
            runtime.block_on(stopped).ok();
        });
        Self(stop)
    }
}

async fn keep_calling(peer: Peer, load: Load, calls: Vec<Call>) {
    loop {
        if let Ok(socket) = peer.try_socket().await
            && let Ok((sender, connection)) = Builder::new(TokioExecutor::new())
                .initial_stream_window_size(1 << 14)
                .handshake(TokioIo::new(socket))
                .await
        {
            let sending = join_all(
                calls
                    .iter()
                    .map(|call| send(sender.clone(), &peer, load, call)),
            );
            tokio::select! {
                _ = connection => {}
                _ = sending => {}
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn send(mut sender: Sender, peer: &Peer, load: Load, call: &Call) {
    loop {
        let body = if load == Load::UnfinishedRequests {
            let most = Frame::data(call.body.slice(..call.body.len() - 1));
            BodyExt::boxed(StreamBody::new(
                stream::iter([Ok(most)]).chain(stream::pending()),
            ))
        } else {
            Full::new(call.body.clone()).boxed()
        };
        let mut head = call.head();
        if let Some(token) = &peer.token {
            head = head.header("authorization", format!("Bearer {token}"));
        }
        match sender.send_request(head.body(body).unwrap()).await {
            Ok(reply) if load == Load::CostlyFits => drop(reply.collect().await),
            _unread => std::future::pending().await,
        }
    }
}
