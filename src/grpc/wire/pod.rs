//! Pods on the wire.

use super::resources;
use crate::{
    api::{self, container::Kind},
    model::{Container, ContainerKind, Phase, Pod},
};

impl From<&Pod> for api::Pod {
    fn from(pod: &Pod) -> Self {
        let phase = match pod.phase {
            Phase::Pending => api::PodPhase::Pending,
            Phase::Running => api::PodPhase::Running,
            Phase::Unknown | Phase::Finished => api::PodPhase::Unknown,
        };
        Self {
            namespace: String::from(&pod.key.namespace),
            name: pod.key.name.as_str().into(),
            uid: String::from(&*pod.uid),
            node: pod.node.as_ref().map(String::from).unwrap_or_default(),
            phase: phase.into(),
            priority: pod.priority,
            managed: pod.managed,
            terminating: pod.terminating,
            requests: resources(&pod.requests),
            limits: resources(&pod.limits),
            containers: pod.containers.iter().map(container).collect(),
            unreadable: pod.unreadable,
        }
    }
}

fn container(container: &Container) -> api::Container {
    let kind = match container.kind {
        ContainerKind::App => Kind::App,
        ContainerKind::Init => Kind::Init,
        ContainerKind::Sidecar => Kind::Sidecar,
    };
    api::Container {
        name: String::from(&container.name),
        image: String::from(&container.image),
        kind: kind.into(),
        requests: resources(&container.requests),
        limits: resources(&container.limits),
    }
}
