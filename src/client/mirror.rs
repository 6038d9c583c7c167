//! Keeping a local copy of a stream's state through disconnections and restarts.

use std::{convert::Infallible, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{Stream, TryStreamExt};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Response, Status};

use super::{
    lag::Lag,
    picture::{Items, Picture, SILENCE_LIMIT},
};
use crate::api;

/// A copy of nodes or groups that a background task keeps current until the last clone is dropped.
///
/// When the stream fails or its heartbeats stop, the last picture stays and says that it is stale, and the task
/// calls again after a pause that grows from 0.1 s to 5 s, plus jitter.
#[derive(Clone)]
pub struct Mirror<T> {
    pictures: watch::Receiver<Picture<T>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

pub(super) struct Framing {
    pub snapshot: Option<api::Snapshot>,
    pub reset: bool,
    pub complete: bool,
}

/// One message of a stream.
pub(super) trait Update<T>: Send + 'static {
    fn framing(&self) -> Framing;
    fn apply(self, items: &mut Items<T>);
}

impl<T: Clone + Send + Sync + 'static> Mirror<T> {
    /// The latest picture, which is empty and stale until the first batch arrives.
    pub fn picture(&self) -> Picture<T> {
        self.pictures.borrow().clone()
    }

    /// Waits for a batch, a heartbeat or a failure that this has not returned yet, and returns the latest picture.
    pub async fn changed(&mut self) -> Picture<T> {
        // The sender lives as long as the task, which this holds.
        self.pictures.changed().await.ok();
        self.pictures.borrow_and_update().clone()
    }

    /// Waits for a picture that is not stale. It gives up only on a refusal that waiting is unlikely to mend: a bad
    /// request, token or right.
    pub async fn fresh(&mut self) -> Result<Picture<T>, Status> {
        let mut picture = self.pictures.borrow_and_update().clone();
        while picture.is_stale() {
            let refusals = [
                Code::InvalidArgument,
                Code::Unauthenticated,
                Code::PermissionDenied,
                Code::Unimplemented,
            ];
            if let Some(error) = picture
                .error
                .filter(|error| refusals.contains(&error.code()))
            {
                return Err(error);
            }
            picture = self.changed().await;
        }
        Ok(picture)
    }

    pub(super) fn spawn<Call, Updates, U>(call: impl Fn() -> Call + Send + 'static) -> Self
    where
        Call: Future<Output = Result<Response<Updates>, Status>> + Send,
        Updates: Stream<Item = Result<U, Status>> + Send + Unpin,
        U: Update<T>,
    {
        let (publish, pictures) = watch::channel(Picture::default());
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_jitter();
        let backoff = backoff
            .with_max_delay(Duration::from_secs(5))
            .without_max_times();
        let task = tokio::spawn(async move {
            let mut pauses = backoff.build();
            loop {
                let started = Instant::now();
                let Err(error) = follow(call(), &publish).await;
                publish.send_modify(|picture| picture.error = Some(error));
                // A stream that fails soon after its first batch must not be retried at full speed for ever.
                if publish.borrow().heard > started + Duration::from_secs(5) {
                    pauses = backoff.build();
                }
                sleep(pauses.next().unwrap_or_default()).await;
            }
        });
        Self {
            pictures,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        }
    }
}

async fn follow<T: Clone, U: Update<T>>(
    call: impl Future<Output = Result<Response<impl Stream<Item = Result<U, Status>> + Unpin>, Status>>,
    publish: &watch::Sender<Picture<T>>,
) -> Result<Infallible, Status> {
    let silent = |_| {
        Status::unavailable(format!(
            "the server has sent nothing for {} s",
            SILENCE_LIMIT.as_secs()
        ))
    };
    let mut updates = timeout(SILENCE_LIMIT, call)
        .await
        .map_err(silent)??
        .into_inner();
    let mut draft = Items::new();
    let mut lag = Lag::default();
    loop {
        let update = timeout(SILENCE_LIMIT, updates.try_next())
            .await
            .map_err(silent)??;
        let update = update.ok_or_else(|| Status::unavailable("the server ended the stream"))?;
        let Framing {
            snapshot,
            reset,
            complete,
        } = update.framing();
        let age = snapshot
            .as_ref()
            .map_or(Ok(Duration::ZERO), |snapshot| lag.age_on_arrival(snapshot))?;
        if reset {
            draft.clear();
        }
        update.apply(&mut draft);
        if complete {
            publish.send_replace(Picture {
                items: draft.clone(),
                snapshot,
                error: None,
                heard: Instant::now(),
                age_when_heard: age,
            });
        }
    }
}

