//! How long each command takes, from its start to its end or to its first screen.

use std::{
    io::{Read, Write},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use crate::{
    Plan,
    reference::node_name,
    report::{Figure, Report, Target, median},
    support::{control_plane::ControlPlane, process::nodeinfo, server::Server},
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

/// The time until a command that does not end by itself has shown `expected`.
fn time_to_show(command: &mut Command, expected: &str) -> Duration {
    let started = Instant::now();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut shown, mut chunk) = (String::new(), [0; 4096]);
    while !shown.contains(expected) {
        let size = child.stdout.as_mut().unwrap().read(&mut chunk).unwrap();
        assert!(size > 0, "{shown}");
        shown += &String::from_utf8_lossy(&chunk[..size]);
    }
    let time = started.elapsed();
    child.stdin.as_mut().unwrap().write_all(b"q").unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    time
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
            ("nodes --name-contains=gpu --sort-by=free.nvidia.com/gpu", "gpu-0001"),
            ("node general-0000", "m6i.8xlarge"),
            ("groups", "nvidia.com/gpu"),
            ("pods", "team-11"),
            ("pods -o json", "team-11"),
            ("pods --node=gpu-0001", "gpu-0001"),
            ("stats", "ALLOCATABLE"),
            ("fit --cpu=2 --memory=8Gi", "Fits:"),
        ] {
            report.note(&format!("`{args}`"), time(&server, |_| args.into(), expected).await);
        }
        let watch = (0..RUNS)
            .map(|_| time_to_show(nodeinfo().args(["watch", "-s", &server.address]), "nvidia.com/gpu"));
        report.note("`watch`, to its first lines", Figure::Time(median(watch)));
        // script(1) provides the terminal.
        let top = format!(
            "stty cols 160 rows 50; exec '{}' top -s {}",
            env!("CARGO_BIN_EXE_nodeinfo"),
            server.address
        );
        let top = (0..RUNS)
            .map(|_| time_to_show(Command::new("script").args(["-qfc", &top, "/dev/null"]), "general-00"));
        report.note("`top`, to its first screen", Figure::Time(median(top)));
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
        let ours_took =
            time(server, |run| format!("{ours} {}{change} --token=admin", node_name(10 + run)), done).await;
        let mut times = Vec::new();
        for run in 0..RUNS {
            let started = Instant::now();
            plane.kubectl(&format!("{theirs} {}{change}", node_name(20 + run))).await;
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
