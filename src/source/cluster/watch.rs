//! Reading one watch to its end.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream},
};
use kube::api::WatchParams;
use tokio::time::{Instant, timeout_at};

use super::{
    Collection,
    follower::{Fault, Outcome},
    framing,
};
use crate::{
    apiserver::{ApiError, within},
    context::Change,
    k8s::{Conversion, Encoding, Identity, Status, WatchEvent},
    kinds::Object,
    metrics::METRICS,
    printable::quoted,
};

/// How long a watch may be silent past its time. One that is still delivering is read for as long as that takes.
const GRACE: Duration = Duration::from_secs(10);

struct Watch<'a> {
    collection: &'a Collection,
    frames: LocalBoxStream<'static, Result<Bytes, ApiError>>,
    encoding: Encoding,
    conversion: Conversion,
    /// Ending before this is a failure.
    earliest_end: Instant,
    expected_end: Instant,
}

impl Collection {
    /// Sends each change to the feed, and then yields its outcome. The last outcome says how the watch ended.
    pub(super) async fn watch(&self, from: u64, length: Duration) -> LocalBoxStream<'_, Outcome> {
        let watch = match Watch::open(self, from, length).await {
            Ok(watch) => watch,
            Err(error) => return stream::iter([Outcome::ReadFailed(error.into())]).boxed_local(),
        };
        let outcomes = stream::unfold(Some(watch), async |watch| {
            let mut watch = watch?;
            let outcome = watch.next().await.unwrap_or_else(Outcome::ReadFailed);
            let goes_on = matches!(outcome, Outcome::Changed { .. } | Outcome::Bookmark { .. });
            Some((outcome, goes_on.then_some(watch)))
        });
        outcomes.boxed_local()
    }
}

impl<'a> Watch<'a> {
    async fn open(
        collection: &'a Collection,
        from: u64,
        length: Duration,
    ) -> Result<Self, ApiError> {
        let params = WatchParams {
            field_selector: collection.field_selector(),
            label_selector: collection.label_selector(),
            ..WatchParams::default()
        };
        let request = collection
            .requests()
            .watch(&params.timeout(length.as_secs() as u32), &from.to_string())?;
        collection.reads.wait_for_credentials().await?;
        let earliest_end = Instant::now() + length.mul_f32(0.9);
        // A proxy that buffers sends nothing until the watch is over.
        let reply = within(length + GRACE, collection.get(&collection.reads, request)).await?;
        Ok(Self {
            collection,
            encoding: reply.encoding,
            frames: framing::watch_frames(reply).boxed_local(),
            conversion: collection.conversion(),
            earliest_end,
            expected_end: Instant::now() + length,
        })
    }

    async fn next(&mut self) -> Result<Outcome, Fault> {
        let now = Instant::now();
        let deadline = now.max(self.expected_end) + GRACE;
        let frame = timeout_at(deadline, self.frames.try_next()).await;
        match frame.map_err(|_| ApiError::Silent(deadline - now))?? {
            Some(frame) => {
                self.handle(WatchEvent::decode(self.encoding, frame).map_err(ApiError::from)?)
                    .await
            }
            None if Instant::now() < self.earliest_end => Err(Fault::EndedEarly),
            None => Ok(Outcome::WatchEnded),
        }
    }

    async fn handle(&self, event: WatchEvent) -> Result<Outcome, Fault> {
        match &*event.kind {
            "ADDED" => self.send(&event.object, Change::Apply, 1).await,
            "MODIFIED" => self.send(&event.object, Change::Apply, 0).await,
            "DELETED" => self.send(&event.object, Change::Delete, -1).await,
            "BOOKMARK" => {
                let bookmark: Identity = self
                    .encoding
                    .decode(&event.object)
                    .map_err(ApiError::from)?;
                let version = bookmark
                    .metadata
                    .resource_version
                    .parse()
                    .map_err(|_| Fault::Nameless)?;
                Ok(Outcome::Bookmark { version })
            }
            "ERROR" => {
                let status: Status = self
                    .encoding
                    .decode(&event.object)
                    .map_err(ApiError::from)?;
                Err(ApiError::from(status).into())
            }
            other => {
                Err(ApiError::Malformed(format!("unknown event type {}", quoted(other))).into())
            }
        }
    }

    async fn send(
        &self,
        bytes: &[u8],
        change: fn(Object) -> Change,
        growth: i64,
    ) -> Result<Outcome, Fault> {
        let Collection { kind, feed, .. } = self.collection;
        METRICS.events.with_label_values(&[kind.plural()]).inc();
        let decoded = self
            .collection
            .decode(self.encoding, bytes, &self.conversion);
        let (object, version) = decoded
            .object
            .zip(decoded.resource_version)
            .ok_or(Fault::Nameless)?;
        feed.send(change(object)).await;
        Ok(Outcome::Changed { version, growth })
    }
}
