//! DynamicResources: whether all of a copy's device claims can be allocated on a node.

mod allocator;
mod ledger;
mod offers;

use std::{
    cell::{Cell, RefCell},
    ptr,
};

use foldhash::HashMap;
use itertools::Itertools;

use self::{
    allocator::{Allocator, Pick},
    ledger::Ledger,
    offers::Wish,
};
use super::{
    Arriving, Candidate, Caveats, NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, Tie,
    UNLIMITED, refuse,
};
use crate::{
    context::Pool,
    fit::{
        admission::{DeviceNeeds, OpenClaim, Role},
        ties::Domain,
    },
    model::{Sign, Text},
};

/// How many devices may be tried, in one allocation and in all.
const STEPS_FOR_ONE_COPY: usize = 100_000;
const STEPS_IN_ALL: usize = 5_000_000;

/// Why an allocation has no answer.
#[derive(Clone)]
enum Stop {
    /// kube-scheduler would fail on this, and then place the pod nowhere.
    Error(String),
    /// It might know, and we cannot.
    Unknown(String),
    /// There may be a solution, and it cannot be counted on.
    GaveUp(&'static str),
}

struct DynamicResources<'a> {
    setting: Setting<'a>,
    needs: &'a DeviceNeeds<'a>,
    ledger: RefCell<Ledger<'a>>,
    /// In the order in which they were assumed.
    assumed: Vec<Assumed<'a>>,
    /// The pods that use its shared claims.
    assumed_count: i64,
    /// By node, the needs of the other pods that are assumed there, with how many have each.
    others: HashMap<NodeId, Vec<(&'a DeviceNeeds<'a>, i64)>>,
    steps_left: Cell<usize>,
    caveats: RefCell<Caveats>,
    obstacle: Obstacle,
}

/// One copy, or any number that use nothing up.
struct Assumed<'a> {
    needs: &'a DeviceNeeds<'a>,
    node: NodeId,
    copies: i64,
    picks: Vec<Pick<'a>>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let needs = &setting.candidate.devices;
    if needs.claims.is_empty() && needs.allocated.is_empty() {
        return;
    }
    let classes = needs
        .claims
        .iter()
        .flat_map(|claim| claim.requests.iter().flatten())
        .map(|request| &request.spec.class)
        .unique()
        .join(", ");
    // A pod that made a plain request hears about that resource, whoever provides it.
    let obstacle = match &needs.claims[..] {
        [
            OpenClaim {
                role: Role::Extended(name),
                ..
            },
        ] => Obstacle::Insufficient(name.clone()),
        _ => Obstacle::InsufficientDevices(Text::new(classes)),
    };
    rules.push(Box::new(DynamicResources {
        setting,
        needs,
        others: HashMap::default(),
        ledger: RefCell::new(Ledger::new(setting.scenario)),
        assumed: Vec::new(),
        assumed_count: 0,
        steps_left: Cell::new(STEPS_IN_ALL),
        caveats: RefCell::default(),
        obstacle,
    }));
}

