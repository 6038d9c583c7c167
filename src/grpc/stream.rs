//! The machinery of both watches: the current state, then differences, with heartbeats between batches.
//!
//! Each subscriber pulls the latest state when it is ready for it, so there is no queue, and one that is slow
//! holds up nobody.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use prost::Message;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use super::{
    access::Pass,
    call::{Call, Charge, Cost},
    error::{Error, Result},
    page::QueryId,
    reader::{Reader, Stamp},
    reply::{Fields, Reply},
};
use crate::{
    STALE_AFTER,
    address::address,
    api,
    context::{Interest, Snapshot},
    metrics::METRICS,
};

/// The size at which a message is full. It is small, because an idle stream keeps a buffer of that size.
pub const MESSAGE_BYTES: usize = 4 << 10;
const HEARTBEAT: Duration = Duration::from_secs(10);
const RENEWAL_MARGIN: Duration = Duration::from_secs(3);
const LEAST_RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// A stream keeps its filter for life, at up to this many times its encoded size.
const FILTER_GROWTH: usize = 16;
const SHARED_BATCHES: usize = 128;
const SHARED_BYTES: u64 = 8 << 20;

pub type Replies<M> = BoxStream<'static, Result<Reply<M>, Status>>;
/// Differences, in the smallest pieces that a message can carry.
pub type Batch<M> = Arc<[Fields<M>]>;

/// What one kind of stream is about.
pub trait Topic: Send + Sync + 'static {
    /// The part of a snapshot that the stream follows. Holding it keeps nothing else alive.
    type Part: Clone + Default + Send + Sync;
    type Message: Message + Clone + 'static;
    const INTEREST: Interest;

    /// Equal for subscribers who would be sent the same.
    fn id(&self) -> QueryId;
    /// Whether its batches are of use to few others, so that each costs this subscriber a turn.
    fn is_filtered(&self) -> bool;
    /// The part, and the revision in which it last changed.
    fn part(snapshot: &Snapshot) -> (Self::Part, u64);
    /// A message that carries no change.
    fn head(snapshot: api::Snapshot, reset: bool, complete: bool) -> Self::Message;
    fn changes(&self, old: &Self::Part, new: &Self::Part) -> Batch<Self::Message>;
}

/// Batches by topic and by the revisions that they lead from and to.
type Batches<M> = Cache<(QueryId, Option<u64>, u64), Batch<M>, BatchSize>;

/// A batch keeps old encodings of nodes alive, so the cache is bounded in bytes as well as in number.
#[derive(Clone)]
struct BatchSize;

impl<Key, M> Weighter<Key, Batch<M>> for BatchSize {
    fn weight(&self, _: &Key, batch: &Batch<M>) -> u64 {
        (size_in_memory(batch) as u64).max(SHARED_BYTES / SHARED_BATCHES as u64)
    }
}

fn size_in_memory<M>(batch: &Batch<M>) -> usize {
    batch
        .iter()
        .map(|fields| size_of_val(fields) + fields.len())
        .sum()
}

/// The open streams of one topic.
pub struct Streams<T: Topic> {
    reader: Arc<Reader>,

    batches: Arc<Batches<T::Message>>,
}

/// What a subscriber asked for, whatever the topic.
pub struct Subscription {
    pass: Pass,
    allow_stale: bool,
    min_interval: Duration,
    call: Call,
    _filter_charge: Charge,
}

impl Subscription {
    pub fn new(
        request: &Request<impl Message>,
        allow_stale: bool,
        min_interval: Option<prost_types::Duration>,
    ) -> Result<Self> {
        let call = Call::of(request);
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
            _filter_charge: call.charge(request.get_ref().encoded_len() * FILTER_GROWTH)?,
            call,
        })
    }
}

