//! Turns a cluster, a dump or the demo into one stream of changes.

pub mod cluster;
pub mod demo;
pub mod file;

use std::fmt;

use tokio::sync::mpsc;

use crate::model::{Change, Kind, Object};

#[derive(Clone)]
pub enum Source {
    Cluster(Box<kube::Config>),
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
            Self::Cluster(config) => cluster::run(*config, managed_label, feed).await?,
            Self::Files(files) => feed.send_all(files.read(managed_label)?).await,
            Self::Demo(shape) => demo::run(shape, managed_label, feed).await,
        }
        Ok(())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(config) => write!(f, "the cluster at {}", config.cluster_url),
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

/// The changes that make `objects` the whole cluster.
pub fn full_list(objects: impl IntoIterator<Item = Object>) -> impl Iterator<Item = Change> {
    let finished = Kind::ALL.map(|kind| Change::ListFinished { kind, nameless: 0 });
    Kind::ALL
        .map(Change::ListStarted)
        .into_iter()
        .chain(objects.into_iter().map(Change::Listed))
        .chain(finished)
}
