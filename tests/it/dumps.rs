//! `--from-file`, with dumps in the forms that people have.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};

use crate::support::{
    objects::*,
    process::{Finished, nodeinfo, run},
    server::Server,
};

async fn nodes_of(files: &[&[u8]], flags: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let mut command = nodeinfo();
    command
        .current_dir(&folder)
        .args(["nodes", "--no-headers"])
        .args(flags);
    for (index, contents) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("dump{index}")), contents).unwrap();
        command.arg(format!("--from-file=dump{index}"));
    }
    run(&mut command, "").await
}

fn sample() -> [Value; 2] {
    [
        node("a", Value::Null),
        pod(
            "p",
            "a",
            json!({ "requests": { "cpu": 1.5, "memory": "2Gi" } }),
            Value::Null,
        ),
    ]
}

#[tokio::test]
async fn every_form_of_a_dump_gives_the_same_nodes() {
    let [node, pod] = sample();
    let namesake =
        json!({ "apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": { "name": "a" } });
    let items = json!([pod, { "kind": "Service", "spec": 1 }, node, namesake]);
    let list = json!({ "apiVersion": "v1", "items": items, "kind": "List" });
    let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap();
    let bare = |object: &Value| json!({ "status": object["status"], "spec": object["spec"], "metadata": object["metadata"] });
    let utf16 = |text: String| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let texts = [
        vec![list.to_string()],
        vec![format!("\u{feff}\r\n{list:#}").replace('\n', "\r\n")],
        vec![yaml(&list)],
        vec![
            format!(
                "\u{feff}# saved\n---\n{}---\n{}---\n",
                yaml(&node),
                yaml(&pod)
            )
            .replace('\n', "\r\n"),
        ],
        vec![format!("{node}\n{pod}\n")],
        vec![json!([node, pod]).to_string()],
        vec![json!({ "kind": "NodeList", "items": [node, pod] }).to_string()],
        vec![node.to_string(), yaml(&pod), list.to_string()],
        vec![
            json!({ "kind": "NodeList", "items": [bare(&node)] }).to_string(),
            json!({ "items": [bare(&pod)], "kind": "PodList" }).to_string(),
        ],
        vec![
            merged(bare(&node), json!({ "kind": "Node" })).to_string(),
            pod.to_string(),
        ],
    ];
    let texts = texts.map(|files| {
        files
            .into_iter()
            .map(String::into_bytes)
            .collect::<Vec<_>>()
    });
    for files in texts
        .into_iter()
        .chain([vec![utf16(list.to_string())], vec![utf16(yaml(&list))]])
    {
        let printed = nodes_of(&files.iter().map(Vec::as_slice).collect::<Vec<_>>(), &[])
            .await
            .ok();
        let words: Vec<_> = printed.split_whitespace().collect();
        assert_eq!(
            words,
            ["a", "default", "6.5/8", "30/32Gi", "109/110", "available"],
            "{}",
            files[0].escape_ascii()
        );
    }
}

#[tokio::test]
async fn a_bad_dump_is_refused_with_the_file_the_place_and_the_cause() {
    let [node, pod] = sample().map(|object| object.to_string());
    for (contents, expected) in [
        (
            format!("{node}\n{}", pod.replace("2Gi", "2GB")),
            &["dump0", "\"2GB\" is not a quantity", "line 2"][..],
        ),
        (
            format!("{node}\n{}", &pod[..40]),
            &["dump0", "EOF", "line 2"],
        ),
        (
            "kind: Node\nstatus:\n  capacity: {cpu: lots}\n".into(),
            &["dump0", "\"lots\" is not a quantity", "line 3"],
        ),
        ("kind: Node\nmetadata: [\n".into(), &["dump0", "line 2"]),
        (
            "kind: Node\nmetadata: {name: a}\nspec: {taints: [{effect: No}]}".into(),
            &["dump0", "node \"a\": spec.taints"],
        ),
        ("metadata: {name: a}".into(), &["dump0", "has no `kind`"]),
        (
            "NAME STATUS\na Ready\n".into(),
            &["dump0", "plain text", "kubectl get -o json"],
        ),
        (pod, &["no nodes in dump0"]),
        (String::new(), &["no nodes in dump0"]),
        (
            node.clone(),
            &[
                "no pods in dump0",
                "kubectl get nodes,pods -A",
                "--assume-no-pods",
            ],
        ),
    ] {
        let Finished { code, err, .. } = nodes_of(&[contents.as_bytes()], &[]).await;
        assert!(
            code == 2 && expected.iter().all(|part| err.contains(part)),
            "{contents}: {err}"
        );
    }
    assert!(
        nodes_of(&[node.as_bytes()], &["--assume-no-pods"])
            .await
            .ok()
            .contains("110/110")
    );
}

#[tokio::test]
async fn a_server_whose_source_fails_exits_with_the_cause() {
    let flags =
        "serve --from-file=tests/data/job.yaml --listen=127.0.0.1:0 --admin-listen=127.0.0.1:0";
    let Finished { code, err, .. } = run(nodeinfo().args(flags.split(' ')), "").await;
    assert!(
        code == 2 && err.contains("error: no nodes in tests/data/job.yaml"),
        "{err}"
    );
}

#[tokio::test]
async fn a_dump_is_confirmed_at_its_modification_time_and_never_stale() {
    let dump = tempfile::NamedTempFile::new().unwrap();
    fs::write(&dump, json!(sample()).to_string()).unwrap();
    let long_ago = SystemTime::UNIX_EPOCH + 1_000_000 * crate::support::SECOND;
    dump.as_file().set_modified(long_ago).unwrap();
    let snapshot = Server::start(&format!("--from-file={}", dump.path().display()))
        .await
        .snapshot()
        .await;
    assert_eq!(
        (snapshot.source(), snapshot.stale),
        (nodeinfo::api::Source::File, false)
    );
    assert_eq!(snapshot.confirm_time, Some(long_ago.into()));
}

#[tokio::test]
async fn the_newest_kubelet_chooses_how_a_resize_counts() {
    let swap = |name, spec, status| {
        (
            json!({ "name": name, "resources": cpu(spec) }),
            json!({ "name": name, "resources": cpu(status) }),
        )
    };
    let (containers, statuses): (Vec<_>, Vec<_>) = [swap("a", "1", "3"), swap("b", "3", "1")]
        .into_iter()
        .unzip();
    let changes = json!({ "spec": { "containers": containers }, "status": { "containerStatuses": statuses } });
    for (version, expected) in [("", 6000), ("v1.36.2", 6000), ("v1.37.0-eks-1", 4000)] {
        let kubelet = json!({ "status": { "nodeInfo": { "kubeletVersion": version } } });
        let objects = [
            pod("p", "a", Value::Null, changes.clone()),
            node("a", Value::Null),
            node("b", kubelet),
        ];
        assert_eq!(
            Server::of(&objects, "")
                .await
                .node("a")
                .await
                .requested
                .unwrap()
                .cpu_millis,
            expected,
            "{version}"
        );
    }
}
