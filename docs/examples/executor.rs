//! What an executor does with nodeinfo: keep a picture of the available nodes, and check a job before submitting it.
//!
//!     cargo run --example executor -- 127.0.0.1:50051

use nodeinfo::{
    api::{
        CheckFitRequest, NodeFilter, WatchNodesRequest, check_fit_request::Candidate,
        check_fit_response::Verdict,
    },
    client::Client,
};

const JOB: &str = "
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
containers:
  - {name: train, resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 2}}}
";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "127.0.0.1:50051".into());
    let client = Client::connect(&address).await?;

    let filter = Some(NodeFilter {
        available: Some(true),
        ..Default::default()
    });
    let mut nodes = client.mirror_nodes(WatchNodesRequest {
        filter: filter.clone(),
        ..Default::default()
    });
    for _ in 0..3 {
        // This waits while the picture is stale, so no work is placed on old data.
        let picture = nodes.fresh().await?;
        let free_millis: i64 = picture
            .iter()
            .filter_map(|node| Some(node.free.as_ref()?.cpu_millis.max(0)))
            .sum();
        println!(
            "{} nodes are available, with {} cores free",
            picture.iter().len(),
            free_millis / 1000
        );
        nodes.changed().await;
    }

    let candidate = Some(Candidate::Manifest(JOB.into()));
    let fit = client
        .check_fit(CheckFitRequest {
            candidate,
            filter,
            ..Default::default()
        })
        .await?;
    // Only FITS is a yes. Stale data, or a rule that could not be checked, gives UNCERTAIN.
    let decision = match fit.verdict() {
        Verdict::Fits => "submit it",
        Verdict::FitsByPreemption | Verdict::FullNow => "keep it queued",
        Verdict::Never => "send it to another cluster",
        Verdict::Uncertain | Verdict::Unspecified => "ask again later",
    };
    println!("{} copies of the job fit now: {decision}", fit.replicas);
    Ok(())
}
