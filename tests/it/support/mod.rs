//! What the tests and the benchmark share: real processes on loopback, each ended when it is dropped.

pub mod certs;
pub mod control_plane;
pub mod etcd;
pub mod flood;
pub mod load;
pub mod objects;
pub mod process;
pub mod proxy;
pub mod server;
pub mod terminal;

use std::time::{Duration, Instant};

pub const SECOND: Duration = Duration::from_secs(1);

/// The first answer that `attempt` gives. The deadline is far off, and only keeps a failure from hanging.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Option<T>) -> T {
    within(90 * SECOND, what, attempt).await
}

pub async fn within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Option<T>,
) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = attempt().await {
            return answer;
        }
        assert!(started.elapsed() < limit, "waited {limit:?} for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// A size that can be raised for a longer run.
pub fn size_from_env(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |size| size.parse().unwrap())
}
