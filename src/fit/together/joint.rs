//! A placement in the making. Each set has a scratch layer of its own, which hears of the other sets' pods.

use std::{collections::BTreeMap, rc::Rc};

use itertools::Itertools;

use super::{Assumption, Plan, domains::Domains};
use crate::fit::{
    Obstacle,
    admission::QuotaLine,
    cluster::NodeId,
    rules::{Caveats, Scenario, Setting},
    scratch::Scratch,
    search::{self, Found},
};

/// The steps that a search may take, besides a few for each set and node.
const BUDGET: usize = 500_000;
const STEPS_FOR_SET_AND_NODE: usize = 6;

pub struct Joint<'p, 'a> {
    pub plan: &'p Plan<'p, 'a>,
    pub members: Vec<Member<'p>>,
    /// These two are by domain group.
    pub domains: Vec<Rc<Domains<'a>>>,
    pub chosen: Vec<Option<usize>>,
    /// Narrows every set to these nodes, which are in order.
    pub only_on: Option<Vec<NodeId>>,
    steps: Vec<Step>,
    work: usize,
}

pub struct Member<'p> {
    pub scratch: Scratch<'p>,
    /// By node, the most that it could take of the set, wherever any other pod went.
    pub rooms: Vec<i64>,
    /// The nodes for which that is not 0.
    pub open: Vec<NodeId>,
    pub placed: i64,
    /// How many of the steps so far have tried to place some of it.
    pub turns: usize,
}

enum Step {
    Chose(usize),
    Placed {
        set: usize,
        scratch_mark: usize,
        counts: Vec<(NodeId, i64)>,
    },
}

impl<'p, 'a> Joint<'p, 'a> {
    pub fn new(plan: &'p Plan<'p, 'a>, assumption: Assumption) -> Self {
        let members = plan
            .set_ids()
            .map(|set| Member::new(plan, set, assumption))
            .collect_vec();
        let mut domains = Vec::<Rc<Domains<'a>>>::new();
        for group in &plan.workload.domain_groups {
            domains.push(match group.twin {
                Some(twin) => domains[twin].clone(),
                None => Rc::new(Domains::new(plan, &members, group)),
            });
        }
        Self {
            plan,
            members,
            chosen: vec![None; domains.len()],
            domains,
            only_on: None,
            steps: Vec::new(),
            work: 0,
        }
    }

    pub fn missing(&self, set: usize) -> i64 {
        self.plan.sets[set].wanted - self.members[set].placed
    }

    pub fn is_complete(&self) -> bool {
        self.plan.set_ids().all(|set| self.missing(set) == 0)
    }

    pub fn total_placed(&self) -> i64 {
        let counts = self.members.iter().map(|member| member.placed);
        counts.fold(0, i64::saturating_add)
    }

    /// In the order of nodes.
    pub fn placement(&self, set: usize) -> impl Iterator<Item = (NodeId, i64)> + use<> {
        let mut by_node = BTreeMap::new();
        for (node, count) in self.members[set].scratch.placed_since(0) {
            *by_node.entry(node).or_default() += count;
        }
        by_node.into_iter()
    }

    pub fn choose(&mut self, group: usize, domain: usize) {
        self.work += self.members.len();
        self.chosen[group] = Some(domain);
        self.steps.push(Step::Chose(group));
    }

    /// Places as much as it can of what a set is missing. Its groups' domains must have been chosen.
    pub fn fill(&mut self, set: usize) -> Found {
        let nodes = self.nodes_of(set);
        self.place(set, &nodes, self.missing(set))
    }

    pub fn place(&mut self, set: usize, nodes: &[NodeId], at_most: i64) -> Found {
        let count = at_most.min(self.tightest_quota(set).map_or(at_most, |(left, _)| left));
        let scratch = &mut self.members[set].scratch;
        let scratch_mark = scratch.mark();
        let work_before = scratch.work();
        let found = search::assume_up_to(scratch, nodes, count);
        let counts = scratch.placed_since(scratch_mark);
        self.work += 1 + scratch.work() - work_before;
        self.members[set].turns += 1;
        for (node, count) in &counts {
            self.count_in(set, *node, *count);
        }
        self.steps.push(Step::Placed {
            set,
            scratch_mark,
            counts,
        });
        found
    }

