//! The demo's nodes and pods, each a pure function of the seed and its place.

use fastrand::Rng;
use internment::ArcIntern;
use jiff::Timestamp;

use super::{Shape, devices};
use crate::model::{
    Condition, Container, ContainerKind, Effect, Node, ObjectKey, Phase, Pod, PodIdentity, PodTerm,
    Resources, Selector, SystemInfo, Taint, Text, TextSet,
    selector::{Requirement, Test},
};

pub const TEAMS: u32 = 12;
const PODS_PER_JOB: u32 = 20;
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
const GIB: i128 = 1 << 30;
pub const GPU: &str = "nvidia.com/gpu";
const SPOT: &str = "example.com/spot";
const HIGH_MEMORY: &str = "example.com/highmem";
const RESERVED: &str = "example.com/reserved";
pub const TOLERATED_TAINTS: [&str; 4] = [GPU, SPOT, HIGH_MEMORY, RESERVED];

struct Machine {
    role: &'static str,
    instance_type: &'static str,
    cores: i128,
    memory_gib: i128,
    gpus: i128,
    taint: Option<(&'static str, &'static str)>,
}

const GENERAL: Machine = Machine {
    role: "general",
    instance_type: "m6i.8xlarge",
    cores: 32,
    memory_gib: 128,
    gpus: 0,
    taint: None,
};
const MACHINES: [Machine; 8] = [
    GENERAL,
    Machine {
        role: "gpu",
        instance_type: "p4d.24xlarge",
        cores: 96,
        memory_gib: 1152,
        gpus: 8,
        taint: Some((GPU, "a100")),
    },
    Machine {
        role: "spot",
        taint: Some((SPOT, "")),
        ..GENERAL
    },
    GENERAL,
    Machine {
        role: "highmem",
        instance_type: "r6i.8xlarge",
        memory_gib: 256,
        taint: Some((HIGH_MEMORY, "")),
        ..GENERAL
    },
    GENERAL,
    Machine {
        role: "gpu",
        instance_type: "g5.12xlarge",
        cores: 48,
        memory_gib: 192,
        gpus: 4,
        taint: Some((GPU, "a10g")),
    },
    GENERAL,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Disturbance {
    Reserved,
    Maintenance,
    Cordoned,
    NotReady,
    Gone,
}

pub const DISTURBANCES: [Disturbance; 8] = {
    use Disturbance::*;
    [
        Reserved,
        Reserved,
        Reserved,
        Maintenance,
        Maintenance,
        Cordoned,
        NotReady,
        Gone,
    ]
};

fn machine(index: u32) -> &'static Machine {
    &MACHINES[index as usize % MACHINES.len()]
}

pub fn has_dynamic_gpus(index: u32) -> bool {
    machine(index).gpus == devices::GPUS_PER_NODE
}

pub fn node_name(index: u32) -> String {
    format!("{}-{index:04}", machine(index).role)
}

fn rng(seed: u64, place: u32, generation: u32) -> Rng {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ (u64::from(generation) << 32 | u64::from(place)))
}

fn resources(cpu_millis: i128, memory_bytes: i128, gpus: i128, pods: i128) -> Resources {
    let amounts = [
        ("cpu", cpu_millis),
        ("memory", memory_bytes),
        (GPU, gpus),
        ("pods", pods),
    ];
    amounts
        .into_iter()
        .map(|(name, amount)| (name.into(), amount))
        .collect()
}

pub fn node(seed: u64, index: u32, disturbance: Option<Disturbance>, rollout: u64) -> Node {
    let machine = machine(index);
    let name = node_name(index);
    let mut rng = rng(seed, index, u32::MAX);
    let lasting = [(17, Disturbance::Cordoned), (31, Disturbance::NotReady)]
        .into_iter()
        .find(|(at, _)| index % 48 == *at);
    let states = [disturbance, lasting.map(|(_, state)| state)];
    let is = |state| states.contains(&Some(state));
    let taints = [
        machine.taint,
        is(Disturbance::Reserved).then_some((RESERVED, "")),
        is(Disturbance::Maintenance).then_some(("example.com/maintenance", "")),
        is(Disturbance::Cordoned).then_some((Taint::UNSCHEDULABLE, "")),
        is(Disturbance::NotReady).then_some(("node.kubernetes.io/not-ready", "")),
    ];
    let zone = format!("demo-1{}", rng.char('a'..='c'));
    let labels = [
        ("kubernetes.io/hostname", &*name),
        ("kubernetes.io/arch", "amd64"),
        ("kubernetes.io/os", "linux"),
        ("node-role.kubernetes.io/worker", ""),
        ("node.kubernetes.io/instance-type", machine.instance_type),
        ("topology.kubernetes.io/region", "demo-1"),
        ("topology.kubernetes.io/zone", &zone),
        ("karpenter.sh/nodepool", machine.role),
        (
            "karpenter.sh/capacity-type",
            if machine.role == "spot" {
                "spot"
            } else {
                "on-demand"
            },
        ),
        (
            "nvidia.com/gpu.product",
            machine.taint.map_or("", |(_, product)| product),
        ),
        ("example.com/rack", &format!("rack-{}", index / 10)),
        ("example.com/rollout", &rollout.to_string()),
    ];
    let created = Timestamp::from_second(1_767_225_600 + rng.i64(0..20_000_000)).ok();
    let ready = if is(Disturbance::NotReady) {
        "False"
    } else {
        "True"
    };
    let size = |spare_millis, spare_gib| {
        let cpu = machine.cores * 1000 - spare_millis;
        let memory = (machine.memory_gib - spare_gib) * GIB;
        let gpus = if has_dynamic_gpus(index) {
            0
        } else {
            machine.gpus
        };
        let mut size = resources(cpu, memory, gpus, 110);
        size.ephemeral_storage_bytes = (200 - spare_gib) * GIB;
        size
    };
    Node {
        name: Text::new(&name),
        uid: format!("{:032x}", rng.u128(..)),
        created,
        labels: labels
            .into_iter()
            .filter(|(key, _)| machine.gpus > 0 || !key.starts_with(GPU))
            .collect(),
        provider_id: format!("demo:///{zone}/{name}"),
        cordoned: is(Disturbance::Cordoned),
        taints: taints
            .into_iter()
            .flatten()
            .map(|(key, value)| Taint::new(key, value, Effect::NoSchedule))
            .collect(),
        capacity: size(0, 0),
        allocatable: size(200, 4),
        conditions: vec![Condition {
            kind: "Ready".into(),
            status: ready.into(),
            since: created,
            ..Default::default()
        }],
        internal_ips: vec![std::net::Ipv4Addr::from_bits((10 << 24) + index + 1).to_string()],
        kubelet_port: 10250,
        system: SystemInfo {
            kubelet_version: "v1.34.3".into(),
            operating_system: "linux".into(),
            architecture: "amd64".into(),
            ..Default::default()
        },
        ..Default::default()
    }
}

