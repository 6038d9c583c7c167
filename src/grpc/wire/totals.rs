//! Groups and statistics on the wire.

use bytes::Bytes;
use prost::Message;

use super::{free, member, resources, unless_zero};
use crate::{
    api,
    context::{ClassifiedNode, Counts, Group, NodeEntry, Snapshot, Summary, Totals},
    grpc::{
        encoded,
        reply::{Items, ItemsBuilder, put_field},
    },
    model::Text,
};

const GROUP_ALL_FIELD: u32 = 4;
const GROUP_AVAILABLE_FIELD: u32 = 5;

/// Every group as the items of a reply. Only those that changed since they were last asked for are encoded.
pub fn all_groups(snapshot: &Snapshot, with_members: bool) -> Items<api::NodeGroup> {
    let mut items = ItemsBuilder::new();
    for ((id, group), membership) in snapshot.groups.iter().zip(snapshot.memberships.values()) {
        let encode_members = || members(membership.members.values().map(|member| &*member.0));
        let members = with_members
            .then(|| &encoded::group_members(membership).get_or_init(encode_members)[..]);
        let totals = encoded::group_totals(group).get_or_init(|| without_members(id, group));
        items.push_parts(&[totals, members.unwrap_or_default()]);
    }
    items.build()
}

pub fn partial_groups<'a>(
    groups: impl Iterator<Item = (&'a Text, Group, Vec<&'a NodeEntry>)>,
    with_members: bool,
) -> Items<api::NodeGroup> {
    let mut items = ItemsBuilder::new();
    for (id, group, entries) in groups {
        let members = with_members.then(|| members(entries.iter().map(|entry| &*entry.classified)));
        items.push_parts(&[&without_members(id, &group), &members.unwrap_or_default()]);
    }
    items.build()
}

fn without_members(id: &Text, group: &Group) -> Bytes {
    let Group { totals, taints, .. } = group;
    let head = api::NodeGroup {
        id: id.into(),
        taints: taints.keys().map(Into::into).collect(),
        counts: Some(totals.counts.into()),
        ..Default::default()
    };
    // In most small groups every node is available, and then one encoding serves as both summaries.
    let available = summary(&totals.available).encode_to_vec();
    let all = (totals.counts.available < totals.counts.total)
        .then(|| summary(&totals.all()).encode_to_vec());
    let mut fields = head.encode_to_vec();
    put_field(
        GROUP_ALL_FIELD,
        &[all.as_ref().unwrap_or(&available)],
        &mut fields,
    );
    put_field(GROUP_AVAILABLE_FIELD, &[&available], &mut fields);
    fields.into()
}

fn members<'a>(nodes: impl Iterator<Item = &'a ClassifiedNode>) -> Bytes {
    api::NodeGroup {
        members: nodes.map(member).collect(),
        ..Default::default()
    }
    .encode_to_vec()
    .into()
}

pub fn statistics(snapshot: &Snapshot, totals: &Totals) -> api::GetClusterStatisticsResponse {
    let pending = &snapshot.pending;
    api::GetClusterStatisticsResponse {
        counts: Some(totals.counts.into()),
        all: Some(summary(&totals.all())),
        available: Some(summary(&totals.available)),
        pending: Some(api::PendingDemand {
            pod_count: pending.pod_count as i32,
            requests: resources(&pending.requests),
            limits: resources(&pending.limits),
        }),
        ..Default::default()
    }
}

fn summary(summary: &Summary) -> api::ResourceSummary {
    api::ResourceSummary {
        capacity: resources(&summary.capacity),
        allocatable: resources(&summary.allocatable),
        requested: resources(&summary.requested),
        limits: resources(&summary.limits),
        releasing: resources(&summary.releasing),
        incoming: unless_zero(&summary.incoming),
        free: free(&summary.free, &summary.allocatable),
    }
}

impl From<Counts> for api::NodeCounts {
    fn from(
        Counts {
            total,
            ready,
            schedulable,
            available,
        }: Counts,
    ) -> Self {
        Self {
            total,
            ready,
            schedulable,
            available,
        }
    }
}