impl<T: Topic> Streams<T> {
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
        Self { reader, batches }
    }

    pub fn open(&self, topic: T, subscription: Subscription) -> Result<Replies<T::Message>> {
        self.reader.read(subscription.allow_stale)?;
        let (out, replies) = mpsc::channel(1);
        let subscriber = Subscriber {
            topic: Arc::new(topic),
            subscription,
            reader: self.reader.clone(),
            batches: self.batches.clone(),
            out,
        };
        // A task of its own, because nothing polls the reply stream of a client that has stopped reading.
        let task = tokio::spawn(async move {
            let _open = OpenStream::count();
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

/// Its part in the metric.
struct OpenStream;

impl OpenStream {
    fn count() -> Self {
        METRICS.streams.inc();
        Self
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        METRICS.streams.dec();
    }
}

struct Subscriber<T: Topic> {
    topic: Arc<T>,
    subscription: Subscription,
    reader: Arc<Reader>,
    batches: Arc<Batches<T::Message>>,
    out: mpsc::Sender<Reply<T::Message>>,
}

/// What the client has been told.
struct Sent<Part> {
    part: Part,
    revision: Option<u64>,
    stale: bool,
    /// When to tell it of a newer confirmation, before the one that it has grows too old.
    renew_by: Instant,
}

impl<T: Topic> Subscriber<T> {
    async fn run(&self) -> Result<Infallible> {
        let context = &self.reader.context;
        let mut changes = context.subscribe(T::INTEREST);
        let mut trust = context.subscribe(Interest::Trust);
        let mut sent = Sent {
            part: T::Part::default(),
            revision: None,
            stale: false,
            renew_by: Instant::now(),
        };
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
            let holding_back = Instant::now() < quiet_until.min(sent.renew_by) && !trust_changed;
            if !holding_back {
                if self.catch_up(&mut sent, latest, &stamp).await? {
                    quiet_until = Instant::now() + self.subscription.min_interval;
                }
                if trust_changed || heartbeat_due.min(sent.renew_by) <= Instant::now() {
                    self.send(&mut sent, &stamp, &[], false, true).await?;
                    heartbeat_due = Instant::now() + HEARTBEAT;
                }
            }
            let due = if holding_back {
                quiet_until
            } else {
                heartbeat_due
            }
            .min(sent.renew_by);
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
        let old = std::mem::replace(&mut sent.part, part.clone());
        let (batch, _charge) = self.batch([old, part], from, revision).await;

        let mut rest = &batch[..];
        let mut reset = from.is_none();
        while reset || !rest.is_empty() {
            let fields = take_message(&mut rest);
            self.send(sent, stamp, fields, reset, rest.is_empty())
                .await?;
            reset = false;
        }
        Ok(from.is_none() || !batch.is_empty())
    }

    /// The differences between two parts, which other subscribers may already have worked out.
    async fn batch(
        &self,
        [old, new]: [T::Part; 2],
        from: Option<u64>,
        to: u64,
    ) -> (Batch<T::Message>, Option<Charge>) {
        let key = (self.topic.id(), from, to);
        let cost = match from {
            _ if self.batches.contains_key(&key) => Cost::Slight,
            None => Cost::TimeAndMemory,
            Some(_) if self.topic.is_filtered() => Cost::Time,
            Some(_) => Cost::Slight,
        };
        let call = self.subscription.call.clone();
        let topic = self.topic.clone();
        let batches = self.batches.clone();

        let build = move || {
            let batch = batches.get(&key).unwrap_or_else(|| {
                let batch = topic.changes(&old, &new);
                batches.insert(key, batch.clone());
                batch
            });
            let charge = batch
                .first()
                .and_then(|first| call.charge_for_batch(size_in_memory(&batch), address(first)));
            (batch, charge)
        };
        self.subscription.call.build(cost, build).await
    }

    async fn send(
        &self,
        sent: &mut Sent<T::Part>,
        stamp: &Stamp,
        fields: &[Fields<T::Message>],
        reset: bool,
        complete: bool,
    ) -> Result<()> {
        let Ok(room) = timeout(STALL_LIMIT, self.out.reserve()).await else {
            METRICS.slow_streams.inc();
            return Err(Error::TooSlow(STALL_LIMIT.as_secs()));
        };
        let snapshot = self.reader.describe(stamp, self.subscription.allow_stale)?;
        sent.stale = snapshot.stale;
        sent.renew_by = Instant::now() + renewal_after(&snapshot);
        let head = Reply::new(&T::head(snapshot, reset, complete));
        let message = fields.iter().cloned().fold(head, Reply::with);
        room.map_err(|_| Error::ShuttingDown)?.send(message);
        Ok(())
    }
}

/// A client counts on from the age that it was sent, so it needs to hear again before that reaches the limit.
fn renewal_after(snapshot: &api::Snapshot) -> Duration {
    match snapshot.age.and_then(|age| Duration::try_from(age).ok()) {
        Some(age) if !snapshot.stale => STALE_AFTER
            .saturating_sub(age + RENEWAL_MARGIN)
            .max(LEAST_RENEWAL_INTERVAL),
        _ => STALE_AFTER,
    }
}

/// Splits off as many fields as fit one message, and at least one if there is any.
fn take_message<'a, M>(fields: &mut &'a [Fields<M>]) -> &'a [Fields<M>] {
    let mut size = 0;
    let fitting = fields.iter().take_while(|field| {
        size += field.len();
        size <= MESSAGE_BYTES
    });
    let count = fitting.count().max(1);
    fields.split_off(..count).unwrap_or_default()
}
