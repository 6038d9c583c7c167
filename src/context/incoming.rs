//! What is on its way to one node: pods that are pinned or nominated to it, and the unfilled part of holds.

use std::sync::Arc;

use super::{Objects, devices::Classes};
use crate::model::{
    DeviceClaimRef, Node, ObjectKey, Pod, ResourceName, Resources, Sign, Text,
    devices::{DeviceClaim, DeviceClaimTemplate, class_resource},
    hold::{AwaitedClaim, HeldSet, Hold},
};

#[derive(Debug, PartialEq)]
pub struct Incoming {
    pub arrivals: Vec<Arrival>,
    pub total: Resources,
    /// The part of that which nominated pods ask for. A fit counts those by priority.
    pub nominated: Resources,
}

/// One pod, or several of a hold's.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    pub pod: Arc<Pod>,
    pub count: i64,
    pub cause: Cause,
    pub device_claims: Vec<AwaitedClaim>,
    /// Its plain requests that a DeviceClass will serve on this node, each with that class.
    pub served_requests: Vec<(ResourceName, Text)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Pinned,
    Nominated,
    Held(Arc<Hold>, Arc<HeldSet>),
    /// The pod is bound and counted, but its claims come on another watch, and have not been seen allocated.
    DevicesNotSeen,
}

/// What working out an arrival's devices depends on.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub node: &'a Node,
    pub objects: &'a Objects,
    pub classes: &'a Classes,
}

impl Destination<'_> {
    pub fn held(self, hold: &Arc<Hold>, set: &Arc<HeldSet>, count: i64) -> Arrival {
        Arrival {
            pod: set.pod.clone(),
            count,
            cause: Cause::Held(hold.clone(), set.clone()),
            device_claims: set.device_claims.clone(),
            served_requests: self.served_requests(&set.pod),
        }
    }

    pub fn pod(self, pod: &Arc<Pod>, cause: Cause) -> Arrival {
        let claims = pod.device_claims.iter();
        let has_extended_devices = claims.clone().any(|claim| {
            matches!(claim, DeviceClaimRef::Extended(name) if self.claim(pod, name).is_some_and(is_allocated))
        });
        Arrival {
            pod: pod.clone(),
            count: 1,
            cause,
            device_claims: claims
                .filter_map(|claim| self.awaited(pod, claim).ok()?)
                .collect(),
            served_requests: if has_extended_devices {
                Vec::new()
            } else {
                self.served_requests(pod)
            },
        }
    }

    /// Whether it is known what each of the pod's claims asks for, or has been given.
    pub fn knows_claims_of(self, pod: &Pod) -> bool {
        let mut claims = pod.device_claims.iter();
        claims.all(|claim| self.awaited(pod, claim).is_ok())
    }

    /// `None` for a claim that has its devices.
    fn awaited(
        self,
        pod: &Pod,
        reference: &DeviceClaimRef,
    ) -> Result<Option<AwaitedClaim>, Unseen> {
        let (name, template) = match reference {
            DeviceClaimRef::Shared(name) => (Some(name), None),
            DeviceClaimRef::FromTemplate { template, claim } => (claim.as_ref(), Some(template)),
            DeviceClaimRef::Extended(_) => return Ok(None),
        };
        let spec = match name.and_then(|name| self.claim(pod, name)) {
            Some(DeviceClaim::Waiting(spec)) => spec,
            Some(_) => return Ok(None),
            None => {
                let key = ObjectKey::namespaced(&pod.key.namespace, template.ok_or(Unseen)?);
                &self
                    .objects
                    .get::<DeviceClaimTemplate>(&key)
                    .ok_or(Unseen)?
                    .0
            }
        };
        Ok(Some(AwaitedClaim {
            spec: spec.clone(),
            is_shared: template.is_none(),
        }))
    }

    fn claim(&self, pod: &Pod, name: &str) -> Option<&DeviceClaim> {
        self.objects
            .get(&ObjectKey::namespaced(&pod.key.namespace, name))
    }

    fn served_requests(self, pod: &Pod) -> Vec<(ResourceName, Text)> {
        let names = pod.requests.iter().map(|(name, _)| name);
        names
            .filter(|name| self.node.allocatable.get(name) == 0)
            .filter_map(|name| Some((name.clone(), self.classes.for_request(&name)?)))
            .collect()
    }
}

/// Neither a claim nor its template is in the store.
struct Unseen;

fn is_allocated(claim: &DeviceClaim) -> bool {
    !matches!(claim, DeviceClaim::Waiting(_))
}

impl Arrival {
    pub fn awaits_devices(&self) -> bool {
        !self.device_claims.is_empty() || !self.served_requests.is_empty()
    }

    /// Whether a fit takes it to be on the node already.
    pub fn is_assumed(&self) -> bool {
        matches!(self.cause, Cause::Pinned | Cause::Held(..))
    }

    /// How many devices of each class it will take. A request with alternatives counts as its first.
    fn devices<'a>(&'a self, allocatable: &'a Resources) -> impl Iterator<Item = (&'a Text, i128)> {
        let of_claims = self.device_claims.iter().flat_map(move |claim| {
            let copies = if claim.is_shared {
                1
            } else {
                i128::from(self.count)
            };
            let requests = claim
                .spec
                .requests
                .iter()
                .filter_map(|choices| choices.first());
            requests
                .filter(|request| !request.admin_access)
                .map(move |request| {
                    let all = || allocatable.get(&class_resource(&request.class));
                    (
                        &request.class,
                        request.count.map_or_else(all, |count| count as i128) * copies,
                    )
                })
        });
        let served = self.served_requests.iter();
        of_claims.chain(
            served
                .map(|(name, class)| (class, self.pod.requests.get(name) * i128::from(self.count))),
        )
    }

    /// With its devices under each name by which the node shows them.
    fn amounts(&self, node: &Node, allocatable: &Resources, classes: &Classes) -> Resources {
        let is_plain = |(name, _): &(ResourceName, i128)| {
            self.cause != Cause::DevicesNotSeen
                && self
                    .served_requests
                    .iter()
                    .all(|(served, _)| served != name)
        };
        let plain = self.pod.requests.iter().filter(is_plain);
        let plain = plain.map(|(name, amount)| (name, amount * i128::from(self.count)));
        let devices = self.devices(allocatable).flat_map(|(class, count)| {
            let names = classes.names_of(class, &node.allocatable);
            names
                .filter(|name| allocatable.get(name) > 0)
                .map(move |name| (name.clone(), count))
        });
        plain.chain(devices).collect()
    }
}

impl Incoming {
    /// `allocatable` includes the node's devices. It is `None` if there is no arrival.
    pub(super) fn new(
        arrivals: Vec<Arrival>,
        node: &Node,
        allocatable: &Resources,
        classes: &Classes,
    ) -> Option<Self> {
        let mut total = Resources::default();
        let mut nominated = Resources::default();
        for arrival in &arrivals {
            let amounts = arrival.amounts(node, allocatable, classes);
            total.add(Sign::Plus, &amounts);
            if arrival.cause == Cause::Nominated {
                nominated.add(Sign::Plus, &amounts);
            }
        }
        (!arrivals.is_empty()).then_some(Self {
            arrivals,
            total,
            nominated,
        })
    }
}
