//! The writer's records of what is on its way to which node, from which each node's [`Arrival`]s are worked out.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{
    holds::HoldIndex,
    incoming::{Arrival, Cause, Destination},
};
use crate::model::{HOSTNAME_LABEL, Node, Pin, Pod, Sign, Text};

#[derive(Default)]
pub(super) struct ArrivalIndex {
    pub holds: HoldIndex,
    pods_by_pin: HashMap<Pin, Vec<Arc<Pod>>>,
    nodes_by_hostname: HashMap<Text, Vec<Text>>,
    /// The nodes whose arrivals could change with a device claim, a template or a class.
    pub depending_on_claims: HashSet<Text>,
}

impl ArrivalIndex {
    pub fn note_node(&mut self, sign: Sign, node: &Node) {
        if let Some(hostname) = hostname(node) {
            update(
                &mut self.nodes_by_hostname,
                sign,
                hostname.clone(),
                &node.name,
            );
        }
    }

    /// Hears of each unbound pod, and returns the nodes that it bears on.
    pub fn note_pod(&mut self, sign: Sign, pod: &Arc<Pod>) -> Vec<Text> {
        let nominated = || pod.nominated_node.clone().map(Pin::Name);
        let Some(pin) = pod.pin().cloned().or_else(nominated) else {
            return Vec::new();
        };
        let nodes = match &pin {
            Pin::Name(name) => vec![name.clone()],
            Pin::Hostname(hostname) => self
                .nodes_by_hostname
                .get(hostname)
                .cloned()
                .unwrap_or_default(),
        };
        update(&mut self.pods_by_pin, sign, pin, pod);
        nodes
    }

    /// `bound` has the node's pods, and `has_starting_claims` says whether it is worth looking at their claims.
    pub fn at(
        &mut self,
        to: Destination<'_>,
        bound: &[Arc<Pod>],
        has_starting_claims: bool,
    ) -> Vec<Arrival> {
        let name = &to.node.name;
        let pins = [
            Some(Pin::Name(name.clone())),
            hostname(to.node).cloned().map(Pin::Hostname),
        ];
        let unbound = pins
            .iter()
            .flatten()
            .filter_map(|pin| self.pods_by_pin.get(pin))
            .flatten()
            .filter(|pod| !is_too_large(pod, to.node));
        let cause = |pod: &Pod| {
            if pod.pin().is_some() {
                Cause::Pinned
            } else {
                Cause::Nominated
            }
        };
        let mut arrivals: Vec<_> = unbound.map(|pod| to.pod(pod, cause(pod))).collect();
        let held = self.holds.unfilled_at(to, bound, &arrivals);
        arrivals.extend(held);
        if has_starting_claims {
            let starting = bound.iter().filter(|pod| pod.is_starting_with_claims());
            let starting = starting.map(|pod| to.pod(pod, Cause::DevicesNotSeen));
            arrivals.extend(starting.filter(Arrival::awaits_devices));
        }
        let uses_devices = |arrival: &Arrival| {
            arrival.awaits_devices()
                || !arrival.pod.device_claims.is_empty()
                || !arrival.pod.requests.extended().is_empty()
        };
        if has_starting_claims || arrivals.iter().any(uses_devices) {
            self.depending_on_claims.insert(name.clone());
        }
        arrivals
    }
}

/// A pod that no scheduler ever judges would otherwise keep a node that it cannot use.
fn is_too_large(pod: &Pod, node: &Node) -> bool {
    pod.requests.cpu_millis > node.allocatable.cpu_millis
        || pod.requests.memory_bytes > node.allocatable.memory_bytes
}

fn hostname(node: &Node) -> Option<&Text> {
    let mut labels = node.labels.iter();
    labels
        .find(|(key, _)| &***key == HOSTNAME_LABEL)
        .map(|(_, value)| value)
}

/// Adds a value to the list at `key` or takes it out, and keeps no empty list.
pub(super) fn update<K: Eq + std::hash::Hash, V: Clone + PartialEq>(
    lists: &mut HashMap<K, Vec<V>>,
    sign: Sign,
    key: K,
    value: &V,
) {
    match sign {
        Sign::Plus => lists.entry(key).or_default().push(value.clone()),
        Sign::Minus => {
            let list = lists.get_mut(&key);
            if list.is_some_and(|list| {
                list.retain(|other| other != value);
                list.is_empty()
            }) {
                lists.remove(&key);
            }
        }
    }
}
