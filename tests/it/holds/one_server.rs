//! What a hold claims, on a dump.

use futures_util::future::join_all;
use itertools::Itertools;
use nodeinfo::api::{check_fit_response::Verdict, hold_service_client::HoldServiceClient};
use serde_json::{Value, Value::Null, json};
use tonic::{Code, transport::Endpoint};

use super::*;
use crate::support::{objects::*, server::reason, until};

fn nodes(count: usize) -> Vec<Value> {
    let node = |index| {
        node(
            &format!("n{index}"),
            labelled(json!({ HOSTNAME: format!("n{index}"), "rack": "r" })),
        )
    };
    (0..count).map(node).collect()
}

#[tokio::test]
async fn a_hold_takes_all_of_a_job_or_nothing_and_packs_tightly() {
    let server = Server::of(
        &[nodes(2), vec![pod("p", "n1", cpu("2"), Null)]].concat(),
        "",
    )
    .await;
    let small = hold(&server, &job(2, template(cpu("3")))).await.unwrap();
    assert_eq!(
        [cpus(&server, "n0").await, cpus(&server, "n1").await],
        [(8, 0), (0, 6)]
    );

    let too_large = job(2, template(cpu("5")));
    let refused = server
        .client()
        .create_hold(hold_request(&too_large, ""))
        .await
        .unwrap();
    assert_eq!(
        (refused.fit.unwrap().verdict(), refused.hold),
        (Verdict::FullNow, None)
    );
    assert_eq!(cpus(&server, "n0").await, (8, 0));

    let listed = server.cli("holds").await.ok();
    assert!(
        listed.contains(&small.id) && listed.contains("0/2") && listed.contains("127.0.0.1"),
        "{listed}"
    );
    assert_eq!(server.metric("nodeinfo_held_pods").await, Some(2.0));
    release(&server, &small).await;
    release(&server, &small).await;
    assert!(hold(&server, &too_large).await.is_some());
}

#[tokio::test]
async fn callers_at_one_moment_get_different_room() {
    let server = Server::of(&nodes(5), "").await;
    let whole_node = job(1, template(cpu("8")));
    let mut taken = Vec::new();
    until("every node to be held", async || {
        let calls = (0..8).map(|_| async {
            server
                .client()
                .create_hold(hold_request(&whole_node, ""))
                .await
        });
        let holds = join_all(calls)
            .await
            .into_iter()
            .filter_map(|reply| reply.ok()?.hold);
        taken.extend(holds.map(|hold| hold.placement[0].node.clone()));
        taken.len() >= 5
    })
    .await;
    assert!(taken.len() == 5 && taken.iter().all_unique(), "{taken:?}");
}

#[tokio::test]
async fn a_retry_gets_the_same_hold_and_an_expired_one_leaks_nothing() {
    let objects = [
        nodes(1),
        bound_volume("default/data", "ReadWriteOnce", Null).into(),
    ]
    .concat();
    let server = Server::of(&objects, "").await;
    let client = server.client();
    let request = lasting(3, hold_request(&job(1, template(cpu("8"))), "job-1"));
    let first = client
        .create_hold(request.clone())
        .await
        .unwrap()
        .hold
        .unwrap();
    let retry = client.create_hold(request).await.unwrap();
    assert_eq!(
        (retry.fit.unwrap().verdict(), retry.hold.unwrap()),
        (Verdict::Fits, first)
    );

    let port = json!({ "containerPort": 1, "hostPort": 80 });
    let with_port =
        json!({ "spec": { "containers": [{ "resources": cpu("8"), "ports": [port] }] } });
    let with_label = merged(template(cpu("8")), labelled(json!({ "app": "a" })));
    for other in [template(cpu("1")), with_port, with_label] {
        let error = client
            .create_hold(hold_request(&job(1, other), "job-1"))
            .await
            .unwrap_err();
        assert!(error.message().starts_with("request_id: "), "{error}");
    }
    let never = merged(
        template(Null),
        json!({ "spec": { "volumes": [mounting("absent")] } }),
    );
    let refused = client
        .create_hold(hold_request(&job(1, never), "job-1"))
        .await
        .unwrap();
    assert_eq!(
        (refused.fit.unwrap().verdict(), refused.hold),
        (Verdict::Never, None)
    );
    assert_eq!(cpus(&server, "n0").await, (0, 8));
    until("the room to be free", async || {
        cpus(&server, "n0").await == (8, 0)
    })
    .await;
    assert_eq!(
        client.list_holds(Default::default()).await.unwrap().holds,
        []
    );
}

#[tokio::test]
async fn a_retry_after_the_expiry_gets_a_new_hold() {
    let server = Server::of(&nodes(1), "").await;
    let request = lasting(1, hold_request(&job(1, template(cpu("8"))), "job-1"));
    let id = async || {
        server
            .client()
            .create_hold(request.clone())
            .await
            .unwrap()
            .hold
            .unwrap()
            .id
    };
    let first = id().await;
    tokio::time::sleep(crate::support::SECOND).await;
    assert_ne!(id().await, first);
}

#[tokio::test]
async fn callers_at_different_addresses_do_not_share_a_request_id() {
    let server = Server::of(&nodes(1), "").await;
    let request = hold_request(&job(1, template(cpu("8"))), "job-1");
    assert!(
        server
            .client()
            .create_hold(request.clone())
            .await
            .unwrap()
            .hold
            .is_some()
    );
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
    let channel = endpoint
        .local_address(Some([127, 0, 0, 2].into()))
        .connect_lazy();
    let reply = HoldServiceClient::new(channel)
        .create_hold(request)
        .await
        .unwrap();
    assert_eq!(reply.into_inner().hold, None);
}

