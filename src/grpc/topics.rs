//! What WatchNodeGroups and WatchNodes send.

use std::sync::Arc;

use foldhash::HashSet;
use prost::Message;

use super::{
    error::Result,
    page::QueryId,
    reply::{Fields, Items},
    stream::{Batch, MESSAGE_BYTES, Topic},
    wire::{self, View},
};
use crate::{
    api::{self, node_group_change::Kind},
    context::{Interest, Memberships, NodeEntry, Nodes, Snapshot},
    map_diff::differences,
    model::Text,
    query::{
        Filter,
        diff::{self, GroupChange},
    },
};

pub struct GroupTopic {
    id: QueryId,
    groups: HashSet<Text>,
}

impl GroupTopic {
    pub fn new(request: &api::WatchNodeGroupsRequest) -> Self {
        Self {
            id: QueryId::new("WatchNodeGroups", request),
            groups: request.groups.iter().map(Text::new).collect(),
        }
    }
}

impl Topic for GroupTopic {
    type Part = Memberships;
    type Message = api::WatchNodeGroupsResponse;
    const INTEREST: Interest = Interest::Membership;

    fn id(&self) -> QueryId {
        self.id
    }

    fn is_filtered(&self) -> bool {
        !self.groups.is_empty()
    }

    fn part(snapshot: &Snapshot) -> (Memberships, u64) {
        (snapshot.memberships.clone(), snapshot.membership_revision)
    }

    fn head(snapshot: api::Snapshot, reset: bool, complete: bool) -> Self::Message {
        api::WatchNodeGroupsResponse {
            snapshot: Some(snapshot),
            reset,
            complete,
            ..Default::default()
        }
    }

    fn changes(&self, old: &Memberships, new: &Memberships) -> Batch<Self::Message> {
        let wanted = |id: &Text| self.groups.is_empty() || self.groups.contains(id);
        diff::group_changes(old, new, wanted)
            .flat_map(pieces)
            .map(|piece| Items::one(&piece).into())
            .collect()
    }
}

/// Splits a change so that each piece makes sense by itself when they are applied in order.
fn pieces(change: GroupChange<'_>) -> Vec<api::NodeGroupChange> {
    let empty = api::NodeGroupChange {
        id: change.id.into(),
        kind: Kind::Modified.into(),
        taints: change
            .membership
            .iter()
            .flat_map(|membership| &membership.taints)
            .map(Into::into)
            .collect(),
        counts: Some(
            change
                .membership
                .map(|membership| membership.counts)
                .unwrap_or_default()
                .into(),
        ),
        ..Default::default()
    };
    // Every piece repeats the group's taints, so it gets at least as much room again for members.
    let room = (MESSAGE_BYTES / 2).max(empty.encoded_len());
    let mut pieces = Vec::new();
    let mut piece = empty.clone();
    let mut size = 0;
    for (name, member) in &change.members {
        if size >= room {
            pieces.push(std::mem::replace(&mut piece, empty.clone()));
            size = 0;
        }
        size += match member {
            Some(member) => piece
                .upserted
                .push_mut(wire::member(&member.0))
                .encoded_len(),
            None => piece.removed.push_mut(name.into()).len(),
        };
    }
    if change.membership.is_none() {
        piece.set_kind(Kind::Removed);
    }
    pieces.push(piece);
    if !change.existed {
        pieces[0].set_kind(Kind::Added);
    }
    pieces
}

pub struct NodeTopic {
    id: QueryId,
    filter: Filter,
    is_filtered: bool,
    view: View,
}

impl NodeTopic {
    pub fn new(request: &api::WatchNodesRequest) -> Result<Self> {
        let filter = wire::filter(&request.filter)?;
        let view = View::parse(request.view)?;
        Ok(Self {
            id: QueryId::new("WatchNodes", request),
            filter,
            is_filtered: request
                .filter
                .as_ref()
                .is_some_and(|filter| filter.encoded_len() > 0),
            view,
        })
    }

    fn shown<'a>(&self, entry: Option<&'a Arc<NodeEntry>>) -> Option<&'a Items<api::Node>> {
        entry
            .filter(|entry| self.filter.matches(entry))
            .map(|entry| wire::node_item(entry, self.view))
    }
}

impl Topic for NodeTopic {
    type Part = Nodes;
    type Message = api::WatchNodesResponse;
    const INTEREST: Interest = Interest::Nodes;

    fn id(&self) -> QueryId {
        self.id
    }

    fn is_filtered(&self) -> bool {
        self.is_filtered
    }

    fn part(snapshot: &Snapshot) -> (Nodes, u64) {
        (snapshot.nodes.clone(), snapshot.nodes_revision)
    }

    fn head(snapshot: api::Snapshot, reset: bool, complete: bool) -> Self::Message {
        api::WatchNodesResponse {
            snapshot: Some(snapshot),
            reset,
            complete,
            ..Default::default()
        }
    }

    fn changes(&self, old: &Nodes, new: &Nodes) -> Batch<Self::Message> {
        let change = |(name, old, new): (&Text, _, _)| match (self.shown(old), self.shown(new)) {
            (old, new) if old == new => None,
            (_, Some(node)) => Some(node.clone().into()),
            (_, None) => Some(Fields::of(&api::WatchNodesResponse {
                removed: vec![name.into()],
                ..Default::default()
            })),
        };
        differences(old, new).filter_map(change).collect()
    }
}
