//! Random writes and random faults on a real API server. `SOAK_FAULTS` sets how many faults, and `SOAK_SEED` which.

use fastrand::Rng;
use nodeinfo::{api, client::Mirror};
use serde_json::{Value::Null, json};
use tokio::time::sleep;

use crate::{
    clock::{Clock, PROMISE, flood},
    support::{
        SECOND,
        control_plane::ControlPlane,
        etcd::Withhold,
        objects::*,
        process::Signal,
        proxy::{self, Fault, Proxy},
        server::Server,
        size_from_env, until,
    },
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SORTS_OF_FAULT: usize = 20;

async fn write_randomly(clock: &Clock, mut rng: Rng) {
    loop {
        let node_name = format!("n{}", rng.u8(..25));
        let pod_name = format!("p{}", rng.u8(..100));
        let node_path = format!("/api/v1/nodes/{node_name}");
        let pod_path = format!("{PODS}/{pod_name}");
        match rng.u8(..12) {
            0 | 1 => {
                clock
                    .write("POST", "/api/v1/nodes", node(&node_name, Null))
                    .await
            }
            2 => clock.write("DELETE", &node_path, json!({})).await,
            3 => {
                clock
                    .write(
                        "PATCH",
                        &node_path,
                        tainted(&[(rng.choice(["a", "b", "c"]).unwrap(), "", "NoSchedule")]),
                    )
                    .await
            }
            4 => {
                clock
                    .write(
                        "PATCH",
                        &node_path,
                        json!({ "spec": { "unschedulable": rng.bool(), "taints": null } }),
                    )
                    .await
            }
            5 => {
                clock
                    .write(
                        "PATCH",
                        &format!("{pod_path}/status"),
                        json!({ "status": { "phase": rng.choice(["Running", "Succeeded"]) } }),
                    )
                    .await
            }
            6 | 7 => {
                clock
                    .write(
                        "DELETE",
                        &pod_path,
                        json!({ "gracePeriodSeconds": rng.choice([0, 0, 600]) }),
                    )
                    .await
            }
            _ => {
                clock
                    .write(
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
        sleep(SECOND / 20).await;
    }
}

async fn inject_fault(plane: &mut ControlPlane, proxy: &Proxy, rng: &mut Rng, sort: usize) {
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
    match sort {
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
            let frozen = [&plane.api_server, &plane.etcd][sort % 2].as_ref().unwrap();
            frozen.signal(Signal::STOP);
            sleep(3 * length).await;
            frozen.signal(Signal::CONT);
        }
        12.. => inject_quiet_fault(plane, proxy, sort).await,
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

/// The faults that break no connection. Those that hide changes last long enough to break the promise.
async fn inject_quiet_fault(plane: &ControlPlane, proxy: &Proxy, sort: usize) {
    match sort {
        12 => {
            proxy.inject(proxy::ANY, Fault::SlowLink);
            flood(plane, 6000).await;
            sleep(PROMISE).await;
        }
        13 => {
            plane.relay().withhold(Withhold::WatchEvents);
            sleep(PROMISE + 3 * SECOND).await;
        }
        14 => {
            plane.relay().withhold(Withhold::WatchEvents);
            sleep(2 * SECOND).await;
            let newcomer = Server::spawn(&format!("--kubeconfig={}", proxy.kubeconfig)).await;
            sleep(10 * SECOND).await;
            assert!(!newcomer.is_ready().await, "an old first list was served");
        }
        15 => {
            plane.relay().withhold(Withhold::ProgressNotifications);
            sleep(10 * SECOND).await;
        }
        16..=18 => {
            let faults = [
                Fault::Throttle(30),
                Fault::Buffer,
                Fault::Latency(6 * SECOND),
            ];
            proxy.inject(proxy::ANY, faults[sort - 16].clone());
            sleep(15 * SECOND).await;
        }
        _ => {
            let sick = plane.second_api_server().await;
            sick.relay().withhold(Withhold::Everything);
            proxy.balance(&[plane, &sick]);
            proxy.cut_connections();
            sleep(PROMISE + 3 * SECOND).await;
            proxy.balance(&[plane]);
        }
    }
    plane.relay().withhold(Withhold::Nothing);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn through_random_faults_no_fresh_reply_is_30_s_behind_and_all_ends_equal_to_a_fresh_list() {
    let faults = size_from_env("SOAK_FAULTS", SORTS_OF_FAULT);
    let mut rng = Rng::with_seed(size_from_env("SOAK_SEED", 1) as u64);
    let mut plane = ControlPlane::start_with_relay().await;
    let clock = Clock::install(&plane).await;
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

    let writes = write_randomly(&clock, rng.fork());
    let faulting = async {
        for sort in (0..SORTS_OF_FAULT).cycle().take(faults) {
            inject_fault(&mut plane, &proxy, &mut rng, sort).await;
            // Half of the faults land while the last is still being recovered from.
            if rng.bool() || sort + 1 == SORTS_OF_FAULT {
                server.until_fresh().await;
            }
        }
    };
    tokio::select! {
        () = clock.keeps_the_promise(&server, faulting) => {}
        () = writes => {}
    }
    println!(
        "{faults} faults; the worst fresh reply was {:?} behind",
        clock.worst.get()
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
