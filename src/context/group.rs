//! A group's totals, and its membership.

use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;

use super::{Attachment, ClassifiedNode, Counts, NodeEntry, Totals, usage::tally};
use crate::model::{Sign, Taint, Text};

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub totals: Totals,
    /// How many members have each tolerated taint.
    pub taints: BTreeMap<Taint, i64>,
    pub attachment: Attachment,
}

impl Group {
    pub fn add(&mut self, sign: Sign, entry: &NodeEntry) {
        self.attachment = Attachment::default();
        self.totals.add(sign, entry);
        entry
            .classification()
            .tolerated_taints
            .iter()
            .for_each(|taint| tally(&mut self.taints, sign, taint));
    }
}

#[derive(Clone, Debug, Default)]
pub struct Membership {
    pub taints: Vec<Taint>,
    pub counts: Counts,
    pub members: OrdMap<Text, Member>,
    pub attachment: Attachment,
}

/// By identity, which is all that comparing two revisions needs.
impl PartialEq for Membership {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A node as its group's subscribers know it: equal unless its group, taints or availability differ.
#[derive(Clone, Debug)]
pub struct Member(pub Arc<ClassifiedNode>);

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        let ours = &self.0.classification;
        let theirs = &other.0.classification;
        let taints = |member: &Self| {
            member
                .0
                .node
                .taints
                .iter()
                .map(Taint::undated)
                .collect::<Vec<_>>()
        };
        Arc::ptr_eq(&self.0, &other.0)
            || (ours.group == theirs.group
                && ours.unavailable == theirs.unavailable
                && taints(self) == taints(other))
    }
}
