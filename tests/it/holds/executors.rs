//! Several executors work through one queue, against two replicas and the real kube-scheduler.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use nodeinfo::{api::check_fit_response::Verdict, client::Client};
use serde_json::{Value, Value::Null, json};
use tokio::time::sleep;

use super::*;
use crate::support::{objects::*, size_from_env};

const CPU_NODES: usize = 8;
const GPU_NODES: usize = 8;
const RUN_TIME: Duration = Duration::from_secs(3);
/// The number of submitted jobs at which one replica dies, and from which one executor does.
const TIME_OF_FAULTS: usize = 30;

#[derive(Clone)]
struct Job {
    name: String,
    count: i64,
    resources: Value,
}

#[derive(Clone, Copy)]
struct Setup {
    executors: usize,
    uses_holds: bool,
    has_faults: bool,
}

#[derive(Debug)]
struct Outcome {
    time: Duration,
    /// How often kube-scheduler found no room for a pod.
    unschedulable: f64,
    partly_placed: usize,
}

struct Run<'a> {
    plane: &'a ControlPlane,
    setup: Setup,
    servers: RefCell<Vec<Server>>,
    queue: RefCell<VecDeque<Job>>,
    submitted: Cell<usize>,
    /// The jobs that have not ended, by name, with their counts.
    unfinished: RefCell<BTreeMap<String, i64>>,
}

fn jobs() -> VecDeque<Job> {
    let mut rng = Rng::with_seed(1);
    let job = |index| {
        let (count, resources) = match rng.u8(..10) {
            0..4 => (1, cpu(&rng.i32(3..=8).to_string())),
            4..7 => (1, gpus(1)),
            7..9 => (1, gpus(8)),
            _ => (rng.i64(2..=3), gpus(8)),
        };
        Job {
            name: format!("job{index}"),
            count,
            resources,
        }
    };
    (0..size_from_env("QUEUE_JOBS", 120)).map(job).collect()
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler, and a machine to itself"]
async fn four_executors_drain_a_queue_with_no_pod_unschedulable() {
    let mut plane = ControlPlane::start().await;
    for index in 0..CPU_NODES {
        plane.create(&node(&format!("cpu{index}"), Null)).await;
    }
    for index in 0..GPU_NODES {
        plane
            .create(&node(&format!("gpu{index}"), offering(json!({ GPU: "8" }))))
            .await;
    }
    let scheduler = plane.start_scheduler().await;
    let run = async |executors, uses_holds, has_faults| {
        let outcome = drain(
            &plane,
            &scheduler,
            Setup {
                executors,
                uses_holds,
                has_faults,
            },
        )
        .await;
        println!("{executors} executors, holds {uses_holds}: {outcome:?}");
        outcome
    };
    let alone = run(1, true, false).await;
    let together = run(4, true, true).await;
    for outcome in [&alone, &together] {
        assert_eq!((outcome.unschedulable, outcome.partly_placed), (0.0, 0));
    }
    assert!(together.time <= alone.time.mul_f32(1.2));
    assert!(
        run(4, false, true).await.unschedulable > 0.0,
        "the queue does not need holds"
    );
}

async fn drain(plane: &ControlPlane, scheduler: &kube::Client, setup: Setup) -> Outcome {
    let kubeconfig = plane.admin_kubeconfig();
    let servers = vec![replica(&kubeconfig).await, replica(&kubeconfig).await];
    let clients: Vec<_> = servers.iter().map(Server::client).collect();
    let queue = jobs();
    let run = Run {
        plane,
        setup,
        servers: servers.into(),
        unfinished: RefCell::new(
            queue
                .iter()
                .map(|job| (job.name.clone(), job.count))
                .collect(),
        ),
        queue: queue.into(),
        submitted: Cell::new(0),
    };
    let refusals_before = unschedulable_attempts(scheduler).await;
    let started = Instant::now();
    let executors = join_all((0..setup.executors).map(|index| run.executor(index, &clients)));
    let (_, partly_placed) = tokio::join!(executors, run.end_jobs());
    let time = started.elapsed();
    plane
        .delete(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{HOLD_NAMESPACE}/leases"
        ))
        .await;
    Outcome {
        time,
        unschedulable: unschedulable_attempts(scheduler).await - refusals_before,
        partly_placed,
    }
}

