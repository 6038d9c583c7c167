//! The gRPC services: thin handlers over the context, and all that concerns the wire.

mod access;
mod codec;
mod encoded;
mod error;
mod grants;
mod hold;
mod info;
mod node_admin;
pub mod page;
mod reader;
mod reply;
mod stream;
mod topics;
mod unread;
mod wire;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/nodeinfo.v1.rs"));
}

use std::{sync::Arc, time::Instant};

use generated::{
    hold_service_server::HoldServiceServer, node_admin_service_server::NodeAdminServiceServer,
    node_info_service_server::NodeInfoServiceServer,
};
use http::{Request, Response};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, body::Body, server::NamedService, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceExt;

pub use self::{access::Access, grants::Grants, reader::Reader, stream::MAX_STREAMS};
use self::{access::Right, hold::HoldHandlers, info::Info, node_admin::Admin};
use crate::{api, apiserver::write::NodeWriter, holds::Holds, metrics::METRICS, model::Text};

const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_HEALTH_REQUEST_BYTES: usize = 1 << 10;
const HEALTH_NAMES: [&str; 4] = [
    "",
    NodeInfoServiceServer::<Info>::NAME,
    NodeAdminServiceServer::<Admin>::NAME,
    HoldServiceServer::<HoldHandlers>::NAME,
];
const METHODS: [&str; 14] = [
    "GetAvailableNodes",
    "GetNode",
    "ListNodes",
    "ListNodeGroups",
    "ListPods",
    "GetClusterStatistics",
    "CheckFit",
    "WatchNodeGroups",
    "WatchNodes",
    "UpdateNode",
    "DeleteNode",
    "CreateHold",
    "DeleteHold",
    "ListHolds",
];

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    /// Its address, without the port.
    pub name: Text,
    /// Closes the connection.
    pub hang_up: CancellationToken,
}

/// Every service, behind one entry point.
pub struct Services {
    routes: Routes,
    access: Access,
    reader: Arc<Reader>,
    health: HealthReporter,
}

impl Services {
    pub async fn new(
        reader: Arc<Reader>,
        access: Access,
        writer: Option<NodeWriter>,
        holds: Option<Arc<Holds>>,
    ) -> anyhow::Result<Self> {
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(api::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let info = NodeInfoServiceServer::new(Info::new(reader.clone(), access.clone()));
        let admin = NodeAdminServiceServer::new(Admin {
            reader: reader.clone(),
            writer,
        });
        let hold = HoldServiceServer::new(HoldHandlers {
            reader: reader.clone(),
            access: access.clone(),
            holds,
        });
        let routes = Routes::new(info.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(admin.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(hold.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(health_service.max_decoding_message_size(MAX_HEALTH_REQUEST_BYTES))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .prepare();
        let services = Self {
            routes,
            access,
            reader,
            health,
        };
        services.report_health(ServingStatus::NotServing).await;
        Ok(services)
    }

    pub async fn call(&self, mut request: Request<Body>, peer: Peer) -> Response<Body> {
        request.extensions_mut().insert(peer.clone());
        let started = Instant::now();
        let name = request.uri().path().rsplit('/').next();
        let method = METHODS
            .into_iter()
            .find(|method| name == Some(method))
            .unwrap_or("other");
        let response = self
            .admit(request)
            .await
            .unwrap_or_else(|error| Status::from(error).into_http());
        let code = response
            .headers()
            .get(Status::GRPC_STATUS)
            .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        METRICS
            .rpcs
            .with_label_values(&[method, &format!("{code:?}")])
            .inc();
        METRICS
            .rpc_seconds
            .with_label_values(&[method])
            .observe(started.elapsed().as_secs_f64());
        unread::track(response, &peer.hang_up)
    }

    /// Access is decided from the headers, so nothing is read from a caller who is turned away.
    async fn admit(&self, mut request: Request<Body>) -> error::Result<Response<Body>> {
        if let Some(right) = Right::needed_for(request.uri().path()) {
            let pass = self.access.require(request.headers(), right).await?;
            request.extensions_mut().insert(pass);
        }
        let Ok(response) = self.routes.clone().oneshot(request).await;
        Ok(response)
    }

    /// Keeps gRPC health equal to readiness, and at shutdown ends the streams that watch it.
    pub async fn track_health(&self) {
        while self
            .reader
            .shutdown
            .run_until_cancelled(self.reader.until_ready_is(true))
            .await
            .is_some()
        {
            self.report_health(ServingStatus::Serving).await;
            self.reader.until_ready_is(false).await;
            self.report_health(ServingStatus::NotServing).await;
        }
        for service in HEALTH_NAMES {
            self.health.clone().clear_service_status(service).await;
        }
    }

    async fn report_health(&self, status: ServingStatus) {
        for service in HEALTH_NAMES {
            self.health.set_service_status(service, status).await;
        }
    }
}
