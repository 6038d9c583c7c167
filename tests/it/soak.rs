//! Random writes and random faults on a real API server. `SOAK_FAULTS` sets how many faults, and `SOAK_SEED` which.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use fastrand::Rng;
use nodeinfo::{api, client::Mirror};
use serde_json::{Value, Value::Null, json};
use tokio::time::sleep;

use crate::support::{
    SECOND,
    control_plane::ControlPlane,
    objects::*,
    process::Signal,
    proxy::{self, Fault, Proxy},
    server::Server,
    size_from_env, until,
};

const PROMISE: Duration = Duration::from_secs(30);
const PODS: &str = "/api/v1/namespaces/default/pods";

/// When each count was written. The count is kept in a label of the node `clock`, and in the image of the pod `clock`.
type Ticks = RefCell<Vec<Instant>>;

/// Writes fail while the control plane is down, and that is part of the soak.
async fn write_randomly(client: kube::Client, mut rng: Rng, ticks: &Ticks) {
    let call = async |method, path: &str, body: Value| {
        tokio::time::timeout(
            2 * SECOND,
            crate::support::control_plane::call(&client, method, path, &body),
        )
        .await
        .is_ok_and(|reply| reply.is_ok())
    };
    loop {
        let node_name = format!("n{}", rng.u8(..25));
        let pod_name = format!("p{}", rng.u8(..100));
        let node_path = format!("/api/v1/nodes/{node_name}");
        let pod_path = format!("{PODS}/{pod_name}");
        match rng.u8(..12) {
            0 | 1 => call("POST", "/api/v1/nodes", node(&node_name, Null)).await,
            2 => call("DELETE", &node_path, json!({})).await,
            3 => {
                call(
                    "PATCH",
                    &node_path,
                    tainted(&[(rng.choice(["a", "b", "c"]).unwrap(), "", "NoSchedule")]),
                )
                .await
            }
            4 => {
                call(
                    "PATCH",
                    &node_path,
                    json!({ "spec": { "unschedulable": rng.bool(), "taints": null } }),
                )
                .await
            }
            5 => {
                call(
                    "PATCH",
                    &format!("{pod_path}/status"),
                    json!({ "status": { "phase": rng.choice(["Running", "Succeeded"]) } }),
                )
                .await
            }
            6 | 7 => {
                call(
                    "DELETE",
                    &pod_path,
                    json!({ "gracePeriodSeconds": rng.choice([0, 0, 600]) }),
                )
                .await
            }
            _ => {
                call(
                    "POST",
                    PODS,
                    pod(
                        &pod_name,
                        &node_name,
                        cpu(&format!("{}m", rng.u16(..2000))),
                        Null,
                    ),
                )
                .await
            }
        };
        let count = ticks.borrow().len().to_string();
        let image = json!({ "spec": { "containers": [{ "name": "main", "image": count }] } });
        let ticked = call(
            "PATCH",
            "/api/v1/nodes/clock",
            labelled(json!({ "count": count })),
        )
        .await;
        if ticked && call("PATCH", &format!("{PODS}/clock"), image).await {
            ticks.borrow_mut().push(Instant::now());
        }
        sleep(SECOND / 20).await;
    }
}

/// Fails on a fresh reply that lacks a write made more than 30 s before it was asked for.
async fn check_freshness(
    server: &Server,
    mirror: &Mirror<api::Node>,
    ticks: &Ticks,
    worst: &Cell<Duration>,
) {
    let client = server.client();
    loop {
        let asked = Instant::now();
        let check = |is_stale: bool, count: &str| {
            let first_missing = ticks
                .borrow()
                .get(count.parse().map_or(0, |count: usize| count + 1))
                .copied();
            let behind = first_missing
                .filter(|_| !is_stale)
                .map_or(Duration::ZERO, |at| asked.saturating_duration_since(at));
            assert!(behind <= PROMISE, "a fresh reply was {behind:?} behind");
            worst.set(worst.get().max(behind));
        };
        let node = client
            .get_node(api::GetNodeRequest {
                name: "clock".into(),
                allow_stale: true,
            })
            .await
            .unwrap();
        check(
            node.snapshot.unwrap().stale,
            &node.node.unwrap().labels["count"],
        );
        let pods = client
            .list_pods(api::ListPodsRequest {
                name: "clock".into(),
                allow_stale: true,
                ..Default::default()
            })
            .await
            .unwrap();
        check(
            pods.snapshot.unwrap().stale,
            &pods.pods[0].containers[0].image,
        );
        let picture = mirror.picture();
        check(
            picture.is_stale(),
            &picture.get("clock").unwrap().labels["count"],
        );
        sleep(SECOND / 10).await;
    }
}

