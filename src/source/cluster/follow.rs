//! The list and watch loop for one kind.
//!
//! A quiet watch sends nothing, so watches are short, and ending on time is their sign of life.

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::api::WatchParams;
use prost::Message;
use tokio::time::Instant;

use super::{
    Cluster, Fault, backoff, collection, field_selector, framing,
    list::{self, ListFrom},
    probe,
};
use crate::{
    apiserver::{ApiError, within},
    k8s::{self, Conversion, Status, WatchEvent},
    metrics::METRICS,
    model::{Change, Kind, KubeVersion, Moment, Signal, quoted},
};

const WATCH_SECONDS: u32 = 10;
/// The watch after a list or a failure. It replays old changes, so only its end shows that we are current.
const CATCH_UP_SECONDS: u32 = 1;
const OVERRUN: Duration = Duration::from_secs(5);
const VERSION_TOO_LARGE: &str = "Too large resource version";

struct Follower<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    conversion: Conversion,
    /// The last resource version seen, which is empty before the first list.
    version: String,
    must_list: Option<ListFrom>,
    caught_up: bool,
}

pub(super) async fn run(cluster: &Cluster, kind: Kind) {
    let conversion = Conversion { managed_label: cluster.managed_label.clone(), ..Conversion::default() };
    let must_list = Some(ListFrom::Cache);
    let mut follower =
        Follower { cluster, kind, conversion, version: String::new(), must_list, caught_up: false };
    let (mut restores, mut pauses) = (cluster.restores.subscribe(), backoff());
    loop {
        let outcome = tokio::select! {
            biased;
            _ = restores.changed() => Err(Fault::Restored),
            outcome = follower.step() => outcome,
        };
        match outcome {
            Ok(()) => pauses = backoff(),
            Err(fault) => {
                follower.plan_recovery(&fault);
                cluster.report_and_pause(Signal::Watch(kind), &fault, &mut pauses).await;
            }
        }
    }
}

impl Follower<'_> {
    async fn step(&mut self) -> Result<(), Fault> {
        if !self.caught_up {
            // An API server that was away may be back with another history, which a resumed watch would hide.
            probe::check(self.cluster, self.kind).await.inspect_err(|_| self.relist())?;
        }
        if let Some(from) = self.must_list {
            self.list(from).await?;
        }
        self.watch(if self.caught_up { WATCH_SECONDS } else { CATCH_UP_SECONDS }).await
    }

    fn relist(&mut self) {
        self.must_list.get_or_insert(ListFrom::Cache);
    }

    fn plan_recovery(&mut self, fault: &Fault) {
        self.caught_up = false;
        match fault {
            Fault::Restored => self.must_list = Some(ListFrom::Storage),
            // The API server does not have our version yet, and after a restore it never will.
            Fault::Api(ApiError::Status { code: 504, message, .. })
                if message.contains(VERSION_TOO_LARGE) =>
            {
                self.must_list = Some(ListFrom::Storage);
            }
            // Resuming from the same version would fail in the same way.
            Fault::Nameless | Fault::Api(ApiError::Status { code: 410, .. } | ApiError::Malformed(_)) => {
                self.relist()
            }
            Fault::Api(_) | Fault::EndedEarly => {}
        }
    }

    async fn list(&mut self, from: ListFrom) -> Result<(), Fault> {
        if self.kind == Kind::Pod {
            self.read_server_version().await?;
        }
        let started = Moment::now();
        let version = list::read(self.cluster, self.kind, from, &self.version, &self.conversion).await?;
        self.must_list = None;
        self.advance(version).await;
        self.confirm(started).await;
        Ok(())
    }

    async fn read_server_version(&mut self) -> Result<(), ApiError> {
        let mut request = http::Request::new(Vec::new());
        *request.uri_mut() = http::Uri::from_static("/version");
        let info: Info = within(OVERRUN, self.cluster.api.json(request)).await?;
        self.conversion.version = KubeVersion::parse(&info.git_version).unwrap_or_default();
        self.cluster.feed.send(Change::Version(self.conversion.version)).await;
        Ok(())
    }

    async fn watch(&mut self, seconds: u32) -> Result<(), Fault> {
        let params = WatchParams { field_selector: field_selector(self.kind), ..WatchParams::default() }
            .timeout(seconds);
        let request = collection(self.kind).watch(&params, &self.version).map_err(ApiError::from)?;
        let (started, length) = (Instant::now(), Duration::from_secs(seconds.into()));
        let events = async {
            let mut frames = framing::watch_frames(self.cluster.api.protobuf(request).await?);
            while let Some(frame) = frames.try_next().await? {
                self.handle(frame).await?;
            }
            Ok(())
        };
        let silent = Fault::Api(ApiError::Silent(length + OVERRUN));
        tokio::time::timeout(length + OVERRUN, events).await.unwrap_or(Err(silent))?;
        if started.elapsed() < length.mul_f32(0.9) {
            return Err(Fault::EndedEarly);
        }
        self.caught_up = true;
        self.confirm(Moment::now()).await;
        Ok(())
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Fault> {
        let event = WatchEvent::decode(frame).map_err(ApiError::from)?;
        let object = k8s::unwrap_envelope(event.object.raw).ok_or(Fault::Nameless)?;
        let change = match &*event.kind {
            "ADDED" | "MODIFIED" => Some(Change::Apply as fn(_) -> _),
            "DELETED" => Some(Change::Delete as fn(_) -> _),
            "BOOKMARK" => None,
            "ERROR" => return Err(Status::decode(object).map_or_else(ApiError::from, ApiError::from).into()),
            other => return Err(ApiError::Malformed(format!("unknown event type {}", quoted(other))).into()),
        };
        let decoded = k8s::decode(self.kind, &object, &self.conversion);
        if let Some(change) = change {
            METRICS.events.with_label_values(&[self.kind.plural()]).inc();
            list::log_problem(self.kind, &decoded);
            self.cluster.feed.send(change(decoded.object.ok_or(Fault::Nameless)?)).await;
        }
        if !decoded.resource_version.is_empty() {
            self.advance(decoded.resource_version).await;
        }
        if self.caught_up {
            self.confirm(Moment::now()).await;
        }
        Ok(())
    }

    async fn advance(&mut self, version: String) {
        self.cluster.note_version(self.kind, &version);
        if let (Kind::Node, Ok(number)) = (self.kind, version.parse()) {
            self.cluster.feed.send(Change::NodesSeenUpTo(number)).await;
        }
        self.version = version;
    }

    async fn confirm(&self, moment: Moment) {
        self.cluster.feed.send(Change::Confirmed(Signal::Watch(self.kind), moment)).await;
    }
}
