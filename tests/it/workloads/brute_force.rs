//! The search for several sets, against one that tries every pod on every node in every order. `JOB_CLUSTERS` sets how
//! many clusters.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use itertools::Itertools;
use nodeinfo::api::check_fit_response::Verdict;

use super::{
    RACK,
    random_job::{Machine, RandomJob, Role, machines},
};
use crate::support::{server::Server, size_from_env};

const JOBS_FOR_EACH_CLUSTER: usize = 25;

/// A set and a machine.
type Place = (usize, usize);

#[tokio::test]
async fn a_small_job_fits_exactly_when_some_order_of_binding_places_it() {
    let mut verdicts = BTreeMap::<_, usize>::new();
    for seed in 0..size_from_env("JOB_CLUSTERS", 24) {
        let mut rng = Rng::with_seed(seed as u64);
        let machines = machines(&mut rng, "");
        let server = Server::of(&machines.iter().map(Machine::node).collect_vec(), "").await;
        for _ in 0..JOBS_FOR_EACH_CLUSTER {
            let job = RandomJob::new(&mut rng);
            let reply = server
                .client()
                .check_fit(job.request("default"))
                .await
                .unwrap();
            let context = format!("seed {seed}: {job:#?} on {machines:?}: {reply:?}");
            let mut world = World {
                machines: &machines,
                sets: job.sets(),
                job: &job,
                pinned: None,
            };
            let expected = if world.has_placement() {
                Verdict::Fits
            } else {
                Verdict::Never
            };
            assert_eq!(reply.verdict(), expected, "{context}");
            *verdicts.entry(expected).or_default() += 1;

            if expected == Verdict::Fits {
                let machine =
                    |name: &str| machines.iter().position(|each| each.name == name).unwrap();
                let places = reply.pod_sets.iter().enumerate().flat_map(|(set, answer)| {
                    answer
                        .placement
                        .iter()
                        .map(move |place| ((set, machine(&place.node)), place.count as usize))
                });
                world.pinned = Some(places.collect());
                assert!(
                    world.has_placement(),
                    "the placement is not valid; {context}"
                );
            }
        }
    }
    println!("{verdicts:?}");
    assert!(verdicts.len() == 2 && verdicts.values().all(|count| *count > 100));
}

struct World<'a> {
    machines: &'a [Machine],
    job: &'a RandomJob,
    /// The role of each set.
    sets: Vec<usize>,
    /// If it is set, only so many pods may be in each place.
    pinned: Option<BTreeMap<Place, usize>>,
}

impl World<'_> {
    fn has_placement(&self) -> bool {
        self.can_finish(Vec::new(), &mut HashSet::new())
    }

    fn can_finish(&self, placed: Vec<Place>, seen: &mut HashSet<Vec<Place>>) -> bool {
        let placed_of = |set: usize| placed.iter().filter(|(its, _)| *its == set).count() as i64;
        let unfinished = (0..self.sets.len())
            .filter(|set| placed_of(*set) < self.role(*set).count)
            .collect_vec();
        if unfinished.is_empty() {
            return true;
        }
        let mut moves = unfinished
            .into_iter()
            .cartesian_product(0..self.machines.len());
        seen.insert(placed.clone())
            && moves.any(|next| {
                let with_next = || placed.iter().copied().chain([next]).sorted().collect();
                self.keeps_to_domains(&placed, next)
                    && self.is_bound(&placed, next)
                    && self.can_finish(with_next(), seen)
            })
    }

    fn role(&self, set: usize) -> &Role {
        &self.job.roles[self.sets[set]]
    }

    fn share(&self, key: &str, one: usize, other: usize) -> bool {
        let domain = self.machines[one].domain(key);
        domain.is_some() && domain == self.machines[other].domain(key)
    }

    fn keeps_to_domains(&self, placed: &[Place], (set, machine): Place) -> bool {
        let own = self.role(set);
        let is_tied_to = |other: usize| {
            self.job.stays_in_one_rack
                || (own.is_exclusive && other == set)
                || (own.rack_group.is_some() && own.rack_group == self.role(other).rack_group)
        };
        let pods_here = placed
            .iter()
            .filter(|place| **place == (set, machine))
            .count();
        let mut with_own = placed.iter().copied().chain([(set, machine)]);
        with_own.all(|(other, there)| !is_tied_to(other) || self.share(RACK, machine, there))
            && self
                .pinned
                .as_ref()
                .is_none_or(|pinned| pinned.get(&(set, machine)) > Some(&pods_here))
    }

    /// Whether kube-scheduler's filters pass.
    fn is_bound(&self, placed: &[Place], (set, machine): Place) -> bool {
        let own = self.role(set);
        let stage = |set: usize| self.job.has_two_stages && self.sets[set] > 0;
        let running = placed
            .iter()
            .copied()
            .filter(|(other, _)| stage(*other) == stage(set))
            .collect_vec();
        let here = running
            .iter()
            .filter(|(_, there)| *there == machine)
            .map(|(other, _)| self.role(*other));
        let is_near = |term: Option<(usize, &str)>, target: usize, there: usize| {
            term.is_some_and(|(role, key)| {
                role == self.sets[target] && self.share(key, machine, there)
            })
        };
        let is_repelled = |&(other, there): &Place| {
            let theirs = self.role(other);
            let is_excluded = other != set
                && (own.is_exclusive || theirs.is_exclusive)
                && self.share(RACK, machine, there);
            is_excluded || is_near(own.avoids, other, there) || is_near(theirs.avoids, set, there)
        };
        (self.machines[machine].has_ssd || !own.needs_ssd)
            && here.clone().map(|role| role.cpus).sum::<i64>() + own.cpus
                <= self.machines[machine].cpus
            && !(own.has_host_port && here.clone().any(|role| role.has_host_port))
            && !running.iter().any(is_repelled)
            && (own.seeks.is_none()
                || running
                    .iter()
                    .any(|(other, there)| is_near(own.seeks, *other, *there)))
            && (!own.spreads || self.is_in_an_emptiest_rack(&running, own, machine))
    }

    fn is_in_an_emptiest_rack(&self, running: &[Place], role: &Role, machine: usize) -> bool {
        let rack = |machine: usize| {
            let machine = &self.machines[machine];
            machine.rack.filter(|_| machine.has_ssd || !role.needs_ssd)
        };
        let pods_in = |wanted: u8| {
            running
                .iter()
                .filter(|(_, there)| rack(*there) == Some(wanted))
                .count()
        };
        let fewest = (0..self.machines.len()).filter_map(rack).map(pods_in).min();
        rack(machine).is_some_and(|own| Some(pods_in(own)) == fewest)
    }
}