impl<'a> DynamicResources<'a> {
    /// Allocates for up to `at_most` copies in a row, and leaves them in the ledger.
    fn allocate(&self, needs: &'a DeviceNeeds<'a>, node: NodeId, at_most: i64) -> Vec<Assumed<'a>> {
        let mut done = Vec::new();
        if let Err(stop) = self.allocate_into(&mut done, needs, node, at_most) {
            let mut caveats = self.caveats.borrow_mut();
            match stop {
                Stop::Unknown(cause) => caveats.unknown = Some(cause),
                Stop::GaveUp(cause) => caveats.gave_up = Some(cause),
                Stop::Error(cause) if done.is_empty() && self.assumed_count == 0 => {
                    caveats.error = Some(Obstacle::DeviceClaim(cause))
                }
                // Copies bind until some node gets this far, and that stops them everywhere.
                Stop::Error(_) => caveats.order_dependent = true,
            }
        }
        done
    }

    fn allocate_into(
        &self,
        done: &mut Vec<Assumed<'a>>,
        needs: &'a DeviceNeeds<'a>,
        node: NodeId,
        at_most: i64,
    ) -> Result<(), Stop> {
        let mut wishes = self.wishes(needs, node)?;
        let is_own = ptr::eq(needs, self.needs);
        if is_own && self.could_starve_others(&wishes, node)? {
            return Err(Stop::GaveUp(
                "pods with different device claims on one node: kube-scheduler may give one what another needs",
            ));
        }
        let mut ledger = self.ledger.borrow_mut();
        let mut missing = at_most;
        while missing > 0 {
            let is_first = done.is_empty() && self.first_of(needs).is_none();
            wishes.retain(|wish| is_first || wish.claim.role != Role::Shared);
            let steps = self.steps_left.get().min(STEPS_FOR_ONE_COPY);
            let mut allocator = Allocator::new(&wishes, &mut ledger, steps);
            let picks = allocator.run();
            self.steps_left
                .update(|left| left - (steps - allocator.steps_left));
            let Some(picks) = picks? else {
                break;
            };
            let uses_nothing = picks.iter().all(|pick| pick.offer.is_for_admin);
            let copies = if uses_nothing && !is_first {
                missing
            } else {
                1
            };
            missing -= copies;
            done.push(Assumed {
                needs,
                node,
                copies,
                picks,
            });
        }
        Ok(())
    }

    fn wishes(&self, needs: &'a DeviceNeeds<'a>, node: NodeId) -> Result<Vec<Wish<'a>>, Stop> {
        let entry = self.setting.cluster.entry(node);
        let reaches = |pool: &&Pool| {
            pool.reaches()
                .iter()
                .any(|reach| reach.includes(entry.node()))
        };
        let local = entry
            .pools()
            .iter()
            .map(|pool| &**pool)
            .filter(|pool| !pool.is_shared());
        let mut pools = local
            .chain(needs.shared_pools.iter().copied().filter(reaches))
            .collect_vec();
        pools.sort_by_key(|pool| &pool.key);
        let applies = |claim: &&OpenClaim| !matches!(&claim.role, Role::Extended(name) if entry.node().allocatable.get(name) > 0);
        let claims = needs.claims.iter().filter(applies);
        let wishes = offers::wishes(
            claims,
            &pools,
            entry.node(),
            self.setting.scenario,
            needs.deadline,
        )?;
        self.caveats.borrow_mut().order_dependent |= offers::order_could_matter(&wishes);
        Ok(wishes)
    }

    fn could_starve_others(&self, wishes: &[Wish<'a>], node: NodeId) -> Result<bool, Stop> {
        for (needs, count) in self.others.get(&node).into_iter().flatten() {
            if *count > 0
                && !needs.is_like(self.needs)
                && offers::could_starve(wishes, &self.wishes(needs, node)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn first_of(&self, needs: &DeviceNeeds<'a>) -> Option<&Assumed<'a>> {
        self.assumed
            .iter()
            .find(|assumed| ptr::eq(assumed.needs, needs))
    }

    fn add_foreign(&mut self, needs: &'a DeviceNeeds<'a>, node: NodeId, count: i64) {
        if needs.claims.is_empty() {
            return;
        }
        self.add(needs, node, count);
        let others = self.others.entry(node).or_default();
        match others.iter_mut().find(|(known, _)| ptr::eq(*known, needs)) {
            Some((_, total)) => *total += count,
            None => others.push((needs, count)),
        }
    }

    /// Pods leave in the reverse of the order in which they came.
    fn add(&mut self, needs: &'a DeviceNeeds<'a>, node: NodeId, count: i64) {
        if count > 0 {
            let done = self.allocate(needs, node, count);
            // If the search gave up this time, the copies are still taken back by their number.
            let rest = count - done.iter().map(|assumed| assumed.copies).sum::<i64>();
            self.assumed.extend(done);
            self.assumed.extend((rest > 0).then_some(Assumed {
                needs,
                node,
                copies: rest,
                picks: Vec::new(),
            }));
        }
        let mut excess = -count;
        while let Some(last) = self.assumed.pop_if(|_| excess > 0) {
            excess -= last.copies;
            self.release(&last);
        }
    }

    fn release(&self, assumed: &Assumed<'a>) {
        let mut ledger = self.ledger.borrow_mut();
        assumed
            .picks
            .iter()
            .for_each(|pick| ledger.add(Sign::Minus, &pick.offer));
    }

    /// Whether the node can use what the first copy got for the shared claims.
    fn follows_first(&self, node: NodeId) -> bool {
        let has_shared_claim = self
            .needs
            .claims
            .iter()
            .any(|claim| claim.role == Role::Shared);
        !has_shared_claim
            || self.first_of(self.needs).is_none_or(|first| {
                let shared = first
                    .picks
                    .iter()
                    .filter(|pick| pick.claim.role == Role::Shared);
                shared.map(|pick| pick.offer.device.device()).all(|device| {
                    device
                        .reach
                        .includes(self.setting.cluster.entry(node).node())
                        && (!device.binds_to_node || node == first.node)
                })
            })
    }

    fn copies_left(&self) -> Option<i64> {
        self.needs.max_copies.map(|max| max - self.assumed_count)
    }
}

impl<'a> Rule<'a> for DynamicResources<'a> {
    fn room(&self, node: NodeId, at_most: i64, reject: &mut Reject<'_>) -> i64 {
        let mut allocated = self.needs.allocated.iter();
        let is_full = self.copies_left().is_some_and(|left| left <= 0);
        if let Some((name, _)) = allocated
            .find(|(_, reach)| is_full || !reach.includes(self.setting.cluster.entry(node).node()))
        {
            return refuse(Obstacle::DeviceLocation(name.clone()), reject);
        }
        let at_most = at_most.min(self.copies_left().unwrap_or(UNLIMITED));
        let trial = if self.follows_first(node) {
            self.allocate(self.needs, node, at_most)
        } else {
            Vec::new()
        };
        trial.iter().for_each(|assumed| self.release(assumed));
        match trial.iter().map(|assumed| assumed.copies).sum() {
            0 => refuse(self.obstacle.clone(), reject),
            room => room,
        }
    }

    fn add_copies(&mut self, node: NodeId, _: &Pod, count: i64) {
        self.assumed_count += count;
        self.add(self.needs, node, count);
    }

    fn add_others(&mut self, node: NodeId, other: &'a Candidate<'a>, count: i64) {
        let needs = &other.devices;
        let mut pairs = needs
            .allocated
            .iter()
            .cartesian_product(&self.needs.allocated);
        if pairs.any(|((_, theirs), (_, own))| ptr::eq(*theirs, *own)) {
            self.assumed_count += count;
        }
        self.add_foreign(needs, node, count);
    }

    fn add_arrival(&mut self, arriving: &'a Arriving<'a>) {
        if let Some(needs) = &arriving.devices {
            // What kube-scheduler makes of another pod's claims says nothing about the candidate's.
            let caveats = self.caveats.take();
            self.add_foreign(needs, arriving.node, arriving.arrival.count);
            self.caveats.replace(caveats);
        }
    }

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        let is_shared_on_one_node =
            |claim: &OpenClaim| claim.role == Role::Shared && claim.is_local;
        let follows = self.needs.claims.iter().any(is_shared_on_one_node)
            && self.first_of(self.needs).is_none();
        let ties = [
            self.copies_left().map(Tie::AtMost),
            follows.then_some(Tie::FollowsFirst(Domain::Node)),
            self.needs.uses_shared_pool.then_some(Tie::SharedSupply),
        ];
        ties.into_iter().flatten().collect()
    }

    fn caveats(&self) -> Option<Caveats> {
        Some(self.caveats.borrow().clone())
    }
}
