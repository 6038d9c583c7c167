//! The command line. Its output is held in `snapshots/`; `INSTA_UPDATE=always cargo test` rewrites them.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, Value::Null, json};

use crate::support::{
    objects::*,
    process::{Finished, Process, free_port, nodeinfo, run},
    server::Server,
    until,
};

const DUMP: &str = "--from-file=tests/data/cluster.yaml --tolerate=nvidia.com/gpu";

async fn cli(args: &str, environment: &[(&str, &str)], input: &str) -> Finished {
    run(
        nodeinfo()
            .envs(environment.iter().copied())
            .args(args.split_whitespace()),
        input,
    )
    .await
}

/// What a terminal `columns` wide shows of each command.
async fn transcript(columns: &str, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let Finished { code, out, err } =
            cli(&format!("{command} {DUMP}"), &[("COLUMNS", columns)], "").await;
        text += &format!("$ nodeinfo {command}\n{out}{err}[exit {code}]\n\n");
    }
    text
}

#[tokio::test]
async fn tables_fit_80_and_160_columns() {
    let commands = ["nodes", "node gpu-1", "groups", "pods", "stats"];
    let narrow = transcript("80", &commands).await;
    assert!(
        narrow.lines().all(|line| line.chars().count() <= 80),
        "{narrow}"
    );
    insta::assert_snapshot!("80_columns", narrow);
    insta::assert_snapshot!("160_columns", transcript("160", &commands).await);
}

#[tokio::test]
async fn long_names_are_cut_on_a_narrow_terminal_and_whole_in_a_pipe() {
    let name = "ip-10-120-200-201.ap-southeast-2.compute.internal";
    let server = Server::of(
        &[
            node(name, offering(json!({ "nvidia.com/gpu": 8 }))),
            pod("trainer-0", name, gpus(1), Null),
        ],
        "",
    )
    .await;
    for command in ["nodes", "pods"] {
        let narrow = cli(
            &format!("{command} -s {}", server.address),
            &[("COLUMNS", "80")],
            "",
        )
        .await
        .ok();
        assert!(
            narrow.contains("ip-10-120-200-201.")
                && narrow.lines().all(|line| line.chars().count() <= 80),
            "{narrow}"
        );
        assert!(server.cli(command).await.ok().contains(name));
    }
}

#[tokio::test]
async fn flags_follow_kubectls_habits_and_a_pipe_gets_no_bars() {
    let commands = [
        "nodes -o wide",
        "nodes -l topology.kubernetes.io/zone=eu-west-1b --no-headers",
        "nodes --sort-by=free.cpu --reverse --available",
        "nodes --sort-by=.metadata.name -g none",
        "nodes -l a=b=c",
        "node cpu-2",
        "node cpu-3",
        "nodes cpu-1 cpu-3",
        "pods --node cpu-3",
        "nodes --sort-by=cpu",
        "groups --members",
        "pods -n ml -o wide",
    ];
    insta::assert_snapshot!("pipe", transcript("", &commands).await);
}

#[tokio::test]
async fn fit_tells_fits_from_full_from_never() {
    let commands = [
        "fit --cpu 2 --memory 8Gi --replicas 3 --by topology.kubernetes.io/zone",
        "fit -f tests/data/job.yaml",
        "fit --resource nvidia.com/gpu=1 --toleration nvidia.com/gpu=a100:NoSchedule --replicas 9",
        "fit --resource nvidia.com/gpu=1",
        "fit --memory 512m",
        "fit --cpu two",
        "fit -f missing.yaml",
    ];
    insta::assert_snapshot!("fit", transcript("80", &commands).await);
    let job = fs::read_to_string("tests/data/job.yaml").unwrap();
    let plain = cli(&format!("fit -f - {DUMP}"), &[], &job).await;
    let saved = cli(
        &format!("fit -f - {DUMP}"),
        &[],
        &format!("\u{feff}# a job\n---\n{job}").replace('\n', "\r\n"),
    )
    .await;
    assert_eq!((saved.code, saved.out), (1, plain.out));
}

#[tokio::test]
async fn json_and_yaml_follow_the_proto_mapping() {
    let json: Value = serde_json::from_str(
        &cli(&format!("nodes gpu-1 -o json {DUMP}"), &[], "")
            .await
            .ok(),
    )
    .unwrap();
    let node = &json["nodes"][0];
    assert_eq!(
        (&node["free"]["cpuMillis"], &node["status"]),
        (&json!("48000"), &json!("NODE_STATUS_RUNNING"))
    );
    assert_eq!(
        (&json["totalSize"], &json["snapshot"]["source"]),
        (&json!(1), &json!("SOURCE_FILE"))
    );
    let yaml: Value = serde_saphyr::from_str(
        &cli(&format!("nodes gpu-1 -o yaml {DUMP}"), &[], "")
            .await
            .ok(),
    )
    .unwrap();
    assert_eq!(yaml["nodes"], json["nodes"]);
}

