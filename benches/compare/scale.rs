//! What grows with the cluster, with time, and with subscribers.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use nodeinfo::{
    api,
    internal::{Demo, Origin, Rules, Shape, Writer},
};
use tokio::task::JoinSet;

use crate::{
    Plan,
    real::Cost,
    report::{Figure, Report, Target, median},
    serving::Baselines,
    support::load::{Call, Peer},
    support::{SECOND, server::Server},
};

pub async fn measure(plan: Plan, report: &mut Report) {
    report.section(plan.nodes, "scale, on the demo");
    let sizes = [plan.nodes * 10, plan.nodes];
    let [large, reference] = one_change(sizes).map(Figure::Time);
    report.compare(
        "Applying and publishing a pod change at ten times the size",
        large,
        ("this size", reference),
        Target::AtMost(2.0),
    );

    let mut costs = [Vec::new(), Vec::new()];
    for _ in 0..5 {
        for (nodes, costs) in sizes.iter().zip(&mut costs) {
            let started = Instant::now();
            let server = Server::start(&format!("--demo --demo-nodes={nodes} --demo-rate=0")).await;
            costs.push(Cost::of(&server.process, started));
            assert_eq!(
                server.statistics().await.counts.unwrap().total as u32,
                *nodes
            );
        }
    }
    let [large, reference] = costs.map(|costs| Cost::median(&costs));
    report.compare(
        "Start time at ten times the size",
        Figure::Time(large.wall),
        ("this size", Figure::Time(reference.wall)),
        Target::AtMost(11.0),
    );
    let [large, reference] = [large, reference].map(|cost| Figure::Bytes(cost.peak_bytes));
    report.compare(
        "Peak memory at ten times the size",
        large,
        ("this size", reference),
        Target::AtMost(11.0),
    );

    growth(plan, report).await;
    idle_subscribers(plan, report).await;
}

/// Each change is published by itself, and the snapshot that it replaces is freed within the time.
fn one_change(sizes: [u32; 2]) -> [Duration; 2] {
    const CHANGES: u32 = 10_000;
    let mut clusters = sizes.map(|nodes| {
        let demo = Demo::new(
            Shape {
                nodes,
                pods: nodes * Plan::PODS_PER_NODE,
                seed: 1,
                pod_changes_per_second: 0,
            },
            false,
        );
        let (mut writer, context) = Writer::new(Rules::default(), Origin::Demo);
        writer.apply(demo.start());
        (demo, writer, context, Vec::new())
    });
    for _ in 0..7 {
        for (demo, writer, context, times) in &mut clusters {
            let changes: Vec<_> = (0..CHANGES).filter_map(|_| demo.step().next()).collect();
            let before = context.state().snapshot.revision;
            let started = Instant::now();
            changes
                .into_iter()
                .for_each(|change| writer.apply([change]));
            times.push(started.elapsed() / CHANGES);
            assert_eq!(
                context.state().snapshot.revision - before,
                u64::from(CHANGES)
            );
        }
    }
    clusters.map(|(.., times)| median(times))
}

/// The demo gives each new pod a new name and image, and each changed node a new label value, which counts its steps.
async fn growth(plan: Plan, report: &mut Report) {
    let server = Server::start(&format!(
        "--demo --demo-nodes={} --demo-rate=40000 --track-label=example.com/rollout",
        plan.nodes
    ))
    .await;
    let request = api::WatchNodesRequest {
        min_interval: Duration::from_millis(200).try_into().ok(),
        ..Default::default()
    };
    let mut nodes = server.client().mirror_nodes(request);
    let _groups = server.client().mirror_groups(Default::default());
    let mut resident_after = async |changes: u32| {
        let mut samples = Vec::new();
        while samples.len() < 10 {
            let steps = nodes
                .changed()
                .await
                .iter()
                .map(|node| node.labels["example.com/rollout"].parse::<u32>().unwrap())
                .max();
            server
                .client()
                .get_available_nodes(Default::default())
                .await
                .unwrap();
            samples.extend((steps >= Some(changes)).then(|| server.process.memory_bytes("VmRSS")));
        }
        Figure::Bytes(median(samples))
    };
    // Warming up lasts until nearly every pod has been replaced.
    let warm_up = plan.nodes * 300;
    let measured = plan.nodes * 200;
    let warm = resident_after(warm_up).await;
    report.compare(
        &format!("Memory after {measured} more changes"),
        resident_after(warm_up + measured).await,
        ("after warm-up", warm),
        Target::AtMost(1.05),
    );
}

async fn idle_subscribers(plan: Plan, report: &mut Report) {
    let count = u64::from(plan.nodes) * 2;
    let baselines = Baselines::start().await;
    for (method, flags, peer) in [
        ("WatchNodeGroups", "", &baselines.plain),
        ("WatchNodes", "", &baselines.plain),
        ("WatchNodeGroups", &baselines.tls_flags, &baselines.secure),
    ] {
        let server = Server::start(&format!(
            "--demo --demo-nodes={} --demo-rate=0 {flags}",
            plan.nodes
        ))
        .await;
        let before = server.process.memory_bytes("VmRSS");
        let peer = Peer {
            address: server.address.clone(),
            ..peer.clone()
        };
        let call = Call::new(&format!("NodeInfoService/{method}"), &());
        let mut readers = JoinSet::new();
        for _ in 0..count {
            let mut body = peer.connect().await.open(&call).await;
            readers.spawn(async move { while body.frame().await.is_some() {} });
        }
        // Long enough for every stream to have had a heartbeat.
        tokio::time::sleep(plan.round * 30 + SECOND).await;
        assert_eq!(server.metric("nodeinfo_streams").await, Some(count as f64));
        let each = Figure::Bytes((server.process.memory_bytes("VmRSS") - before) / count);
        let what = format!(
            "Memory for each of {count} idle connections on {method}{}",
            if flags.is_empty() { "" } else { ", with TLS" }
        );
        report.compare(
            &what,
            each,
            ("the budget", Figure::Bytes(64_000)),
            Target::AtMost(1.0),
        );
    }
}
