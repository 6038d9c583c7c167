//! Callers, pods and expiry, interleaved at random on two replicas whose watches lag. Time is simulated.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use futures_util::future::join_all;
use internment::ArcIntern;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver},
    time::{sleep, sleep_until, timeout},
};

use super::*;
use crate::{
    context::{Origin, Progress, Writer},
    fit::{Namespaces, Question},
    k8s::manifest,
    kinds::{Kind, Object},
    metrics::METRICS,
    model::{Node, ObjectKey, Pin, Pod, PodIdentity, Resources, Rules, Waiting, hold::HOLD_LABEL},
    source::full_list,
};

const NODES: usize = 3;
const CPUS_OF_A_NODE: i64 = 8;
const TTL: Duration = Duration::from_secs(4);

/// The one true state, which each replica hears of late.
struct World {
    store: Memory,
    pod_watch: UnboundedSender<Change>,
    truth: Mutex<Truth>,
}

#[derive(Default)]
struct Truth {
    pods_version: u64,
    /// By hold, the last write to one of its pods.
    last_writes: BTreeMap<Text, u64>,
    /// By node, what callers have been promised and what their pods have.
    spoken_for: BTreeMap<Text, i64>,
    grants: usize,
    refusals: usize,
}

/// A store that takes its time on the way there and on the way back.
struct Slow(Arc<World>);

async fn pause(longest_millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(..longest_millis))).await;
}

async fn slowly<T>(call: impl Future<Output = T>) -> T {
    pause(30).await;
    let outcome = call.await;
    pause(30).await;
    outcome
}

#[async_trait]
impl Store for Slow {
    async fn create(&self, hold: &NewHold) -> Result<Option<Hold>, ApiError> {
        slowly(self.0.store.create(hold)).await
    }

    async fn get(&self, name: &str) -> Result<Option<Hold>, ApiError> {
        slowly(self.0.store.get(name)).await
    }

    async fn adopt(&self, hold: &Hold) -> Result<Option<Hold>, ApiError> {
        slowly(self.0.store.adopt(hold)).await
    }

    async fn delete(&self, hold: &Hold, only_if: Unchanged) -> Result<(), ApiError> {
        slowly(self.0.store.delete(hold, only_if)).await
    }

    async fn pods_version(&self, _: &str, ids: &[Text]) -> Result<u64, ApiError> {
        slowly(async {
            let truth = self.0.truth.lock().unwrap();
            let versions = ids.iter().filter_map(|id| truth.last_writes.get(id));
            Ok(versions.copied().max().unwrap_or(0))
        })
        .await
    }
}

fn amounts(cpus: i64, pods: i128) -> Resources {
    [
        ("cpu".into(), i128::from(cpus) * 1000),
        ("pods".into(), pods),
    ]
    .into_iter()
    .collect()
}

fn replica(world: &Arc<World>) -> (Arc<Holds>, UnboundedSender<Change>) {
    let (mut writer, context) = Writer::new(Rules::default(), Origin::Demo);
    let node = |index| Node {
        name: Text::new(format!("n{index}")),
        allocatable: amounts(CPUS_OF_A_NODE, 110),
        ..Node::default()
    };
    writer.apply(full_list((0..NODES).map(|index| node(index).into()), &[]));
    let (to_writer, mut changes) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(change) = changes.recv().await {
            writer.apply([change]);
        }
    });
    let holds = Arc::new(Holds::new(Slow(world.clone()), context, to_writer.clone()));
    let keeper = holds.clone();
    tokio::spawn(async move { keeper.keep_up().await });
    (holds, to_writer)
}

/// Passes changes on to each replica, in order. Now and then one of them hears nothing for up to `longest_stall_millis`.
fn watch(
    mut changes: UnboundedReceiver<Change>,
    writers: [UnboundedSender<Change>; 2],
    longest_stall_millis: u64,
) {
    let queues = writers.map(|writer| {
        let (queue, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some((due, change)) = queued.recv().await {
                sleep_until(due).await;
                writer.send(change).ok();
            }
        });
        queue
    });
    tokio::spawn(async move {
        while let Some(change) = changes.recv().await {
            for queue in &queues {
                let longest = if fastrand::u8(..20) == 0 {
                    longest_stall_millis
                } else {
                    20
                };
                let due = Instant::now() + Duration::from_millis(fastrand::u64(..longest));
                queue.send((due, change.clone())).ok();
            }
        }
    });
}

impl World {
    fn write_pod(&self, change: fn(Object) -> Change, pod: &Pod) {
        let mut truth = self.truth.lock().unwrap();
        truth.pods_version += 1;
        let version = truth.pods_version;
        let hold = pod.identity.label(&HOLD_LABEL.into()).unwrap();
        truth.last_writes.insert(hold.clone(), version);
        self.pod_watch.send(change(pod.clone().into())).unwrap();
        self.pod_watch
            .send(Change::Progress(Kind::Pod, Progress::Reached(version)))
            .unwrap();
    }

    fn speak_for(&self, hold: &Hold, cpus_of_a_pod: i64) {
        let mut truth = self.truth.lock().unwrap();
        for (node, count) in &hold.sets()[0].placement {
            let total = truth.spoken_for.entry(node.clone()).or_default();
            *total += count * cpus_of_a_pod;
            assert!(*total <= CPUS_OF_A_NODE, "room on {node} was given twice");
        }
    }
}