#[tokio::test]
async fn control_characters_from_the_cluster_never_reach_the_terminal() {
    let acts = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    for evil in [
        "a\x1b[2J\r\nb",
        "a\u{9b}b",
        "a\u{202e}b",
        "a\x7fb",
        "a\n\tb\n",
    ] {
        let details = json!({ "metadata": { "annotations": { evil: evil } }, "status": { "nodeInfo": { "osImage": evil } } });
        let objects = [
            node("n", merged(details, tainted(&[(evil, evil, "NoSchedule")]))),
            pod(evil, evil, Null, Null),
        ];
        let server = Server::of(&objects, "").await;
        for command in [
            "nodes -o wide",
            "node n -o wide",
            "groups --members",
            "pods",
            "fit --cpu 1",
        ] {
            let out = server.cli(command).await.out;
            assert!(
                out.contains("a\\") && !out.contains(acts),
                "{command}: {out:?}"
            );
        }
        for format in ["json", "yaml"] {
            let out = server.cli(&format!("node n -o {format}")).await.ok();
            assert!(!out.contains(acts), "{out:?}");
            assert_eq!(
                serde_saphyr::from_str::<Value>(&out).unwrap()["node"]["annotations"],
                json!({ evil: evil }),
                "{out}"
            );
        }
    }
}

#[tokio::test]
async fn stats_totals_several_servers_and_names_one_that_fails() {
    let east = Server::start(&format!("{DUMP} --cluster-name=east")).await;
    let west = Server::start("--demo --demo-rate=0 --cluster-name=west").await;
    let dead = format!("127.0.0.1:{}", free_port());
    let Finished { code, out, err } = east
        .cli(&format!("stats -s {} -s {dead}", west.address))
        .await;
    let rows: Vec<_> = out
        .lines()
        .skip(1)
        .take(4)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "west 50 49 49 48 3",
            &format!("{dead} failed failed failed failed failed"),
            "east 3 2 2 2 1",
            "TOTAL (2 of 3) 53 51 51 50 4"
        ]
    );
    assert!(
        code == 2
            && err.contains(&format!("cannot connect to http://{dead}"))
            && err.contains("serves the demo"),
        "{err}"
    );
    let namesake = Server::start(&format!("{DUMP} --cluster-name=east")).await;
    let out = east
        .cli(&format!("stats -s {}", namesake.address))
        .await
        .ok();
    assert!(
        out.contains(&east.address) && out.contains(&namesake.address),
        "{out}"
    );
}

#[tokio::test]
async fn a_mistake_is_one_line_that_names_its_cause() {
    let dead = format!("nodes -s 127.0.0.1:{}", free_port());
    for (args, expected) in [
        (&*dead, "cannot connect to http://127.0.0.1:"),
        (
            "nodes -s nodeinfo.invalid:1 --token=t",
            "the token would be sent in plaintext",
        ),
        ("nodes --tolerate=a", "--tolerate is the server's to set"),
        (
            "nodes --demo --from-file=x",
            "--from-file and --demo name different sources",
        ),
        ("serve", "read a dump with --from-file, or try --demo"),
        (
            "serve --from-file=missing.json --listen=127.0.0.1:0 --admin-listen=127.0.0.1:0",
            "cannot read missing.json",
        ),
        ("serve --demo --listen=0.0.0.0:0", "is not loopback"),
        (
            "serve --demo --listen=0.0.0.0:0 --auth=token",
            "is not loopback",
        ),
        (
            "serve --demo --listen=0.0.0.0:0 --tls-cert=a --tls-key=b",
            "is not loopback",
        ),
        (
            "serve --demo --auth=mtls --tls-client-ca=a",
            "--auth mtls needs --tls-cert",
        ),
        ("serve --demo --auth=token", "--auth token needs a cluster"),
        (
            "serve --demo --allow-writes",
            "--allow-writes needs a cluster",
        ),
        ("delete-node a", "pass --yes"),
        ("top --demo", "top needs a terminal"),
    ] {
        let Finished { code, out, err } = cli(args, &[], "").await;
        assert!(
            code == 2 && out.is_empty() && err.lines().count() == 1 && err.contains(expected),
            "{args}: {err}"
        );
    }
}