async fn unschedulable_attempts(scheduler: &kube::Client) -> f64 {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = scheduler.request_text(request).await.unwrap();
    let is_it = |line: &&str| {
        line.starts_with("scheduler_schedule_attempts_total") && line.contains("unschedulable")
    };
    metrics
        .lines()
        .filter(is_it)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

impl Run<'_> {
    async fn executor(&self, index: usize, clients: &[Client]) {
        let mut replicas = clients.iter().cycle().skip(index);
        let mut client = replicas.next().unwrap();
        while !self.unfinished.borrow().is_empty() {
            let Some(job) = self.queue.borrow_mut().pop_front() else {
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let room = loop {
                match self.find_room(client, &job, index).await {
                    Ok(room) => break room,
                    Err(_) => client = replicas.next().unwrap(),
                }
            };
            let Some(room) = room else {
                self.queue.borrow_mut().push_back(job);
                sleep(Duration::from_millis(5 * self.setup.executors as u64)).await;
                continue;
            };
            // It dies with a hold that it never uses, and its job goes to another.
            if self.setup.has_faults && index == 0 && self.submitted.get() >= TIME_OF_FAULTS {
                return self.queue.borrow_mut().push_front(job);
            }
            self.submit(&job, &room).await;
        }
    }

    /// Without holds, the placement of a fit is dressed up as one.
    async fn find_room(
        &self,
        client: &Client,
        job: &Job,
        executor: usize,
    ) -> tonic::Result<Option<api::Hold>> {
        let manifest = super::job(job.count, template(job.resources.clone()));
        if self.setup.uses_holds {
            let request = lasting(
                2,
                hold_request(&manifest, &format!("{} of {executor}", job.name)),
            );
            return Ok(client.create_hold(request).await?.hold);
        }
        let mut fit = client.check_fit(request(&manifest)).await?;
        let places = fit.pod_sets.remove(0).placement.into_iter();
        let placement = places.map(|place| api::HoldPlacement {
            node: place.node,
            count: place.count,
            ..Default::default()
        });
        Ok((fit.verdict() == Verdict::Fits).then(|| api::Hold {
            placement: placement.collect(),
            ..Default::default()
        }))
    }

    async fn submit(&self, job: &Job, room: &api::Hold) {
        for (index, place) in room.places().enumerate() {
            let pod = pod(
                &format!("{}-{index}", job.name),
                "",
                job.resources.clone(),
                labelled(json!({ "job": job.name })),
            );
            self.plane.create(&room.pin(&pod, place).unwrap()).await;
        }
        self.submitted.update(|count| count + 1);
        if self.setup.has_faults && self.submitted.get() == TIME_OF_FAULTS {
            self.servers.borrow_mut().pop();
        }
    }

    /// Stands in for the kubelets: a job ends a while after kube-scheduler has judged all of its pods. Returns how many
    /// jobs had only some of their pods bound by then.
    async fn end_jobs(&self) -> usize {
        let pods_path = "/api/v1/namespaces/default/pods";
        let mut partly_placed = 0;
        let mut started = BTreeMap::new();
        while !self.unfinished.borrow().is_empty() {
            sleep(Duration::from_millis(100)).await;
            let listed = self.plane.get(pods_path).await;
            let unfinished = self.unfinished.borrow().clone();
            for (name, count) in unfinished {
                let pods = listed["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|pod| pod["metadata"]["labels"]["job"] == *name);
                let judged = pods
                    .clone()
                    .filter(|pod| pod["status"]["conditions"].is_array())
                    .count() as i64;
                let bound = pods
                    .filter(|pod| pod["spec"]["nodeName"].is_string())
                    .count() as i64;
                if judged == count && !started.contains_key(&name) {
                    partly_placed += usize::from(0 < bound && bound < count);
                    started.insert(name.clone(), Instant::now());
                }
                if started
                    .get(&name)
                    .is_some_and(|start| start.elapsed() >= RUN_TIME)
                {
                    self.plane
                        .delete(&format!("{pods_path}?labelSelector=job%3D{name}"))
                        .await;
                    self.unfinished.borrow_mut().remove(&name);
                }
            }
        }
        partly_placed
    }
}