async fn inject_fault(plane: &mut ControlPlane, proxy: &Proxy, rng: &mut Rng, index: usize) {
    let requests = rng
        .choice([
            proxy::ANY,
            proxy::NODE_WATCH,
            proxy::POD_WATCH,
            proxy::NODE_LIST,
            proxy::POD_LIST,
        ])
        .unwrap();
    let watch = rng.choice([proxy::NODE_WATCH, proxy::POD_WATCH]).unwrap();
    let length = SECOND.mul_f64(0.2 + 3.0 * rng.f64());
    match index % 12 {
        0 => {
            // Long enough that the promise would be broken if the silence went unnoticed.
            proxy.inject(watch, Fault::Silence);
            sleep(PROMISE + 3 * SECOND).await;
        }
        1 => {
            plane.api_server = None;
            plane.start_api_server().await;
        }
        2 | 3 => {
            let frozen = [&plane.api_server, &plane.etcd][index % 2]
                .as_ref()
                .unwrap();
            frozen.signal(Signal::STOP);
            sleep(3 * length).await;
            frozen.signal(Signal::CONT);
        }
        kind => {
            let (requests, fault) = match kind {
                4 => (watch, proxy::gone_frame()),
                5 => (watch, Fault::Body(vec![0xff; 8])),
                6 => (requests, Fault::Html(rng.choice([200, 502]).unwrap())),
                7 | 8 => (requests, Fault::CutAfter(rng.usize(..4000))),
                _ => (
                    requests,
                    Fault::Status(
                        rng.choice([401, 403, 410, 429, 500, 503]).unwrap(),
                        "injected",
                    ),
                ),
            };
            proxy.inject(requests, fault);
            proxy.cut_connections();
            sleep(length).await;
        }
    }
    proxy.heal();
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn through_random_faults_no_fresh_reply_is_30_s_behind_and_all_ends_equal_to_a_fresh_list() {
    let faults = size_from_env("SOAK_FAULTS", 12);
    let mut rng = Rng::with_seed(size_from_env("SOAK_SEED", 1) as u64);
    let mut plane = ControlPlane::start().await;
    plane
        .create(&node("clock", labelled(json!({ "count": "none" }))))
        .await;
    plane.create(&pod("clock", "clock", Null, Null)).await;
    let proxy = Proxy::start(&plane).await;
    let server = Server::start(&format!(
        "--kubeconfig={} --tolerate=a,b --max-staleness=20s",
        proxy.kubeconfig
    ))
    .await;
    let full = api::WatchNodesRequest {
        view: api::NodeView::Full.into(),
        ..Default::default()
    };
    let mut mirrors = [false, true].map(|allow_stale| {
        server.client().mirror_nodes(api::WatchNodesRequest {
            allow_stale,
            ..full.clone()
        })
    });
    let groups = server.client().mirror_groups(Default::default());
    mirrors[0].fresh().await.unwrap();

    let ticks = Ticks::default();
    let worst = Cell::default();
    let writes = write_randomly(plane.client.clone(), rng.fork(), &ticks);
    let faulting = async {
        for index in 0..faults {
            inject_fault(&mut plane, &proxy, &mut rng, index).await;
            // Half of the faults land while the last is still being recovered from.
            if rng.bool() || index % 12 == 11 {
                until("recovery", async || !server.snapshot().await.stale).await;
            }
        }
    };
    tokio::select! {
        () = faulting => {}
        _ = async { tokio::join!(writes, check_freshness(&server, &mirrors[0], &ticks, &worst)) } => {}
    }
    println!(
        "{faults} faults, {} rounds of writes; the worst fresh reply was {:?} behind",
        ticks.borrow().len(),
        worst.get()
    );

    // The reference comes by way of kubectl, so it shares none of the list and watch code.
    until("the server to agree with a fresh list", async || {
        std::fs::write(
            plane.path("dump"),
            plane.kubectl("get nodes,pods -A -o json").await,
        )
        .unwrap();
        let reference = Server::start(&format!(
            "--from-file={} --tolerate=a,b",
            plane.path("dump")
        ))
        .await;
        let pods = async |server: &Server| {
            server
                .client()
                .list_pods(Default::default())
                .await
                .ok()
                .map(|reply| reply.pods)
        };
        let nodes = reference.nodes(api::NodeView::Full).await;
        let listed = reference
            .client()
            .mirror_groups(Default::default())
            .fresh()
            .await
            .unwrap();
        assert!(nodes.len() > 5);
        !server.snapshot().await.stale
            && pods(&server).await == pods(&reference).await
            && server.nodes(api::NodeView::Full).await == nodes
            && mirrors
                .iter()
                .map(Mirror::picture)
                .all(|picture| !picture.is_stale() && picture.iter().eq(&nodes))
            && groups.picture().iter().eq(listed.iter())
    })
    .await;
}
