//! Whole jobs: which pods each kind runs, and how they are placed together.

mod brute_force;
mod kinds;
pub mod random_job;
mod together;

use nodeinfo::api::{self, check_fit_request::Candidate};
use serde_json::{Value, json};
use tonic::Status;

use crate::support::{objects::*, server::Server};

const RACK: &str = "example.com/rack";
const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";

pub fn request(manifest: impl ToString) -> api::CheckFitRequest {
    api::CheckFitRequest {
        candidate: Some(Candidate::Manifest(manifest.to_string())),
        ..Default::default()
    }
}

async fn ask(server: &Server, manifest: impl ToString) -> Result<api::CheckFitResponse, Status> {
    server.client().check_fit(request(manifest)).await
}

/// A pod template whose one container has `resources`.
pub fn template(resources: Value) -> Value {
    json!({ "spec": { "containers": [{ "name": "main", "image": "app", "resources": resources }] } })
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(
        object,
        json!({ "metadata": { "annotations": { key: value } } }),
    )
}

fn pytorch_job(master: Value, workers: u32, worker: Value) -> Value {
    let roles = json!({ "Master": { "template": master }, "Worker": { "replicas": workers, "template": worker } });
    let spec = json!({ "spec": { "pytorchReplicaSpecs": roles } });
    object("kubeflow.org/v1", "PyTorchJob", "torch", spec)
}

fn leader_worker_set(groups: u32, size: u32, worker: Value) -> Value {
    let spec = json!({ "replicas": groups, "leaderWorkerTemplate": { "size": size, "workerTemplate": worker } });
    object(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "serve",
        json!({ "spec": spec }),
    )
}

fn job_set(jobs: impl IntoIterator<Item = Value>) -> Value {
    let spec = json!({ "spec": { "replicatedJobs": Value::from_iter(jobs) } });
    object("jobset.x-k8s.io/v1alpha2", "JobSet", "grid", spec)
}

fn replicated_job(name: &str, replicas: i64, parallelism: i64, pod: Value) -> Value {
    json!({ "name": name, "replicas": replicas, "template": { "spec": { "parallelism": parallelism, "template": pod } } })
}
