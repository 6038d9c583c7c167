//! Clusters of 3 to 12 nodes, each with a candidate that mixes the rules between nodes, volumes and admission.

use fastrand::Rng;
use serde_json::{Value, Value::Null, json};

use super::{Dice, without_nulls};
use crate::support::objects::*;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const RACK: &str = "rack";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 3] = ["web", "web", "db"];

pub struct RandomCluster {
    /// The candidate's.
    pub namespace: String,
    /// In the order in which they are to be created.
    pub objects: Vec<Value>,
    /// Pods that can never be bound, each with the node that it is nominated to.
    pub nominees: Vec<(Value, String)>,
    /// These apply to the candidate alone, and so come last.
    pub policies: Vec<Value>,
    pub candidate: Value,
}

/// The objects that all rounds share. No class preempts, since no kubelet is there to end a victim.
pub fn classes() -> Vec<Value> {
    let priority = |name, value| {
        merged(
            priority_class(name, value),
            json!({ "preemptionPolicy": "Never" }),
        )
    };
    let storage = |name, more| {
        let fields = json!({ "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer" });
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            merged(fields, more),
        )
    };
    let scheduling = json!({ "nodeSelector": { "disk": "ssd" }, "tolerations": [{ "key": "special", "operator": "Exists" }] });
    let runtime = json!({ "handler": "kata", "overhead": { "podFixed": { "cpu": "250m" } }, "scheduling": scheduling });
    vec![
        priority("low", -10),
        priority("high", 10),
        merged(priority("usual", 0), json!({ "globalDefault": true })),
        storage("anywhere", Null),
        storage(
            "two-zones",
            json!({ "allowedTopologies": [{ "matchLabelExpressions": [{ "key": ZONE, "values": ["a", "b"] }] }] }),
        ),
        object("node.k8s.io/v1", "RuntimeClass", "kata", runtime),
    ]
}

/// Changes for a volume.
pub fn only_in(zones: &[&str]) -> Value {
    let term = json!({ "matchExpressions": [{ "key": ZONE, "operator": "In", "values": zones }] });
    json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } })
}

fn waiting_claim_spec(class: &str) -> Value {
    json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": { "requests": { "storage": "1Gi" } } })
}

impl RandomCluster {
    /// All names begin with `prefix`, and nothing else depends on it.
    pub fn new(seed: u64, prefix: &str) -> Self {
        let mut builder = Builder {
            dice: Dice(Rng::with_seed(seed)),
            own: format!("{prefix}-own"),
            other: format!("{prefix}-other"),
            objects: Vec::new(),
            claims_in_use: Vec::new(),
        };
        builder.add_namespaces();
        let nodes: Vec<_> = (0..builder.dice.0.u8(3..=11))
            .map(|index| format!("{prefix}-n{index}"))
            .collect();
        nodes.iter().for_each(|name| builder.add_node(name));
        for index in 0..builder.dice.0.usize(..=nodes.len()) {
            builder.add_resident(index, &nodes);
        }
        let nominees = (0..builder.dice.pick(&[0, 0, 1, 2]))
            .map(|index| builder.nominee(index, &nodes))
            .collect();
        let candidate = builder.candidate();
        Self {
            nominees,
            candidate,
            policies: builder.policies(),
            namespace: builder.own,
            objects: builder.objects.into_iter().map(without_nulls).collect(),
        }
    }
}

struct Builder {
    dice: Dice,
    own: String,
    other: String,
    objects: Vec<Value>,
    /// Those in the candidate's namespace.
    claims_in_use: Vec<String>,
}

impl Builder {
    fn one_in(&mut self, odds: u8) -> bool {
        self.dice.0.u8(..odds) == 0
    }

    fn maybe(&mut self, odds: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.one_in(odds) { make(self) } else { Null }
    }

    fn add_namespaces(&mut self) {
        for (name, team) in [(&self.own, "ours"), (&self.other, "theirs")] {
            self.objects.push(object(
                "v1",
                "Namespace",
                name,
                labelled(json!({ "team": team })),
            ));
        }
    }