impl Update<api::Node> for api::WatchNodesResponse {
    fn framing(&self) -> Framing {
        Framing {
            snapshot: self.snapshot.clone(),
            reset: self.reset,
            complete: self.complete,
        }
    }

    fn apply(self, nodes: &mut Items<api::Node>) {
        for name in &self.removed {
            nodes.remove(name);
        }
        nodes.extend(
            self.upserted
                .into_iter()
                .map(|node| (node.name.clone(), Arc::new(node))),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures_util::{FutureExt, StreamExt, stream};

    use super::*;

    fn message(name: &str, reset: bool, complete: bool) -> api::WatchNodesResponse {
        let upserted = vec![api::Node {
            name: name.into(),
            ..Default::default()
        }];
        api::WatchNodesResponse {
            snapshot: Some(Default::default()),
            upserted,
            reset,
            complete,
            removed: vec![],
        }
    }

    fn names(picture: &Picture<api::Node>) -> Vec<&str> {
        picture.iter().map(|node| &*node.name).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn messages_that_arrive_ever_later_are_not_taken_for_fresh() {
        let sent_at = |seconds| {
            let confirm_time = Some(prost_types::Timestamp { seconds, nanos: 0 });
            let snapshot = Some(api::Snapshot {
                confirm_time,
                ..Default::default()
            });
            sleep(Duration::from_secs(10)).map(move |()| {
                Ok(api::WatchNodesResponse {
                    snapshot,
                    ..message("a", false, true)
                })
            })
        };
        let mut mirror = Mirror::spawn(move || async move {
            Ok(Response::new(stream::iter(0..).then(sent_at).boxed()))
        });
        for _ in 0..3 {
            assert!(!mirror.changed().await.is_stale());
        }
        assert_eq!(
            mirror.changed().await.stale_cause(),
            Some("messages are arriving 27 s late")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_picture_goes_stale_at_the_same_age_as_on_the_server() {
        let aged = |confirmed, age| {
            let snapshot = api::Snapshot {
                confirm_time: Some(prost_types::Timestamp {
                    seconds: confirmed,
                    nanos: 0,
                }),
                age: Some(prost_types::Duration {
                    seconds: age,
                    nanos: 0,
                }),
                ..Default::default()
            };
            Ok(api::WatchNodesResponse {
                snapshot: Some(snapshot),
                ..message("a", false, true)
            })
        };
        let mut mirror = Mirror::spawn(move || async move {
            let heartbeats = stream::iter([0, 11, 22])
                .then(move |age| sleep(Duration::from_secs(11)).map(move |()| aged(100, age)));
            Ok(Response::new(heartbeats.chain(stream::pending()).boxed()))
        });
        for _ in 0..3 {
            assert!(!mirror.changed().await.is_stale());
        }
        sleep(Duration::from_millis(2900)).await;
        assert!(!mirror.picture().is_stale());
        sleep(Duration::from_millis(100)).await;
        assert_eq!(
            mirror.picture().stale_cause(),
            Some("the last confirmation is too old")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn silence_inside_a_batch_keeps_the_last_whole_one_marks_it_stale_and_reconnects() {
        let first = vec![
            message("a", true, false),
            message("b", false, true),
            message("half", false, false),
        ];
        let calls = Mutex::new([first, vec![message("c", true, true)]].into_iter());
        let mut mirror = Mirror::spawn(move || {
            let messages = calls.lock().unwrap().next().unwrap();
            async {
                Ok(Response::new(
                    stream::iter(messages).map(Ok).chain(stream::pending()),
                ))
            }
        });
        assert!(mirror.picture().is_stale());
        assert_eq!(names(&mirror.fresh().await.unwrap()), ["a", "b"]);

        let broken = mirror.changed().await;
        assert_eq!(names(&broken), ["a", "b"]);
        assert_eq!(
            broken.stale_cause(),
            Some("the server has sent nothing for 15 s")
        );
        assert_eq!(names(&mirror.fresh().await.unwrap()), ["c"]);
    }
}
