//! `--auth token`, against the real API server's reviews.

use nodeinfo::{
    api,
    client::{Client, Token},
};
use serde_json::{Value, Value::Null, json};
use tonic::Code;

use crate::support::{
    control_plane::ControlPlane,
    eventually,
    flood::{Flood, Load},
    load::Peer,
    objects::*,
    process::{run, tool},
    server::{Server, reason},
    until,
};

pub fn with_token(server: &Server, token: &str) -> Client {
    Client::from_channel(
        server.endpoint().connect_lazy(),
        Some(Token::Fixed(token.into())),
    )
}

async fn secured() -> (ControlPlane, Server) {
    let plane = ControlPlane::start().await;
    plane.create(&node("a", Null)).await;
    plane.create(&pod("p", "a", Null, Null)).await;
    plane
        .account("executor", "--verb=list --resource=nodes")
        .await;
    let flags = "--auth=token --token-audience=nodeinfo --allow-writes --hold-namespace=default --log-level=trace";
    let server = Server::start(&format!(
        "--kubeconfig={} {flags}",
        plane.admin_kubeconfig()
    ))
    .await;
    (plane, server)
}

#[tokio::test]
#[ignore = "needs a control plane and grpcurl"]
async fn every_rpc_refuses_no_token_a_bad_one_the_wrong_audience_and_no_rights() {
    let (plane, server) = secured().await;
    plane
        .account("outsider", "--verb=list --resource=configmaps")
        .await;
    let both = "--audience=nodeinfo --audience=https://kubernetes.default.svc";
    let good = plane.token("executor --audience=nodeinfo").await;
    let outsider = plane.token(&format!("outsider {both}")).await;
    let wrong_audience = plane.token("executor").await;
    let grpcurl = async |token: &str, args: &[&str]| {
        let header = format!("authorization: Bearer {token}");
        let header = if token.is_empty() {
            vec![]
        } else {
            vec!["-H", &header]
        };
        run(
            tool("grpcurl")
                .args(["-plaintext", "-max-time", "20"])
                .args(header)
                .args(args),
            "",
        )
        .await
    };

    // The methods come from reflection, so one that is added later is covered too.
    let mut methods = String::new();
    for service in [
        "nodeinfo.v1.NodeInfoService",
        "nodeinfo.v1.NodeAdminService",
        "nodeinfo.v1.HoldService",
    ] {
        methods += &grpcurl(&good, &[&server.address, "list", service])
            .await
            .ok();
    }
    assert_eq!(methods.lines().count(), 14);
    std::fs::write(server.path("api.protoset"), api::FILE_DESCRIPTOR_SET).unwrap();
    let protoset = format!("-protoset={}", server.path("api.protoset").display());
    let refused = [
        ("", "Unauthenticated"),
        ("forged-token", "Unauthenticated"),
        (&wrong_audience, "Unauthenticated"),
        ("admin", "Unauthenticated"),
        (&outsider, "PermissionDenied"),
    ];
    for method in methods.lines() {
        for (token, code) in refused {
            let request = ["-allow-unknown-fields", "-d", r#"{"name": "a"}"#];
            let reply = grpcurl(
                token,
                &[&request[..], &[&protoset, &server.address, method]].concat(),
            )
            .await;
            assert!(
                reply.out.is_empty() && reply.err.contains(&format!("Code: {code}")),
                "{method} with {token:?}: {}",
                reply.err
            );
        }
    }
    assert!(
        grpcurl("", &[&server.address, "list"])
            .await
            .err
            .contains("Unauthenticated")
    );
    let mut health =
        tonic_health::pb::health_client::HealthClient::new(server.endpoint().connect_lazy());
    health
        .check(tonic_health::pb::HealthCheckRequest::default())
        .await
        .unwrap();

    let write = with_token(&server, &good)
        .delete_node(api::DeleteNodeRequest {
            name: "a".into(),
            ..Default::default()
        })
        .await;
    assert!(
        write
            .unwrap_err()
            .message()
            .contains("the API server's audience")
    );
    let log = server.process.log();
    assert!(
        [&good, &outsider, &wrong_audience, "forged-token"]
            .iter()
            .all(|token| !log.contains(token))
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_need_their_own_right_in_the_namespace_asked_for() {
    let (plane, server) = secured().await;
    let client = with_token(&server, &plane.token("executor --audience=nodeinfo").await);
    let pods = async |namespace: &str, node: &str| {
        let request = api::ListPodsRequest {
            namespace: namespace.into(),
            node: node.into(),
            ..Default::default()
        };
        client
            .list_pods(request)
            .await
            .map(|reply| reply.pods.len())
            .map_err(|error| error.code())
    };
    assert_eq!(
        client
            .get_available_nodes(Default::default())
            .await
            .unwrap()
            .nodes
            .len(),
        1
    );
    assert_eq!(pods("default", "").await, Err(Code::PermissionDenied));

    plane
        .kubectl("create role pods --verb=list --resource=pods")
        .await;
    plane
        .kubectl("create rolebinding pods --role=pods --serviceaccount=default:executor")
        .await;
    assert_eq!(
        eventually("the new right", async || pods("default", "").await.ok()).await,
        1
    );
    for (namespace, node) in [("", ""), ("", "a"), ("kube-system", "")] {
        assert_eq!(pods(namespace, node).await, Err(Code::PermissionDenied));
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn revoking_a_binding_ends_an_open_stream_and_an_outage_does_not() {
    let (mut plane, server) = secured().await;
    plane
        .account("revoked", "--verb=list --resource=nodes")
        .await;
    let [kept, revoked] = [
        plane.token("executor --audience=nodeinfo").await,
        plane.token("revoked --audience=nodeinfo").await,
    ];
    let mut mirror = with_token(&server, &revoked).mirror_groups(Default::default());
    mirror.fresh().await.unwrap();
    plane.kubectl("delete clusterrolebinding revoked").await;
    assert_eq!(
        eventually("the end", async || mirror
            .changed()
            .await
            .error()
            .map(tonic::Status::code))
        .await,
        Code::PermissionDenied
    );

    let list = async |token: &str| {
        with_token(&server, token)
            .list_nodes(Default::default())
            .await
    };
    list(&kept).await.unwrap();
    plane.api_server = None;
    assert_eq!(
        reason(&list("a-new-caller").await.unwrap_err()),
        "REVIEW_UNAVAILABLE"
    );
    tokio::time::sleep(11 * crate::support::SECOND).await;
    assert!(list(&kept).await.unwrap().snapshot.unwrap().stale);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_fit_uses_a_namespaces_facts_only_for_callers_who_may_create_or_list_pods_there() {
    let (plane, server) = secured().await;
    let pods = json!({ "pods": "3" });
    let quota =
        json!({ "spec": { "hard": pods }, "status": { "hard": pods, "used": { "pods": "1" } } });
    plane
        .create(&object(
            "v1",
            "ResourceQuota",
            "default/secret-quota",
            quota,
        ))
        .await;
    for verb in ["create", "list"] {
        plane.account(verb, "--verb=list --resource=nodes").await;
        plane
            .kubectl(&format!("create role {verb} --verb={verb} --resource=pods"))
            .await;
        plane
            .kubectl(&format!(
                "create rolebinding {verb} --role={verb} --serviceaccount=default:{verb}"
            ))
            .await;
    }
    let ask = async |account: &str, scope: Value| {
        let term = merged(json!({ "labelSelector": {}, "topologyKey": "zone" }), scope);
        let apart = json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } });
        let manifest = pod(
            "new",
            "",
            cpu("1"),
            json!({ "spec": { "affinity": apart } }),
        );
        let request = api::CheckFitRequest {
            candidate: Some(api::check_fit_request::Candidate::Manifest(
                manifest.to_string(),
            )),
            replicas: 3,
            ..Default::default()
        };
        let token = plane.token(&format!("{account} --audience=nodeinfo")).await;
        with_token(&server, &token)
            .check_fit(request)
            .await
            .unwrap()
    };
    until("every kind, and the quota", async || {
        let reply = ask("list", Null).await;
        reply.replicas == 2 && reply.unchecked.is_empty()
    })
    .await;

    for account in ["create", "list"] {
        let reply = ask(account, Null).await;
        assert_eq!((reply.replicas, reply.unchecked.len()), (2, 0), "{reply:?}");
        for scope in [
            json!({ "namespaces": ["kube-system"] }),
            json!({ "namespaceSelector": {} }),
        ] {
            let unchecked = ask(account, scope).await.unchecked;
            assert!(
                matches!(&unchecked[..], [one] if one.starts_with("pod anti-affinity: you may neither")),
                "{unchecked:?}"
            );
        }
    }
    let reply = ask("executor", Null).await;
    assert_eq!((reply.replicas, reply.unchecked.len()), (8, 3), "{reply:?}");
    assert_eq!(reply.verdict(), api::check_fit_response::Verdict::Uncertain);
    assert!(!format!("{reply:?}").contains("secret-quota"));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_caller_without_rights_is_refused_before_its_request_has_arrived() {
    let (plane, server) = secured().await;
    plane
        .account("outsider", "--verb=list --resource=configmaps")
        .await;
    let peer = Peer {
        token: Some(plane.token("outsider --audience=nodeinfo").await),
        ..Peer::plain(&server.address)
    };
    let denied = async || {
        let series = "nodeinfo_rpcs_total{code=\"PermissionDenied\",method=\"ListNodes\"}";
        server.metric(series).await.unwrap_or(0.0)
    };
    for connections in [1, 300] {
        let before = denied().await;
        let _flood = Flood::start(&peer, &[Load::UnfinishedRequests], connections);
        until("the refusals", async || denied().await >= before + 1000.0).await;
    }
    assert!(server.process.memory_bytes("VmHWM") < 512 << 20);
}
