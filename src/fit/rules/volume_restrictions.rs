//! VolumeRestrictions: a `ReadWriteOncePod` claim serves one pod in the whole cluster.

use super::{NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, Tie, refuse};
use crate::model::{ObjectKey, Text};

struct OnePodPerClaim<'a> {
    name: &'a Text,
    key: ObjectKey,
    user_count: i64,
    users: Vec<(NodeId, &'a Pod)>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let Setting {
        cluster,
        candidate,
        scenario,
        ..
    } = setting;
    for (name, _) in candidate
        .claims
        .shared
        .iter()
        .filter(|(_, claim)| claim.is_for_one_pod)
    {
        let key = ObjectKey::namespaced(&candidate.pod.key.namespace, name);
        let users: Vec<_> = cluster
            .snapshot
            .pod_index
            .bound_using(&key)
            .filter(|pod| scenario.keeps_in_cluster(pod))
            .collect();
        rules.push(Box::new(OnePodPerClaim {
            name,
            key,
            user_count: users.len() as i64,
            users: users
                .into_iter()
                .filter_map(|pod| Some((cluster.node_of(pod)?, pod)))
                .collect(),
        }));
    }
}

impl<'a> Rule<'a> for OnePodPerClaim<'a> {
    fn room(&self, _: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        if self.user_count > 0 {
            refuse(Obstacle::VolumeInUse(self.name.clone()), reject)
        } else {
            1
        }
    }

    fn add_pod(&mut self, _: NodeId, pod: &Pod, count: i64) {
        if pod.claim_keys().any(|key| key == self.key) {
            self.user_count += count;
        }
    }

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        vec![Tie::AtMost(1)]
    }

    fn counted_pods(&self) -> Option<&[(NodeId, &'a Pod)]> {
        Some(&self.users)
    }
}
