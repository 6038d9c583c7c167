//! The time from writing a taint until subscribers have it, beside watching the API server directly.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use nodeinfo::api;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    baseline,
    reference::node_name,
    report::{Figure, Report, Target, median},
    support::load::{Call, Peer},
    support::{control_plane::ControlPlane, objects::tainted, server::Server},
};

/// Watchers, each on a connection of its own, that report when a marker passes. None of them decodes anything.
struct Audience {
    watchers: JoinSet<()>,
    marker: watch::Sender<String>,
    sightings: (
        mpsc::UnboundedSender<Instant>,
        mpsc::UnboundedReceiver<Instant>,
    ),
}

impl Audience {
    fn new() -> Self {
        Self {
            watchers: JoinSet::new(),
            marker: watch::Sender::new("none yet".into()),
            sightings: mpsc::unbounded_channel(),
        }
    }

    fn add(&mut self, mut body: impl Body<Data = Bytes, Error: Send> + Send + Unpin + 'static) {
        let mut marker = self.marker.subscribe();
        let sighted = self.sightings.0.clone();
        self.watchers.spawn(async move {
            let mut unread = Vec::new();
            while let Some(Ok(frame)) = body.frame().await {
                let arrived = Instant::now();
                if marker.has_changed().unwrap_or(false) {
                    unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                    let wanted = marker.borrow().clone();
                    if memchr::memmem::find(&unread, wanted.as_bytes()).is_some() {
                        marker.mark_unchanged();
                        unread = Vec::new();
                        sighted.send(arrived).unwrap();
                    }
                }
            }
        });
    }

    /// Writes a taint, and returns how long the last watcher took to see it.
    async fn time_a_write(&mut self, plane: &ControlPlane) -> Duration {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let marker = format!("m{:016x}", fastrand::u64(..));
        self.marker.send_replace(marker.clone());
        let started = Instant::now();
        plane
            .patch(
                &format!("/api/v1/nodes/{}", node_name(1)),
                tainted(&[("example.com/spot", &marker, "NoSchedule")]),
            )
            .await;
        let mut last = started;
        for _ in 0..self.watchers.len() {
            last = last.max(self.sightings.1.recv().await.unwrap());
        }
        last - started
    }
}

async fn direct(plane: &ControlPlane, count: usize) -> Audience {
    let version = plane
        .get("/api/v1/nodes?limit=1&resourceVersion=0&fieldSelector=metadata.name%3Dnone")
        .await["metadata"]["resourceVersion"]
        .take();
    let mut audience = Audience::new();
    for _ in 0..count {
        audience.add(
            baseline::protobuf(
                &plane.client,
                &format!(
                    "/api/v1/nodes?watch=true&resourceVersion={}",
                    version.as_str().unwrap()
                ),
            )
            .await,
        );
    }
    audience
}

async fn subscribers(server: &Server, method: &str, count: usize) -> Audience {
    let call = Call::new(
        &format!("NodeInfoService/{method}"),
        &api::WatchNodeGroupsRequest::default(),
    );
    let mut audience = Audience::new();
    for _ in 0..count {
        audience.add(
            Peer::plain(&server.address)
                .connect()
                .await
                .open(&call)
                .await,
        );
    }
    audience
}

pub async fn measure(report: &mut Report, plane: &ControlPlane, server: &Server) {
    for (count, rounds, limit) in [(1, 8, 1.2), (1000, 3, 0.5)] {
        let mut times = [(); 3].map(|()| Vec::new());
        for _ in 0..rounds {
            for (method, times) in [None, Some("WatchNodeGroups"), Some("WatchNodes")]
                .into_iter()
                .zip(&mut times)
            {
                let mut audience = match method {
                    Some(method) => subscribers(server, method, count).await,
                    None => direct(plane, count).await,
                };
                // The first write waits for the subscribers' first batches too.
                audience.time_a_write(plane).await;
                for _ in 0..12 {
                    times.push(audience.time_a_write(plane).await);
                }
            }
        }
        let [direct, groups, nodes] = times.map(|times| Figure::Time(median(times)));
        for (method, ours) in [("WatchNodeGroups", groups), ("WatchNodes", nodes)] {
            report.compare(
                &format!("A taint write to the last of {count} on {method}"),
                ours,
                ("direct watches", direct),
                Target::AtMost(limit),
            );
        }
    }
}
