//! The limits, each in a process of its own so that its CPU and memory can be read: tonic returning stored bytes,
//! and reading both lists while keeping nothing.

use std::{convert::Infallible, env, fs, process::Command};

use bytes::Bytes;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tonic::{
    Request, Response,
    server::Grpc,
    transport::{Identity, Server, ServerTlsConfig},
};
use tonic_prost::ProstCodec;

use crate::support::{control_plane, process::Process, until};

const VARIABLE: &str = "COMPARE_HELPER";
const DONE: &str = "done";
pub const NODE_LIST: &str = "/api/v1/nodes?resourceVersion=0";
const POD_LIST: &str =
    "/api/v1/pods?resourceVersion=0&fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";

#[derive(Serialize, Deserialize)]
pub enum Helper {
    /// Answers a number with that many bytes.
    StoredBytes {
        address: String,
        tls: Option<[String; 2]>,
    },
    ReadLists {
        kubeconfig: String,
    },
}

impl Helper {
    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&env::var(VARIABLE).ok()?).unwrap())
    }

    /// Returns once the helper listens, or has read its lists.
    pub async fn spawn(&self, log: std::path::PathBuf) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        let mut process = Process::spawn(
            command.env(VARIABLE, serde_json::to_string(self).unwrap()),
            log,
        );
        until("a baseline", async || {
            process.assert_running();
            process.log().contains(DONE)
        })
        .await;
        process
    }

    #[tokio::main]
    pub async fn run(self) {
        match self {
            Self::StoredBytes { address, tls } => serve_stored_bytes(&address, tls).await,
            Self::ReadLists { kubeconfig } => {
                let client = control_plane::client(&fs::read_to_string(kubeconfig).unwrap()).await;
                let (nodes, pods) =
                    tokio::join!(drain(&client, NODE_LIST), drain(&client, POD_LIST));
                assert!(pods > nodes);
                println!("{DONE}");
                std::future::pending().await
            }
        }
    }
}

pub async fn protobuf(client: &kube::Client, path: &str) -> kube::client::Body {
    let request = http::Request::get(path).header("accept", "application/vnd.kubernetes.protobuf");
    let response = client
        .send(
            request
                .header("accept-encoding", "identity")
                .body(Vec::new().into())
                .unwrap(),
        )
        .await
        .unwrap();
    assert_eq!(response.status(), 200);
    response.into_body()
}

/// Reads a reply to its end without decoding it, and returns its size.
pub async fn drain(client: &kube::Client, path: &str) -> usize {
    let mut body = protobuf(client, path).await;
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        size += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    size
}

async fn serve_stored_bytes(address: &str, tls: Option<[String; 2]>) {
    let stored = Bytes::from(vec![7; 64 << 20]);
    let unary = tower::service_fn(move |size: Request<u32>| {
        std::future::ready(Ok(Response::new(stored.slice(..*size.get_ref() as usize))))
    });
    let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let unary = unary.clone();
        async move {
            Ok::<_, Infallible>(
                Grpc::new(ProstCodec::<Bytes, u32>::default())
                    .unary(unary, request)
                    .await,
            )
        }
    });
    let mut server = Server::builder();
    if let Some([cert, key]) = tls.map(|files| files.map(|file| fs::read(file).unwrap())) {
        server = server
            .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(cert, key)))
            .unwrap();
    }
    let incoming = tonic::transport::server::TcpIncoming::bind(address.parse().unwrap())
        .unwrap()
        .with_nodelay(Some(true));
    println!("{DONE}");
    server.serve_with_incoming(service, incoming).await.unwrap();
}
