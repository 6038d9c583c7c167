//! DynamicResources: whether all of a copy's device claims can be allocated on a node.

mod allocator;
mod ledger;
mod offers;

use std::cell::{Cell, RefCell};

use itertools::Itertools;

use self::{
    allocator::{Allocator, Pick},
    ledger::Ledger,
    offers::Wish,
};
use super::{Caveats, NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, Tie, UNLIMITED, refuse};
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
    /// The pools that several nodes reach.
    shared_pools: Vec<&'a Pool>,
    /// Whether the claims could get something that another node could have had.
    uses_shared_pool: bool,
    /// Whether a shared claim can only get devices of one node.
    has_local_shared_claim: bool,
    ledger: RefCell<Ledger<'a>>,
    /// In the order in which they were assumed.
    assumed: Vec<Assumed<'a>>,
    assumed_count: i64,
    steps_left: Cell<usize>,
    caveats: RefCell<Caveats>,
    obstacle: Obstacle,
}

/// One copy, or any number that use nothing up.
struct Assumed<'a> {
    node: NodeId,
    copies: i64,
    picks: Vec<Pick<'a>>,
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let needs = &setting.candidate.devices;
    if needs.claims.is_empty() && needs.allocated.is_empty() {
        return;
    }
    let requests = || {
        needs
            .claims
            .iter()
            .flat_map(|claim| claim.requests.iter().flatten())
    };
    let could_serve =
        |pool: &&Pool| requests().any(|request| offers::could_serve(pool, request, needs.deadline));
    let shared = setting
        .cluster
        .snapshot
        .devices
        .shared
        .values()
        .map(|(pool, _)| &**pool);
    let shared_pools = shared
        .filter(|pool| pool.is_incomplete || pool.is_in_error || could_serve(pool))
        .collect_vec();
    let is_local = |claim: &OpenClaim| {
        let mut pairs = shared_pools
            .iter()
            .cartesian_product(claim.requests.iter().flatten());
        !pairs.any(|(pool, request)| offers::could_serve(pool, request, needs.deadline))
    };
    let has_local_shared_claim = needs
        .claims
        .iter()
        .any(|claim| claim.role == Role::Shared && is_local(claim));
    let classes = requests()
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
        uses_shared_pool: shared_pools.iter().any(could_serve),
        has_local_shared_claim,
        shared_pools,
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
    fn allocate(&self, node: NodeId, at_most: i64) -> Vec<Assumed<'a>> {
        let mut done = Vec::new();
        if let Err(stop) = self.allocate_into(&mut done, node, at_most) {
            let mut caveats = self.caveats.borrow_mut();
            match stop {
                Stop::Unknown(cause) => caveats.unknown = Some(cause),
                Stop::GaveUp(cause) => caveats.gave_up = Some(cause),
                Stop::Error(cause) if done.is_empty() && self.assumed.is_empty() => {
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
        node: NodeId,
        at_most: i64,
    ) -> Result<(), Stop> {
        let mut wishes = self.wishes(node)?;
        let mut ledger = self.ledger.borrow_mut();
        let mut missing = at_most;
        while missing > 0 {
            let is_first = self.assumed.is_empty() && done.is_empty();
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
                node,
                copies,
                picks,
            });
        }
        Ok(())
    }

    fn wishes(&self, node: NodeId) -> Result<Vec<Wish<'a>>, Stop> {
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
            .chain(self.shared_pools.iter().copied().filter(reaches))
            .collect_vec();
        pools.sort_by_key(|pool| &pool.key);
        let applies = |claim: &&OpenClaim| !matches!(&claim.role, Role::Extended(name) if entry.node().allocatable.get(name) > 0);
        let claims = self.needs.claims.iter().filter(applies);
        let wishes = offers::wishes(
            claims,
            &pools,
            entry.node(),
            self.setting.scenario,
            self.needs.deadline,
        )?;
        self.caveats.borrow_mut().order_dependent |= offers::order_could_matter(&wishes);
        Ok(wishes)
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
        self.assumed.first().is_none_or(|first| {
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
        let is_full = self.copies_left() == Some(0);
        if let Some((name, _)) = allocated
            .find(|(_, reach)| is_full || !reach.includes(self.setting.cluster.entry(node).node()))
        {
            return refuse(Obstacle::DeviceLocation(name.clone()), reject);
        }
        let at_most = at_most.min(self.copies_left().unwrap_or(UNLIMITED));
        let trial = if self.follows_first(node) {
            self.allocate(node, at_most)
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
        if count > 0 {
            let done = self.allocate(node, count);
            // If the search gave up this time, the copies are still taken back by their number.
            let rest = count - done.iter().map(|assumed| assumed.copies).sum::<i64>();
            self.assumed.extend(done);
            self.assumed.extend((rest > 0).then_some(Assumed {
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

    fn ties(&self) -> Vec<Tie<'_, 'a>> {
        let follows = self.has_local_shared_claim && self.assumed.is_empty();
        let ties = [
            self.copies_left().map(Tie::AtMost),
            follows.then_some(Tie::FollowsFirst(Domain::Node)),
            self.uses_shared_pool.then_some(Tie::SharedSupply),
        ];
        ties.into_iter().flatten().collect()
    }

    fn caveats(&self) -> Option<Caveats> {
        Some(self.caveats.borrow().clone())
    }
}
