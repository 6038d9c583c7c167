//! Running sums over pods: those on one node, and those on none.

use std::collections::BTreeMap;

use crate::model::{ContainerKind, HostPort, ObjectKey, Pod, Resources, Sign, Tenure};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub requested: Resources,
    pub limits: Resources,
    pub releasing: Resources,
    /// Sorted by priority and then by whether the pods are managed.
    pub by_priority: Vec<((i32, bool), Resources)>,
    /// What DaemonSet and static pods request.
    pub permanent: Resources,
    pub host_ports: BTreeMap<(HostPort, Tenure), i64>,
    pub claims: BTreeMap<(ObjectKey, Tenure), i64>,
    pub container_count: i64,
    pub unreadable_pods: i64,
    pub pods_starting_with_claims: i64,
}

impl Usage {
    pub fn add(&mut self, sign: Sign, pod: &Pod) {
        self.requested.add(sign, &pod.requests);
        self.limits.add(sign, &pod.limits);
        if pod.terminating {
            self.releasing.add(sign, &pod.requests);
        }
        self.add_by_priority(sign, pod);
        if pod.permanent {
            self.permanent.add(sign, &pod.requests);
        }
        for port in &pod.host_ports {
            tally(&mut self.host_ports, sign, &(port.clone(), pod.tenure()));
        }
        for claim in pod.claim_keys() {
            tally(&mut self.claims, sign, &(claim, pod.tenure()));
        }
        let apps = pod
            .containers
            .iter()
            .filter(|container| container.kind == ContainerKind::App);
        self.container_count += sign.of(apps.count() as i64);
        self.pods_starting_with_claims += sign.of(i64::from(pod.is_starting_with_claims()));
        self.unreadable_pods += sign.of(i64::from(pod.unreadable));
    }

    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.by_priority
            .first()
            .is_some_and(|((lowest, _), _)| *lowest < priority)
    }

    fn add_by_priority(&mut self, sign: Sign, pod: &Pod) {
        let class = (pod.priority, pod.managed);
        let at = self
            .by_priority
            .binary_search_by_key(&class, |(class, _)| *class)
            .unwrap_or_else(|at| {
                self.by_priority.insert(at, (class, Resources::default()));
                at
            });
        self.by_priority[at].1.add(sign, &pod.requests);
        if self.by_priority[at].1 == Resources::default() {
            self.by_priority.remove(at);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pending {
    pub pod_count: i64,
    pub requests: Resources,
    pub limits: Resources,
}

impl Pending {
    pub fn add(&mut self, sign: Sign, pod: &Pod) {
        self.pod_count += sign.of(1);
        self.requests.add(sign, &pod.requests);
        self.limits.add(sign, &pod.limits);
    }
}

/// Counts `item` in or out, and keeps no zeros.
pub(super) fn tally<T: Ord + Clone>(counts: &mut BTreeMap<T, i64>, sign: Sign, item: &T) {
    match counts.get_mut(item) {
        Some(count) if *count + sign.of(1) == 0 => {
            counts.remove(item);
        }
        Some(count) => *count += sign.of(1),
        None => {
            counts.insert(item.clone(), sign.of(1));
        }
    }
}
