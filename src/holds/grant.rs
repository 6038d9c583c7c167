//! Granting one hold: plan, write, wait for the watch, and check again.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{HoldError, Holds, Unchanged, limits};
use crate::{
    context::{Cause, State},
    fit::{self, Answer, Question, Recheck},
    k8s::{FieldError, NewHold},
    metrics::METRICS,
    model::{
        Text,
        hold::{Contents, Hold},
    },
};

const MAX_ATTEMPTS: usize = 8;
/// For this long after a conflict, callers are sent to different ones of the fullest nodes.
const CONTENTION_MEMORY: Duration = Duration::from_secs(10);

pub struct Request<R> {
    pub question: Question,
    pub namespace: Text,
    pub owner: Text,
    /// The same for every retry of the request, and for no other. It must be valid as an object's name.
    pub name: String,
    pub ttl: Duration,
    /// Turns an answer into what the caller is told, since an answer cannot outlive its snapshot.
    pub describe: fn(&Question, Answer<'_>) -> R,
}

pub struct Granted<R> {
    /// What `fit` was worked out from.
    pub state: State,
    pub fit: R,
    /// `None` if not all of the pods have a place.
    pub hold: Option<Arc<Hold>>,
}

impl Holds {
    pub async fn grant<R>(&self, request: &Request<R>) -> Result<Granted<R>, HoldError> {
        for _ in 0..MAX_ATTEMPTS {
            let state = self.trusted_state().await?;
            let outcome = match state.snapshot.holds.live_by_name(&request.name).cloned() {
                Some(earlier) => self.take_over(request, state, earlier).await?,
                None => self.attempt(request, state).await?,
            };
            if let Some(granted) = outcome {
                return Ok(granted);
            }
        }
        Err(HoldError::Contended)
    }

    /// This and the next give `None` if the whole attempt has to be made again.
    async fn attempt<R>(
        &self,
        request: &Request<R>,
        state: State,
    ) -> Result<Option<Granted<R>>, HoldError> {
        let question = &request.question;
        let (answer, sets) =
            fit::plan_hold(&state.snapshot, &state.freshness, question, self.shuffle())?;
        let fit = (request.describe)(question, answer);
        let Some(sets) = sets else {
            return Ok(Some(Granted {
                state,
                fit,
                hold: None,
            }));
        };
        let contents = Contents {
            namespace: request.namespace.clone(),
            owner: request.owner.clone(),
            expire_time: Timestamp::now() + request.ttl,
            sets: sets.into_iter().map(Arc::new).collect(),
        };
        let id = Text::new(format!("{}.{:08x}", request.name, fastrand::u32(..)));
        let new = NewHold::new(id, request.ttl, &contents);
        let others = state.snapshot.holds.live().map(|tracked| &*tracked.hold);
        limits::check(others, &contents, new.stored_bytes())?;
        let Some(written) = self.store.create(&new).await? else {
            return self.catch_up_with(&request.name).await.map(|()| None);
        };
        let confirmed = self.confirm(request, written).await?;
        Ok(confirmed.map(|granted| Granted {
            state,
            fit,
            ..granted
        }))
    }

    /// For a retry. The call that wrote the hold may have died before it checked it, or be about to withdraw it.
    async fn take_over<R>(
        &self,
        request: &Request<R>,
        state: State,
        earlier: Arc<Hold>,
    ) -> Result<Option<Granted<R>>, HoldError> {
        let (recheck, fit) = check_again(request, &state, &earlier)?.ok_or_else(|| {
            FieldError::new(
                "request_id",
                "there is a hold with this id for another workload",
            )
        })?;
        if recheck == Recheck::NotAdmitted {
            return Ok(Some(Granted {
                state,
                fit,
                hold: None,
            }));
        }
        if earlier.has_expired() {
            return self.release(&earlier).await.map(|()| None);
        }
        if self.has_pods(request, &state, &earlier).await? {
            if self.find(&earlier.id).await?.is_some() {
                return Ok(Some(Granted {
                    state,
                    fit,
                    hold: Some(earlier),
                }));
            }
        } else if let Some(adopted) = self.store.adopt(&earlier).await? {
            return self.confirm(request, adopted).await;
        }
        // The store has moved on.
        self.until(|state| state.snapshot.holds.live_by_name(&request.name) != Some(&earlier))
            .await
            .map(|_| None)
    }

