//! NodeAdminService and the commands that use it, against the real API server.

use futures_util::future::try_join_all;
use nodeinfo::api::{self, DeleteNodeRequest, UpdateNodeRequest};
use serde_json::{Value::Null, json};
use tonic::Code;

use crate::{
    access::with_token,
    support::{control_plane::ControlPlane, objects::*, server::Server, terminal::Terminal, until},
};

async fn writable() -> (ControlPlane, Server) {
    let plane = ControlPlane::start().await;
    plane
        .create(&node("a", labelled(json!({ "old": "1" }))))
        .await;
    let server = Server::start(&format!(
        "--kubeconfig={} --allow-writes",
        plane.admin_kubeconfig()
    ))
    .await;
    (plane, server)
}

fn update() -> UpdateNodeRequest {
    UpdateNodeRequest {
        name: "a".into(),
        ..Default::default()
    }
}

fn delete() -> DeleteNodeRequest {
    DeleteNodeRequest {
        name: "a".into(),
        ..Default::default()
    }
}

fn taint(key: &str) -> api::Taint {
    api::Taint {
        key: key.into(),
        value: String::new(),
        effect: api::TaintEffect::NoSchedule.into(),
    }
}

#[tokio::test]
async fn writes_are_off_by_default() {
    let server = Server::of(&[node("a", Null)], "").await;
    assert_eq!(
        with_token(&server, "admin")
            .update_node(update())
            .await
            .unwrap_err()
            .code(),
        Code::FailedPrecondition
    );
    assert_eq!(
        with_token(&server, "admin")
            .delete_node(delete())
            .await
            .unwrap_err()
            .code(),
        Code::FailedPrecondition
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_servers_own_credentials_are_never_used_for_a_write() {
    let (plane, _) = writable().await;
    let before = plane.get("/api/v1/nodes/a").await;
    plane
        .account("reader", "--verb=get,list --resource=nodes")
        .await;
    let reader = plane.token("reader").await;
    for user in [
        json!({ "token": "admin" }),
        json!({ "client-certificate": plane.path("tls.crt"), "client-key": plane.path("tls.key") }),
        json!({ "token": "admin", "as": "root", "as-groups": ["system:masters"] }),
    ] {
        let server = Server::start(&format!(
            "--kubeconfig={} --allow-writes",
            plane.kubeconfig(&plane.url, user.clone())
        ))
        .await;
        for (client, code) in [
            (server.client(), Code::Unauthenticated),
            (with_token(&server, ""), Code::Unauthenticated),
            (with_token(&server, "forged"), Code::Unauthenticated),
            (with_token(&server, "nobody"), Code::PermissionDenied),
            (with_token(&server, &reader), Code::PermissionDenied),
        ] {
            let cordon = UpdateNodeRequest {
                unschedulable: Some(true),
                ..update()
            };
            assert_eq!(
                client.update_node(cordon).await.unwrap_err().code(),
                code,
                "{user}"
            );
            assert_eq!(
                client.delete_node(delete()).await.unwrap_err().code(),
                code,
                "{user}"
            );
        }
    }
    assert_eq!(plane.get("/api/v1/nodes/a").await, before);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn concurrent_taint_edits_all_land_and_each_is_visible_to_the_next_read() {
    let (plane, server) = writable().await;
    let client = with_token(&server, "admin");
    let add = async |index| {
        let added = taint(&format!("t{index}"));
        let reply = client
            .update_node(UpdateNodeRequest {
                add_taints: vec![added.clone()],
                ..update()
            })
            .await?;
        assert!(
            reply.node.unwrap().taints.contains(&added)
                && server.node("a").await.taints.contains(&added)
        );
        Ok::<_, tonic::Status>(())
    };
    try_join_all((0..25).map(add)).await.unwrap();
    assert_eq!(
        plane.get("/api/v1/nodes/a").await["spec"]["taints"]
            .as_array()
            .unwrap()
            .len(),
        25
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn preconditions_dry_runs_and_bad_edits_change_nothing() {
    let (plane, server) = writable().await;
    let client = with_token(&server, "admin");
    let before = server.node("a").await;
    let edit = UpdateNodeRequest {
        set_labels: [("new".into(), "2".into())].into(),
        remove_labels: vec!["old".into(), "absent".into()],
        set_annotations: [("note".into(), "a \"b\"".into())].into(),
        add_taints: vec![taint("t")],
        unschedulable: Some(true),
        etag: before.etag.clone(),
        ..update()
    };
    let would_be = client
        .update_node(UpdateNodeRequest {
            dry_run: true,
            ..edit.clone()
        })
        .await
        .unwrap()
        .node
        .unwrap();
    client
        .delete_node(DeleteNodeRequest {
            dry_run: true,
            ..delete()
        })
        .await
        .unwrap();
    for (request, code) in [
        (
            UpdateNodeRequest {
                set_labels: [("a".into(), "not valid".into())].into(),
                ..update()
            },
            Code::InvalidArgument,
        ),
        (
            UpdateNodeRequest {
                name: "a/status".into(),
                ..update()
            },
            Code::InvalidArgument,
        ),
        (
            UpdateNodeRequest {
                name: "..".into(),
                ..update()
            },
            Code::InvalidArgument,
        ),
        (
            UpdateNodeRequest {
                name: "b".into(),
                ..update()
            },
            Code::NotFound,
        ),
        (
            UpdateNodeRequest {
                etag: "other".into(),
                ..edit.clone()
            },
            Code::Aborted,
        ),
    ] {
        assert_eq!(client.update_node(request).await.unwrap_err().code(), code);
    }
    assert_eq!(
        client
            .delete_node(DeleteNodeRequest {
                uid: "other".into(),
                ..delete()
            })
            .await
            .unwrap_err()
            .code(),
        Code::Aborted
    );

    let heartbeat =
        json!([{ "type": "Ready", "status": "True", "lastHeartbeatTime": "2027-01-01T00:00:00Z" }]);
    plane
        .patch(
            "/api/v1/nodes/a/status",
            json!({ "status": { "conditions": heartbeat } }),
        )
        .await;
    assert_eq!(
        client.update_node(update()).await.unwrap().node.unwrap(),
        before
    );
    let after = client
        .update_node(edit.clone())
        .await
        .unwrap()
        .node
        .unwrap();
    assert_eq!(
        (json!(after.labels), after.unschedulable, &after),
        (json!({ "new": "2" }), true, &would_be)
    );
    assert_eq!(
        client.update_node(edit).await.unwrap_err().code(),
        Code::Aborted
    );

    client
        .delete_node(DeleteNodeRequest {
            uid: before.uid,
            ..delete()
        })
        .await
        .unwrap();
    assert_eq!(
        server.try_node("a").await.unwrap_err().code(),
        Code::NotFound
    );
    plane
        .create(&node(
            "a",
            json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
        ))
        .await;
    client.delete_node(delete()).await.unwrap();
    assert_eq!(
        server.node("a").await.unavailable_reasons[0].kind(),
        api::unavailable_reason::Kind::Deleting
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_writing_commands_take_kubectls_syntax_and_stale_data_is_flagged() {
    let (mut plane, server) = writable().await;
    let mut transcript = String::new();
    for command in [
        "cordon a --dry-run",
        "cordon -l old=1",
        "cordon a",
        "taint a typo-",
        "label a typo-",
        "taint nodes a gpu=a100:NoSchedule spot:NoExecute",
        "taint a gpu=t4:NoSchedule",
        "taint a gpu=t4:NoSchedule spot- --overwrite",
        "taint a gpu=t4",
        "label node/a rack=7 old-",
        "label a rack=8",
        "nodes -l rack=7,!old",
        "uncordon b a",
        "taint a gpu:NoSchedule-",
        "nodes",
        "delete-node a --dry-run=server",
        "delete-node a --yes",
        "nodes",
    ] {
        let ran = server.cli(&format!("{command} --token=admin")).await;
        transcript += &format!(
            "$ nodeinfo {command}\n{}{}[exit {}]\n\n",
            ran.out, ran.err, ran.code
        );
    }
    insta::assert_snapshot!("writes", transcript);
    plane.create(&node("b", Null)).await;
    until("b", async || server.try_node("b").await.is_ok()).await;
    let documents = server.cli("cordon b b -o yaml --token=admin").await.ok();
    assert_eq!(documents.matches("---\nnode:").count(), 2, "{documents}");

    plane.api_server = None;
    let warning = "has stale data, last confirmed";
    until("the warning", async || {
        server.cli("stats").await.err.contains(warning)
    })
    .await;
    assert_eq!(
        server
            .cli("taint b b absent- --token=admin")
            .await
            .err
            .matches(warning)
            .count(),
        1
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn deleting_asks_first_and_spares_a_node_that_was_replaced_meanwhile() {
    let (plane, server) = writable().await;
    for (answer, replace, outcome, code) in [
        ("\r", false, "nothing was deleted", 2),
        ("y\r", true, "uid", 2),
        ("y\r", false, "node/a deleted", 0),
    ] {
        let mut terminal = Terminal::run(
            200,
            &format!("delete-node a --token=admin -s {}", server.address),
        );
        terminal
            .shows(&["Delete node a, which has 0 pods? [y/N]"])
            .await;
        if replace {
            plane.delete("/api/v1/nodes/a").await;
            plane.create(&node("a", Null)).await;
            until("the new one", async || {
                server
                    .try_node("a")
                    .await
                    .is_ok_and(|node| node.labels.is_empty())
            })
            .await;
        }
        terminal.press(answer);
        terminal.shows(&[outcome]).await;
        assert_eq!(
            (
                terminal.exit_code().await,
                server.try_node("a").await.is_ok()
            ),
            (Some(code), code != 0)
        );
    }
}
