//! The examples of docs/executors.md, against the demo and against a real cluster.

use std::process::Command;

use serde_json::Value::Null;

use crate::support::{
    control_plane::ControlPlane, objects::*, process::run, server::Server, until,
};

async fn assert_works(example: impl Fn() -> Command) {
    let demo = Server::start("--demo").await;
    let printed = run(example().arg(&demo.address), "").await.ok();
    assert!(
        printed.matches("holding room on").count() == 2
            && printed.ends_with("nothing is submitted\n"),
        "{printed}"
    );

    let mut plane = ControlPlane::start().await;
    plane.create(&node("a", Null)).await;
    plane.start_scheduler().await;
    let kubeconfig = plane.admin_kubeconfig();
    let server = Server::start(&format!(
        "--kubeconfig={kubeconfig} --hold-namespace=default"
    ))
    .await;
    let mut example = example();
    example
        .arg(&server.address)
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", plane.path("kubectl"));
    let printed = run(&mut example, "").await.ok();
    assert_eq!(
        printed.matches("submitted example-").count(),
        2,
        "{printed}"
    );
    until(
        "both pods to be bound, and to have taken over the hold",
        async || {
            let node = server.node("a").await;
            node.requested.unwrap().pods == 2 && node.incoming.is_none()
        },
    )
    .await;
}

#[tokio::test]
#[ignore = "runs cargo, and needs a control plane"]
async fn the_rust_example_works() {
    assert_works(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--quiet", "--example", "executor", "--"]);
        cargo
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Python with grpcio-tools, and a control plane"]
async fn the_python_example_works() {
    let stubs = tempfile::tempdir().unwrap();
    let outputs =
        ["python", "grpc_python"].map(|kind| format!("--{kind}_out={}", stubs.path().display()));
    let protos = [
        "proto/nodeinfo/v1/types.proto",
        "proto/nodeinfo/v1/node_info.proto",
        "proto/nodeinfo/v1/hold.proto",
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
    assert_works(|| {
        let mut python = Command::new("python3");
        python
            .env("PYTHONPATH", stubs.path())
            .arg("docs/examples/executor.py");
        python
    })
    .await;
}
