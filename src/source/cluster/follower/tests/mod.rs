//! The follower against a model API server. Every test checks, each second, that fresh data is under 30 s behind.

mod server;
mod simulation;

use fastrand::Rng;
use server::{Conditions, FINE, SECOND, Server, Tick};
use simulation::{SAMPLE_PAGE, Simulation};

const PROMISE: Tick = 30 * SECOND;
const SMALL: u32 = SAMPLE_PAGE as u32;
const SLOW_LINK: Conditions = Conditions {
    link_speed: Some(1),
    link_pauses: true,
    ..FINE
};

struct Scenario {
    simulation: Simulation,
    seed: u64,
    names: u32,
    /// Writes in a hundred ticks.
    write_rate: u32,
    restored_at: Tick,
}

impl Scenario {
    fn new(seed: u64, names: u32, conditions: Conditions) -> Self {
        let mut server = Server::new(Rng::with_seed(seed));
        (0..names).for_each(|name| server.write(0, name, true));
        server.restart();
        server.conditions = conditions;
        Self {
            simulation: Simulation::new(server),
            seed,
            names,
            write_rate: 0,
            restored_at: 0,
        }
    }

    fn synced(seed: u64, names: u32) -> Self {
        let mut scenario = Self::new(seed, names, FINE);
        scenario.catches_up_within(10);
        scenario
    }

    /// Returns for how many of the seconds the data was stale.
    fn run(&mut self, seconds: u64, conditions: Conditions) -> u64 {
        self.simulation.server.conditions = conditions;
        (0..seconds).filter(|_| !self.one_second()).count() as u64
    }

    fn catches_up_within(&mut self, seconds: u64) {
        self.write_rate = 0;
        let is_caught_up = (0..seconds).any(|_| {
            let is_fresh = self.one_second();
            let Simulation {
                server, objects, ..
            } = &self.simulation;
            is_fresh && *objects == server.objects_at(server.version)
        });
        assert!(is_caught_up, "seed {}: not caught up", self.seed);
    }

    fn write(&mut self, name: u32, exists: bool) {
        self.simulation
            .server
            .write(self.simulation.now, name, exists);
    }

    fn one_second(&mut self) -> bool {
        for _ in 0..SECOND {
            let mut rng = self.simulation.server.rng.fork();
            let is_up = !self.simulation.server.conditions.is_down;
            for _ in 0..u32::from(is_up) * (self.write_rate + rng.u32(..100)) / 100 {
                self.write(rng.u32(..self.names), rng.u8(..4) > 0);
            }
            self.simulation.tick();
        }
        let is_fresh = self.simulation.is_fresh();
        assert!(
            !is_fresh || self.keeps_the_promise(),
            "seed {}: fresh and 30 s behind at tick {}",
            self.seed,
            self.simulation.now
        );
        is_fresh
    }

    /// Whether the objects are those of some moment in the last 30 s.
    fn keeps_the_promise(&self) -> bool {
        let Simulation {
            server,
            objects,
            now,
            history,
            ..
        } = &self.simulation;
        if *history != server.history {
            return *now < self.restored_at + PROMISE;
        }
        let old = server
            .writes
            .partition_point(|write| write.at + PROMISE <= *now);
        let mut then =
            server.objects_at(server.writes[..old].last().map_or(0, |write| write.version));
        then == *objects
            || server.writes[old..].iter().any(|write| {
                server::apply(&mut then, write);
                then == *objects
            })
    }
}

fn random_conditions(rng: &mut Rng) -> Conditions {
    let mut sometimes = || rng.u8(..5) == 0;
    Conditions {
        latency: if sometimes() { 6 * SECOND } else { 0 },
        link_speed: sometimes().then_some(1),
        link_pauses: sometimes(),
        buffers_replies: sometimes(),
        cache_lag: if sometimes() { 40 * SECOND } else { 0 },
        cache_is_stalled: sometimes(),
        withholds_progress: sometimes(),
        percent_throttled: if sometimes() { 30 } else { 0 },
        one_server_is_sick: sometimes(),
        is_down: false,
    }
}

#[test]
fn through_any_mix_of_faults_fresh_data_is_under_30_s_behind_and_the_follower_catches_up() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut scenario = Scenario::new(seed, SMALL, FINE);
        for _ in 0..8 {
            scenario.write_rate = rng.choice([0, 0, 1, 1, 10, 150]).unwrap();
            if rng.u8(..4) == 0 {
                scenario.run(
                    rng.u64(2..20),
                    Conditions {
                        is_down: true,
                        ..FINE
                    },
                );
                scenario.simulation.server.restart();
                if rng.bool() {
                    scenario.simulation.server.restore();
                    scenario.restored_at = scenario.simulation.now;
                }
            }
            scenario.run(rng.u64(1..70), random_conditions(&mut rng));
        }
        scenario.run(0, FINE);
        scenario.catches_up_within(90);
    }
}

