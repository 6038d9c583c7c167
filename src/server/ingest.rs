//! The thread that runs the source and the context's writer, where no load from clients can delay them.

use std::{future::pending, thread};

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, oneshot};

use crate::{
    context::{Change, Context, Origin, Writer},
    model::Rules,
    source::Source,
};

const MAX_QUEUED_CHANGES: usize = 1024;

/// Dropping this stops the thread.
pub struct Ingest(oneshot::Receiver<anyhow::Error>);

impl Ingest {
    /// Also returns a way for this process to make changes of its own.
    pub fn start(
        source: Source,
        rules: Rules,
        managed_label: Option<String>,
    ) -> Result<(Self, Context, mpsc::UnboundedSender<Change>)> {
        let origin = match &source {
            Source::Cluster { .. } => Origin::Cluster,
            Source::Files(files) => Origin::File {
                modified: files.modified()?,
            },
            Source::Demo(_) => Origin::Demo,
        };
        let (mut writer, context) = Writer::new(rules, origin);
        let (to_writer, mut own_changes) = mpsc::unbounded_channel();
        let ingest = Self::spawn(|| async move {
            let (sender, changes) = mpsc::channel(MAX_QUEUED_CHANGES);
            let own_sender = sender.clone();
            let reading = async {
                match source.run(managed_label, sender).await {
                    Err(error) => error,
                    // A source that has no more to say is not a failure, and readers need the writer to stay.
                    Ok(()) => pending().await,
                }
            };
            let passing_on = async {
                while let Some(change) = own_changes.recv().await {
                    own_sender.send(change).await.ok();
                }
            };
            tokio::select! {
                biased;
                error = reading => error,
                _ = async { tokio::join!(biased; passing_on, writer.run(changes)) } => pending().await,
            }
        })?;
        Ok((ingest, context, to_writer))
    }

    fn spawn<F: Future<Output = anyhow::Error>>(
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self> {
        let (mut report, failure) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("ingest".into())
            .spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        error = work() => {
                        report.send(error).ok();
                    }
                        () = report.closed() => {}
                    }
                });
            })?;
        Ok(Self(failure))
    }

    /// Resolves only if the thread has ended, after which the data would be frozen.
    pub async fn failed(&mut self) -> anyhow::Error {
        (&mut self.0)
            .await
            .unwrap_or_else(|_| anyhow!("the thread that keeps the data current has panicked"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_on_the_ingest_thread_is_a_failure() {
        let mut ingest = Ingest::spawn(|| async { panic!("on purpose") }).unwrap();
        assert!(ingest.failed().await.to_string().contains("panicked"));
    }
}
