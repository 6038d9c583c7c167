//! Room that is spoken for: incoming pods and holds.

mod executors;
mod in_cluster;
mod incoming;
mod one_server;

use nodeinfo::api;
use serde_json::{Value, json};

use crate::{
    support::{control_plane::ControlPlane, server::Server},
    workloads::{request, template},
};

const GPU: &str = "nvidia.com/gpu";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// It exists from the start.
const HOLD_NAMESPACE: &str = "kube-public";

fn job(count: i64, pod: Value) -> Value {
    json!({ "kind": "Job", "metadata": { "name": "job" }, "spec": { "parallelism": count, "template": pod } })
}

fn hold_request(manifest: &Value, request_id: &str) -> api::CreateHoldRequest {
    api::CreateHoldRequest {
        fit: Some(request(manifest)),
        request_id: request_id.into(),
        ttl: None,
    }
}

fn lasting(seconds: i64, request: api::CreateHoldRequest) -> api::CreateHoldRequest {
    api::CreateHoldRequest {
        ttl: Some(prost_types::Duration { seconds, nanos: 0 }),
        ..request
    }
}

async fn hold(server: &Server, manifest: &Value) -> Option<api::Hold> {
    let reply = server
        .client()
        .create_hold(hold_request(manifest, ""))
        .await;
    reply.unwrap().hold
}

async fn release(server: &Server, hold: &api::Hold) {
    let request = api::DeleteHoldRequest {
        id: hold.id.clone(),
    };
    server.client().delete_hold(request).await.unwrap();
}

/// What is free and what is incoming, in whole CPUs.
async fn cpus(server: &Server, node: &str) -> (i64, i64) {
    let node = server.node(node).await;
    let cpus = |amounts: Option<api::Resources>| amounts.unwrap_or_default().cpu_millis / 1000;
    (cpus(node.free), cpus(node.incoming))
}

async fn replica(kubeconfig: &str) -> Server {
    let server = Server::start(&format!(
        "--kubeconfig={kubeconfig} --hold-namespace={HOLD_NAMESPACE}"
    ))
    .await;
    server.until_synced().await;
    server
}

async fn leases(plane: &ControlPlane) -> Vec<Value> {
    let list = plane
        .get(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{HOLD_NAMESPACE}/leases"
        ))
        .await;
    list["items"].as_array().unwrap().clone()
}
