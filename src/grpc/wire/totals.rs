//! Groups and statistics on the wire.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::{free, member, resources};
use crate::{
    api::{self, tenant_quota::State},
    context::{Counts, Group, NodeEntry, RatedNode, Snapshot, Summary, Totals},
    grpc::reply::{ITEMS_FIELD, put_field},
    model::{ResourceName, TenantQuota, Text, saturate},
};

/// Every group as fields of a reply. Only those that changed since they were last asked for are encoded.
pub fn all_groups(snapshot: &Snapshot, with_members: bool) -> Bytes {
    let mut fields = Vec::new();
    for ((id, group), roster) in snapshot.groups.iter().zip(snapshot.rosters.values()) {
        let encode_members = || members(roster.members.values().map(|member| &*member.0));
        let members = with_members.then(|| &roster.encoded.get_or_init(0, encode_members)[..]);
        let totals = group.encoded.get_or_init(0, || without_members(id, group));
        put_field(ITEMS_FIELD, &[totals, members.unwrap_or_default()], &mut fields);
    }
    fields.into()
}

pub fn partial_groups<'a>(
    groups: impl Iterator<Item = (&'a Text, Group, Vec<&'a NodeEntry>)>,
    with_members: bool,
) -> Bytes {
    let mut fields = Vec::new();
    for (id, group, entries) in groups {
        let members = with_members.then(|| members(entries.iter().map(|entry| &*entry.rated)));
        put_field(ITEMS_FIELD, &[&without_members(id, &group), &members.unwrap_or_default()], &mut fields);
    }
    fields.into()
}

fn without_members(id: &Text, group: &Group) -> Bytes {
    let group = api::NodeGroup {
        id: id.into(),
        taints: group.taints.keys().map(Into::into).collect(),
        counts: Some(group.totals.counts.into()),
        all: summary(&group.totals.all()),
        available: summary(&group.totals.available),
        members: Vec::new(),
    };
    group.encode_to_vec().into()
}

fn members<'a>(nodes: impl Iterator<Item = &'a RatedNode>) -> Bytes {
    api::NodeGroup { members: nodes.map(member).collect(), ..Default::default() }.encode_to_vec().into()
}

pub fn statistics(snapshot: &Snapshot, totals: &Totals) -> api::GetClusterStatisticsResponse {
    let pending = &snapshot.pending;
    api::GetClusterStatisticsResponse {
        snapshot: None,
        counts: Some(totals.counts.into()),
        all: summary(&totals.all()),
        available: summary(&totals.available),
        pending: Some(api::PendingDemand {
            pod_count: pending.pod_count as i32,
            requests: resources(&pending.requests),
            limits: resources(&pending.limits),
        }),
        tenant_quota: Some(quota(snapshot.quota.as_deref().unwrap_or(&TenantQuota::Unavailable))),
    }
}

fn summary(summary: &Summary) -> Option<api::ResourceSummary> {
    Some(api::ResourceSummary {
        capacity: resources(&summary.capacity),
        allocatable: resources(&summary.allocatable),
        requested: resources(&summary.requested),
        limits: resources(&summary.limits),
        releasing: resources(&summary.releasing),
        free: free(&summary.free, &summary.allocatable),
    })
}

fn quota(quota: &TenantQuota) -> api::TenantQuota {
    let only = |state: State| api::TenantQuota { state: state.into(), ..Default::default() };
    let amounts = |amounts: &BTreeMap<ResourceName, i128>| {
        amounts.iter().map(|(name, amount)| (name.to_string(), saturate(*amount))).collect()
    };
    match quota {
        TenantQuota::NotInstalled => only(State::NotInstalled),
        TenantQuota::Forbidden => only(State::Forbidden),
        TenantQuota::Unavailable => only(State::Unavailable),
        TenantQuota::Read(totals) => api::TenantQuota {
            state: State::Ok.into(),
            quota_count: totals.count as i32,
            requests: amounts(&totals.requests),
            limits: amounts(&totals.limits),
            unreadable_values: totals.unreadable_values as i32,
        },
    }
}

impl From<Counts> for api::NodeCounts {
    fn from(Counts { total, ready, schedulable, available }: Counts) -> Self {
        Self { total, ready, schedulable, available }
    }
}
