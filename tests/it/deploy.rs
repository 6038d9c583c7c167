//! The manifests in `deploy/`, on the real API server.

use serde_json::{Value, Value::Null, json};

use crate::support::{
    certs::Authority,
    control_plane::ControlPlane,
    objects::*,
    process::{free_port, nodeinfo, run, tool},
    server::Server,
};

#[tokio::test]
#[ignore = "needs a control plane and grpcurl"]
async fn the_deployments_own_arguments_and_account_serve_an_executor_over_tls() {
    let plane = ControlPlane::start().await;
    let armada = json!({ "armadaproject.io/node-type": "big", "armadaproject.io/pool": "cpu" });
    plane
        .create(&node(
            "a",
            merged(
                labelled(armada),
                tainted(&[("armadaproject.io/reservation", "x", "NoSchedule")]),
            ),
        ))
        .await;
    plane.kubectl("create serviceaccount executor").await;
    plane.kubectl("create clusterrolebinding executor --clusterrole=nodeinfo-executor --serviceaccount=default:executor").await;
    plane
        .kubectl("create role submitter --verb=create --resource=pods")
        .await;
    plane
        .kubectl("create rolebinding submitter --role=submitter --serviceaccount=default:executor")
        .await;
    let authority = Authority::new(plane.path("service-ca.crt").into());
    authority.issue(plane.path("secret").as_ref());

    for (folder, expected) in [
        ("base", Null),
        (
            "overlays/armada",
            json!([{ "group": "big", "pool": "cpu" }]),
        ),
    ] {
        plane
            .kubectl(&format!("apply --warnings-as-errors -k deploy/{folder}"))
            .await;
        let deployment = plane
            .get("/apis/apps/v1/namespaces/nodeinfo/deployments/nodeinfo")
            .await;
        let spec = &deployment["spec"]["template"]["spec"];
        // The namespace enforces the restricted level, so this pod is admitted only if it meets it.
        let pod = json!({ "metadata": { "name": "trial" }, "spec": spec });
        plane
            .call("POST", "/api/v1/namespaces/nodeinfo/pods?dryRun=All", &pod)
            .await
            .unwrap();

        let container = &spec["containers"][0];
        let token = plane
            .token(&format!(
                "-n nodeinfo {}",
                spec["serviceAccountName"].as_str().unwrap()
            ))
            .await;
        let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
        // Only the addresses and the place of the mounted Secret differ from the pod's.
        let args = container["args"].as_array().unwrap().iter().map(|arg| {
            arg.as_str()
                .unwrap()
                .replace(mount, &plane.path("secret"))
                .replace("$(POD_NAMESPACE)", "nodeinfo")
        });
        let mut command = nodeinfo();
        command
            .args(args.filter(|arg| !arg.contains("listen=")))
            .env(
                "KUBECONFIG",
                plane.kubeconfig(&plane.url, json!({ "token": token })),
            );
        let server = Server::spawn_with(&mut command, format!("127.0.0.1:{}", free_port()))
            .await
            .ready()
            .await;
        for probe in ["livenessProbe", "readinessProbe"] {
            assert_eq!(
                server
                    .admin(container[probe]["httpGet"]["path"].as_str().unwrap())
                    .await
                    .0,
                200
            );
        }

        let header = format!(
            "authorization: Bearer {}",
            plane.token("executor --audience=nodeinfo").await
        );
        let call_with = async |method: &str, body: &str| {
            let args = [
                "-H",
                &header,
                "-d",
                body,
                &server.address,
                &format!("nodeinfo.v1.{method}"),
            ];
            run(
                tool("grpcurl")
                    .arg("-cacert")
                    .arg(&authority.file)
                    .args(args),
                "",
            )
            .await
        };
        let call = async |method: &str| call_with(&format!("NodeInfoService/{method}"), "{}").await;
        let nodes =
            serde_json::from_str::<Value>(&call("GetAvailableNodes").await.ok()).unwrap()["nodes"]
                .take();
        let placed = nodes.as_array().map(|nodes| {
            nodes
                .iter()
                .map(|node| json!({ "group": node["group"], "pool": node["pool"] }))
                .collect::<Value>()
        });
        assert_eq!(placed.unwrap_or_default(), expected);
        assert!(
            call("GetClusterStatistics")
                .await
                .ok()
                .contains("STATE_NOT_INSTALLED")
        );
        // The second call adopts the hold of the first, so together they need every right to Leases.
        let request = r#"{"fit": {"pod": {}, "tolerations": [{"operator": "OPERATOR_EXISTS"}]}, "request_id": "job"}"#;
        call_with("HoldService/CreateHold", request).await.ok();
        let reply: Value =
            serde_json::from_str(&call_with("HoldService/CreateHold", request).await.ok()).unwrap();
        call_with(
            "HoldService/DeleteHold",
            &json!({ "id": reply["hold"]["id"] }).to_string(),
        )
        .await
        .ok();
        assert!(call("ListPods").await.err.contains("PermissionDenied"));
        assert!(
            !server.process.log().contains("WARN"),
            "{}",
            server.process.log()
        );
    }

    let rendered: Vec<Value> = serde_saphyr::from_multiple(
        &plane
            .kubectl("kustomize deploy/overlays/cert-manager")
            .await,
    )
    .unwrap();
    let find = |kind: &str| {
        rendered
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == "nodeinfo")
            .unwrap()
    };
    assert_eq!(
        find("Certificate")["spec"]["secretName"],
        find("Deployment")["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"]
    );
    assert_eq!(find("Certificate")["metadata"]["namespace"], "nodeinfo");
}
