//! Running sums over pods: those on one node, and those on none.

use std::collections::BTreeMap;

use crate::model::{ContainerKind, HostPort, Pod, Resources, Sign};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub requested: Resources,
    pub limits: Resources,
    pub releasing: Resources,
    /// Sorted by priority and then by whether the pods are managed.
    pub by_priority: Vec<((i32, bool), Resources)>,
    pub host_ports: BTreeMap<HostPort, i64>,
    pub container_count: i64,
    pub unreadable_pods: i64,
}

impl Usage {
    pub fn add(&mut self, sign: Sign, pod: &Pod) {
        self.requested.add(sign, &pod.requests);
        self.limits.add(sign, &pod.limits);
        if pod.terminating {
            self.releasing.add(sign, &pod.requests);
        }
        self.add_by_priority(sign, pod);
        pod.host_ports
            .iter()
            .for_each(|port| tally(&mut self.host_ports, sign, port));
        let apps = pod
            .containers
            .iter()
            .filter(|container| container.kind == ContainerKind::App);
        self.container_count += sign.of(apps.count() as i64);
        self.unreadable_pods += sign.of(i64::from(pod.unreadable));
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
