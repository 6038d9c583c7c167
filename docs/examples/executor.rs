//! An executor in miniature: it waits for room for a gang of pods, holds that room, and submits the pods.
//!
//!     cargo run --example executor -- 127.0.0.1:50051
//!
//! The pods go to the cluster of your current kubeconfig context, which must be the one that nodeinfo follows.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::PostParams};
use nodeinfo::{
    api::{
        CheckFitRequest, CreateHoldRequest, Hold, Source, check_fit_request::Candidate,
        check_fit_response::Verdict,
    },
    client::Client,
};
use serde_json::json;
use tonic::Code;

const GANG_SIZE: i64 = 2;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1);
    let nodeinfo = Client::connect(address.as_deref().unwrap_or("127.0.0.1:50051")).await?;
    let pod: Pod = serde_json::from_value(json!({
        "metadata": { "generateName": "example-", "namespace": "default" },
        "spec": {
            "restartPolicy": "Never",
            "containers": [{
                "name": "work",
                "image": "busybox",
                "command": ["sleep", "10"],
                "resources": { "requests": { "cpu": "1", "memory": "64Mi" } },
            }],
        },
    }))?;

    let (hold, source) = wait_for_room(&nodeinfo, &pod).await?;
    for place in hold.places() {
        println!("holding room on {}", place.node);
    }
    if source != Source::Cluster {
        println!("these nodes are not a live cluster's, so nothing is submitted");
        return Ok(());
    }
    let pods = Api::namespaced(kube::Client::try_default().await?, &hold.namespace);
    for place in hold.places() {
        let created: Pod = pods
            .create(&PostParams::default(), &hold.pin(&pod, place)?)
            .await?;
        println!("submitted {}", created.metadata.name.unwrap_or_default());
    }
    Ok(())
}

async fn wait_for_room(nodeinfo: &Client, pod: &Pod) -> Result<(Hold, Source)> {
    let request = CreateHoldRequest {
        fit: Some(CheckFitRequest {
            candidate: Some(Candidate::Manifest(serde_json::to_string(pod)?)),
            replicas: GANG_SIZE,
            ..Default::default()
        }),
        // With your job's own id here, a retry gets the same hold and not a second one.
        request_id: format!("example-{}", std::process::id()),
        ..Default::default()
    };
    loop {
        match nodeinfo.create_hold(request.clone()).await {
            Ok(reply) => {
                let fit = reply.fit.unwrap_or_default();
                if let Some(hold) = reply.hold {
                    for what in &fit.unchecked {
                        println!("not checked: {what}");
                    }
                    return Ok((hold, fit.snapshot.unwrap_or_default().source()));
                }
                if fit.verdict() == Verdict::Never {
                    bail!("the job can never run on this cluster");
                }
                println!("waiting: room for {} of {GANG_SIZE} pods", fit.replicas);
            }
            Err(error) if matches!(error.code(), Code::Unavailable | Code::Aborted) => {
                println!("waiting: {}", error.message());
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
