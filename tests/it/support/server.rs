//! A running `nodeinfo serve`.

use std::{fs, process::Command};

use nodeinfo::{
    api::{self, node_info_service_client::NodeInfoServiceClient},
    client::Client,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::{
    SECOND,
    process::{Finished, Process, free_port, nodeinfo, run},
    within,
};

pub struct Server {
    pub process: Process,
    pub address: String,
    admin_address: String,
    folder: TempDir,
}

impl Server {
    /// Starts a server and waits until it is ready.
    pub async fn start(flags: &str) -> Self {
        Self::spawn(flags).await.ready().await
    }

    /// Serves a dump of `objects`.
    pub async fn of(objects: &[Value], flags: &str) -> Self {
        let dump = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &dump,
            json!({ "kind": "List", "items": objects }).to_string(),
        )
        .unwrap();
        Self::start(&format!(
            "--from-file={} --assume-no-pods {flags}",
            dump.path().display()
        ))
        .await
    }

    /// Starts a server and waits only until it listens.
    pub async fn spawn(flags: &str) -> Self {
        Self::spawn_with(
            nodeinfo().arg("serve").args(flags.split_whitespace()),
            format!("127.0.0.1:{}", free_port()),
        )
        .await
    }

    pub async fn spawn_with(command: &mut Command, address: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let admin_address = format!("127.0.0.1:{}", free_port());
        command.args(["--listen", &address, "--admin-listen", &admin_address]);
        let mut process = Process::spawn(command, folder.path().join("nodeinfo.log"));
        within(60 * SECOND, "the server to listen", async || {
            process.assert_running();
            process.log().contains("listening").then_some(())
        })
        .await;
        Self {
            process,
            address,
            admin_address,
            folder,
        }
    }

    /// For a command that has its addresses already, and its own place for the log.
    pub async fn unlogged(command: &mut Command, address: String, admin_address: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let process = Process::spawn_as_given(command, folder.path().join("nodeinfo.log"));
        super::eventually("the server to listen", async || {
            TcpStream::connect(&admin_address).await.ok()
        })
        .await;
        Self {
            process,
            address,
            admin_address,
            folder,
        }
    }

    pub async fn ready(mut self) -> Self {
        within(600 * SECOND, "readiness", async || {
            self.process.assert_running();
            self.is_ready().await.then_some(())
        })
        .await;
        self
    }

    pub async fn is_ready(&self) -> bool {
        self.admin("/readyz").await.0 == 200
    }

    /// The status and the body of a page on the admin port.
    pub async fn admin(&self, path: &str) -> (u16, String) {
        let mut tcp = TcpStream::connect(&self.admin_address).await.unwrap();
        let mut reply = String::new();
        tcp.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        tcp.read_to_string(&mut reply).await.unwrap();
        (
            reply[9..12].parse().unwrap(),
            reply.split_once("\r\n\r\n").unwrap().1.into(),
        )
    }

    /// The value of a series, written as in the exposition format.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.admin("/metrics")
            .await
            .1
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from_shared(format!("http://{}", self.address)).unwrap()
    }

    pub fn client(&self) -> Client {
        Client::from_channel(self.endpoint().connect_lazy(), None)
    }

    /// A generated client with its default limits, on a connection of its own.
    pub fn stock(&self) -> NodeInfoServiceClient<Channel> {
        NodeInfoServiceClient::new(self.endpoint().connect_lazy())
    }

    pub async fn node(&self, name: &str) -> api::Node {
        self.try_node(name).await.unwrap()
    }

    pub async fn try_node(&self, name: &str) -> Result<api::Node, Status> {
        Ok(self
            .client()
            .get_node(api::GetNodeRequest {
                name: name.into(),
                allow_stale: true,
                ..Default::default()
            })
            .await?
            .node
            .unwrap())
    }

    pub async fn nodes(&self, view: api::NodeView) -> Vec<api::Node> {
        self.client()
            .list_nodes(api::ListNodesRequest {
                view: view.into(),
                ..Default::default()
            })
            .await
            .unwrap()
            .nodes
    }

    pub async fn statistics(&self) -> api::GetClusterStatisticsResponse {
        self.client()
            .get_cluster_statistics(api::GetClusterStatisticsRequest {
                allow_stale: true,
                filter: None,
                ..Default::default()
            })
            .await
            .unwrap()
    }

    pub async fn snapshot(&self) -> api::Snapshot {
        self.statistics().await.snapshot.unwrap()
    }

    pub async fn until_fresh(&self) {
        super::until("freshness", async || !self.snapshot().await.stale).await;
    }

    /// Readiness waits only for nodes and pods. This waits for the other kinds too.
    pub async fn until_synced(&self) {
        let is_syncing =
            |kind: &api::FollowedKind| kind.state() == api::followed_kind::State::Syncing;
        super::until("every kind", async || {
            !self.statistics().await.kinds.iter().any(is_syncing)
        })
        .await;
    }

    /// How many full lists of a kind it has read.
    pub async fn list_count(&self, kind: &str) -> f64 {
        self.metric(&format!("nodeinfo_lists_total{{kind=\"{kind}\"}}"))
            .await
            .unwrap()
    }

    pub async fn fit(&self, manifest: &Value, nodes: &[&str]) -> api::CheckFitResponse {
        let request = api::CheckFitRequest {
            candidate: Some(api::check_fit_request::Candidate::Manifest(
                manifest.to_string(),
            )),
            filter: Some(api::NodeFilter {
                names: nodes.iter().map(|name| (*name).into()).collect(),
                ..Default::default()
            }),
            ..Default::default()
        };
        self.client()
            .check_fit(request)
            .await
            .unwrap_or_else(|error| panic!("{manifest}: {error}"))
    }

    /// Runs a client command against this server.
    pub async fn cli(&self, args: &str) -> Finished {
        run(
            nodeinfo()
                .args(args.split_whitespace())
                .args(["--server", &self.address]),
            "",
        )
        .await
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder.path().join(name)
    }
}

/// The reason in a status's `ErrorInfo`.
pub fn reason(status: &Status) -> String {
    tonic_types::StatusExt::get_details_error_info(status)
        .map(|info| info.reason)
        .unwrap_or_default()
}

pub fn names(nodes: &[api::Node]) -> Vec<&str> {
    nodes.iter().map(|node| &*node.name).collect()
}
