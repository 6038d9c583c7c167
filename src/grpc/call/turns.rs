//! Costly work, on threads of its own and of low priority, for which connections take turns.
//!
//! Most turns go to the connection whose turns have been shortest, so an executor waits only for the work that is
//! running, however many others have queued. The rest go round in order, so that costly work is done too. A task needs a
//! turn only while it computes.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{pending, poll};
use itertools::Itertools;
use tokio::{
    runtime::{self, Handle, Runtime},
    sync::{Semaphore, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

/// With this many, two connections' longest calls still leave the processor's own time slices to decide.
const LEAST_TURNS_AT_ONCE: usize = 4;
const NICENESS: i32 = 5;
/// One turn in this many goes to whoever has waited longest.
const TURNS_FOR_ONE_IN_ORDER: u64 = 4;
/// What is expected of a connection until it has shown better. Coming back on a new one so gains nothing.
const UNKNOWN_TURN: Duration = Duration::from_millis(100);
const LONG_TURN: Duration = Duration::from_millis(200);

static WORKERS: LazyLock<Workers> = LazyLock::new(Workers::start);

struct Workers {
    runtime: Runtime,
    queue: Mutex<Queue>,
    turns_at_once: usize,
}

struct Queue {
    free_turns: usize,
    /// In order of arrival, each with how long its turn is expected to be.
    waiting: VecDeque<(Duration, oneshot::Sender<Turn>)>,
    turns_given: u64,
}

/// Dropping it passes it on.
struct Turn;

/// One connection's place at the workers.
pub struct Lane {
    /// It may have half of the turns.
    slots: Semaphore,
    /// Its longest recent turn.
    expected_turn: Mutex<Duration>,
}

impl Workers {
    fn start() -> Self {
        let turns_at_once = Handle::current()
            .metrics()
            .num_workers()
            .max(LEAST_TURNS_AT_ONCE);
        let lower_priority = || {
            // On Linux this is for the calling thread alone. Without it, other calls are only slower.
            rustix::process::nice(NICENESS).ok();
        };
        // The thread to spare lets new tasks join the queue while all turns are taken.
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(turns_at_once + 1)
            .thread_name("work")
            .on_thread_start(lower_priority)
            .enable_all()
            .build()
            .expect("threads can be started");
        let queue = Queue {
            free_turns: turns_at_once,
            waiting: VecDeque::new(),
            turns_given: 0,
        };
        Self {
            runtime,
            queue: Mutex::new(queue),
            turns_at_once,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lane {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            slots: Semaphore::new(WORKERS.turns_at_once / 2),
            expected_turn: Mutex::new(UNKNOWN_TURN),
        })
    }

    pub fn expect_long_turn(&self) {
        self.note_turn(LONG_TURN);
    }

    fn note_turn(&self, length: Duration) {
        let mut expected = lock(&self.expected_turn);
        *expected = length.max(*expected * 3 / 4);
    }

    /// Dropping the future takes `work` out of the queue.
    pub async fn run<T: Send + 'static>(
        self: Arc<Self>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let task = AbortOnDropHandle::new(WORKERS.runtime.spawn(self.poll_in_turns(work)));
        task.await
            .unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
    }

    async fn poll_in_turns<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let slot = self.slots.acquire().await;
            let turn = self.next_turn().await;
            let started = Instant::now();
            let progress = poll!(work.as_mut());
            self.note_turn(started.elapsed());
            drop((turn, slot));
            match progress {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => pending!(),
            }
        }
    }

    async fn next_turn(&self) -> Option<Turn> {
        let given = {
            let mut queue = lock(&WORKERS.queue);
            if queue.free_turns > 0 {
                queue.free_turns -= 1;
                return Some(Turn);
            }
            let (giver, given) = oneshot::channel();
            queue.waiting.push_back((*lock(&self.expected_turn), giver));
            given
        };
        given.await.ok()
    }
}

impl Queue {
    /// Who gets a turn that has come free. If nobody waits, it stays free.
    fn next_in_line(&mut self) -> Option<oneshot::Sender<Turn>> {
        self.turns_given += 1;
        let place = if self.turns_given.is_multiple_of(TURNS_FOR_ONE_IN_ORDER) {
            Some(0)
        } else {
            self.waiting
                .iter()
                .position_min_by_key(|(expected, _)| *expected)
        };
        let Some((_, giver)) = place.and_then(|place| self.waiting.remove(place)) else {
            self.free_turns += 1;
            return None;
        };
        Some(giver)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        loop {
            let Some(giver) = lock(&WORKERS.queue).next_in_line() else {
                return;
            };
            match giver.send(Self) {
                Ok(()) => return,
                // Its call has gone. Dropping the turn here would pass it on twice.
                Err(turn) => std::mem::forget(turn),
            }
        }
    }
}
