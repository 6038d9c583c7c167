//! The rules that look at one node: random sizes, taints, ports and node affinity.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Dice, is_bound, without_nulls};
use crate::support::{
    control_plane::ControlPlane, objects::*, server::Server, size_from_env, until,
};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const TAINTS: [&str; 4] = [
    "team",
    "gpu",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unschedulable",
];

impl Dice {
    fn node(&mut self, name: &str) -> Value {
        let size = json!({
            "cpu": self.pick(&["3900m", "8", "16"]), "memory": self.pick(&["11Gi", "16G", "33554431Ki"]), "ephemeral-storage": "50Gi",
            "pods": self.pick(&["5", "9", "14"]), "x.io/gpu": self.pick(&["0", "4", "8", "8"]), "hugepages-2Mi": "1Gi",
        });
        let labels = json!({ "zone": self.pick(&["a", "a", "b"]), "cores": self.pick(&["4", "16", "many"]) });
        let taint = |dice: &mut Self| json!([{ "key": dice.pick(&TAINTS), "value": dice.pick(&["", "x"]), "effect": dice.pick(&EFFECTS) }]);
        let spec = json!({ "taints": self.maybe(3, taint), "unschedulable": self.maybe(10, |_| true.into()) });
        node(
            name,
            merged(
                offering(size),
                json!({ "metadata": { "labels": labels }, "spec": spec }),
            ),
        )
    }

    fn container(&mut self, name: String, port: usize) -> Value {
        let mut resources = json!({ "requests": {}, "limits": {} });
        let choices: [(&str, u8, &[&str]); 3] = [
            ("cpu", 1, &["0", "100u", "250m", "0.7", "1", "1333m"]),
            ("memory", 2, &["129e6", "1.1Gi", "2G", "700Mi"]),
            ("ephemeral-storage", 6, &["7Gi", "12G"]),
        ];
        for (resource, odds, amounts) in choices {
            resources[self.pick(&["requests", "requests", "limits"])][resource] =
                self.maybe(odds, |dice| dice.pick(amounts).into());
        }
        resources["limits"]["x.io/gpu"] = self.maybe(7, |dice| dice.pick(&["1", "2"]).into());
        resources["limits"]["hugepages-2Mi"] = self.maybe(12, |_| "200Mi".into());
        let port = |dice: &mut Self| {
            let host = dice.maybe(2, |_| port.into());
            json!([{ "containerPort": port, "hostPort": host, "protocol": dice.pick(&["TCP", "UDP"]), "hostIP": dice.pick(&["", "192.0.2.1", "192.0.2.2"]) }])
        };
        json!({ "name": name, "image": "pause", "resources": resources, "ports": self.maybe(6, port) })
    }

    fn spec(&mut self) -> Value {
        let init = |dice: &mut Self, index| {
            merged(
                dice.container(format!("i{index}"), 9000 + index),
                dice.maybe(2, |_| json!({ "restartPolicy": "Always" })),
            )
        };
        json!({
            "containers": self.some(1..3, |dice, index| dice.container(format!("c{index}"), 8000 + index)),
            "initContainers": self.maybe(3, |dice| dice.some(1..4, init)),
            "hostNetwork": self.maybe(8, |_| true.into()),
        })
    }

    fn candidate(&mut self, node: &str) -> Value {
        let toleration = |dice: &mut Self, _| match dice.0.u8(..5) {
            0 => json!({ "operator": "Exists" }),
            1 | 2 => {
                json!({ "key": dice.pick(&TAINTS), "operator": "Exists", "effect": dice.maybe(2, |dice| dice.pick(&EFFECTS).into()) })
            }
            _ => json!({ "key": dice.pick(&TAINTS), "value": dice.pick(&["", "x"]) }),
        };
        let expression = |dice: &mut Self, _| match dice.pick(&[
            "In",
            "NotIn",
            "Exists",
            "DoesNotExist",
            "Gt",
            "Lt",
        ]) {
            operator @ ("In" | "NotIn") => {
                json!({ "key": "zone", "operator": operator, "values": [dice.pick(&["a", "b"]), "c"] })
            }
            operator @ ("Gt" | "Lt") => {
                json!({ "key": "cores", "operator": operator, "values": [dice.pick(&["2", "16", "99"])] })
            }
            operator => json!({ "key": dice.pick(&["zone", "missing"]), "operator": operator }),
        };
        let term = |dice: &mut Self, _| {
            let by_name = |dice: &mut Self| json!([{ "key": "metadata.name", "operator": dice.pick(&["In", "In", "NotIn"]), "values": [node] }]);
            json!({ "matchExpressions": dice.some(0..3, expression), "matchFields": dice.maybe(4, by_name) })
        };
        let affinity = |dice: &mut Self| json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": dice.some(1..4, term) } } });
        let pod_level = |dice: &mut Self| json!({ dice.pick(&["requests", "limits"]): { "cpu": "6500m", "memory": "10Gi" } });
        let placement = json!({
            "tolerations": self.some(0..4, toleration),
            "nodeSelector": self.maybe(5, |_| json!({ "zone": "a" })),
            "affinity": self.maybe(3, affinity),
            "resources": self.maybe(8, pod_level),
        });
        merged(self.spec(), placement)
    }
}

fn pod_with(name: &str, spec: Value) -> Value {
    without_nulls(object("v1", "Pod", name, json!({ "spec": spec })))
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn check_fit_counts_as_many_copies_as_kube_scheduler_binds() {
    let mut plane = ControlPlane::start().await;
    plane.start_scheduler().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    server.until_synced().await;
    let rounds = size_from_env("FIT_ROUNDS", 40);
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    for seed in 0..rounds {
        let mut dice = Dice(Rng::with_seed(seed as u64));
        let name = format!("n{seed}");
        plane
            .create(&merged(
                dice.node(&name),
                labelled(json!({ "round": name })),
            ))
            .await;
        let residents = dice.0.usize(..3);
        for index in 0..residents {
            plane
                .create(&pod_with(
                    &format!("{name}-old{index}"),
                    merged(dice.spec(), json!({ "nodeName": name })),
                ))
                .await;
        }
        // Only a scheduler that has seen the node can bind this pod, and by then it has seen the earlier pods too.
        let here = json!({ "nodeSelector": { "round": name } });
        let marker = json!({ "containers": [{ "name": "c", "image": "pause" }], "tolerations": [{ "operator": "Exists" }] });
        plane
            .create(&pod_with(
                &format!("{name}-marker"),
                merged(marker, here.clone()),
            ))
            .await;
        let pods_on_node =
            async || Some(server.try_node(&name).await.ok()?.requested?.pods as usize);
        until("the node to settle", async || {
            pods_on_node().await == Some(residents + 1)
        })
        .await;

        let spec = merged(dice.candidate(&name), here);
        let ours = server
            .fit(&pod_with("new", spec.clone()), &[])
            .await
            .replicas;
        let mut theirs = 0;
        while is_bound(&plane, &pod_with(&format!("{name}-{theirs}"), spec.clone())).await {
            theirs += 1;
        }
        assert_eq!(ours, theirs, "seed {seed}: {spec}");
        assert_eq!(
            server
                .fit(&pod_with("new", spec.clone()), &[])
                .await
                .unchecked,
            [""; 0]
        );
        plane
            .delete(&format!("/api/v1/namespaces/default/pods/{name}-{theirs}"))
            .await;
        *counts.entry(theirs).or_default() += 1;
    }
    println!("rounds by the number of copies bound: {counts:?}");
    assert!(
        counts.len() >= 4 && counts[&0] < rounds * 2 / 3,
        "the inputs are too alike: {counts:?}"
    );
}
