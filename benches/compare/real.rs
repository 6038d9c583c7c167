//! Everything that needs a real control plane. One peer runs at a time, since the API server alone takes 11 GB.

use std::time::{Duration, Instant};

use nodeinfo::api;
use serde_json::Value;

use crate::{
    Plan,
    baseline::{self, Helper},
    calls::{self, Class},
    commands, fits, holds, latency,
    reference::{self, TOLERATED, Truth},
    report::{Figure, Report, Target, median},
    serving::{self, Baselines},
    support::load::Peer,
    support::{
        control_plane::ControlPlane,
        process::{Process, run, tool},
        proxy::{self, Proxy},
        server::Server,
        until,
    },
};

const STARTS: usize = 5;

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_bytes: u64,
}

impl Cost {
    pub fn of(process: &Process, started: Instant) -> Self {
        Self {
            wall: started.elapsed(),
            cpu: process.cpu_time(),
            peak_bytes: process.memory_bytes("VmHWM"),
        }
    }

    pub fn median(costs: &[Self]) -> Self {
        let costs = || costs.iter();
        Self {
            wall: median(costs().map(|c| c.wall)),
            cpu: median(costs().map(|c| c.cpu)),
            peak_bytes: median(costs().map(|c| c.peak_bytes)),
        }
    }
}

pub async fn measure(plan: Plan, report: &mut Report) {
    for nodes in [Plan::SMALL_NODES, plan.nodes] {
        eprintln!("loading {nodes} nodes into a control plane");
        let mut plane = ControlPlane::prepare().await;
        plane.start_etcd();
        let truth = reference::load(&plane.etcd_url, nodes).await;
        plane.start_api_server().await;
        // The first list waits for the API server's own cache.
        until("the pod cache", async || {
            plane
                .call(
                    "GET",
                    "/api/v1/namespaces/default/pods?resourceVersion=0",
                    &Value::Null,
                )
                .await
                .is_ok()
        })
        .await;
        let flags = format!(
            "--kubeconfig={} --tolerate={TOLERATED}",
            plane.admin_kubeconfig()
        );

        report.section(nodes, "a real control plane");
        let scheduler_times = start_up(report, &mut plane, &flags, &truth).await;
        relist(report, &plane).await;
        let server = Server::start(&format!("{flags} --allow-writes")).await;
        server.until_synced().await;
        grpcurl(report, &server, &truth).await;
        fits::compare(
            Plan { nodes, ..plan },
            report,
            &Peer::plain(&server.address),
            &scheduler_times,
        )
        .await;
        holds::compare(report, &plane).await;
        calls_and_access(plan, report, &plane, &server, (&flags, nodes)).await;
        latency::measure(report, &plane, &server).await;
        commands::measure_writing(report, &plane, &server).await;
    }
}

/// While kube-scheduler is up, this also takes its times for [`fits`].
async fn start_up(
    report: &mut Report,
    plane: &mut ControlPlane,
    flags: &str,
    truth: &Truth,
) -> Vec<Duration> {
    let mut ours = Vec::new();
    let mut limits = Vec::new();
    for _ in 0..STARTS {
        let started = Instant::now();
        let reader = Helper::ReadLists {
            kubeconfig: plane.admin_kubeconfig(),
        }
        .spawn(plane.path("reader.log").into())
        .await;
        limits.push(Cost::of(&reader, started));

        let started = Instant::now();
        let server = Server::start(flags).await;
        server.until_synced().await;
        ours.push(Cost::of(&server.process, started));
        let statistics = server.statistics().await;
        let api::Resources {
            cpu_millis, pods, ..
        } = statistics.all.unwrap().requested.unwrap();
        assert_eq!(
            Truth {
                available_nodes: statistics.counts.unwrap().available,
                running_pods: pods,
                requested_millicores: cpu_millis
            },
            *truth
        );
    }
    let started = Instant::now();
    let scheduler_client = plane.start_scheduler().await;
    let scheduler_process = plane.scheduler.take().unwrap();
    let scheduler = Cost::of(&scheduler_process, started);
    let scheduler_times = fits::time_scheduler(plane, &scheduler_client).await;
    let ours = Cost::median(&ours);
    let limit = Cost::median(&limits);
    let time = Figure::Time;
    report.compare(
        "Time to ready",
        time(ours.wall),
        ("kube-scheduler", time(scheduler.wall)),
        Target::AtMost(0.5),
    );
    report.compare(
        "Time to ready",
        time(ours.wall),
        ("reading both lists", time(limit.wall)),
        Target::AtMost(1.2),
    );
    report.compare(
        "CPU to ready",
        time(ours.cpu),
        ("kube-scheduler", time(scheduler.cpu)),
        Target::AtMost(1.0 / 3.0),
    );
    report.compare(
        "CPU to ready",
        time(ours.cpu),
        ("reading both lists", time(limit.cpu)),
        Target::AtMost(1.5),
    );
    report.compare(
        "Peak memory",
        Figure::Bytes(ours.peak_bytes),
        ("kube-scheduler", Figure::Bytes(scheduler.peak_bytes)),
        Target::AtMost(1.0 / 40.0),
    );
    scheduler_times
}

