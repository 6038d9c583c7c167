//! The pods that are pinned to a node or held for it, as the rules see them: already there, but nothing to be near.

use super::{
    admission::{self, Candidate, DeviceNeeds},
    cluster::{Cluster, NodeId},
    facts::Facts,
};
use crate::context::{Arrival, Cause};

pub struct Arriving<'a> {
    pub node: NodeId,
    pub arrival: &'a Arrival,
    /// Worked out only if some candidate wants devices too.
    pub devices: Option<DeviceNeeds<'a>>,
}

pub fn find<'a>(
    cluster: &Cluster<'a>,
    candidates: &[Candidate<'a>],
    facts: &mut Facts<'a, '_>,
) -> Vec<Arriving<'a>> {
    let wants_devices = candidates
        .iter()
        .any(|candidate| !candidate.devices.claims.is_empty());
    let mut found = Vec::new();
    for node in cluster.ids() {
        let arrivals = cluster.entry(node).arrivals().iter();
        for arrival in arrivals.filter(|arrival| arrival.cause != Cause::Nominated) {
            let devices = (wants_devices && arrival.awaits_devices())
                .then(|| admission::devices_of(arrival, facts));
            found.push(Arriving {
                node,
                arrival,
                devices,
            });
        }
    }
    found
}

/// Held pods will count against their namespace's quotas too.
pub fn charge_quotas(arrivals: &[Arriving<'_>], candidate: &mut Candidate<'_>) {
    for Arriving { arrival, .. } in arrivals {
        if let Cause::Held(_, set) = &arrival.cause
            && set.pod.key.namespace == candidate.pod.key.namespace
        {
            candidate.quota.charge(&set.quota_costs, arrival.count);
        }
    }
}
