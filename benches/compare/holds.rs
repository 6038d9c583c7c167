//! CreateHold on two replicas, beside callers that create Leases of the same size themselves.

use std::time::Instant;

use futures_util::future::join_all;
use nodeinfo::api::{self, check_fit_request::Candidate};
use serde_json::{Value, json};

use crate::{
    report::{Figure, Report, Target, median},
    serving::ROUNDS,
    support::{control_plane::ControlPlane, server::Server, until},
};

const CALLERS: usize = 4;
const CALLS_EACH: usize = 100;
const NAMESPACE: &str = "kube-public";

pub async fn compare(report: &mut Report, plane: &ControlPlane) {
    let flags = format!(
        "--kubeconfig={} --hold-namespace={NAMESPACE}",
        plane.admin_kubeconfig()
    );
    let replicas = [Server::start(&flags).await, Server::start(&flags).await];
    for replica in &replicas {
        replica.until_synced().await;
    }
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let clients = replicas.each_ref().map(Server::client);
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for _ in 0..ROUNDS {
        ours.push(
            rate(async |caller, call| {
                let reply = clients[caller % 2]
                    .create_hold(request(caller * CALLS_EACH + call))
                    .await
                    .unwrap();
                assert_eq!(reply.hold.unwrap().places().count(), 1);
            })
            .await,
        );
        let listed = plane.get(&leases).await;
        assert_eq!(
            listed["items"].as_array().unwrap().len(),
            CALLERS * CALLS_EACH
        );
        let like_a_hold = plain_lease(&listed["items"][0]);
        plane.delete(&leases).await;
        for replica in &replicas {
            until("the room to be free", async || {
                replica.metric("nodeinfo_held_pods").await == Some(0.0)
            })
            .await;
        }
        theirs.push(
            rate(async |_, _| drop(plane.call("POST", &leases, &like_a_hold).await.unwrap())).await,
        );
        plane.delete(&leases).await;
    }
    report.compare(
        "CreateHold, 4 callers on 2 replicas",
        Figure::PerSecond(median(ours)),
        (
            "4 callers creating Leases",
            Figure::PerSecond(median(theirs)),
        ),
        Target::AtLeast(0.5),
    );
}

async fn rate(call: impl AsyncFn(usize, usize)) -> f64 {
    let started = Instant::now();
    let caller = async |caller| {
        for index in 0..CALLS_EACH {
            call(caller, index).await;
        }
    };
    join_all((0..CALLERS).map(caller)).await;
    (CALLERS * CALLS_EACH) as f64 / started.elapsed().as_secs_f64()
}

fn request(variant: usize) -> api::CreateHoldRequest {
    let requests = [
        ("cpu".into(), format!("{}m", 100 + variant % 100)),
        ("memory".into(), "256Mi".into()),
    ];
    let pod = api::PodShape {
        requests: requests.into(),
        ..Default::default()
    };
    api::CreateHoldRequest {
        fit: Some(api::CheckFitRequest {
            candidate: Some(Candidate::Pod(pod)),
            ..Default::default()
        }),
        ttl: Some(prost_types::Duration {
            seconds: 300,
            nanos: 0,
        }),
        request_id: String::new(),
    }
}

/// It lacks a hold's label, so no replica hears of it.
fn plain_lease(hold: &Value) -> Value {
    let metadata =
        json!({ "generateName": "plain-", "annotations": hold["metadata"]["annotations"] });
    json!({ "metadata": metadata, "spec": hold["spec"] })
}
