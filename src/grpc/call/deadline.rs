//! A call's `grpc-timeout`, and counting how each call ends.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Code;

use crate::{fit::Abandoned, metrics::METRICS};

/// A client's timer starts before ours, so it cancels a call that expires a little before we would end it.
const CLIENTS_LEAD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

/// Counts a call when it is dropped, as it is if the caller cancels, and stops whatever the call still computes.
pub struct Outcome {
    method: &'static str,
    started: Instant,
    deadline: Deadline,
    abandoned: Abandoned,
    /// That of the reply's start, once there is one.
    pub code: Option<Code>,
}

impl Deadline {
    /// A header that is malformed sets none.
    pub fn of(headers: &HeaderMap) -> Self {
        let parse = || {
            let text = headers.get("grpc-timeout")?.to_str().ok()?;
            let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
            let unit = match unit {
                "H" => Duration::from_hours(1),
                "M" => Duration::from_mins(1),
                "S" => Duration::from_secs(1),
                "m" => Duration::from_millis(1),
                "u" => Duration::from_micros(1),
                "n" => Duration::from_nanos(1),
                _ => return None,
            };
            Instant::now().checked_add(unit.checked_mul(count.parse().ok()?)?)
        };
        Self(parse())
    }

    /// `None` if it passes first.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let far_off = || Instant::now() + Duration::from_hours(1 << 20);
        tokio::time::timeout_at(self.0.unwrap_or_else(far_off), work)
            .await
            .ok()
    }

    pub(super) fn sleep(self) -> Option<Sleep> {
        self.0.map(sleep_until)
    }
}

impl Outcome {
    pub fn new(method: &'static str, deadline: Deadline, abandoned: Abandoned) -> Self {
        Self {
            method,
            started: Instant::now(),
            deadline,
            abandoned,
            code: None,
        }
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        self.abandoned.set();
        let now = Instant::now();
        let has_expired = self
            .deadline
            .0
            .is_some_and(|deadline| now + CLIENTS_LEAD >= deadline);
        let code = self.code.unwrap_or(if has_expired {
            Code::DeadlineExceeded
        } else {
            Code::Cancelled
        });
        METRICS
            .rpcs
            .with_label_values(&[self.method, &format!("{code:?}")])
            .inc();
        METRICS
            .rpc_seconds
            .with_label_values(&[self.method])
            .observe((now - self.started).as_secs_f64());
        let cause = match code {
            Code::ResourceExhausted => "refused",
            Code::Cancelled => "cancelled",
            Code::DeadlineExceeded => "timed_out",
            _ => return,
        };
        METRICS.cut_short.with_label_values(&[cause]).inc();
    }
}
