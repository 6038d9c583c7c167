//! The machinery of both watches: the current state, then differences, with heartbeats between batches.
//!
//! Each subscriber pulls the latest state when it is ready for it, so there is no queue, and one that is slow
//! holds up nobody.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use prost::Message;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use super::{
    access::Pass,
    error::{Error, Result},
    page::QueryId,
    reader::{Reader, Stamp},
    reply::Reply,
};
use crate::{
    api,
    context::{Interest, Snapshot},
    metrics::METRICS,
};

pub const MAX_STREAMS: usize = 20_000;
/// The size at which a message is full. It is small, because an idle stream keeps a buffer of that size.
pub const MESSAGE_BYTES: usize = 4 << 10;
const HEARTBEAT: Duration = Duration::from_secs(10);
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// A stream keeps its filter for life, so one with a large filter counts as several.
const REQUEST_BYTES_PER_PERMIT: usize = 2 << 10;
const SHARED_BATCHES: usize = 128;
const SHARED_BYTES: u64 = 8 << 20;

pub type Replies = BoxStream<'static, Result<Reply, Status>>;

/// What one kind of stream is about.
pub trait Topic: Send + Sync + 'static {
    /// The part of a snapshot that the stream follows. Holding it keeps nothing else alive.
    type Part: Default + Send + Sync;
    const INTEREST: Interest;

    /// Equal for subscribers who would be sent the same.
    fn id(&self) -> QueryId;
    /// The part, and the revision in which it last changed.
    fn part(snapshot: &Snapshot) -> (Self::Part, u64);
    /// The differences, as encoded fields of the reply.
    fn changes(&self, old: &Self::Part, new: &Self::Part) -> Arc<[Bytes]>;
}

/// Batches by topic and by the revisions that they lead from and to.
type Batches = Cache<(QueryId, Option<u64>, u64), Arc<[Bytes]>, BatchSize>;

/// A batch keeps old encodings of nodes alive, so the cache is bounded in bytes as well as in number.
#[derive(Clone)]
struct BatchSize;

impl<Key> Weighter<Key, Arc<[Bytes]>> for BatchSize {
    fn weight(&self, _: &Key, batch: &Arc<[Bytes]>) -> u64 {
        (batch.iter().map(Bytes::len).sum::<usize>() as u64)
            .max(SHARED_BYTES / SHARED_BATCHES as u64)
    }
}

pub struct Streams {
    reader: Arc<Reader>,
    permits: Arc<Semaphore>,
    batches: Arc<Batches>,
}

/// What a subscriber asked for, whatever the topic.
pub struct Subscription {
    pass: Pass,
    allow_stale: bool,
    min_interval: Duration,
    permits: u32,
}

impl Subscription {
    pub fn new(
        request: &Request<impl Message>,
        allow_stale: bool,
        min_interval: Option<prost_types::Duration>,
    ) -> Result<Self> {
        let given = min_interval.unwrap_or_default();
        let min_interval = Duration::try_from(given)
            .ok()
            .filter(|interval| *interval <= HEARTBEAT);
        Ok(Self {
            pass: request
                .extensions()
                .get()
                .cloned()
                .ok_or_else(|| Error::Forbidden("access was not checked".into()))?,
            allow_stale,
            min_interval: min_interval.ok_or_else(|| {
                Error::invalid("min_interval", format!("{given} is not 0s to 10s"))
            })?,
            permits: 1 + (request.get_ref().encoded_len() / REQUEST_BYTES_PER_PERMIT) as u32,
        })
    }
}

impl Streams {
    pub fn new(reader: Arc<Reader>) -> Self {
        // One shard, since a batch larger than its shard would not be kept.
        let mut options = OptionsBuilder::new();
        let options = options
            .shards(1)
            .estimated_items_capacity(SHARED_BATCHES)
            .weight_capacity(SHARED_BYTES);
        let options = options.build().expect("both capacities are set");
        let batches = Arc::new(Cache::with_options(
            options,
            BatchSize,
            Default::default(),
            Default::default(),
        ));
        Self {
            reader,
            permits: Arc::new(Semaphore::new(MAX_STREAMS)),
            batches,
        }
    }

    pub fn open<T: Topic>(&self, topic: T, subscription: Subscription) -> Result<Replies> {
        self.reader.read(subscription.allow_stale)?;
        let permit = self
            .permits
            .clone()
            .try_acquire_many_owned(subscription.permits);
        let permit = StreamPermit::new(permit.map_err(|_| Error::TooManyStreams(MAX_STREAMS))?);

        let (out, replies) = mpsc::channel(1);
        let subscriber = Subscriber {
            topic,
            subscription,
            reader: self.reader.clone(),
            batches: self.batches.clone(),
            out,
        };
        // A task of its own, because nothing polls the reply stream of a client that has stopped reading.
        let task = tokio::spawn(async move {
            let _permit = permit;
            tokio::select! {
                biased;
                Err(error) = subscriber.run() => Status::from(error),
                () = subscriber.out.closed() => Status::cancelled("the client has gone"),
                () = subscriber.reader.shutdown.cancelled() => Error::ShuttingDown.into(),
                error = subscriber.subscription.pass.revoked() => error.into(),
            }
        });
        let end = task
            .map(|ended| Err(ended.unwrap_or_else(|panic| Status::internal(panic.to_string()))));
        Ok(ReceiverStream::new(replies)
            .map(Ok)
            .chain(end.into_stream())
            .boxed())
    }
}

