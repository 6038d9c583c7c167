//! A pod, reduced to what is served. Its environment, arguments and annotations are never kept.

use std::fmt;

use compact_str::CompactString;
use internment::ArcIntern;

use super::{DeviceClaimRef, ObjectKey, Pin, PodIdentity, Resources, Text, Waiting};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: Box<str>,
    pub node: Option<Text>,
    /// Where an unbound pod is to go once its victims have gone.
    pub nominated_node: Option<Text>,
    pub identity: PodIdentity,
    pub phase: Phase,
    pub priority: i32,
    pub managed: bool,
    pub terminating: bool,
    /// A DaemonSet's pod or a static one, which waiting does not remove.
    pub permanent: bool,
    /// The pod could not be decoded, so what it holds is unknown.
    pub unreadable: bool,
    /// Interned, as the pods of a job all ask for the same.
    pub requests: ArcIntern<Resources>,
    pub limits: ArcIntern<Resources>,
    pub containers: Box<[Container]>,
    pub host_ports: Box<[HostPort]>,
    /// The names of its volume claims.
    pub claims: Box<[CompactString]>,
    pub device_claims: Box<[DeviceClaimRef]>,
    /// Set while it is bound to no node.
    pub waiting: Option<Box<Waiting>>,
}

/// What decides whether a pod could be made to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    pub priority: i32,
    pub permanent: bool,
}

impl Pod {
    /// The only node that it can go on, if it is unbound and about to be placed there.
    pub fn pin(&self) -> Option<&Pin> {
        self.about_to_be_tried()?.pin.as_ref()
    }

    /// Whether kube-scheduler is about to place it, on a node that cannot be known.
    pub fn is_unjudged(&self) -> bool {
        let is_free =
            |waiting: &Waiting| waiting.pin.is_none() && waiting.other_scheduler.is_none();
        self.nominated_node.is_none() && self.about_to_be_tried().is_some_and(is_free)
    }

    /// A pod that runs has had its devices for so long that its claims will have been seen.
    pub fn is_starting_with_claims(&self) -> bool {
        self.phase == Phase::Pending && !self.device_claims.is_empty()
    }

    fn about_to_be_tried(&self) -> Option<&Waiting> {
        self.waiting
            .as_deref()
            .filter(|waiting| waiting.is_new() && !self.terminating)
    }

    pub fn tenure(&self) -> Tenure {
        Tenure {
            priority: self.priority,
            permanent: self.permanent,
        }
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = ObjectKey> {
        self.claims.iter().map(|name| ObjectKey {
            namespace: self.key.namespace.clone(),
            name: name.clone(),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Unknown,
    /// Succeeded or Failed. Such a pod holds nothing.
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Text,
    pub image: Text,
    pub kind: ContainerKind,
    pub requests: ArcIntern<Resources>,
    pub limits: ArcIntern<Resources>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    App,
    Init,
    Sidecar,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Text,
    /// `None` is every address.
    pub ip: Option<Text>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let same_address = self.ip.is_none() || other.ip.is_none() || self.ip == other.ip;
        self.port == other.port && self.protocol == other.protocol && same_address
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(ip) = &self.ip {
            write!(f, "{ip}:")?;
        }
        write!(f, "{}/{}", self.port, self.protocol)
    }
}
