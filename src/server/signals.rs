//! The signals on which the server drains and stops.

use std::{fs, io};

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        let hang_up = Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind));
        let kinds = [SignalKind::terminate(), SignalKind::interrupt()]
            .into_iter()
            .chain(hang_up);
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// As `nohup` leaves it. Listening for the signal would undo that.
fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}
