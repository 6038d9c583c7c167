//! How long each command takes, from its start to its end or to its first screen.

use std::time::Instant;

use crate::{
    Plan,
    reference::node_name,
    report::{Figure, Report, Target, median},
    support::{control_plane::ControlPlane, server::Server, terminal::Terminal},
};

const RUNS: u32 = 5;

/// The median time of a command whose output must hold `expected`.
async fn time(server: &Server, args: impl Fn(u32) -> String, expected: &str) -> Figure {
    let mut times = Vec::new();
    for run in 0..RUNS {
        let started = Instant::now();
        let finished = server.cli(&args(run)).await;
        times.push(started.elapsed());
        assert!(finished.ok().contains(expected), "{}", args(run));
    }
    Figure::Time(median(times))
}

/// The median time until a command that does not end by itself shows `expected` in a terminal.
async fn time_to_show(server: &Server, command: &str, expected: &str) -> Figure {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let mut terminal = Terminal::run(160, &format!("{command} -s {}", server.address));
        terminal.shows(&[expected]).await;
        times.push(started.elapsed());
    }
    Figure::Time(median(times))
}

pub async fn measure_reading(plan: Plan, report: &mut Report) {
    for nodes in [Plan::SMALL_NODES, plan.nodes] {
        report.section(nodes, "commands, against the demo under churn");
        let server = Server::start(&format!("--demo --demo-nodes={nodes} --demo-rate=1000")).await;
        for (args, expected) in [
            ("nodes", "gpu-0001"),
            ("nodes -o wide", "p4d.24xlarge"),
            ("nodes -o json", "gpu-0001"),
            ("nodes -o yaml", "gpu-0001"),
            (
                "nodes --name-contains=gpu --sort-by=free.nvidia.com/gpu",
                "gpu-0001",
            ),
            ("node general-0000", "m6i.8xlarge"),
            ("groups", "nvidia.com/gpu"),
            ("pods", "team-11"),
            ("pods -o json", "team-11"),
            ("pods --node=gpu-0001", "gpu-0001"),
            ("stats", "ALLOCATABLE"),
            ("fit --cpu=2 --memory=8Gi", "Fits:"),
        ] {
            report.note(
                &format!("`{args}`"),
                time(&server, |_| args.into(), expected).await,
            );
        }
        for (command, expected) in [("watch", "nvidia.com/gpu"), ("top", "general-00")] {
            report.note(
                &format!("`{command}`, to its first screen"),
                time_to_show(&server, command, expected).await,
            );
        }
    }
}

pub async fn measure_writing(report: &mut Report, plane: &ControlPlane, server: &Server) {
    for (ours, theirs, change, done) in [
        ("cordon", "cordon", "", "cordoned"),
        ("uncordon", "uncordon", "", "uncordoned"),
        ("taint", "taint node", " a=b:NoSchedule", "tainted"),
        ("label", "label node", " a=b", "labeled"),
        ("delete-node --yes", "delete node", "", "deleted"),
    ] {
        let ours_took = time(
            server,
            |run| format!("{ours} {}{change} --token=admin", node_name(10 + run)),
            done,
        )
        .await;
        let mut times = Vec::new();
        for run in 0..RUNS {
            let started = Instant::now();
            plane
                .kubectl(&format!("{theirs} {}{change}", node_name(20 + run)))
                .await;
            times.push(started.elapsed());
        }
        report.compare(
            &format!("`{ours}`"),
            ours_took,
            ("kubectl", Figure::Time(median(times))),
            Target::None,
        );
    }
}
