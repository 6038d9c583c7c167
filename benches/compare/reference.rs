//! The reference cluster: nodes of about 10 KB and pods of about 6 KB as JSON, like those of a managed cloud cluster.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    Plan,
    rich::{self, Place},
    support::{
        etcd::{Etcd, Put},
        objects::merged,
    },
};

pub const TOLERATED: &str = "example.com/highmem,nvidia.com/gpu,example.com/spot";
const TIME: &str = "2026-11-02T08:15:00Z";
const NAMESPACES: u32 = 50;

/// An instance type with its cores, GiB, GPUs and taint.
type Machine = (&'static str, u64, u64, u32, Option<&'static str>);

fn machine(index: u32) -> Machine {
    match index % 10 {
        5 => ("c6i.16xlarge", 64, 128, 0, None),
        6 => ("r6i.16xlarge", 64, 512, 0, Some("example.com/highmem")),
        7 => ("g5.12xlarge", 48, 192, 4, Some("nvidia.com/gpu")),
        8 => ("p4d.24xlarge", 96, 1152, 8, Some("nvidia.com/gpu")),
        9 => ("m6a.12xlarge", 48, 192, 0, Some("example.com/spot")),
        _ => ("m6i.8xlarge", 32, 128, 0, None),
    }
}

pub fn node_name(index: u32) -> String {
    let [_, a, b, c] = index.to_be_bytes();
    format!("ip-10-{a}-{b}-{c}.eu-west-1.compute.internal")
}

/// What the generator put in, counted without any of nodeinfo's code.
#[derive(Debug, Default, PartialEq)]
pub struct Truth {
    pub available_nodes: i32,
    pub running_pods: i64,
    pub requested_millicores: i64,
}

struct Generator {
    rng: Rng,
    nodes: u32,
    truth: Truth,
}

/// Writes the cluster straight into etcd, which is many times faster than the API. The API server must be down.
pub async fn load(etcd_url: &str, nodes: u32) -> Truth {
    let mut etcd = Etcd::new(etcd_url);
    let mut generator = Generator {
        rng: Rng::with_seed(1),
        nodes,
        truth: Truth::default(),
    };
    let namespaces = (0..NAMESPACES).flat_map(|index| rich::namespace(&format!("team-{index}")));
    let nodes_and_pods =
        (0..nodes + nodes * Plan::PODS_PER_NODE).flat_map(|index| generator.objects(index));
    let objects = namespaces.chain(rich::classes()).chain(nodes_and_pods);
    let mut puts = objects.map(|object| Put::of(&object)).peekable();
    while puts.peek().is_some() {
        etcd.put(puts.by_ref().take(100)).await;
    }
    generator.truth
}