#[test]
fn faults_that_hide_no_change_leave_the_data_fresh_and_cause_no_relist() {
    for conditions in [
        FINE,
        Conditions {
            withholds_progress: true,
            ..FINE
        },
        Conditions {
            buffers_replies: true,
            ..FINE
        },
        Conditions {
            link_pauses: true,
            ..FINE
        },
    ] {
        for seed in 0..12 {
            let mut scenario =
                Scenario::synced(seed, if seed % 3 == 0 { 4 * SMALL } else { SMALL });
            for write_rate in [0, 1, 50, 0] {
                scenario.write_rate = write_rate;
                assert_eq!(
                    scenario.run(100, conditions),
                    0,
                    "seed {seed}: {conditions:?}"
                );
            }
            assert_eq!(scenario.simulation.list_count, 1);
        }
    }
}

#[test]
fn with_6_s_of_latency_or_30_percent_throttled_the_data_is_nearly_always_fresh_and_never_relisted()
{
    for conditions in [
        Conditions {
            latency: 6 * SECOND,
            ..FINE
        },
        Conditions {
            percent_throttled: 30,
            ..FINE
        },
    ] {
        for seed in 0..12 {
            let mut scenario = Scenario::synced(seed, SMALL);
            scenario.write_rate = 10 * u32::from(seed % 3 == 0);
            assert!(
                scenario.run(600, conditions) <= 15,
                "seed {seed}: {conditions:?}"
            );
            assert_eq!(scenario.simulation.list_count, 1);
        }
    }
}

#[test]
fn a_backlog_is_stale_by_age_and_is_read_at_the_links_full_speed() {
    for seed in 0..6 {
        let mut scenario = Scenario::synced(seed, SMALL);
        (0..1000).for_each(|index| scenario.write(index % SMALL, true));
        assert!(scenario.run(110, SLOW_LINK) > 80);
        // The link needs 118 s.
        scenario.catches_up_within(25);
        assert_eq!(scenario.simulation.list_count, 1);
    }
}

#[test]
fn a_stalled_cache_hides_neither_an_update_nor_a_deletion() {
    let stalled = Conditions {
        cache_is_stalled: true,
        ..FINE
    };
    for seed in 0..12 {
        let mut scenario = Scenario::synced(seed, SMALL);
        assert_eq!(scenario.run(40 + seed, stalled), 0);
        scenario.write(7, seed % 2 == 0);
        assert!(scenario.run(100, stalled) >= 75);
        assert_eq!(scenario.simulation.list_count, 1);
        scenario.run(70, stalled);
        assert!(scenario.simulation.list_count > 1, "it gives up waiting");
        scenario.run(0, FINE);
        scenario.catches_up_within(15);
    }
}

#[test]
fn in_a_kind_larger_than_a_sample_a_hidden_change_is_found_within_two_sweeps() {
    for seed in 0..12 {
        let mut scenario = Scenario::synced(seed, 3 * SMALL);
        scenario.simulation.server.conditions.cache_is_stalled = true;
        scenario.write(seed as u32 * 12, seed % 2 == 0);
        (0..80 * SECOND).for_each(|_| scenario.simulation.tick());
        for _ in 0..40 * SECOND {
            scenario.simulation.tick();
            assert!(!scenario.simulation.is_fresh(), "seed {seed}");
        }
    }
}

#[test]
fn a_deletion_while_a_sample_is_on_its_way_is_not_taken_for_a_hidden_one() {
    let conditions = Conditions {
        withholds_progress: true,
        ..FINE
    };
    for seed in 0..60 {
        let mut scenario = Scenario::synced(seed, 3 * SMALL);
        scenario.run(20 + seed, conditions);
        scenario.write(1, false);
        assert!(scenario.run(100, conditions) <= 3, "seed {seed}");
    }
}

#[test]
fn a_first_list_that_is_old_is_never_served() {
    let stalled = Conditions {
        cache_is_stalled: true,
        ..FINE
    };
    for seed in 0..12 {
        let names = if seed % 3 == 0 { SMALL } else { 6 * SMALL };
        let mut scenario = Scenario::new(seed, names, stalled);
        scenario.write(names - 1, seed % 2 == 0);
        assert_eq!(scenario.run(60, stalled), 60);
        scenario.run(0, FINE);
        scenario.catches_up_within(10);
    }
}

#[test]
fn a_sick_api_server_is_left_for_a_healthy_one() {
    let sick = Conditions {
        one_server_is_sick: true,
        ..FINE
    };
    for seed in 0..12 {
        let mut scenario = Scenario::synced(seed, SMALL);
        scenario.write_rate = 10;
        scenario.run(150, sick);
        assert_eq!(scenario.run(100, sick), 0, "seed {seed}");
    }
}

#[test]
fn a_list_that_takes_over_a_minute_is_finished_in_pages() {
    for seed in 0..6 {
        let conditions = Conditions {
            withholds_progress: seed % 2 == 0,
            ..SLOW_LINK
        };
        let mut scenario = Scenario::new(seed, 700, conditions);
        scenario.catches_up_within(200);
        assert_eq!(scenario.simulation.list_count, 1);
    }
}

#[test]
fn an_idle_kind_costs_15_requests_a_minute() {
    for seed in 0..6 {
        let mut scenario = Scenario::synced(seed, SMALL);
        scenario.run(30, FINE);
        let before = scenario.simulation.request_count;
        scenario.run(600, FINE);
        assert!((146..=152).contains(&(scenario.simulation.request_count - before)));
    }
}
