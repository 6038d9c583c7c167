//! When to make a request again, and over which connection.

use std::{mem, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::Start;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Retries {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
    pub wants_new_connection: bool,
}

impl Retries {
    pub fn new(seed: u64) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5))
            .with_jitter()
            .with_jitter_seed(seed)
            .without_max_times();
        Self {
            builder,
            pauses: builder.build(),
            wants_new_connection: false,
        }
    }

    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }

    pub fn pause(&mut self, retry_after: Option<Duration>) -> Duration {
        self.pauses.next().unwrap_or_default()
            + retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)
    }

    pub fn start<T>(&mut self, request: T, after: Duration) -> Start<T> {
        Start {
            request,
            after,
            on_new_connection: mem::take(&mut self.wants_new_connection),
        }
    }
}
