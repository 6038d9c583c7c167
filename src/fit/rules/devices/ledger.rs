//! What assumed copies have of devices, on top of what the cluster's claims hold.

use foldhash::HashMap;

use super::offers::Offer;
use crate::{
    address::{Address, address},
    fit::rules::Scenario,
    model::{Sign, Text},
};

pub struct Ledger<'a> {
    /// Preemption frees no device, but waiting for the nodes to empty does.
    counts_claims: bool,
    users: HashMap<Address, i64>,
    /// These two are in thousandths.
    shares: HashMap<(Address, &'a Text), i128>,
    counters: HashMap<(Address, &'a (Text, Text)), i128>,
}

impl<'a> Ledger<'a> {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            counts_claims: !scenario.is_empty(),
            users: HashMap::default(),
            shares: HashMap::default(),
            counters: HashMap::default(),
        }
    }

    pub fn can_give(&self, offer: &Offer<'a>) -> bool {
        if self.is_in_use(offer) {
            offer.is_for_admin
                || (offer.device.device().description.is_shareable && self.has_capacity(offer))
        } else {
            self.has_counters(offer) && self.has_capacity(offer)
        }
    }

    pub fn add(&mut self, sign: Sign, offer: &Offer<'a>) {
        if offer.is_for_admin {
            return;
        }
        let was_in_use = self.is_in_use(offer);
        *self.users.entry(address(offer.device)).or_default() += sign.of(1);
        for (name, amount, _) in &offer.share {
            *self
                .shares
                .entry((address(offer.device), name))
                .or_default() += sign.of(amount.millis);
        }
        // A device consumes its counters once, however many share it.
        if self.is_in_use(offer) != was_in_use {
            for counter in &offer.device.device().consumes {
                *self
                    .counters
                    .entry((address(offer.pool), &counter.key))
                    .or_default() += sign.of(counter.amount.millis);
            }
        }
    }

    fn is_in_use(&self, offer: &Offer<'a>) -> bool {
        (self.counts_claims && offer.device.is_taken)
            || self.users.get(&address(offer.device)) > Some(&0)
    }

    fn has_capacity(&self, offer: &Offer<'a>) -> bool {
        let held = match &offer.device.shares {
            None if self.counts_claims => return false,
            shares => shares.as_ref().filter(|_| self.counts_claims),
        };
        offer.share.iter().all(|(name, amount, total)| {
            let held = held
                .and_then(|held| held.get(*name))
                .map_or(0, |held| held.millis);
            let assumed = self
                .shares
                .get(&(address(offer.device), *name))
                .unwrap_or(&0);
            held + assumed + amount.millis <= total.millis
        })
    }

    fn has_counters(&self, offer: &Offer<'a>) -> bool {
        offer.device.device().consumes.iter().all(|counter| {
            let Some(stock) = offer.pool.counters.get(&counter.key) else {
                return false;
            };
            let left = if self.counts_claims {
                stock.left
            } else {
                stock.total
            };
            let assumed = self
                .counters
                .get(&(address(offer.pool), &counter.key))
                .unwrap_or(&0);
            assumed + counter.amount.millis <= left
        })
    }
}
