//! Turns a cluster, a dump or the demo into one stream of changes.

pub mod cluster;
pub mod demo;
pub mod file;

use std::fmt;

use tokio::sync::mpsc;

use crate::{
    apiserver::Cluster,
    context::{Change, Progress},
    kinds::{Kind, Object},
};

#[derive(Clone)]
pub enum Source {
    Cluster {
        cluster: Cluster,
        /// Where the Leases are that store holds.
        hold_namespace: Option<String>,
    },
    Files(file::Files),
    Demo(demo::Shape),
}

impl Source {
    /// Returns only if there can be no more changes: a dump has been read, or the source cannot start.
    pub async fn run(
        self,
        managed_label: Option<String>,
        changes: mpsc::Sender<Change>,
    ) -> anyhow::Result<()> {
        tracing::info!("reading {self}");
        let feed = Feed(changes);
        match self {
            Self::Cluster {
                cluster,
                hold_namespace,
            } => cluster::run(cluster, hold_namespace, managed_label, feed).await,
            Self::Files(files) => feed.send_all(files.read(managed_label)?).await,
            Self::Demo(shape) => demo::run(shape, managed_label, feed).await,
        }
        Ok(())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster { cluster, .. } => write!(f, "the cluster at {cluster}"),
            Self::Files(files) => write!(f, "{files}"),
            Self::Demo(shape) => write!(f, "a simulated cluster of {} nodes", shape.nodes),
        }
    }
}

#[derive(Clone)]
struct Feed(mpsc::Sender<Change>);

impl Feed {
    async fn send(&self, change: Change) {
        // The receiver goes only when the source is about to be dropped too.
        self.0.send(change).await.ok();
    }

    async fn send_all(&self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            self.send(change).await;
        }
    }
}

/// The changes that make `objects` the whole cluster, in which only the `installed` optional kinds exist.
pub fn full_list<I: IntoIterator<Item = Object>>(
    objects: I,
    installed: &[Kind],
) -> impl Iterator<Item = Change> + use<I> {
    let finish = |kind: Kind| {
        if kind.is_required() || installed.contains(&kind) {
            Change::ListFinished { kind, nameless: 0 }
        } else {
            Change::Progress(kind, Progress::NotInstalled)
        }
    };
    // The required kinds end last, since that is what lets callers in.
    let finished: Vec<_> = Kind::optional().chain(Kind::REQUIRED).map(finish).collect();
    Kind::ALL
        .map(Change::ListStarted)
        .into_iter()
        .chain(objects.into_iter().map(Change::Listed))
        .chain(finished)
}
