//! Choosing the devices for one copy. As kube-scheduler does, it backtracks, and takes the first solution.

use std::ptr;

use super::{
    Stop,
    ledger::Ledger,
    offers::{Choice, Offer, Wish},
};
use crate::{
    fit::admission::OpenClaim,
    model::{
        Sign,
        devices::{Constraint, DeviceRequest},
    },
    printable::quoted,
};

/// Kubernetes' own limit.
const MAX_DEVICES_IN_A_CLAIM: usize = 32;
/// Each device is a level of recursion.
const MAX_DEVICES_IN_A_POD: usize = 256;

pub struct Pick<'a> {
    pub claim: &'a OpenClaim,
    request: &'a DeviceRequest,
    pub offer: Offer<'a>,
}

pub struct Allocator<'s, 'a> {
    wishes: &'s [Wish<'a>],
    ledger: &'s mut Ledger<'a>,
    picks: Vec<Pick<'a>>,
    /// Whether a constraint has refused a partition, or would have in a search that looked no further ahead.
    has_refused_partition: bool,
    pub steps_left: usize,
}

impl<'s, 'a> Allocator<'s, 'a> {
    pub fn new(wishes: &'s [Wish<'a>], ledger: &'s mut Ledger<'a>, steps_left: usize) -> Self {
        Self {
            wishes,
            ledger,
            picks: Vec::new(),
            has_refused_partition: false,
            steps_left,
        }
    }

    /// The devices that it returns are in the ledger. Otherwise it leaves the ledger as it was.
    pub fn run(&mut self) -> Result<Option<Vec<Pick<'a>>>, Stop> {
        if !self.grant_from(0)? {
            return Ok(None);
        }
        if self.could_be_miscounted() {
            self.picks
                .iter()
                .for_each(|pick| self.ledger.add(Sign::Minus, &pick.offer));
            return Err(Stop::GaveUp(
                "partitions: kube-scheduler can miscount them after it passes over one, so more copies may fit",
            ));
        }
        Ok(Some(std::mem::take(&mut self.picks)))
    }

    /// When a taint or a constraint refuses a partition, kube-scheduler 1.34 keeps its counters taken for the rest of
    /// that search, and can then miss this solution.
    fn could_be_miscounted(&self) -> bool {
        let choices = self.wishes.iter().flat_map(|wish| &wish.alternatives);
        let tainted = choices.flat_map(|choice| &choice.tainted);
        let mut partitions = self
            .picks
            .iter()
            .map(|pick| &pick.offer)
            .filter(|offer| !offer.device.device().consumes.is_empty());
        partitions.any(|offer| {
            self.has_refused_partition
                || tainted
                    .clone()
                    .any(|other| other.shares_a_counter_with(offer))
        })
    }

    /// Grants this wish and all the later ones.
    fn grant_from(&mut self, index: usize) -> Result<bool, Stop> {
        let Some(wish) = self.wishes.get(index) else {
            return Ok(true);
        };
        let in_claim = self
            .picks
            .iter()
            .filter(|pick| ptr::eq(pick.claim, wish.claim))
            .count();
        for choice in &wish.alternatives {
            let count = choice.request.count.unwrap_or(choice.offers.len());
            if count.saturating_add(in_claim) <= MAX_DEVICES_IN_A_CLAIM {
                if count > 0 && self.pick_from(index, choice, &choice.offers, count)? {
                    return Ok(true);
                }
            } else if wish.alternatives.len() == 1 {
                return Err(Stop::Error(format!(
                    "a claim may have at most {MAX_DEVICES_IN_A_CLAIM} devices"
                )));
            }
        }
        Ok(false)
    }

    /// Picks the `missing` devices of a wish from `offers`, and goes on to the next wish.
    fn pick_from(
        &mut self,
        index: usize,
        choice: &Choice<'a>,
        offers: &[Result<Offer<'a>, Stop>],
        missing: usize,
    ) -> Result<bool, Stop> {
        if missing == 0 {
            return self.grant_from(index + 1);
        }
        self.spend(offers.len() + self.picks.len())?;
        let claim = self.wishes[index].claim;
        // Counting first saves trying every way to find 16 devices among 15.
        let mut could_have = offers.iter().filter(|offer| {
            offer
                .as_ref()
                .map_or(true, |offer| self.is_available(claim, offer))
        });
        let is_hopeless = could_have.nth(missing - 1).is_none();
        for (place, offer) in offers.iter().enumerate() {
            let offer = offer.as_ref().map_err(Stop::clone)?;
            if !self.is_available(claim, offer) {
                continue;
            }
            if is_hopeless || !self.keeps_constraints(claim, choice.request, offer)? {
                self.has_refused_partition |=
                    !claim.constraints.is_empty() && !offer.device.device().consumes.is_empty();
                continue;
            }
            self.ledger.add(Sign::Plus, offer);
            self.picks.push(Pick {
                claim,
                request: choice.request,
                offer: offer.clone(),
            });
            let outcome = self.pick_from(index, choice, &offers[place + 1..], missing - 1);
            if matches!(outcome, Ok(true)) {
                return outcome;
            }
            self.picks.pop();
            self.ledger.add(Sign::Minus, offer);
            outcome?;
        }
        Ok(false)
    }

    fn spend(&mut self, steps: usize) -> Result<(), Stop> {
        if steps > self.steps_left || self.picks.len() >= MAX_DEVICES_IN_A_POD {
            return Err(Stop::GaveUp(
                "other choices of devices: the search gave up, so more copies may fit",
            ));
        }
        self.steps_left -= steps;
        Ok(())
    }

    /// Admin access takes nothing up, but within a pod a device still serves only one request of a claim.
    fn is_available(&self, claim: &OpenClaim, offer: &Offer<'a>) -> bool {
        let is_in_the_way = |pick: &Pick<'_>| {
            ptr::eq(pick.offer.device, offer.device)
                && (!offer.is_for_admin || ptr::eq(pick.claim, claim))
        };
        let is_shareable = offer.device.device().description.is_shareable;
        (is_shareable || !self.picks.iter().any(is_in_the_way)) && self.ledger.can_give(offer)
    }

    fn keeps_constraints(
        &self,
        claim: &OpenClaim,
        request: &DeviceRequest,
        offer: &Offer<'a>,
    ) -> Result<bool, Stop> {
        let is_broken = |constraint: &&Constraint| {
            let value_of = |offer: &Offer<'a>| {
                offer
                    .device
                    .device()
                    .description
                    .attribute(&constraint.attribute)
            };
            let Some(value) = value_of(offer) else {
                return true;
            };
            let mut others = self
                .picks
                .iter()
                .filter(|pick| ptr::eq(pick.claim, claim) && constraint.covers(pick.request));
            others.any(|other| (value_of(&other.offer) == Some(value)) == constraint.is_distinct)
        };
        match claim
            .constraints
            .iter()
            .filter(|constraint| constraint.covers(request))
            .find(is_broken)
        {
            Some(constraint) if request.count.is_none() => Err(Stop::Error(format!(
                "request {} wants all devices, and they break its constraint on {}",
                quoted(&request.name),
                quoted(&constraint.attribute)
            ))),
            broken => Ok(broken.is_none()),
        }
    }
}
