//! What is kept of a pod only while it is bound to no node.

use compact_str::CompactString;
use internment::ArcIntern;

use super::{Placement, Text};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waiting {
    /// `None` if it uses something that this version cannot read.
    pub placement: Option<ArcIntern<Placement>>,
    /// The only node that it can go on.
    pub pin: Option<Pin>,
    pub gates: Vec<Text>,
    /// Unset for kube-scheduler's own pods.
    pub other_scheduler: Option<Text>,
    /// What its scheduler said, once that has found no node for it.
    pub refusal: Option<Text>,
    pub may_preempt: bool,
}

/// A way to name one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pin {
    Name(Text),
    /// The value of [`HOSTNAME_LABEL`], which need not be the node's name.
    Hostname(Text),
}

/// How a pod that exists refers to a device claim.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceClaimRef {
    Shared(CompactString),
    /// `claim` is set once it has been made.
    FromTemplate {
        template: CompactString,
        claim: Option<CompactString>,
    },
    /// kube-scheduler has made it to stand in for plain requests.
    Extended(CompactString),
}

impl Waiting {
    /// Whether its scheduler is about to try it for the first time.
    pub fn is_new(&self) -> bool {
        self.gates.is_empty() && self.refusal.is_none()
    }
}
