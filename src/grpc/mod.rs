//! The gRPC services: thin handlers over the context, and all that concerns the wire.

mod access;
mod call;
mod codec;
mod encoded;
mod error;
mod grants;
mod hold;
mod info;
mod node_admin;
pub mod page;
mod question;
mod reader;
mod reply;
mod stream;
mod topics;
mod wire;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/nodeinfo.v1.rs"));
}

use std::sync::Arc;

use generated::{
    hold_service_server::HoldServiceServer, node_admin_service_server::NodeAdminServiceServer,
    node_info_service_server::NodeInfoServiceServer,
};
use http::{Request, Response};
use tonic::{Code, Status, body::Body, server::NamedService, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceExt;

pub use self::{
    access::Access,
    call::{CONNECTION_WINDOW_BYTES, Peer, STREAM_WINDOW_BYTES},
    grants::Grants,
    reader::Reader,
};
use self::{
    access::Right,
    call::{Budget, Call, Deadline, Outcome},
    error::Error,
    hold::HoldHandlers,
    info::Info,
    node_admin::Admin,
};
use crate::{api, apiserver::write::NodeWriter, holds::Holds, model::Text};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// For health and reflection.
const MAX_NAME_REQUEST_BYTES: usize = 1 << 10;
/// Its requests are a stream, and tonic keeps a reply or two ready for it.
const REFLECTION_BYTES: usize = STREAM_WINDOW_BYTES + (256 << 10);
/// The buffer that tonic's own codec keeps for each stream.
const HEALTH_BYTES: usize = 8 << 10;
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

/// Every service, behind one entry point.
pub struct Services {
    routes: Routes,
    budget: Arc<Budget>,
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
        let routes = Routes::new(info)
            .add_service(admin)
            .add_service(hold)
            .add_service(health_service)
            .add_service(
                reflection()
                    .build_v1()?
                    .max_decoding_message_size(MAX_NAME_REQUEST_BYTES),
            )
            .add_service(
                reflection()
                    .build_v1alpha()?
                    .max_decoding_message_size(MAX_NAME_REQUEST_BYTES),
            )
            .prepare();
        let services = Self {
            routes,
            budget: Arc::default(),
            access,
            reader,
            health,
        };
        services.report_health(ServingStatus::NotServing).await;
        Ok(services)
    }

    /// Each connection is one.
    pub fn new_peer(&self, name: Text) -> Arc<Peer> {
        Peer::new(name, &self.budget)
    }

    pub async fn call(&self, request: Request<Body>, peer: Arc<Peer>) -> Response<Body> {
        let call = Call::new(peer, &request);
        let deadline = Deadline::of(request.headers());
        let name = request.uri().path().rsplit('/').next();
        let method = METHODS.into_iter().find(|method| name == Some(method));
        let mut outcome = Outcome::new(method.unwrap_or("other"), deadline, call.abandoned.clone());
        let served = deadline.limit(self.serve(&call, request, deadline)).await;
        let response = served
            .unwrap_or(Err(Error::DeadlinePassed))
            .unwrap_or_else(|error| Status::from(error).into_http());
        let code = response.headers().get(Status::GRPC_STATUS);
        outcome.code = Some(code.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes())));
        response
    }

    /// Access is decided from the headers, so nothing is read from a caller who is turned away.
    async fn serve(
        &self,
        call: &Call,
        mut request: Request<Body>,
        deadline: Deadline,
    ) -> error::Result<Response<Body>> {
        let mut charge = call.charge_for_headers(request.headers())?;
        if let Some(right) = Right::needed_for(request.uri().path()) {
            let pass = call
                .authenticate(self.access.require(request.headers(), right))
                .await?;
            request.extensions_mut().insert(pass);
        }
        request.extensions_mut().insert(call.clone());
        let routes = self.routes.clone();
        let route = async move |request| {
            let Ok(response) = routes.oneshot(request).await;
            response
        };
        let path = request.uri().path();
        let response = if path.starts_with("/grpc.reflection.") {
            charge.absorb(call.charge(REFLECTION_BYTES)?);
            route(request).await
        } else {
            let limit = if path.starts_with("/nodeinfo.") {
                MAX_REQUEST_BYTES
            } else {
                charge.absorb(call.charge(HEALTH_BYTES)?);
                MAX_NAME_REQUEST_BYTES
            };
            call.receive(request, limit, route).await?
        };
        Ok(call.send(response, charge, deadline))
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
