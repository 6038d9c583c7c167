//! Which nodes can take work, and how they group.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Labels, Node, NodeStatus, Taint, Text};

/// The operator's choices that decide a node's [`Classification`].
#[derive(Clone, Debug)]
pub struct Rules {
    pub tolerated: BTreeSet<Text>,
    pub tracked_labels: BTreeSet<Text>,
    pub group_label: Option<Text>,
    pub pool_label: Option<Text>,
    pub default_pool: Text,
}

/// What the rules make of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Classification {
    pub group: Text,
    pub pool: Text,
    pub ready: bool,
    pub status: NodeStatus,
    /// Every reason why the node takes no work.
    pub unavailable: Vec<Unavailable>,
    /// Sorted, distinct and undated.
    pub tolerated_taints: Vec<Taint>,
    pub tracked_labels: Labels,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unavailable {
    pub kind: UnavailableKind,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UnavailableKind {
    Cordoned,
    NotReady,
    Deleting,
    UntoleratedTaint(Taint),
    Unreadable,
}

impl Classification {
    pub fn is_available(&self) -> bool {
        self.unavailable.is_empty()
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            tolerated: BTreeSet::new(),
            tracked_labels: BTreeSet::new(),
            group_label: None,
            pool_label: None,
            default_pool: "default".into(),
        }
    }
}

impl Rules {
    pub fn classify(&self, node: &Node) -> Classification {
        let label = |key: &Option<Text>| {
            node.labels
                .get(key.as_ref()?)
                .filter(|value| !value.is_empty())
                .cloned()
        };
        let tolerated = node
            .taints
            .iter()
            .filter(|taint| self.tolerated.contains(&taint.key));
        let tolerated_taints = tolerated.map(Taint::undated).sorted().dedup().collect_vec();
        let keys = tolerated_taints
            .iter()
            .map(|taint| &taint.key)
            .dedup()
            .join(",");
        let pool = label(&self.pool_label).unwrap_or_else(|| self.default_pool.clone());
        let tracked = node
            .labels
            .iter()
            .filter(|(key, _)| self.tracked_labels.contains(key));
        Classification {
            group: label(&self.group_label)
                .or_else(|| Text::non_empty(&keys))
                .unwrap_or_else(|| pool.clone()),
            pool,
            ready: node.is_ready(),
            status: node.status(),
            unavailable: self.unavailable(node),
            tolerated_taints,
            tracked_labels: tracked.map(|(key, value)| (&**key, &**value)).collect(),
        }
    }

    fn unavailable(&self, node: &Node) -> Vec<Unavailable> {
        let mut reasons = Vec::new();
        let mut because = |kind, since| reasons.push(Unavailable { kind, since });
        if node.unreadable {
            because(UnavailableKind::Unreadable, None);
            return reasons;
        }
        if node.cordoned {
            let taint = node
                .taints
                .iter()
                .find(|taint| &*taint.key == Taint::UNSCHEDULABLE);
            because(
                UnavailableKind::Cordoned,
                taint.and_then(|taint| taint.added),
            );
        }
        if !node.is_ready() {
            because(
                UnavailableKind::NotReady,
                node.ready_condition().and_then(|condition| condition.since),
            );
        }
        if node.deleted.is_some() {
            because(UnavailableKind::Deleting, node.deleted);
        }
        for taint in node
            .taints
            .iter()
            .filter(|taint| taint.blocks() && !self.tolerated.contains(&taint.key))
        {
            because(
                UnavailableKind::UntoleratedTaint(taint.undated()),
                taint.added,
            );
        }
        reasons
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Condition, Effect::*};

    fn node(taints: &[Taint], labels: &[(&str, &str)]) -> Node {
        Node {
            taints: taints.to_vec(),
            labels: labels.iter().copied().collect(),
            conditions: vec![condition("Ready", "True")],
            ..Node::default()
        }
    }

    fn condition(kind: &str, status: &str) -> Condition {
        Condition {
            kind: kind.into(),
            status: status.into(),
            ..Condition::default()
        }
    }

    fn classification(node: &Node) -> Classification {
        let rules = Rules {
            tolerated: ["gpu".into(), "spot".into()].into(),
            group_label: Some("type".into()),
            pool_label: Some("pool".into()),
            ..Rules::default()
        };
        rules.classify(node)
    }

    #[test]
    fn every_reason_that_holds_is_listed() {
        let taint = Taint::new("broken", "", NoExecute);
        let taints = [
            taint.clone(),
            Taint::new("gpu", "", NoSchedule),
            Taint::new("soft", "", PreferNoSchedule),
        ];
        let deleted = Some(Timestamp::UNIX_EPOCH);
        let node = Node {
            cordoned: true,
            deleted,
            conditions: vec![],
            ..node(&taints, &[])
        };
        let kinds = classification(&node)
            .unavailable
            .into_iter()
            .map(|reason| reason.kind)
            .collect_vec();
        use UnavailableKind::*;
        assert_eq!(
            kinds,
            [Cordoned, NotReady, Deleting, UntoleratedTaint(taint)]
        );
    }

    #[test]
    fn the_group_is_the_label_else_the_taint_keys_else_the_pool() {
        let taints = [
            Taint::new("spot", "", PreferNoSchedule),
            Taint::new("gpu", "", NoSchedule),
            Taint::new("gpu", "", NoExecute),
            Taint::new("other", "", NoSchedule),
        ];
        let group = |taints: &[Taint], labels: &[(&str, &str)]| {
            classification(&node(taints, labels)).group.to_string()
        };
        assert_eq!(group(&taints, &[("type", "big")]), "big");
        assert_eq!(
            group(&taints, &[("type", ""), ("pool", "batch")]),
            "gpu,spot"
        );
        assert_eq!(group(&[], &[("pool", "batch")]), "batch");
        assert_eq!(group(&[], &[("pool", "")]), "default");
    }

    #[test]
    fn status_warns_of_conditions_unless_the_node_is_cordoned() {
        let status = |kind, value, cordoned| {
            let conditions = vec![condition("Ready", "True"), condition(kind, value)];
            Node {
                conditions,
                cordoned,
                ..Node::default()
            }
            .status()
        };
        assert_eq!(status("DiskPressure", "False", false), NodeStatus::Running);
        assert_eq!(status("KernelDeadlock", "True", false), NodeStatus::Running);
        assert_eq!(
            status("DiskPressure", "Unknown", false),
            NodeStatus::Warning
        );
        assert_eq!(status("KubeletReady", "False", false), NodeStatus::Warning);
        assert_eq!(
            status("DiskPressure", "True", true),
            NodeStatus::Unschedulable
        );
        assert_eq!(Node::default().status(), NodeStatus::Warning);
    }
}
