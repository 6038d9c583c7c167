//! Putting the parts together into a process that starts, serves and stops.

mod admin_port;
mod batching;
mod embedded;
mod gauges;
mod ingest;
mod listener;
mod signals;
mod tls;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;

pub use self::{embedded::Embedded, tls::TlsFiles};
use self::{ingest::Ingest, listener::Listener, signals::StopSignals, tls::Tls};
use crate::{
    apiserver::{Api, write::NodeWriter},
    grpc::{Access, Grants, Reader, Services},
    holds::{Holds, Leases, Memory},
    model::Rules,
    source::Source,
};

const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// What to serve.
#[derive(Clone)]
pub struct Data {
    pub source: Source,
    pub rules: Rules,
    pub managed_label: Option<String>,
    pub cluster_name: String,
    pub max_staleness: Duration,
}

/// Where to serve it, and to whom.
pub struct Exposure {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub require_token: bool,
    pub token_audience: Option<String>,
    pub allow_writes: bool,
}

/// Serves until SIGTERM, SIGINT or SIGHUP. If the data can no longer be kept current, it stops with an error.
pub async fn run(data: Data, exposure: Exposure) -> Result<()> {
    let cluster = |flag: &str| match &data.source {
        Source::Cluster { cluster, .. } => Ok(cluster),
        Source::Files(_) | Source::Demo(_) => {
            bail!("{flag} needs a cluster, not --demo or --from-file")
        }
    };
    let access = match exposure.require_token {
        true => Access::Token(Arc::new(Grants::new(
            Api::new(cluster("--auth token")?.clone()),
            exposure.token_audience,
        ))),
        false => Access::Open,
    };
    let writer = exposure
        .allow_writes
        .then(|| NodeWriter::new(cluster("--allow-writes")?))
        .transpose()?;
    let tls = exposure.tls.map(Tls::load).transpose()?.map(Arc::new);
    let listener = Listener::bind(exposure.listen, tls.clone())
        .with_context(|| cannot_listen(exposure.listen, "--listen"))?;
    let admin = TcpListener::bind(exposure.admin_listen)
        .await
        .with_context(|| cannot_listen(exposure.admin_listen, "--admin-listen"))?;
    let mut stop_signals = StopSignals::listen()?;

    let Core {
        mut ingest,
        reader,
        holds,
    } = Core::start(data)?;
    let services = Arc::new(Services::new(reader.clone(), access, writer, holds.clone()).await?);
    tracing::info!(grpc = %listener.address()?, admin = %admin.local_addr()?, "listening");

    let chores = async {
        tokio::join!(
            admin_port::serve(admin, reader.clone()),
            services.track_health(),
            tls::reload(tls),
            OptionFuture::from(holds.as_deref().map(Holds::keep_up)),
            announce(&reader)
        )
    };
    let mut serving = pin!(async {
        tokio::select! {
            biased;
            _ = chores => {}
            () = listener.serve(services.clone(), reader.shutdown.clone()) => {}
        }
    });
    let outcome = tokio::select! {
        () = stop_signals.next() => Ok(()),
        error = ingest.failed() => Err(error),
        () = &mut serving => bail!("the listener stopped"),
    };
    reader.shutdown.cancel();
    if outcome.is_ok() {
        tracing::info!("shutting down");
    }
    if tokio::time::timeout(DRAIN_DEADLINE, serving).await.is_err() {
        tracing::warn!("some connections did not close in time");
    }
    outcome
}

fn cannot_listen(address: SocketAddr, flag: &str) -> String {
    format!("cannot listen on {address} (set another address with {flag})")
}

/// The running parts that have the data.
struct Core {
    ingest: Ingest,
    reader: Arc<Reader>,
    holds: Option<Arc<Holds>>,
}

impl Core {
    fn start(data: Data) -> Result<Self> {
        let (ingest, context, to_writer) =
            Ingest::start(data.source.clone(), data.rules, data.managed_label)?;
        let holds = match data.source {
            Source::Cluster {
                cluster,
                hold_namespace,
            } => hold_namespace.map(|namespace| {
                Holds::new(Leases::new(cluster, &namespace), context.clone(), to_writer)
            }),
            Source::Files(_) | Source::Demo(_) => Some(Holds::new(
                Memory::new(to_writer.clone()),
                context.clone(),
                to_writer,
            )),
        };
        Ok(Self {
            ingest,
            reader: Arc::new(Reader::new(context, data.cluster_name, data.max_staleness)),
            holds: holds.map(Arc::new),
        })
    }
}

async fn announce(reader: &Reader) {
    loop {
        reader.until_ready_is(true).await;
        let snapshot = reader.context.state().snapshot;
        tracing::info!(
            nodes = snapshot.nodes.len(),
            pods = snapshot.pods.count(),
            groups = snapshot.groups.len(),
            "ready"
        );
        drop(snapshot);
        reader.until_ready_is(false).await;
        if let Some(cause) = reader
            .not_ready()
            .filter(|_| !reader.shutdown.is_cancelled())
        {
            tracing::error!(%cause, "no longer ready");
        }
    }
}