    fn add_node(&mut self, name: &str) {
        let has_zone = !self.one_in(9);
        let dice = &mut self.dice;
        let zone = has_zone.then(|| dice.pick(&ZONES));
        let labels = json!({ HOSTNAME: name, ZONE: zone, RACK: dice.pick(&["1", "2", "3", ""]), "disk": dice.pick(&["ssd", "ssd", "hdd"]) });
        let size = offering(
            json!({ "cpu": dice.pick(&["1", "2", "3", "4"]), "pods": dice.pick(&["3", "5"]) }),
        );
        let taints = dice.maybe(6, |_| tainted(&[("special", "", "NoSchedule")]));
        let cordon = dice.maybe(15, |_| json!({ "spec": { "unschedulable": true } }));
        let limit = dice.maybe(2, |dice| json!({ "count": dice.0.u8(1..3) }));
        let driver = json!({ "name": DRIVER, "nodeID": name, "topologyKeys": zone.map(|_| [ZONE]), "allocatable": limit });
        self.objects.extend([
            object(
                "storage.k8s.io/v1",
                "CSINode",
                name,
                json!({ "spec": { "drivers": [driver] } }),
            ),
            node(
                name,
                [size, taints, cordon]
                    .into_iter()
                    .fold(labelled(labels), merged),
            ),
        ]);
    }

    fn selector(&mut self) -> Value {
        match self.dice.0.u8(..12) {
            0 => json!({}),
            1 => Null,
            2 => {
                json!({ "matchExpressions": [{ "key": "app", "operator": "NotIn", "values": ["db"] }] })
            }
            3 => json!({ "matchExpressions": [{ "key": "version", "operator": "Exists" }] }),
            _ => json!({ "matchLabels": { "app": self.dice.pick(&APPS) } }),
        }
    }

    fn term(&mut self, keys: &[&str]) -> Value {
        let selector = self.selector();
        let scope = match self.dice.0.u8(..8) {
            0 => json!({ "namespaces": [self.other] }),
            1 => json!({ "namespaceSelector": {} }),
            2 => {
                json!({ "namespaces": [self.own], "namespaceSelector": { "matchLabels": { "team": "theirs" } } })
            }
            _ => Null,
        };
        let merges = self.one_in(4) && selector.get("matchLabels").is_some();
        let merged_key = self.dice.pick(&["matchLabelKeys", "mismatchLabelKeys"]);
        let term = json!({ "labelSelector": selector, "topologyKey": self.dice.pick(keys), merged_key: merges.then_some(["version"]) });
        merged(term, scope)
    }

    fn terms(&mut self, keys: &[&str]) -> Value {
        let terms = [self.term(keys), self.maybe(3, |this| this.term(keys))];
        json!({ REQUIRED: terms })
    }

