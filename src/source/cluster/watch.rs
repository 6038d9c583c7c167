//! Reading one watch to its end.

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use kube::api::WatchParams;
use prost::Message;
use tokio::time::{Instant, timeout};

use super::{Collection, Fault, framing};
use crate::{
    apiserver::ApiError,
    k8s::{self, Status, WatchEvent},
    metrics::METRICS,
    model::Change,
    printable::quoted,
};

const OVERRUN: Duration = Duration::from_secs(5);
/// A watch that was silent for this long had nothing waiting to be sent.
const LULL: Duration = Duration::from_millis(250);

impl Collection {
    /// Sends each change to the feed. Succeeds only if the watch ends on time, and says whether it never had a lull.
    pub(super) async fn watch(&mut self, seconds: u32) -> Result<bool, Fault> {
        let params = WatchParams {
            field_selector: self.field_selector(),
            ..WatchParams::default()
        }
        .timeout(seconds);
        let request = self
            .requests()
            .watch(&params, &self.version)
            .map_err(ApiError::from)?;
        let started = Instant::now();
        let length = Duration::from_secs(seconds.into());
        let changes = async {
            let mut frames = framing::watch_frames(self.api.protobuf(request).await?);
            let mut waiting_since = Instant::now();
            let mut is_busy = true;
            loop {
                let frame = frames.try_next().await?;
                is_busy &= waiting_since.elapsed() < LULL;
                let Some(frame) = frame else {
                    return Ok(is_busy);
                };
                self.handle(frame).await?;
                waiting_since = Instant::now();
            }
        };
        let silent = Fault::Api(ApiError::Silent(length + OVERRUN));
        let is_busy = timeout(length + OVERRUN, changes)
            .await
            .unwrap_or(Err(silent))?;
        if started.elapsed() < length.mul_f32(0.9) {
            Err(Fault::EndedEarly)
        } else {
            Ok(is_busy)
        }
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Fault> {
        let event = WatchEvent::decode(frame).map_err(ApiError::from)?;
        let bytes = k8s::unwrap_envelope(event.object.raw).ok_or(Fault::Nameless)?;
        let version = match &*event.kind {
            "ADDED" | "MODIFIED" | "DELETED" => {
                METRICS
                    .events
                    .with_label_values(&[self.kind.plural()])
                    .inc();
                let (object, version) = self.decode(&bytes);
                let change = if event.kind == "DELETED" {
                    Change::Delete
                } else {
                    Change::Apply
                };
                self.feed.send(change(object.ok_or(Fault::Nameless)?)).await;
                version
            }
            "BOOKMARK" => k8s::decode(self.kind, &bytes, &self.conversion).resource_version,
            "ERROR" => {
                return Err(Status::decode(bytes)
                    .map_or_else(ApiError::from, ApiError::from)
                    .into());
            }
            other => {
                return Err(
                    ApiError::Malformed(format!("unknown event type {}", quoted(other))).into(),
                );
            }
        };
        if !version.is_empty() {
            self.advance_to(version).await;
        }
        Ok(())
    }
}
