//! A node, reduced to what is served. Heartbeat times are left out, so a heartbeat gives an equal node.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use ring::digest;

use super::{Labels, Resources, Taint, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Text,
    pub cordoned: bool,
    /// The node could not be decoded, and only its name and uid are known.
    pub unreadable: bool,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub capacity: Resources,
    pub uid: String,
    pub created: Option<Timestamp>,
    pub deleted: Option<Timestamp>,
    pub annotations: Labels,
    pub owners: Vec<Owner>,
    pub provider_id: String,
    pub conditions: Vec<Condition>,
    pub internal_ips: Vec<String>,
    pub kubelet_port: i32,
    pub system: SystemInfo,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub kind: Text,
    pub uid: Text,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub kind: Text,
    pub status: Text,
    pub reason: Text,
    pub message: Text,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SystemInfo {
    pub machine_id: String,
    pub system_uuid: String,
    pub boot_id: String,
    pub kernel_version: Text,
    pub os_image: Text,
    pub container_runtime_version: Text,
    pub kubelet_version: Text,
    pub operating_system: Text,
    pub architecture: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeStatus {
    Running,
    Warning,
    Unschedulable,
}

impl Node {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| &*condition.kind == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition()
            .is_some_and(|condition| &*condition.status == "True")
    }

    pub fn status(&self) -> NodeStatus {
        if self.cordoned {
            NodeStatus::Unschedulable
        } else if !self.is_ready() || self.conditions.iter().any(Condition::warns) {
            NodeStatus::Warning
        } else {
            NodeStatus::Running
        }
    }

    /// A digest of what an edit can change, the same on every replica.
    pub fn etag(&self) -> String {
        let mut digest = digest::Context::new(&digest::SHA256);
        let mut feed = |tag: u8, text: &str| {
            digest.update(&[tag]);
            digest.update(&(text.len() as u64).to_le_bytes());
            digest.update(text.as_bytes());
        };
        feed(self.cordoned.into(), &self.uid);
        for (tag, pairs) in [(b'l', &self.labels), (b'a', &self.annotations)] {
            pairs
                .iter()
                .flat_map(<[_; 2]>::from)
                .for_each(|text| feed(tag, text));
        }
        self.taints
            .iter()
            .for_each(|taint| feed(b't', &taint.to_string()));
        BASE64_URL_SAFE_NO_PAD.encode(&digest.finish().as_ref()[..12])
    }
}

impl Condition {
    fn warns(&self) -> bool {
        match &*self.kind {
            "MemoryPressure" | "DiskPressure" | "PIDPressure" | "NetworkUnavailable" => {
                &*self.status != "False"
            }
            "ConfigOK" | "KubeletReady" => &*self.status != "True",
            _ => false,
        }
    }
}
