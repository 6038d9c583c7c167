//! Which of a node's devices could serve each request, whatever the other requests take.

use std::time::Instant;

use itertools::Itertools;

use super::Stop;
use crate::{
    address::{Address, address},
    context::{Pool, PoolDevice},
    device_selector::Failure,
    fit::{
        admission::{OpenClaim, Request},
        rules::Scenario,
    },
    model::{
        Node, Quantity, Text,
        devices::{Description, DeviceRequest},
    },
    printable::quoted,
};

/// One request of a claim.
pub struct Wish<'a> {
    pub claim: &'a OpenClaim,
    pub alternatives: Vec<Choice<'a>>,
}

pub struct Choice<'a> {
    pub request: &'a DeviceRequest,
    /// An error matters only if the search gets as far as that device.
    pub offers: Vec<Result<Offer<'a>, Stop>>,
    /// Those that only a taint rules out.
    pub tainted: Vec<Offer<'a>>,
}

#[derive(Clone)]
pub struct Offer<'a> {
    pub pool: &'a Pool,
    pub device: &'a PoolDevice,
    pub is_for_admin: bool,
    /// What it would take of each capacity of a shareable device, with the capacity's total.
    pub share: Vec<(&'a Text, Quantity, Quantity)>,
}

pub fn wishes<'a>(
    claims: impl Iterator<Item = &'a OpenClaim>,
    pools: &[&'a Pool],
    node: &Node,
    scenario: Scenario,
    deadline: Instant,
) -> Result<Vec<Wish<'a>>, Stop> {
    let mut wishes = Vec::new();
    for claim in claims {
        for requests in &claim.requests {
            let alternatives = requests
                .iter()
                .map(|request| choice(request, pools, node, scenario, deadline));
            wishes.push(Wish {
                claim,
                alternatives: alternatives.try_collect()?,
            });
        }
    }
    Ok(wishes)
}

fn choice<'a>(
    request: &'a Request,
    pools: &[&'a Pool],
    node: &Node,
    scenario: Scenario,
    deadline: Instant,
) -> Result<Choice<'a>, Stop> {
    let spec = &request.spec;
    let wants_all = spec.count.is_none();
    let mut offers = Vec::new();
    for pool in pools {
        let fault = |what| Stop::Error(format!("pool {} {what}", quoted(&pool.key.pool)));
        if pool.is_in_error {
            return Err(fault("repeats a device's name"));
        }
        if pool.is_incomplete && wants_all {
            return Err(fault("is incomplete, and the claim wants all devices"));
        }
        let is_in_question = |each: &&PoolDevice| {
            let is_held = each.shares.is_none() && !scenario.is_empty();
            each.device().reach.includes(node) && (wants_all || spec.admin_access || !is_held)
        };
        for each in pool.devices.iter().filter(is_in_question) {
            match offer(request, pool, each, deadline) {
                Err(stop) if wants_all => return Err(stop),
                offer => offers.extend(offer.transpose()),
            }
        }
    }
    let is_tolerated = |offer: &Result<Offer<'_>, Stop>| {
        let mut taints = offer.iter().flat_map(|offer| &offer.device.taints);
        taints.all(|taint| {
            spec.tolerations
                .iter()
                .any(|toleration| toleration.tolerates(taint))
        })
    };
    let tainted = offers
        .extract_if(.., |offer| !is_tolerated(offer))
        .flatten()
        .collect_vec();
    if wants_all && !tainted.is_empty() {
        offers.clear();
    }
    Ok(Choice {
        request: spec,
        offers,
        tainted,
    })
}

impl Offer<'_> {
    pub fn shares_a_counter_with(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|offer| &offer.device.device().consumes);
        std::ptr::eq(self.pool, other.pool)
            && own
                .iter()
                .any(|counter| others.iter().any(|each| each.key == counter.key))
    }
}