    /// Only a hold that was granted can have pods. It must then never be withdrawn, even if they are gated.
    async fn has_pods<R>(
        &self,
        request: &Request<R>,
        state: &State,
        hold: &Hold,
    ) -> Result<bool, HoldError> {
        let is_partly_filled =
            state.snapshot.has_nodes_of(hold) && state.snapshot.unfilled(hold) < hold.pod_count();
        let ids = std::slice::from_ref(&hold.id);
        Ok(is_partly_filled || self.store.pods_version(&request.namespace, ids).await? > 0)
    }

    /// Grants a hold that has just been written, unless it has to make way for an earlier one.
    async fn confirm<R>(
        &self,
        request: &Request<R>,
        written: Hold,
    ) -> Result<Option<Granted<R>>, HoldError> {
        self.until(|state| state.has_seen(&written)).await?;
        let state = self.trusted_state().await?;
        let holds = &state.snapshot.holds;
        let Some(contents) = written.contents.as_ref().filter(|_| {
            holds
                .live_by_name(&written.name)
                .is_some_and(|live| live.id == written.id)
        }) else {
            return Ok(None);
        };
        let earlier = holds
            .live()
            .map(|tracked| &*tracked.hold)
            .filter(|other| other.precedes(&written));
        let outcome = limits::check(earlier, contents, written.stored_bytes)
            .and_then(|()| check_again(request, &state, &written));
        match outcome {
            Ok(Some((Recheck::WouldBind, fit))) if !written.has_expired() => {
                return Ok(Some(Granted {
                    state,
                    fit,
                    hold: Some(Arc::new(written)),
                }));
            }
            Ok(Some((Recheck::WouldNotBind, _))) => self.note_conflict(),
            _ => {}
        }
        self.remove(&written, Unchanged::Version).await?;
        outcome.map(|_| None)
    }

    /// Waits for a hold that the store has, and that this replica has yet to see.
    async fn catch_up_with(&self, name: &str) -> Result<(), HoldError> {
        if let Some(stored) = self.store.get(name).await? {
            self.until(|state| state.has_seen(&stored)).await?;
        }
        Ok(())
    }

    async fn trusted_state(&self) -> Result<State, HoldError> {
        let is_decided = |state: &State| {
            state.freshness.has_pods_of_all_holds() || state.freshness.doubt_about_holds().is_some()
        };
        let state = self.until(is_decided).await;
        let state = state.map_err(|_| {
            HoldError::Stale("pods have not been confirmed since the holds were listed".into())
        })?;
        match state.freshness.doubt_about_holds() {
            Some(cause) => Err(HoldError::Stale(cause)),
            None => Ok(state),
        }
    }

    fn note_conflict(&self) {
        METRICS.hold_conflicts.inc();
        *self
            .last_conflict
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    fn shuffle(&self) -> Option<u64> {
        let last = *self
            .last_conflict
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        last.filter(|last| last.elapsed() < CONTENTION_MEMORY)
            .map(|_| fastrand::u64(..))
    }
}

/// Whether all of a hold's pods would bind beside the holds that go before it, and what to tell the caller if so.
fn check_again<R>(
    request: &Request<R>,
    state: &State,
    hold: &Hold,
) -> Result<Option<(Recheck, R)>, HoldError> {
    let makes_way = |other: &Hold| !other.precedes(hold);
    let nodes = state
        .snapshot
        .holds
        .by_id
        .values()
        .filter(|tracked| makes_way(&tracked.hold));
    let nodes = nodes.flat_map(|tracked| tracked.hold.nodes()).unique();
    let snapshot = state.snapshot.without_arrivals(
        nodes,
        |arrival| matches!(&arrival.cause, Cause::Held(other, _) if makes_way(other)),
    );
    let checked = fit::check_held(&snapshot, &state.freshness, &request.question, hold)?;
    Ok(checked.map(|(recheck, answer)| (recheck, (request.describe)(&request.question, answer))))
}
