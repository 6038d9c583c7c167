//! nodeinfo gives a batch scheduler its picture of a Kubernetes cluster: which nodes can take work, how they group,
//! what is free on them, and whether a job fits.
//!
//! This library is for programs that call the service. [`client`] connects, follows pages and keeps mirrors, and
//! [`api`] has the messages.
//!
//! ```no_run
//! use nodeinfo::{api::GetAvailableNodesRequest, client::Client};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("127.0.0.1:50051").await?;
//! for node in client.get_available_nodes(GetAvailableNodesRequest::default()).await?.nodes {
//!     println!("{} has {} millicores free", node.name, node.free.unwrap_or_default().cpu_millis);
//! }
//! # Ok(())
//! # }
//! ```

pub mod api;
pub mod client;

mod address;
mod apiserver;
mod cli;
mod context;
mod device_selector;
mod fit;
mod grpc;
mod holds;
mod k8s;
mod kinds;
mod map_diff;
mod metrics;
mod model;
mod printable;
mod query;
mod server;
mod source;

/// The age at which data is stale though nothing has failed. The server and the client's mirrors both go by it.
const STALE_AFTER: std::time::Duration = std::time::Duration::from_secs(25);

/// For this package's own binary, benchmarks and fuzz targets. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        cli::main,
        context::{Origin, Writer},
        device_selector::compile as compile_device_selector,
        grpc::page::QueryId,
        k8s::{Conversion, Encoding, manifest::parse as parse_manifest},
        kinds::{Kind, decode},
        model::{
            Quantity, Rules, Selector,
            devices::{Attribute, Description},
            selector::Target,
        },
        source::{
            cluster::framing::{JsonListDecoder, JsonWatchDecoder, ListDecoder, WatchDecoder},
            demo::{Demo, Shape},
        },
    };
}