/// Each pod keeps within its share of its node, so that no node is overcommitted. One that has no room is pending.
pub fn pod(shape: &Shape, slot: u32, generation: u32, managed: bool) -> Pod {
    let index = slot % shape.nodes;
    let seat = i128::from(slot / shape.nodes);
    let machine = machine(index);
    let mut rng = rng(shape.seed, slot, generation);
    let seats = i128::from(shape.pods.div_ceil(shape.nodes)).min(110);
    let mut share = |total: i128, step: i128| rng.i128(1..=(total / seats / step).max(1)) * step;
    let cpu = share(machine.cores * 1000 - 200, 50);
    let memory = share((machine.memory_gib - 4) * GIB, GIB / 4);
    let gpus = i128::from(seat < machine.gpus && rng.u8(..10) < 6);
    let bound = seat < seats && slot % 499 != 498;
    let job = slot / PODS_PER_JOB;
    let requests = |pods| resources(cpu, memory, gpus, pods);
    let limits = resources(cpu * 2, memory, gpus, 0);
    let container = Container {
        name: "main".into(),
        image: Text::new(format!(
            "registry.example.com/app-{}:v{}",
            job % 200,
            rng.u32(..=generation * 1000)
        )),
        kind: ContainerKind::App,
        requests: ArcIntern::new(requests(0)),
        limits: ArcIntern::new(limits),
    };
    Pod {
        key: ObjectKey {
            namespace: namespace(job),
            name: format!("job-{job}-{}-{generation}", slot % PODS_PER_JOB).into(),
        },
        identity: identity(slot),
        claims: claim(slot).map(|key| key.name).into_iter().collect(),
        uid: format!("{:032x}", rng.u128(..)).into(),
        node: bound.then(|| Text::new(node_name(index))),
        phase: if bound {
            Phase::Running
        } else {
            Phase::Pending
        },
        priority: 1000 * rng.i32(0..3),
        managed: managed && !job.is_multiple_of(4),
        terminating: bound && rng.u8(..50) == 0,
        requests: ArcIntern::new(requests(1)),
        limits: container.limits.clone(),
        containers: [container].into(),
        ..Default::default()
    }
}

pub fn namespace(job: u32) -> Text {
    Text::new(format!("team-{}", job % TEAMS))
}

/// In one job of ten, each pod has a volume.
pub fn claim(slot: u32) -> Option<ObjectKey> {
    let job = slot / PODS_PER_JOB;
    (job % 10 == 7).then(|| ObjectKey {
        namespace: namespace(job),
        name: format!("data-{job}-{}", slot % PODS_PER_JOB).into(),
    })
}

/// The labels that the Job controller would give it. In one job of ten, the pods keep off each other's nodes.
fn identity(slot: u32) -> PodIdentity {
    let job = slot / PODS_PER_JOB;
    let name = format!("job-{job}");
    let labels = [
        (JOB_NAME, &*name),
        ("batch.kubernetes.io/controller-uid", &format!("{job:032x}")),
        (
            "batch.kubernetes.io/job-completion-index",
            &(slot % PODS_PER_JOB).to_string(),
        ),
        ("app.kubernetes.io/name", "worker"),
        ("queue", &format!("q{}", job % 5)),
    ];
    let apart = (job % 10 == 3).then(|| PodTerm {
        selector: Some(Selector(vec![Requirement {
            key: JOB_NAME.into(),
            test: Test::In([Text::new(&name)].into_iter().collect()),
        }])),
        namespaces: TextSet::default(),
        namespace_selector: None,
        topology_key: "kubernetes.io/hostname".into(),
    });
    PodIdentity::new(
        namespace(job),
        labels.into_iter(),
        apart.into_iter().collect(),
    )
}