fn request(name: String, count: i64, cpus: i64) -> Request<()> {
    let spec = format!("{{containers: [{{resources: {{requests: {{cpu: {cpus}}}}}}}]}}");
    let manifest =
        format!("{{kind: Job, spec: {{parallelism: {count}, template: {{spec: {spec}}}}}}}");
    let question = Question {
        workload: manifest::parse(&manifest).unwrap(),
        namespace: "default".into(),
        permitted: Namespaces::All,
        filter: Default::default(),
        topology_key: None,
        max_nodes: 1,
        abandoned: Default::default(),
    };
    Request {
        question,
        namespace: "default".into(),
        owner: "tester".into(),
        name,
        ttl: TTL,
        describe: |_, _| (),
    }
}

fn pinned_pods(hold: &Hold, cpus: i64) -> Vec<Pod> {
    let places = hold.sets()[0].placement.iter();
    let nodes = places.flat_map(|(node, count)| (0..*count).map(move |_| node));
    let pod = |(index, node): (usize, &Text)| Pod {
        key: ObjectKey::namespaced("default", &format!("{}-{index}", hold.id)),
        uid: format!("{}-{index}", hold.id).into(),
        identity: PodIdentity::new(
            "default".into(),
            [(HOLD_LABEL, &hold.id)].into_iter(),
            Vec::new(),
        ),
        requests: ArcIntern::new(amounts(cpus, 1)),
        waiting: Some(Box::new(Waiting {
            pin: Some(Pin::Name(node.clone())),
            ..Waiting::default()
        })),
        ..Pod::default()
    };
    nodes.enumerate().map(pod).collect()
}

/// Asks for one job, on any replica, and sometimes gives up on a call and asks again. It then does anything that a
/// caller might: submits the pods in time or never, and deletes the hold or leaves it to expire.
async fn run_job(world: &World, replicas: &[Arc<Holds>], name: String, rng: &mut Rng) {
    let cpus = rng.i64(2..=8);
    let request = request(name, rng.i64(1..=3), cpus);
    let started = Instant::now();
    let granted = loop {
        let patience = Duration::from_millis(if rng.u8(..3) == 0 {
            rng.u64(..150)
        } else {
            60_000
        });
        if let Ok(Ok(granted)) = timeout(patience, replicas[rng.usize(..2)].grant(&request)).await {
            break granted;
        }
    };
    // `expire_time` is by the real clock, which stands nearly still here.
    let Some(hold) = granted.hold.filter(|_| started.elapsed() < TTL) else {
        world.truth.lock().unwrap().refusals += 1;
        return;
    };
    world.speak_for(&hold, cpus);
    world.truth.lock().unwrap().grants += 1;
    sleep_until(started + TTL.mul_f32(rng.f32().powi(3))).await;
    let mut pods = if rng.u8(..4) == 0 {
        Vec::new()
    } else {
        pinned_pods(&hold, cpus)
    };
    pods.iter()
        .for_each(|pod| world.write_pod(Change::Apply, pod));
    if pods.is_empty() {
        world.speak_for(&hold, -cpus);
    }
    if rng.bool() {
        replicas[rng.usize(..2)].release(&hold).await.ok();
    }
    for pod in &mut pods {
        pause(300).await;
        let Some(Pin::Name(node)) = pod.waiting.take().unwrap().pin else {
            unreachable!()
        };
        pod.node = Some(node);
        world.write_pod(Change::Apply, pod);
    }
    if !pods.is_empty() {
        pause(8000).await;
        world.speak_for(&hold, -cpus);
        pods.iter()
            .for_each(|pod| world.write_pod(Change::Delete, pod));
    }
}

async fn simulate(seed: u64) -> Truth {
    fastrand::seed(seed);
    let (hold_watch, hold_changes) = mpsc::unbounded_channel();
    let (pod_watch, pod_changes) = mpsc::unbounded_channel();
    let world = Arc::new(World {
        store: Memory::new(hold_watch),
        pod_watch,
        truth: Mutex::default(),
    });
    let [(one, one_writer), (other, other_writer)] = [replica(&world), replica(&world)];
    watch(
        hold_changes,
        [one_writer.clone(), other_writer.clone()],
        1000,
    );
    watch(pod_changes, [one_writer, other_writer], 9000);
    let replicas = [one, other];

    let caller = async |caller: u64| {
        let mut rng = Rng::with_seed(seed * 10 + caller);
        for job in 0..12 {
            run_job(&world, &replicas, format!("c{caller}-j{job}"), &mut rng).await;
            pause(1500).await;
        }
    };
    join_all((0..6).map(caller)).await;

    sleep(Duration::from_secs(60)).await;
    for replica in &replicas {
        let snapshot = replica.context.state().snapshot;
        assert!(snapshot.holds.by_id.is_empty(), "a hold was left behind");
        assert!(
            snapshot
                .nodes
                .values()
                .all(|entry| entry.free == amounts(CPUS_OF_A_NODE, 110)),
            "room has leaked"
        );
    }
    std::mem::take(&mut world.truth.lock().unwrap())
}

#[test]
fn no_room_is_given_twice_and_none_leaks() {
    let seeds = std::env::var("HOLD_SEEDS").map_or(40, |count| count.parse().unwrap());
    let conflicts_before = METRICS.hold_conflicts.get();
    for seed in 0..seeds {
        println!("seed {seed}");
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let truth = runtime.block_on(simulate(seed));
        assert!(
            truth.grants > 3 && truth.refusals > 3,
            "the run tested too little"
        );
    }
    assert!(METRICS.hold_conflicts.get() - conflicts_before > seeds);
}
