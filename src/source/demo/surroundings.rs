//! The demo's objects other than nodes and pods. None of them ever changes.

use super::{Shape, devices, objects};
use crate::{
    kinds::{Kind, Object, OptionalModel},
    model::{
        ResourceList, Text,
        policy::{LimitRange, Namespace, PriorityClass, QuotaLine, ResourceQuota, RuntimeClass},
        storage::{ClaimState, CsiNode, NodeDriver, StorageClass, Volume, VolumeClaim},
    },
};

const DRIVER: &str = "disk.example.com";
const STORAGE_CLASS: &str = "disk";
/// It has a limit range and a quota, and no pods.
const SANDBOX: &str = "sandbox";

/// The optional kinds that the demo's cluster has, though it may have no object of one.
pub fn kinds() -> Vec<Kind> {
    Kind::optional()
        .filter(|kind| *kind != Kind::TenantResourceQuota)
        .collect()
}

pub fn all(shape: Shape) -> impl Iterator<Item = Object> {
    namespaces()
        .chain(policies())
        .chain(storage(shape))
        .chain(devices::all(shape))
}

fn namespaces() -> impl Iterator<Item = Object> {
    let names = (0..objects::TEAMS)
        .map(objects::namespace)
        .chain(["default", SANDBOX].map(Text::new));
    names.map(|name| {
        let namespace = Namespace {
            labels: [("kubernetes.io/metadata.name", &*name)]
                .into_iter()
                .collect(),
            terminating: false,
        };
        namespace.into_object("", &name)
    })
}

fn policies() -> [Object; 5] {
    let quantity = |text: &str| text.parse().expect("it is a valid quantity");
    let amounts = |cpu, memory| {
        ResourceList::from_iter([
            ("cpu".into(), quantity(cpu)),
            ("memory".into(), quantity(memory)),
        ])
    };
    let priority = |value| PriorityClass {
        value,
        is_default: false,
        may_preempt: true,
    };
    let runtime = RuntimeClass {
        overhead: amounts("250m", "160Mi"),
        ..Default::default()
    };
    let limits = LimitRange {
        default_requests: amounts("500m", "1Gi"),
        default_limits: amounts("8", "32Gi"),
        ..Default::default()
    };
    let quota = ResourceQuota {
        scopes: Vec::new(),
        lines: vec![QuotaLine {
            name: "requests.cpu".into(),
            hard: quantity("16"),
            used: quantity("0"),
        }],
        is_counted: true,
    };
    [
        priority(1000).into_object("", "normal"),
        priority(2000).into_object("", "urgent"),
        runtime.into_object("", "kata"),
        limits.into_object(SANDBOX, "defaults"),
        quota.into_object(SANDBOX, "compute"),
    ]
}

fn storage(shape: Shape) -> impl Iterator<Item = Object> {
    let class = StorageClass {
        provisioner: DRIVER.into(),
        waits_for_consumer: true,
        is_default: true,
        ..Default::default()
    };
    let csi_nodes = (0..shape.nodes).map(|index| {
        let driver = NodeDriver {
            name: DRIVER.into(),
            topology_keys: vec!["topology.kubernetes.io/region".into()],
            max_volumes: Some(25),
        };
        CsiNode {
            drivers: vec![driver],
        }
        .into_object("", &objects::node_name(index))
    });
    let volumes = (0..shape.pods).filter_map(objects::claim).flat_map(|key| {
        let claim = VolumeClaim {
            state: ClaimState::Bound,
            volume: key.name.clone(),
            storage_class: Some(STORAGE_CLASS.into()),
            is_for_one_pod: false,
        };
        let volume = Volume {
            storage_class: Some(STORAGE_CLASS.into()),
            is_bound: true,
            driver: Some(DRIVER.into()),
            handle: key.name.clone(),
            ..Default::default()
        };
        [
            claim.into_object(&key.namespace, &key.name),
            volume.into_object("", &key.name),
        ]
    });
    csi_nodes
        .chain(volumes)
        .chain([class.into_object("", STORAGE_CLASS)])
}