    fn constraint(&mut self, key: &str) -> Value {
        let selector = self.selector();
        let merges = self.one_in(4) && selector.get("matchLabels").is_some();
        let dice = &mut self.dice;
        json!({
            "topologyKey": key, "maxSkew": dice.pick(&[1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector,
            "minDomains": dice.maybe(4, |dice| dice.0.u8(2..5).into()), "matchLabelKeys": merges.then_some(["version"]),
            "nodeAffinityPolicy": dice.pick(&["Honor", "Ignore"]), "nodeTaintsPolicy": dice.pick(&["Honor", "Ignore"]),
        })
    }

    fn pod(&mut self, name: &str, resources: Value, spec: Value) -> Value {
        let labels = json!({ "app": self.dice.pick(&APPS), "version": self.dice.pick(&[Some("1"), Some("2"), None]) });
        let containers =
            json!({ "containers": [{ "name": "c", "image": "pause", "resources": resources }] });
        let fields = merged(
            labelled(labels),
            json!({ "spec": merged(containers, spec) }),
        );
        without_nulls(object("v1", "Pod", name, fields))
    }

    fn add_resident(&mut self, index: usize, nodes: &[String]) {
        let is_ours = !self.one_in(3);
        let name = format!("old{index}");
        let full_name = format!("{}/{name}", if is_ours { &self.own } else { &self.other });
        let volumes = self.maybe(3, |this| {
            let mode = this
                .dice
                .pick(&["ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod"]);
            this.objects.extend(bound_volume(&full_name, mode, Null));
            this.claims_in_use.extend(is_ours.then(|| name.clone()));
            json!([mounting(&name)])
        });
        let spec = json!({
            "nodeName": self.dice.0.choice(nodes), "volumes": volumes,
            "affinity": { "podAntiAffinity": self.maybe(7, |this| this.terms(&[HOSTNAME, HOSTNAME, ZONE, RACK])) },
        });
        let resources = cpu(self.dice.pick(&["0", "500m", "1"]));
        let pod = self.pod(&full_name, resources, spec);
        let ending = match self.dice.0.u8(..10) {
            0 => json!({ "status": { "phase": "Succeeded" } }),
            1 | 2 => json!({ "metadata": { "deletionTimestamp": "2027-01-01T00:00:00Z" } }),
            _ => Null,
        };
        self.objects.push(merged(pod, ending));
    }

    fn nominee(&mut self, index: usize, nodes: &[String]) -> (Value, String) {
        let spec = json!({
            "nodeSelector": { "disk": "none" }, "priorityClassName": self.dice.pick(&["low", "usual", "high"]),
            "affinity": { "podAntiAffinity": self.maybe(3, |this| this.terms(&[HOSTNAME, ZONE])) },
        });
        let pod = self.pod(&format!("{}/nominee{index}", self.own), cpu("1"), spec);
        (pod, self.dice.0.choice(nodes).unwrap().clone())
    }

    fn volume(&mut self) -> Value {
        let claim = format!("{}/data", self.own);
        let zones = [self.dice.pick(&ZONES), self.dice.pick(&ZONES)];
        let class = self.dice.pick(&["anywhere", "two-zones"]);
        match self.dice.0.u8(..7) {
            0 => self
                .objects
                .extend(bound_volume(&claim, "ReadWriteMany", only_in(&zones))),
            1 => self.objects.extend(bound_volume(
                &claim,
                "ReadWriteMany",
                labelled(json!({ ZONE: zones.join("__") })),
            )),
            2 => self
                .objects
                .extend(bound_volume(&claim, "ReadWriteOncePod", Null)),
            3 => self.objects.push(object(
                "v1",
                "PersistentVolumeClaim",
                &claim,
                json!({ "spec": waiting_claim_spec(class) }),
            )),
            4 => {
                return self
                    .claims_in_use
                    .first()
                    .map_or(Null, |name| mounting(name));
            }
            _ => {
                return json!({ "name": "scratch", "ephemeral": { "volumeClaimTemplate": { "spec": waiting_claim_spec(class) } } });
            }
        }
        mounting("data")
    }

    fn candidate(&mut self) -> Value {
        let first_key = self.dice.pick(&[ZONE, ZONE, HOSTNAME]);
        let spread = self.maybe(2, |this| {
            json!([
                this.constraint(first_key),
                this.maybe(3, |this| this.constraint(RACK))
            ])
        });
        let spec = json!({
            "topologySpreadConstraints": spread,
            "affinity": {
                "podAffinity": self.maybe(4, |this| this.terms(&[ZONE, ZONE, RACK, HOSTNAME])),
                "podAntiAffinity": self.maybe(3, |this| this.terms(&[HOSTNAME, HOSTNAME, ZONE, RACK])),
            },
            "volumes": [self.maybe(3, Self::volume)],
            "nodeSelector": self.maybe(6, |_| json!({ "disk": "ssd" })),
            "tolerations": self.maybe(3, |_| json!([{ "key": "special", "operator": "Exists" }])),
            "runtimeClassName": self.maybe(8, |_| "kata".into()),
            "priorityClassName": self.dice.pick(&[None, Some("low"), Some("high")]),
        });
        let resources = self
            .dice
            .pick(&[Some("1"), Some("1"), Some("700m"), None])
            .map_or(Null, cpu);
        self.pod(&format!("{}/new", self.own), resources, spec)
    }

    fn policies(&mut self) -> Vec<Value> {
        let name = format!("{}/policy", self.own);
        let range = self.dice.maybe(5, |dice| {
            let limit = json!({ "type": "Container", "defaultRequest": { "cpu": "600m" }, "default": { "cpu": dice.pick(&["800m", "1", "2"]) } });
            object("v1", "LimitRange", &name, json!({ "spec": { "limits": [limit] } }))
        });
        let quota = self.dice.maybe(5, |dice| {
            let line = dice.pick(&["pods", "cpu", "requests.cpu", "limits.cpu"]);
            let hard = json!({ line: dice.0.u8(2..9).to_string() });
            let scope = json!({ "matchExpressions": [{ "scopeName": "PriorityClass", "operator": "NotIn", "values": ["high"] }] });
            let spec = json!({ "hard": hard, "scopeSelector": dice.maybe(3, |_| scope) });
            object("v1", "ResourceQuota", &name, json!({ "spec": spec, "status": { "hard": hard, "used": { line: "1" } } }))
        });
        [range, quota]
            .into_iter()
            .filter(|policy| !policy.is_null())
            .map(without_nulls)
            .collect()
    }
}
