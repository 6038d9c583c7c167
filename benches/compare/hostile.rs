//! An executor's latency while other clients do their worst, beside the same on an idle server.

use std::time::{Duration, Instant};

use nodeinfo::api;

use crate::{
    Plan,
    report::{Figure, Report, Target},
    serving::Baselines,
    support::{
        flood::{Flood, Load, fit_request},
        load::{Call, Peer},
        server::Server,
    },
};

const PAUSE: Duration = Duration::from_millis(2);
const ROUNDS_OF_TIMING: u32 = 20;

pub async fn measure(plan: Plan, report: &mut Report) {
    let baselines = Baselines::start().await;
    let node = api::GetNodeRequest {
        name: "general-0000".into(),
        ..Default::default()
    };
    let calls = [
        ("GetNode", Call::new("NodeInfoService/GetNode", &node)),
        (
            "GetAvailableNodes",
            Call::new("NodeInfoService/GetAvailableNodes", &()),
        ),
        (
            "CheckFit",
            Call::new("NodeInfoService/CheckFit", &fit_request(0, "")),
        ),
    ];
    for (title, flags, like) in [
        ("in plaintext", "", &baselines.plain),
        ("with TLS", &baselines.tls_flags, &baselines.secure),
    ] {
        report.section(
            plan.nodes,
            &format!("the demo beside hostile clients, {title}"),
        );
        let server = Server::start(&format!("--demo --demo-nodes={} {flags}", plan.nodes)).await;
        let peer = Peer {
            address: server.address.clone(),
            ..like.clone()
        };
        let mut idle = Vec::new();
        for (_, call) in &calls {
            idle.push(percentile_99(plan, &peer, call).await);
        }
        for (name, loads, connections) in [
            ("the costliest fits", &[Load::CostlyFits][..], 128),
            ("every load from one connection", &Load::ALL, 1),
            ("every load from 300 connections", &Load::ALL, 300),
        ] {
            let _flood = Flood::start(&peer, loads, connections);
            tokio::time::sleep(plan.round * 4).await;
            for ((method, call), idle) in calls.iter().zip(&idle) {
                let has_target = *method == "GetNode" && loads.len() == 1;
                report.compare(
                    &format!("{method}, 99th percentile beside {name}"),
                    percentile_99(plan, &peer, call).await,
                    ("on an idle server", *idle),
                    if has_target {
                        Target::AtMost(10.0)
                    } else {
                        Target::None
                    },
                );
            }
        }
        let limit = ("the limit", Figure::Bytes(512 << 20));
        report.compare(
            "Peak memory",
            Figure::Bytes(server.process.memory_bytes("VmHWM")),
            limit,
            Target::AtMost(1.0),
        );
    }
}

async fn percentile_99(plan: Plan, peer: &Peer, call: &Call) -> Figure {
    let mut connection = peer.connect().await;
    let mut times = Vec::new();
    let end = Instant::now() + plan.round * ROUNDS_OF_TIMING;
    while Instant::now() < end {
        let started = Instant::now();
        connection.unary(call, |_| {}).await;
        times.push(started.elapsed());
        tokio::time::sleep(PAUSE).await;
    }
    times.sort();
    Figure::Time(times[times.len() * 99 / 100])
}
