//! The server's log. A thread of its own writes it, and lines are dropped if nobody reads them.

use std::{
    io::{self, IsTerminal},
    sync::mpsc,
    thread,
    time::Duration,
};

use clap::ValueEnum;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const MAX_QUEUED_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Log(WorkerGuard);

impl Log {
    pub fn start(format: LogFormat, level: Level) -> Self {
        // At lower levels libraries may log headers and bodies. kube repeats each failure that we report ourselves.
        let targets = Targets::new()
            .with_default(level.min(Level::WARN))
            .with_target("nodeinfo", level)
            .with_target("kube_client::client::builder", None);
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_QUEUED_LINES)
            .finish(io::stderr());
        let layer = fmt::layer()
            .with_writer(writer)
            .with_target(false)
            .log_internal_errors(false);
        let layer = match format {
            LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(layer.with_filter(targets))
            .init();
        Self(guard)
    }

    /// Writes what is queued, and says whether that could be done.
    pub fn finish(self) -> bool {
        let (done, is_done) = mpsc::channel();
        // A guard that times out complains on standard error, which is just what may be stuck.
        thread::spawn(move || {
            drop(self.0);
            drop(io::stderr().lock());
            done.send(()).ok();
        });
        is_done.recv_timeout(FLUSH_TIMEOUT).is_ok()
    }
}
