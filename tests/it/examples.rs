//! The examples of docs/executors.md, against the demo.

use std::process::Command;

use crate::support::{process::run, server::Server};

async fn assert_works(example: &mut Command) {
    let server = Server::start("--demo --demo-rate=300").await;
    let printed = run(example.arg(&server.address), "").await.ok();
    let counts: Vec<u32> = printed
        .lines()
        .map(|line| line.split(' ').next().unwrap().parse().unwrap())
        .collect();
    assert!(
        counts.len() == 4
            && counts[..3]
                .iter()
                .all(|available| (47..=48).contains(available)),
        "{printed}"
    );
    assert!(
        (1..40).contains(&counts[3]) && printed.ends_with(": submit it\n"),
        "{printed}"
    );
}

#[tokio::test]
#[ignore = "runs cargo"]
async fn the_rust_example_works() {
    assert_works(Command::new(env!("CARGO")).args([
        "run",
        "--quiet",
        "--example",
        "executor",
        "--",
    ]))
    .await;
}

#[tokio::test]
#[ignore = "needs Python with grpcio-tools"]
async fn the_python_example_works() {
    let stubs = tempfile::tempdir().unwrap();
    let outputs =
        ["python", "grpc_python"].map(|kind| format!("--{kind}_out={}", stubs.path().display()));
    let protos = [
        "proto/nodeinfo/v1/types.proto",
        "proto/nodeinfo/v1/node_info.proto",
    ];
    run(
        Command::new("python3")
            .args(["-m", "grpc_tools.protoc", "-Iproto"])
            .args(outputs)
            .args(protos),
        "",
    )
    .await
    .ok();
    assert_works(
        Command::new("python3")
            .env("PYTHONPATH", stubs.path())
            .arg("docs/examples/executor.py"),
    )
    .await;
}