    /// A point to come back to with [`Self::undo_to`].
    pub fn mark(&self) -> usize {
        self.steps.len()
    }

    pub fn undo_to(&mut self, mark: usize) {
        for step in self.steps.split_off(mark).into_iter().rev() {
            match step {
                Step::Chose(group) => self.chosen[group] = None,
                Step::Placed {
                    set,
                    scratch_mark,
                    counts,
                } => {
                    for (node, count) in counts.into_iter().rev() {
                        self.count_in(set, node, -count);
                    }
                    self.members[set].scratch.undo_to(scratch_mark);
                    self.members[set].turns -= 1;
                }
            }
        }
    }

    /// The line of a quota that lets in the fewest more pods of a set, with that number.
    pub fn tightest_quota(&self, set: usize) -> Option<(i64, &'p QuotaLine)> {
        let plan = self.plan;
        let is_unused = self.members[set].scratch.scenario().is_empty();
        let copies_left = |line: &'p QuotaLine| {
            let sharing = plan.sets[set].beside.iter().chain([&set]);
            let spent = sharing
                .map(|other| {
                    plan.candidates[*other]
                        .quota
                        .cost(line, self.members[*other].placed)
                })
                .fold(0, i128::saturating_add);
            (line.copies(is_unused, spent), line)
        };
        let lines = plan.candidates[set].quota.lines.iter();
        lines.map(copies_left).min_by_key(|(left, _)| *left)
    }

    /// What would stop kube-scheduler from placing a set anywhere.
    pub fn error(&self) -> Option<(usize, Obstacle)> {
        let mut members = self.members.iter().enumerate();
        members.find_map(|(set, member)| Some((set, member.scratch.caveats().error?)))
    }

    pub fn caveats(&self) -> Caveats {
        let each = self.members.iter().map(|member| member.scratch.caveats());
        each.fold(Caveats::default(), Caveats::or)
    }

    pub fn spend(&mut self, steps: usize) {
        self.work += steps;
    }

    pub fn is_over_budget(&self) -> bool {
        let pairs = self.members.len() * self.plan.cluster.ids().len();
        self.work > BUDGET + STEPS_FOR_SET_AND_NODE * pairs || self.plan.cluster.abandoned.is_set()
    }

    pub fn renew_budget(&mut self) {
        self.work = 0;
        for member in &mut self.members {
            member.scratch.renew_budget();
        }
    }

    fn count_in(&mut self, set: usize, node: NodeId, count: i64) {
        let plan = self.plan;
        self.members[set].placed += count;
        self.work += plan.sets[set].beside.len();
        for other in &plan.sets[set].beside {
            let scratch = &mut self.members[*other].scratch;
            scratch.add_others(node, &plan.candidates[set], count);
        }
    }
}

impl<'p> Member<'p> {
    fn new(plan: &'p Plan<'p, '_>, set: usize, assumption: Assumption) -> Self {
        let candidate = &plan.candidates[set];
        let scenario = match assumption {
            Assumption::Same(scenario) => scenario,
            Assumption::Preempting if candidate.may_preempt => {
                Scenario::Preempting(candidate.pod.priority)
            }
            Assumption::Preempting => Scenario::Now,
        };
        let mut scratch = Scratch::new(Setting {
            cluster: plan.cluster,
            candidate,
            arrivals: plan.arrivals,
            all_sets: plan.candidates,
            scenario,
        });
        let mut rooms = vec![0; plan.cluster.ids().len()];
        let mut open = Vec::new();
        for &node in &plan.sets[set].eligible {
            rooms[node] = scratch.most_room(node);
            open.extend((rooms[node] > 0).then_some(node));
        }
        Self {
            scratch,
            rooms,
            open,
            placed: 0,
            turns: 0,
        }
    }

    /// No placement has more of the set on `nodes`.
    pub fn room_on(&self, nodes: &[NodeId]) -> i64 {
        let rooms = nodes.iter().map(|node| self.rooms[*node]);
        rooms.fold(0, i64::saturating_add)
    }
}