async fn relist(report: &mut Report, plane: &ControlPlane) {
    let proxy = Proxy::start(plane).await;
    let server = Server::start(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
    server.until_synced().await;
    let before = Figure::Bytes(server.process.memory_bytes("VmHWM"));
    proxy.inject(&["watch=true"], proxy::gone_frame());
    proxy.cut_connections();
    for kind in ["nodes", "pods"] {
        until("a relist", async || {
            server
                .metric(&format!("nodeinfo_lists_total{{kind=\"{kind}\"}}"))
                .await
                >= Some(2.0)
        })
        .await;
    }
    proxy.heal();
    until("freshness", async || !server.snapshot().await.stale).await;
    report.compare(
        "Peak memory through a relist",
        Figure::Bytes(server.process.memory_bytes("VmHWM")),
        ("before it", before),
        Target::AtMost(1.5),
    );
}

async fn grpcurl(report: &Report, server: &Server, truth: &Truth) {
    let started = Instant::now();
    let printed = run(
        tool("grpcurl").args([
            "-plaintext",
            &server.address,
            "nodeinfo.v1.NodeInfoService/GetAvailableNodes",
        ]),
        "",
    )
    .await
    .ok();
    report.note(
        "GetAvailableNodes, by a stock grpcurl",
        Figure::Time(started.elapsed()),
    );
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap()["nodes"]
            .as_array()
            .unwrap()
            .len() as i32,
        truth.available_nodes
    );
}

async fn calls_and_access(
    plan: Plan,
    report: &mut Report,
    plane: &ControlPlane,
    server: &Server,
    (flags, nodes): (&str, u32),
) {
    let baselines = Baselines::start().await;
    let plain = Peer::plain(&server.address);
    let calls = calls::all(nodes, &reference::node_name(0));
    for timed in &calls {
        serving::compare(plan, report, timed, [&plain, &baselines.plain], false).await;
    }
    report.note(
        "Peak memory after serving every view",
        Figure::Bytes(server.process.memory_bytes("VmHWM")),
    );

    let started = Instant::now();
    let bulk = &calls[0].call;
    futures_util::future::join_all(
        (0..8).map(|_| baseline::drain(&plane.client, baseline::NODE_LIST)),
    )
    .await;
    let theirs = Figure::PerSecond(8.0 / started.elapsed().as_secs_f64());
    let [ours] = serving::alternate(plan, [(&plain, bulk, plain.fetch(bulk).await.len())]).await;
    report.compare(
        "GetAvailableNodes",
        ours,
        ("the API server's node list", theirs),
        Target::None,
    );

    plane
        .account("executor", "--verb=list --resource=nodes")
        .await;
    let with_tls = Server::start(&format!("{flags} {}", baselines.tls_flags)).await;
    let with_tokens = Server::start(&format!("{flags} {} --auth=token", baselines.tls_flags)).await;
    let tls = Peer {
        address: with_tls.address.clone(),
        ..baselines.secure.clone()
    };
    let tokens = Peer {
        address: with_tokens.address.clone(),
        token: Some(plane.token("executor").await),
        ..tls.clone()
    };
    let started = Instant::now();
    tokens.fetch(&calls[3].call).await;
    report.note(
        "A new token's first call, with its handshake and reviews",
        Figure::Time(started.elapsed()),
    );
    for timed in calls
        .iter()
        .filter(|timed| timed.class == Class::Bulk || timed.name == "GetNode")
    {
        let size = plain.fetch(&timed.call).await.len();
        let [plain, tls, tokens] = serving::alternate(
            plan,
            [&plain, &tls, &tokens].map(|peer| (peer, &timed.call, size)),
        )
        .await;
        report.compare(
            &format!("{}, with TLS", timed.name),
            tls,
            ("plaintext", plain),
            Target::None,
        );
        report.compare(
            &format!("{}, with TLS and a token", timed.name),
            tokens,
            ("TLS alone", tls),
            Target::None,
        );
    }
}