#[tokio::test]
async fn flags_win_over_the_environment_and_that_over_the_configuration_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = async |config: &str, args: &str, environment: &[(&str, &str)]| {
        fs::write(&file, config).unwrap();
        cli(
            &format!(
                "groups --no-headers --config={} {args}",
                file.path().display()
            ),
            environment,
            "",
        )
        .await
    };
    let ids = |out: String| {
        out.lines()
            .map(|row| row.split(' ').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let config = "\u{feff}# settings\r\n---\r\ndemo: true\r\ndemo_nodes: 3\r\npool: file  # a name\r\nlisten: 127.0.0.1:1\r\n\
                  tolerate: [nvidia.com/gpu, other]\r\ngroup-label:\r\n";
    assert_eq!(ids(with(config, "", &[]).await.ok()), "file nvidia.com/gpu");
    assert_eq!(
        ids(with(config, "", &[("NODEINFO_POOL", "env")]).await.ok()),
        "env nvidia.com/gpu"
    );
    assert_eq!(
        ids(with(
            config,
            "--pool=flag --tolerate=a,example.com/spot",
            &[("NODEINFO_POOL", "env")]
        )
        .await
        .ok()),
        "example.com/spot flag"
    );
    assert!(
        with(config, "--from-file=tests/data/cluster.yaml", &[])
            .await
            .ok()
            .contains(" 1/2 ")
    );
    assert_eq!(
        ids(with("# nothing yet\n", "--demo --demo-nodes=1", &[])
            .await
            .ok()),
        "default"
    );
    for (config, expected) in [
        (
            "tolerat: a",
            "unknown key \"tolerat\"; did you mean tolerate?",
        ),
        ("pool: [a, b]", "pool takes a single value"),
        (
            "max-staleness: soon",
            "invalid value 'soon' for '--max-staleness",
        ),
        ("pool: a\npool: b", "line 2"),
    ] {
        let Finished { code, err, .. } = with(config, "--demo", &[]).await;
        assert!(
            code == 2 && err.contains(expected) && err.contains(file.path().to_str().unwrap()),
            "{err}"
        );
    }
}

#[tokio::test]
async fn watch_prints_a_line_for_each_change_and_flags_a_lost_server() {
    let server = Server::start("--demo --demo-rate=500").await;
    let folder = tempfile::tempdir().unwrap();
    let watch = Process::spawn(
        nodeinfo().args(["watch", "-s", &server.address]),
        folder.path().join("out"),
    );
    for expected in [
        "  example.com/spot  ",
        " to example.com/reserved  available\n",
        "  in default  taint:example.com/maintenance\n",
    ] {
        until(expected, async || watch.log().contains(expected)).await;
    }
    drop(server);
    until("the warning", async || {
        watch.log().contains("warning: stale: ")
    })
    .await;
}

#[tokio::test]
async fn watch_as_json_is_whole_batches_and_says_when_they_are_stale() {
    for (subject, items, count) in [("nodes", "upserted", 3), ("groups", "changes", 2)] {
        let server = Server::start(DUMP).await;
        let log = tempfile::NamedTempFile::new().unwrap();
        let args = ["watch", subject, "-o", "json", "-s", &server.address];
        let watch = Process::spawn(nodeinfo().args(args), log.path().into());
        let batches = || {
            watch
                .log()
                .lines()
                .flat_map(serde_json::from_str)
                .collect::<Vec<Value>>()
        };
        until("the first batch", async || batches().len() == 1).await;
        drop(server);
        until("the second", async || batches().len() == 2).await;
        let shape = |batch: &Value| {
            json!([
                batch["reset"],
                batch["complete"],
                batch[items].as_array().map(Vec::len),
                batch["snapshot"]["stale"]
            ])
        };
        assert_eq!(
            batches().iter().map(shape).collect::<Vec<_>>(),
            [
                json!([true, true, count, null]),
                json!([null, true, null, true])
            ]
        );
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    for args in ["pods --demo --demo-nodes=200", "watch nodes --demo -o json"] {
        let mut child = nodeinfo()
            .args(args.split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let ended = child.wait_with_output().unwrap();
        assert_eq!(
            (ended.status.code(), &*ended.stderr),
            (Some(0), &b""[..]),
            "{args}"
        );
    }
}

#[tokio::test]
async fn completions_cover_the_commands() {
    assert!(
        cli("completions bash", &[], "")
            .await
            .ok()
            .contains("delete-node")
    );
}