/// One of the [`MAX_STREAMS`].
struct StreamPermit {
    _permit: OwnedSemaphorePermit,
}

impl StreamPermit {
    fn new(permit: OwnedSemaphorePermit) -> Self {
        METRICS.streams.inc();
        Self { _permit: permit }
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        METRICS.streams.dec();
    }
}

struct Subscriber<T> {
    topic: T,
    subscription: Subscription,
    reader: Arc<Reader>,
    batches: Arc<Batches>,
    out: mpsc::Sender<Reply>,
}

/// What the client has been told.
#[derive(Default)]
struct Sent<Part> {
    part: Part,
    revision: Option<u64>,
    stale: bool,
}

impl<T: Topic> Subscriber<T> {
    async fn run(&self) -> Result<Infallible> {
        let context = &self.reader.context;
        let mut changes = context.subscribe(T::INTEREST);
        let mut trust = context.subscribe(Interest::Trust);
        let mut sent = Sent::default();
        let mut quiet_until = Instant::now();
        let mut heartbeat_due = Instant::now() + HEARTBEAT;
        loop {
            changes.mark_unchanged();
            let (snapshot, stamp) = self.reader.read_stamped();
            let latest = T::part(&snapshot);
            drop(snapshot);
            let stale = self
                .reader
                .describe(&stamp, self.subscription.allow_stale)?
                .stale;
            let trust_changed = sent.revision.is_some() && stale != sent.stale;
            let holding_back = Instant::now() < quiet_until && !trust_changed;
            if !holding_back {
                if self.catch_up(&mut sent, latest, &stamp).await? {
                    quiet_until = Instant::now() + self.subscription.min_interval;
                }
                if trust_changed || heartbeat_due <= Instant::now() {
                    sent.stale = self.send(&stamp, &[], false, true).await?;
                    heartbeat_due = Instant::now() + HEARTBEAT;
                }
            }
            let due = if holding_back {
                quiet_until
            } else {
                heartbeat_due
            };
            let due = self
                .reader
                .holds_for(&stamp)
                .map_or(due, |rest| due.min(Instant::now() + rest));
            let wanted = if holding_back {
                &mut trust
            } else {
                &mut changes
            };
            tokio::select! {
                biased;
                open = wanted.changed() => open.map_err(|_| Error::ShuttingDown)?,
                () = sleep_until(due) => {}
            }
        }
    }

    /// Sends one batch that brings the client to `latest`, and says whether there was anything to send.
    async fn catch_up(
        &self,
        sent: &mut Sent<T::Part>,
        latest: (T::Part, u64),
        stamp: &Stamp,
    ) -> Result<bool> {
        let (part, revision) = latest;
        let from = sent.revision.replace(revision);
        if from == Some(revision) {
            return Ok(false);
        }
        let differences = || Ok::<_, Infallible>(self.topic.changes(&sent.part, &part));
        let Ok(batch) = self
            .batches
            .get_or_insert_with(&(self.topic.id(), from, revision), differences);
        sent.part = part;

        let mut rest = &batch[..];
        let mut reset = from.is_none();
        while reset || !rest.is_empty() {
            let fields = take_message(&mut rest);
            sent.stale = self.send(stamp, fields, reset, rest.is_empty()).await?;
            reset = false;
        }
        Ok(from.is_none() || !batch.is_empty())
    }

    /// Returns whether the message said that the data is stale.
    async fn send(
        &self,
        stamp: &Stamp,
        fields: &[Bytes],
        reset: bool,
        complete: bool,
    ) -> Result<bool> {
        let Ok(room) = timeout(STALL_LIMIT, self.out.reserve()).await else {
            METRICS.slow_streams.inc();
            return Err(Error::TooSlow(STALL_LIMIT.as_secs()));
        };
        let snapshot = self.reader.describe(stamp, self.subscription.allow_stale)?;
        let stale = snapshot.stale;
        // Both watches number these three fields alike.
        let head = api::WatchNodesResponse {
            snapshot: Some(snapshot),
            reset,
            complete,
            ..Default::default()
        };
        room.map_err(|_| Error::ShuttingDown)?
            .send(Reply::new(&head).with(fields.iter().cloned()));
        Ok(stale)
    }
}

/// Splits off as many fields as fit one message, and at least one if there is any.
fn take_message<'a>(fields: &mut &'a [Bytes]) -> &'a [Bytes] {
    let mut size = 0;
    let fitting = fields.iter().take_while(|field| {
        size += field.len();
        size <= MESSAGE_BYTES
    });
    let count = fitting.count().max(1);
    fields.split_off(..count).unwrap_or_default()
}
