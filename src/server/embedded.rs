//! The service inside another program, reached through memory and not through a port.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};

use super::{Core, Data, listener};
use crate::{
    context::{KindState, State},
    grpc::{Access, Services},
    kinds::Kind,
};

/// An answer that needs an optional kind which takes longer than this says that it lacks it.
const OPTIONAL_KINDS_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Embedded(Core);

impl Embedded {
    pub fn start(data: Data) -> Result<Self> {
        Core::start(data).map(Self)
    }

    /// Waits for the first sync. With nobody to mend a failure meanwhile, it gives up on one that lasts `patience`.
    pub async fn synced(&mut self, patience: Duration) -> Result<()> {
        let Core { ingest, reader, .. } = &mut self.0;
        let context = &reader.context;
        let ready = async {
            reader.until_ready_is(true).await;
            tokio::time::timeout(OPTIONAL_KINDS_TIMEOUT, context.wait_for(has_every_kind))
                .await
                .ok();
        };
        let failing = async {
            loop {
                context
                    .wait_for(|state| state.freshness.failure().is_some())
                    .await;
                tokio::time::sleep(patience).await;
                if let Some(cause) = context.state().freshness.failure() {
                    return cause;
                }
            }
        };
        tokio::select! {
            biased;
            error = ingest.failed() => Err(error),
            () = ready => Ok(()),
            cause = failing => bail!(cause),
        }
    }

    /// The source runs for as long as the channel lives.
    pub async fn into_channel(self) -> Result<Channel> {
        let Core {
            ingest,
            reader,
            holds,
        } = self.0;
        // Removing expired holds is left to the servers.
        let freeing = holds.clone().map(|holds| {
            AbortOnDropHandle::new(tokio::spawn(async move { holds.free_ended().await }))
        });
        let running = Arc::new((ingest, freeing));
        let shutdown = reader.shutdown.clone();
        let services = Arc::new(Services::new(reader, Access::Open, None, holds).await?);
        let connect = tower::service_fn(move |_| {
            let _keep_running = &running;
            let (ours, theirs) = tokio::io::duplex(1 << 20);
            tokio::spawn(listener::serve_connection(
                theirs,
                "local".into(),
                services.clone(),
                shutdown.clone(),
            ));
            async { io::Result::Ok(TokioIo::new(ours)) }
        });
        Ok(Endpoint::from_static("http://embedded")
            .connect_with_connector(connect)
            .await?)
    }
}

fn has_every_kind(state: &State) -> bool {
    Kind::optional().all(|kind| state.freshness.state(kind, Instant::now()) != KindState::Syncing)
}
