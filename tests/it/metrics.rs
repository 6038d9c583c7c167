//! Metrics, logs, and the alert rules and dashboard that rely on them.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, Value::Null, json};

use crate::support::{objects::*, process::run, server::Server, until};

const RULES: &str = "deploy/monitoring/alerts.yaml";

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(include_str!("../../deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| {
            target["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "1m")
        })
        .collect()
}

async fn called_server() -> Server {
    let objects = [
        node("secret-node", labelled(json!({ "g": "a\"b\nc" }))),
        node("self-named", labelled(json!({ "g": "self-named" }))),
        pod("secret-pod", "secret-node", cpu("1500m"), Null),
    ];
    let server = Server::of(&objects, "--group-label=g --log-format=json").await;
    server.node("secret-node").await;
    server.try_node("secret-typo").await.unwrap_err();
    server
}

#[tokio::test]
async fn metrics_give_figures_by_group_and_name_no_node_or_pod() {
    let server = called_server().await;
    for (series, value) in [
        (
            r#"nodeinfo_group_resources{figure="free",group="a\"b\nc",resource="cpu"}"#,
            6.5,
        ),
        (
            r#"nodeinfo_group_nodes{group="a\"b\nc",state="available"}"#,
            1.0,
        ),
        (
            r#"nodeinfo_rpcs_total{code="NotFound",method="GetNode"}"#,
            1.0,
        ),
        (
            r#"nodeinfo_rpc_duration_seconds_count{method="GetNode"}"#,
            2.0,
        ),
    ] {
        assert_eq!(server.metric(series).await, Some(value), "{series}");
    }
    let text = server.admin("/metrics").await.1;
    assert!(!text.contains("secret") && !text.contains("self-named"));
    assert!(
        server
            .process
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
}

#[tokio::test]
async fn the_series_of_a_vanished_group_go_away() {
    let server = Server::start("--demo --demo-nodes=1 --demo-rate=500").await;
    for present in [true, false] {
        until("the group", async || {
            server
                .admin("/metrics")
                .await
                .1
                .contains("example.com/reserved")
                == present
        })
        .await;
    }
}

#[tokio::test]
async fn every_metric_that_a_rule_a_panel_or_the_manual_names_exists() {
    let exposed = called_server().await.admin("/metrics").await.1;
    let text = [
        fs::read_to_string(RULES).unwrap(),
        dashboard_queries().join(" "),
        fs::read_to_string("docs/monitoring.md").unwrap(),
    ]
    .join(" ");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: BTreeSet<_> = words
        .filter(|word| word.starts_with("nodeinfo_") || word.starts_with("process_"))
        .collect();
    assert!(named.len() > 15);
    for name in named {
        let is_exposed =
            |line: &str| line.trim_start_matches("# TYPE ").split([' ', '{']).next() == Some(name);
        assert!(exposed.lines().any(is_exposed), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries() {
    let server = called_server().await;
    run(
        Command::new("promtool").args(["check", "metrics"]),
        &server.admin("/metrics").await.1,
    )
    .await
    .ok();
    let as_rule = |(index, query)| json!({ "record": format!("panel:{index}"), "expr": query });
    let rules: Value = dashboard_queries()
        .into_iter()
        .enumerate()
        .map(as_rule)
        .collect();
    fs::write(
        server.path("panels.json"),
        json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string(),
    )
    .unwrap();
    run(
        Command::new("promtool")
            .args(["check", "rules", RULES])
            .arg(server.path("panels.json")),
        "",
    )
    .await
    .ok();
}
