//! Jobs of several sets. Every pod is pinned to its place and submitted, in a random order.

use fastrand::Rng;
use nodeinfo::api::{self, check_fit_response::Verdict};
use serde_json::{Value, Value::Null, json};

use super::{decision, whole_cluster::settle};
use crate::{
    support::{control_plane::ControlPlane, objects::*, server::Server, size_from_env, until},
    workloads::random_job::{HOSTNAME, RandomJob, machines},
};

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn kube_scheduler_binds_every_pod_of_a_jobs_placement() {
    let mut plane = ControlPlane::start().await;
    plane.start_scheduler().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    server.until_synced().await;
    let first = size_from_env("FIT_SEED", 0);
    let rounds = size_from_env("FIT_ROUNDS", 40);
    let mut whole_jobs = 0;
    for seed in first..first + rounds {
        let mut rng = Rng::with_seed(seed as u64);
        let prefix = format!("round{seed}");
        for machine in machines(&mut rng, &prefix) {
            plane.create(&machine.node()).await;
        }
        let job = RandomJob {
            has_two_stages: false,
            ..RandomJob::new(&mut rng)
        };
        let after = api::ResourceVersions {
            pods: settle(&plane, &prefix).await,
            ..Default::default()
        };
        let request = api::CheckFitRequest {
            after: Some(after),
            ..job.request("default")
        };
        let reply = server.client().check_fit(request).await.unwrap();
        whole_jobs += usize::from(reply.verdict() == Verdict::Fits);

        // What is placed of a job that does not fit has to be valid too.
        let mut pods = pinned_pods(&job, &reply, &prefix);
        assert_eq!(pods.len() as i64, reply.replicas);
        rng.shuffle(&mut pods);
        for pod in &pods {
            plane.create(pod).await;
        }
        for pod in &pods {
            let context = format!("seed {seed}: {pod} of {reply:?}");
            until(&context, async || decision(&plane, pod).await == Some(true)).await;
        }
        plane.delete("/api/v1/namespaces/default/pods").await;
        plane.delete("/api/v1/nodes").await;
    }
    println!("{whole_jobs} of {rounds} jobs fitted in full");
    assert!(whole_jobs >= rounds / 5);
}

fn pinned_pods(job: &RandomJob, reply: &api::CheckFitResponse, prefix: &str) -> Vec<Value> {
    let mut pods = Vec::new();
    for (set, answer) in reply.pod_sets.iter().enumerate() {
        for place in &answer.placement {
            for _ in 0..place.count {
                let empty = object(
                    "v1",
                    "Pod",
                    &format!("default/{prefix}-{}", pods.len()),
                    Null,
                );
                let pin = json!({ "spec": { "nodeSelector": { HOSTNAME: place.node } } });
                pods.push(merged(merged(empty, job.pod(set)), pin));
            }
        }
    }
    pods
}
