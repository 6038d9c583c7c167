//! The state of each kind on the wire, and the tenant quotas, which depend on theirs.

use std::{collections::BTreeMap, time::Instant};

use crate::{
    api::{self, followed_kind, tenant_quota},
    context::{Freshness, KindState, Snapshot},
    grpc::encoded,
    kinds::Kind,
    model::{ResourceName, TenantQuota, saturate},
};

pub fn followed_kinds(snapshot: &Snapshot, freshness: &Freshness) -> Vec<api::FollowedKind> {
    use followed_kind::State;
    let now = Instant::now();
    let describe = |kind: Kind| {
        let (state, cause) = match snapshot.state_of(kind, freshness, now) {
            KindState::Current => (State::Current, String::new()),
            KindState::Syncing => (State::Syncing, String::new()),
            KindState::NotInstalled => (State::NotInstalled, String::new()),
            KindState::Forbidden => (State::Forbidden, String::new()),
            KindState::Failing(cause) => (State::Failing, cause),
        };
        api::FollowedKind {
            name: kind.plural().into(),
            state: state.into(),
            cause,
        }
    };
    Kind::ALL.map(describe).into()
}

pub fn tenant_quota(snapshot: &Snapshot, freshness: &Freshness) -> api::TenantQuota {
    use tenant_quota::State;
    let state = match snapshot.state_of(Kind::TenantResourceQuota, freshness, Instant::now()) {
        KindState::Current => {
            return encoded::replies(snapshot)
                .tenant_quota
                .get_or_init(|| totals(snapshot))
                .clone();
        }
        KindState::NotInstalled => State::NotInstalled,
        KindState::Forbidden => State::Forbidden,
        KindState::Syncing | KindState::Failing(_) => State::Unavailable,
    };
    api::TenantQuota {
        state: state.into(),
        ..Default::default()
    }
}

fn totals(snapshot: &Snapshot) -> api::TenantQuota {
    let mut sum = TenantQuota::default();
    let mut quota_count = 0;
    for (_, quota) in snapshot.objects.all::<TenantQuota>() {
        sum.add(quota);
        quota_count += 1;
    }
    let amounts = |amounts: &BTreeMap<ResourceName, i128>| {
        amounts
            .iter()
            .map(|(name, amount)| (name.to_string(), saturate(*amount)))
            .collect()
    };
    api::TenantQuota {
        state: tenant_quota::State::Ok.into(),
        quota_count,
        requests: amounts(&sum.requests),
        limits: amounts(&sum.limits),
        unreadable_values: sum.unreadable_values as i32,
    }
}