#[tokio::test]
async fn jobs_that_must_be_together_are_not_held_apart() {
    let term = json!({ "labelSelector": { "matchLabels": { "app": "a" } }, "topologyKey": "kubernetes.io/hostname" });
    let affinity = json!({ "spec": { "affinity": { "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } } });
    let named = |name| node(name, labelled(json!({ HOSTNAME: name })));
    let objects = [
        named("a"),
        named("b"),
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "local",
            json!({ "provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer" }),
        ),
        object(
            "v1",
            "PersistentVolumeClaim",
            "default/data",
            json!({ "spec": { "storageClassName": "local" } }),
        ),
    ];
    let server = Server::of(&objects, "").await;
    for tie in [
        merged(affinity, labelled(json!({ "app": "a" }))),
        json!({ "spec": { "volumes": [mounting("data")] } }),
    ] {
        let asking = |cpus| job(1, merged(template(cpu(cpus)), tie.clone()));
        let first = hold(&server, &asking("5")).await.unwrap();
        assert_eq!(hold(&server, &asking("5")).await, None, "{tie}");
        let beside = hold(&server, &asking("3")).await.unwrap();
        assert_eq!(beside.placement, first.placement);
        release(&server, &first).await;
        release(&server, &beside).await;
    }
}

#[tokio::test]
async fn a_hold_claims_ports_devices_quota_and_domains_too() {
    let term = json!({ "labelSelector": { "matchLabels": { "app": "a" } }, "topologyKey": "rack" });
    let avoiding = json!({ "spec": { "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } } });
    let app = merged(template(Null), labelled(json!({ "app": "a" })));
    let with_port = json!({ "spec": { "containers": [{ "ports": [{ "containerPort": 1, "hostPort": 80 }] }] } });
    let claiming = merged(
        template(Null),
        json!({ "spec": { "resourceClaims": [{ "name": "gpu", "resourceClaimTemplateName": "gpu" }] } }),
    );
    let hard = json!({ "requests.ephemeral-storage": "1" });
    let objects = [
        merged(
            nodes(1).remove(0),
            offering(json!({ "ephemeral-storage": "9" })),
        ),
        merged(
            device_class("gpu", "true"),
            json!({ "spec": { "extendedResourceName": GPU } }),
        ),
        device_slice(
            "gpu.io",
            "n0",
            json!({ "nodeName": "n0", "devices": [{ "name": "only" }] }),
        ),
        object(
            RESOURCE_API,
            "ResourceClaimTemplate",
            "default/gpu",
            json!({ "spec": { "spec": asking_for("gpu", Null) } }),
        ),
        object(
            "v1",
            "ResourceQuota",
            "default/team",
            json!({ "spec": { "hard": hard }, "status": { "hard": hard, "used": { "requests.ephemeral-storage": "0" } } }),
        ),
    ];
    let server = Server::of(&objects, "").await;
    let exclusive = json!({
        "kind": "LeaderWorkerSet",
        "metadata": { "annotations": { "leaderworkerset.sigs.k8s.io/exclusive-topology": "rack" } },
        "spec": { "leaderWorkerTemplate": { "workerTemplate": template(Null) } },
    });
    let avoiding = job(1, merged(template(Null), avoiding));
    let storage = job(
        1,
        template(json!({ "requests": { "ephemeral-storage": "1" } })),
    );
    let [app, with_port, claiming, plain_gpu] =
        [app, with_port, claiming, template(gpus(1))].map(|pod| job(1, pod));
    for (first, second) in [
        (&avoiding, &app),
        (&app, &avoiding),
        (&with_port, &with_port),
        (&claiming, &plain_gpu),
        (&plain_gpu, &claiming),
        (&storage, &storage),
        (&exclusive, &exclusive),
    ] {
        let held = hold(&server, first).await.unwrap();
        assert_eq!(hold(&server, second).await, None, "{first} and {second}");
        release(&server, &held).await;
        assert_eq!(
            server.fit(second, &[]).await.verdict(),
            Verdict::Fits,
            "{second}"
        );
    }
}

#[tokio::test]
async fn a_bad_request_and_a_greedy_caller_are_refused() {
    let server = Server::of(&[node("a", offering(json!({ "pods": "30000" })))], "").await;
    let client = server.client();
    let in_namespace = |name: &str| {
        merged(
            job(1, template(Null)),
            json!({ "metadata": { "namespace": name } }),
        )
    };
    let plain = job(1, template(Null));
    for (request, field) in [
        (api::CreateHoldRequest::default(), "fit"),
        (lasting(301, hold_request(&plain, "")), "ttl"),
        (lasting(-1, hold_request(&plain, "")), "ttl"),
        (hold_request(&plain, &"x".repeat(129)), "request_id"),
        (
            hold_request(
                &json!({ "items": [in_namespace("a"), in_namespace("b")] }),
                "",
            ),
            "fit.manifest",
        ),
    ] {
        let error = client.create_hold(request).await.unwrap_err();
        assert!(
            error.code() == Code::InvalidArgument
                && error.message().starts_with(&format!("{field}: ")),
            "{error}"
        );
    }
    let error = client
        .delete_hold(api::DeleteHoldRequest {
            id: "../pods".into(),
        })
        .await
        .unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);

    hold(&server, &job(20_000, template(Null))).await.unwrap();
    assert_eq!(
        reason(
            &client
                .create_hold(hold_request(&plain, ""))
                .await
                .unwrap_err()
        ),
        "TOO_MANY_HOLDS"
    );
}