impl Generator {
    /// A node, or after the last of those a pod, with what belongs to it.
    fn objects(&mut self, index: u32) -> Vec<Value> {
        let Some(index) = index.checked_sub(self.nodes) else {
            return rich::node(self.node(index));
        };
        let place = Place {
            job: index / 20,
            index_in_job: index % 20,
            index_on_node: index / self.nodes,
            gpus_on_node: machine(index % self.nodes).3,
        };
        rich::pod(self.pod(index), &place)
    }

    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.rng.digit(16)).collect()
    }

    fn object(&mut self, kind: &str, metadata: Value, spec: Value, status: Value) -> Value {
        let manager = |name, subresource, owned: Value| {
            json!({ "manager": name, "subresource": subresource, "operation": "Update", "apiVersion": "v1", "time": TIME,
                "fieldsType": "FieldsV1", "fieldsV1": field_set(&owned) })
        };
        let managers = [
            manager(
                "controller",
                "",
                json!({ "metadata": metadata, "spec": spec }),
            ),
            manager("kubelet", "status", json!({ "status": status })),
        ];
        let uid = [8, 4, 4, 4, 12].map(|digits| self.hex(digits)).join("-");
        let metadata = merged(
            metadata,
            json!({ "uid": uid, "creationTimestamp": TIME, "managedFields": managers }),
        );
        json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec, "status": status })
    }

    fn node(&mut self, index: u32) -> Value {
        let name = node_name(index);
        let (.., taint) = machine(index);
        let zone = format!("eu-west-1{}", self.rng.char('a'..='c'));
        let instance = format!("i-{}", self.hex(17));
        let ready = self.rng.u8(..100) >= 1;
        let cordoned = self.rng.u8(..100) < 2;
        self.truth.available_nodes += i32::from(ready && !cordoned);
        let not_ready = ["NoSchedule", "NoExecute"]
            .map(|effect| (!ready).then_some(("node.kubernetes.io/not-ready", effect)));
        let taints = [
            taint,
            cordoned.then_some("node.kubernetes.io/unschedulable"),
        ]
        .map(|key| key.zip(Some("NoSchedule")));
        let taints: Value = taints
            .into_iter()
            .chain(not_ready)
            .flatten()
            .map(|(key, effect)| json!({ "key": key, "effect": effect }))
            .collect();
        let annotations = json!({
            "node.alpha.kubernetes.io/ttl": "300",
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            "csi.volume.kubernetes.io/nodeid": json!({ "ebs.csi.aws.com": instance }).to_string(),
        });
        let metadata = json!({ "name": name, "labels": node_labels(index, &zone), "annotations": annotations });
        let spec = json!({ "providerID": format!("aws:///{zone}/{instance}"), "unschedulable": cordoned, "taints": taints });
        let status = self.node_status(index, ready);
        self.object("Node", metadata, spec, status)
    }

    fn node_status(&mut self, index: u32, ready: bool) -> Value {
        let (_, cores, gib, gpus, _) = machine(index);
        let name = node_name(index);
        let size = |cpu: String, kib: u64, disk| {
            let common = json!({ "cpu": cpu, "memory": format!("{kib}Ki"), "ephemeral-storage": disk, "pods": "110", "hugepages-1Gi": "0", "hugepages-2Mi": "0" });
            merged(
                common,
                if gpus > 0 {
                    json!({ "nvidia.com/gpu": gpus.to_string() })
                } else {
                    Value::Null
                },
            )
        };
        let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
            let status = if kind == "Ready" && ready { "True" } else { "False" };
            json!({ "type": kind, "status": status, "lastHeartbeatTime": TIME, "lastTransitionTime": TIME,
                "reason": format!("Kubelet{kind}"), "message": format!("kubelet reports {kind} is {status}") })
        });
        let image = |app| {
            let repository = format!("registry.example.com/team/app-{app}");
            json!({ "names": [format!("{repository}@sha256:{}", self.hex(64)), format!("{repository}:v1.{app}")], "sizeBytes": self.rng.u32(..1_000_000_000) })
        };
        let images: Value = (0..25).map(image).collect();
        let ip = std::net::Ipv4Addr::from_bits((10 << 24) + index).to_string();
        let addresses = [
            ("InternalIP", &ip),
            ("InternalDNS", &name),
            ("Hostname", &name),
        ]
        .map(|(kind, address)| json!({ "type": kind, "address": address }));
        json!({
            "capacity": size(cores.to_string(), gib * 1_015_808, "209702892Ki"),
            "allocatable": size(format!("{}m", cores * 1000 - 150), gib * 1_015_808 - 3_068_928, "192188443124"),
            "conditions": conditions, "addresses": addresses, "images": images,
            "daemonEndpoints": { "kubeletEndpoint": { "Port": 10250 } },
            "nodeInfo": { "machineID": self.hex(32), "systemUUID": self.hex(32), "bootID": self.hex(32), "kernelVersion": "6.12.40",
                "osImage": "Amazon Linux 2023", "kubeletVersion": "v1.34.1", "containerRuntimeVersion": "containerd://2.1.4",
                "kubeProxyVersion": "", "operatingSystem": "linux", "architecture": "amd64" },
        })
    }

    /// A container, and the millicores that it requests.
    fn container(&mut self, name: &str, volume: &str) -> (Value, i64) {
        let memory = self
            .rng
            .choice(["128Mi", "256Mi", "500M", "1Gi", "1536Mi", "2Gi", "4Gi"]);
        let millicores = self.rng.choice([50, 100, 250, 500, 1000]).unwrap();
        let environment: Value = (0..self.rng.u8(2..8))
            .map(|at| json!({ "name": format!("SETTING_{at}"), "value": self.hex(12) }))
            .collect();
        let container = json!({
            "name": name, "image": format!("registry.example.com/team/app-{}:v1.{}", self.rng.u8(..200), self.rng.u8(..9)),
            "args": [format!("--shard={}", self.rng.u32(..1_000_000)), "--log-format=json"], "env": environment,
            "resources": { "requests": { "cpu": format!("{millicores}m"), "memory": memory }, "limits": { "cpu": self.rng.choice(["1", "2"]), "memory": memory } },
            "volumeMounts": [{ "name": volume, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount" }],
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File", "imagePullPolicy": "IfNotPresent",
        });
        (container, millicores)
    }

    fn pod(&mut self, index: u32) -> Value {
        let host = index % self.nodes;
        let job = index / 20;
        let volume = format!("kube-api-access-{}", self.hex(5));
        let names = if self.rng.u8(..4) == 0 {
            &["main", "logs"][..]
        } else {
            &["main"]
        };
        let (mut containers, sizes): (Vec<_>, Vec<_>) = names
            .iter()
            .map(|name| self.container(name, &volume))
            .unzip();
        if index / self.nodes < machine(host).3 && self.rng.u8(..10) < 6 {
            ["requests", "limits"]
                .iter()
                .for_each(|side| containers[0]["resources"][side]["nvidia.com/gpu"] = "1".into());
        }
        let tolerations = ["not-ready", "unreachable"].map(|state| {
            json!({ "key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300 })
        });
        let sources = json!([
            { "serviceAccountToken": { "expirationSeconds": 3607, "path": "token" } },
            { "configMap": { "name": "kube-root-ca.crt", "items": [{ "key": "ca.crt", "path": "ca.crt" }] } },
        ]);
        let mut spec = json!({
            "nodeName": node_name(host), "containers": containers, "restartPolicy": "Never", "dnsPolicy": "ClusterFirst",
            "terminationGracePeriodSeconds": 30, "serviceAccountName": "default", "securityContext": {},
            "schedulerName": "default-scheduler", "priority": self.rng.choice([0, 0, 1000, 2000]), "enableServiceLinks": true,
            "tolerations": tolerations, "volumes": [{ "name": volume, "projected": { "defaultMode": 420, "sources": sources } }],
        });
        let mut millicores: i64 = sizes.iter().sum();
        if self.rng.u8(..100) < 15 {
            let (init, size) = self.container("setup", &volume);
            let is_sidecar = self.rng.bool();
            spec["initContainers"] = json!([merged(
                init,
                if is_sidecar {
                    json!({ "restartPolicy": "Always" })
                } else {
                    Value::Null
                }
            )]);
            millicores = if is_sidecar {
                millicores + size
            } else {
                millicores.max(size)
            };
        }
        let running = self.rng.u8(..100) >= 3;
        self.truth.running_pods += i64::from(running);
        self.truth.requested_millicores += if running { millicores } else { 0 };
        let labels = json!({ "batch.kubernetes.io/job-name": format!("job-{job}"), "app.kubernetes.io/name": "worker", "queue": format!("q{}", job % 12) });
        let metadata = json!({ "name": format!("job-{job}-{}-{}", index % 20, self.hex(5)), "namespace": format!("team-{}", job % NAMESPACES),
            "labels": labels, "annotations": { "example.com/submitted-as": self.hex(32) } });
        let status = self.pod_status(index, running, &containers);
        self.object("Pod", metadata, spec, status)
    }

    fn pod_status(&mut self, index: u32, running: bool, containers: &[Value]) -> Value {
        let ip = std::net::Ipv4Addr::from_bits(0x6440_0000 + index).to_string();
        let conditions = [
            "PodReadyToStartContainers",
            "Initialized",
            "Ready",
            "ContainersReady",
            "PodScheduled",
        ]
        .map(|kind| json!({ "type": kind, "status": "True", "lastTransitionTime": TIME }));
        let status = |container: &Value| {
            let (repository, _tag) = container["image"]
                .as_str()
                .unwrap()
                .split_once(':')
                .unwrap();
            json!({ "name": container["name"], "state": { "running": { "startedAt": TIME } }, "ready": true, "restartCount": 0, "started": true,
                "image": container["image"], "imageID": format!("{repository}@sha256:{}", self.hex(64)), "containerID": format!("containerd://{}", self.hex(64)),
                "resources": container["resources"], "allocatedResources": container["resources"]["requests"] })
        };
        json!({ "phase": if running { "Running" } else { "Succeeded" }, "qosClass": "Burstable", "startTime": TIME, "podIP": ip,
            "podIPs": [{ "ip": ip }], "conditions": conditions, "containerStatuses": containers.iter().map(status).collect::<Value>() })
    }
}

fn node_labels(index: u32, zone: &str) -> Value {
    let (instance_type, cores, gib, _, taint) = machine(index);
    let (family, size) = instance_type.split_once('.').unwrap();
    json!({
        "kubernetes.io/hostname": node_name(index), "node-role.kubernetes.io/worker": "",
        "kubernetes.io/arch": "amd64", "beta.kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": instance_type, "beta.kubernetes.io/instance-type": instance_type,
        "topology.kubernetes.io/region": "eu-west-1", "failure-domain.beta.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone, "failure-domain.beta.kubernetes.io/zone": zone,
        "karpenter.sh/nodepool": family, "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true",
        "karpenter.sh/capacity-type": if taint == Some("example.com/spot") { "spot" } else { "on-demand" },
        "karpenter.k8s.aws/instance-cpu": cores.to_string(), "karpenter.k8s.aws/instance-memory": (gib * 1024).to_string(),
        "karpenter.k8s.aws/instance-size": size,
    })
}

/// `managedFields` for everything in `value`. They are a third of a real object, and all of it must be skipped.
fn field_set(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let key = ["name", "type"]
            .into_iter()
            .find(|key| item.get(key).is_some())?;
        Some((format!("k:{}", json!({ key: item[key] })), field_set(item)))
    };
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, inner)| (format!("f:{key}"), field_set(inner)));
    fields
        .chain(value.as_array().into_iter().flatten().filter_map(keyed))
        .collect()
}
