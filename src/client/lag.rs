//! Telling messages that sat in a buffer, behind a slow link or a paused process, from current ones.
//!
//! It compares how far each side's clock has moved between messages, so the two need not agree.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tonic::Status;

use crate::{STALE_AFTER, api};

/// Our clock may run this much faster than the server's without that adding up to a lag.
const CLOCK_TOLERANCE: f64 = 0.001;

#[derive(Default)]
pub struct Lag {
    /// When the last fresh message arrived, and when the server sent it.
    last: Option<(Instant, SystemTime)>,
    /// How much longer that message took than the quickest one.
    lag: Duration,
}

impl Lag {
    /// The age of a message's data now. It is an error if the message was fresh when sent and no longer is.
    pub fn age_on_arrival(&mut self, snapshot: &api::Snapshot) -> Result<Duration, Status> {
        let can_age = !snapshot.stale && snapshot.source() != api::Source::File;
        let Some(Ok(confirmed)) = snapshot
            .confirm_time
            .filter(|_| can_age)
            .map(SystemTime::try_from)
        else {
            return Ok(Duration::ZERO);
        };
        let age = snapshot
            .age
            .and_then(|age| Duration::try_from(age).ok())
            .unwrap_or_default()
            .min(STALE_AFTER);
        let sent = confirmed.checked_add(age).unwrap_or(confirmed);
        if let Some((last_arrived, last_sent)) = self.last.replace((Instant::now(), sent)) {
            let behind = self.lag + last_arrived.elapsed().mul_f64(1.0 - CLOCK_TOLERANCE);
            self.lag = behind.saturating_sub(sent.duration_since(last_sent).unwrap_or_default());
        }
        if age + self.lag >= STALE_AFTER && self.lag >= Duration::from_secs(1) {
            let seconds = self.lag.as_secs_f64();
            return Err(Status::unavailable(format!(
                "messages are arriving {seconds:.0} s late"
            )));
        }
        Ok(age + self.lag)
    }
}
