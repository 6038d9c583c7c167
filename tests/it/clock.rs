//! Measuring how far behind a server's fresh replies are.
//!
//! A count is written again and again, to a label of the node `clock` and to the image of the pod `clock`.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use nodeinfo::api;
use serde_json::{Value, Value::Null, json};
use tokio::time::{sleep, timeout};

use crate::support::{
    SECOND,
    control_plane::{self, ControlPlane},
    etcd::{Etcd, Put},
    objects::*,
    server::Server,
};

pub const PROMISE: Duration = Duration::from_secs(30);

pub struct Clock {
    client: kube::Client,
    /// When each count was written.
    ticks: RefCell<Vec<Instant>>,
    /// How far behind the worst fresh reply was.
    pub worst: Cell<Duration>,
}

impl Clock {
    pub async fn install(plane: &ControlPlane) -> Self {
        plane
            .create(&node("clock", labelled(json!({ "count": "none" }))))
            .await;
        plane.create(&pod("clock", "clock", Null, Null)).await;
        Self {
            client: plane.client.clone(),
            ticks: RefCell::default(),
            worst: Cell::default(),
        }
    }

    /// Runs `scenario`, and fails on a fresh reply or picture that lacks a write made over 30 s before.
    pub async fn keeps_the_promise(&self, server: &Server, scenario: impl Future<Output = ()>) {
        tokio::select! {
            () = scenario => {}
            _ = async { tokio::join!(self.tick(), self.check(server)) } => {}
        }
    }

    /// Says whether the write was made. Writes fail while the control plane is down.
    pub async fn write(&self, method: &str, path: &str, body: Value) -> bool {
        let call = control_plane::call(&self.client, method, path, &body);
        timeout(2 * SECOND, call)
            .await
            .is_ok_and(|reply| reply.is_ok())
    }

    async fn tick(&self) {
        loop {
            let count = self.ticks.borrow().len().to_string();
            let image = json!({ "spec": { "containers": [{ "name": "main", "image": count }] } });
            if self
                .write(
                    "PATCH",
                    "/api/v1/nodes/clock",
                    labelled(json!({ "count": count })),
                )
                .await
                && self
                    .write("PATCH", "/api/v1/namespaces/default/pods/clock", image)
                    .await
            {
                self.ticks.borrow_mut().push(Instant::now());
            }
            sleep(SECOND / 5).await;
        }
    }

    async fn check(&self, server: &Server) {
        let client = server.client();
        let full = api::WatchNodesRequest {
            view: api::NodeView::Full.into(),
            ..Default::default()
        };
        let mirror = client.mirror_nodes(full);
        loop {
            let asked = Instant::now();
            let request = api::GetNodeRequest {
                name: "clock".into(),
                allow_stale: true,
                after: None,
            };
            let node = client.get_node(request).await.unwrap();
            self.judge(
                asked,
                node.snapshot.unwrap().stale,
                &node.node.unwrap().labels["count"],
            );
            let request = api::ListPodsRequest {
                name: "clock".into(),
                allow_stale: true,
                ..Default::default()
            };
            let pods = client.list_pods(request).await.unwrap();
            self.judge(
                asked,
                pods.snapshot.unwrap().stale,
                &pods.pods[0].containers[0].image,
            );
            let picture = mirror.picture();
            if let Some(node) = picture.get("clock") {
                self.judge(asked, picture.is_stale(), &node.labels["count"]);
            }
            sleep(SECOND / 5).await;
        }
    }

    fn judge(&self, asked: Instant, is_stale: bool, count: &str) {
        let next_count = count.parse().map_or(0, |count: usize| count + 1);
        if let Some(first_missing) = self.ticks.borrow().get(next_count).filter(|_| !is_stale) {
            let behind = asked.saturating_duration_since(*first_missing);
            assert!(behind <= PROMISE, "a fresh reply was {behind:?} behind");
            self.worst.set(self.worst.get().max(behind));
        }
    }
}

/// Makes `count` changes to a pod of about 6 KB, far faster than the API would take them.
pub async fn flood(plane: &ControlPlane, count: usize) {
    let mut etcd = Etcd::new(&plane.etcd_url);
    for index in 0..count {
        let annotations = json!({ "index": index.to_string(), "padding": "x".repeat(6000) });
        let metadata = json!({ "metadata": { "uid": "1", "annotations": annotations } });
        let value = pod("flood", "", Null, metadata).to_string();
        etcd.put([Put {
            key: "/registry/pods/default/flood".into(),
            value,
        }])
        .await;
    }
}