fn offer<'a>(
    request: &Request,
    pool: &'a Pool,
    device: &'a PoolDevice,
    deadline: Instant,
) -> Result<Option<Offer<'a>>, Stop> {
    if !selects(request, device, deadline)? {
        return Ok(None);
    }
    let share = share(&request.spec, &device.device().description);
    Ok(share.map(|share| Offer {
        pool,
        device,
        is_for_admin: request.spec.admin_access,
        share,
    }))
}

fn selects(request: &Request, device: &PoolDevice, deadline: Instant) -> Result<bool, Stop> {
    let device = device.device();
    request.selects(device, deadline).map_err(|failure| {
        let name = quoted(&request.spec.name);
        match failure {
            Failure::Wrong(cause) => Stop::Error(format!(
                "a selector of request {name} fails on {}: {cause}",
                quoted(&device.name)
            )),
            failure => Stop::Unknown(format!("a selector of request {name}: {failure}")),
        }
    })
}

/// `None` if the device could not give the capacities that the request names, even if it were free.
fn share<'a>(
    request: &DeviceRequest,
    device: &'a Description,
) -> Option<Vec<(&'a Text, Quantity, Quantity)>> {
    let has_enough = |(name, amount): (&Text, &Quantity)| {
        device
            .capacities
            .iter()
            .any(|(known, capacity)| known == name && capacity.total >= *amount)
    };
    if !request.capacities.iter().all(has_enough) {
        return None;
    }
    let capacities = device.capacities.iter().filter(|_| device.is_shareable);
    capacities
        .map(|(name, capacity)| {
            Some((
                name,
                capacity.granted(request.capacities.get(name).copied())?,
                capacity.total,
            ))
        })
        .collect()
}

/// kube-scheduler takes slices in no fixed order. That changes nothing where any device is as good as another.
pub fn order_could_matter(wishes: &[Wish<'_>]) -> bool {
    let choices = || wishes.iter().flat_map(|wish| &wish.alternatives);
    let spans_slices = |choice: &Choice<'_>| {
        !choice
            .offers
            .iter()
            .flatten()
            .map(|offer| std::sync::Arc::as_ptr(&offer.device.slice))
            .all_equal()
    };
    let competes = |offer: &Offer<'_>| !offer.device.device().consumes.is_empty();
    let are_alike = choices().count() <= 1
        && wishes.iter().all(|wish| wish.claim.constraints.is_empty())
        && !all_offers(wishes).any(competes);
    !are_alike && choices().any(spans_slices)
}

/// Whether the devices that kube-scheduler happens to give one pod could leave the other without.
pub fn could_starve(one: &[Wish<'_>], other: &[Wish<'_>]) -> bool {
    let choices = || one.iter().chain(other).flat_map(|wish| &wish.alternatives);
    let is_plain =
        |offer: &Offer<'_>| offer.share.is_empty() && offer.device.device().consumes.is_empty();
    let are_interchangeable = choices().map(Choice::devices).all_equal()
        && choices().all(|choice| choice.request.count.is_some())
        && choices()
            .flat_map(|choice| choice.offers.iter().flatten())
            .all(is_plain)
        && one
            .iter()
            .chain(other)
            .all(|wish| wish.alternatives.len() == 1 && wish.claim.constraints.is_empty());
    let compete = |(a, b): (&Offer<'_>, &Offer<'_>)| {
        std::ptr::eq(a.device, b.device) || a.shares_a_counter_with(b)
    };
    !are_interchangeable
        && all_offers(one)
            .cartesian_product(all_offers(other))
            .any(compete)
}

fn all_offers<'w, 'a>(wishes: &'w [Wish<'a>]) -> impl Iterator<Item = &'w Offer<'a>> + Clone {
    let choices = wishes.iter().flat_map(|wish| &wish.alternatives);
    choices.flat_map(|choice| choice.offers.iter().flatten())
}

impl Choice<'_> {
    fn devices(&self) -> Vec<Address> {
        self.offers
            .iter()
            .flatten()
            .map(|offer| address(offer.device))
            .collect()
    }
}
