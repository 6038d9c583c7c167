//! Remembering the API server's decisions about tokens, briefly and within a bound.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use quick_cache::sync::Cache;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    access::{Right, Token},
    error::{Error, Result},
};
use crate::{
    apiserver::{Api, ApiError, review, within},
    model::{Kind, quoted},
};

const MAX_ENTRIES: usize = 40_000;
const MAX_REVIEWS_AT_ONCE: usize = 32;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
const GRANT_LIFE: Duration = Duration::from_secs(10);
/// How long a refusal or a failed review stands.
const REFUSAL_LIFE: Duration = Duration::from_secs(2);
/// How long a grant lasts while reviews cannot be had.
const OUTAGE_GRACE: Duration = Duration::from_secs(300);

pub struct Grants {
    api: Api,
    audience: Option<String>,
    /// By the token's digest, so that no token outlives its call.
    entries: Cache<([u8; 32], Right), Arc<Entry>>,
    reviews: Semaphore,
}

#[derive(Default)]
struct Entry {
    record: Mutex<Record>,
    /// Held during a review, so that callers with one token share it.
    reviewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Record {
    last: Option<(Instant, Result<()>)>,
    granted: Option<Instant>,
}

impl Grants {
    pub fn new(api: Api, audience: Option<String>) -> Self {
        Self { api, audience, entries: Cache::new(MAX_ENTRIES), reviews: Semaphore::new(MAX_REVIEWS_AT_ONCE) }
    }

    pub(super) async fn check(&self, token: &Token, right: &Right) -> Result<()> {
        let Ok(entry) = self
            .entries
            .get_or_insert_with(&(token.digest, right.clone()), || Ok::<_, Infallible>(Arc::default()));
        // Boxed, so that the rare review does not enlarge every call and every stream.
        entry.decide(|| Box::pin(self.review(token, right))).await
    }

    async fn review(&self, token: &Token, right: &Right) -> Result<()> {
        let outcome = within(REVIEW_TIMEOUT, self.ask(token, right)).await;
        outcome
            .inspect_err(|cause| tracing::warn!(%cause, "a token could not be reviewed"))
            .map_err(Error::NoReview)?
    }

    async fn ask(&self, token: &Token, right: &Right) -> Result<Result<()>, ApiError> {
        let _turn = self.reviews.acquire().await;
        let Some(user) = review::authenticate(&self.api, token.expose(), self.audience.as_deref()).await?
        else {
            let audience = self.audience.as_deref().map(|name| format!(" for the audience {}", quoted(name)));
            return Ok(Err(Error::Unauthenticated(format!(
                "the token is not valid{}",
                audience.unwrap_or_default()
            ))));
        };
        let allowed = match right {
            Right::Identity => true,
            Right::ListNodes => review::may_list(&self.api, &user, Kind::Node, "").await?,
            Right::ListPods(namespace) => review::may_list(&self.api, &user, Kind::Pod, namespace).await?,
        };
        let name = quoted(user.username.as_deref().unwrap_or_default());
        Ok(if allowed { Ok(()) } else { Err(Error::Forbidden(format!("{name} may not {right}"))) })
    }
}

impl Entry {
    async fn decide<F: Future<Output = Result<()>>>(&self, review: impl FnOnce() -> F) -> Result<()> {
        if let Some(decision) = self.record().current() {
            return decision;
        }
        let _reviewing = match self.reviewing.try_lock() {
            Ok(turn) => turn,
            // In an outage one caller waits for the review to fail, and the others go on.
            Err(_) if self.record().is_in_grace() => return Ok(()),
            Err(_) => self.reviewing.lock().await,
        };
        if let Some(decision) = self.record().current() {
            return decision;
        }
        let outcome = review().await;
        self.record().note(outcome)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn current(&self) -> Option<Result<()>> {
        let (at, outcome) = self.last.as_ref()?;
        (at.elapsed() < if outcome.is_ok() { GRANT_LIFE } else { REFUSAL_LIFE })
            .then(|| self.with_grace(outcome.clone()))
    }

    fn note(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => self.granted = Some(Instant::now()),
            Err(Error::NoReview(_)) => {}
            Err(_) => self.granted = None,
        }
        self.last = Some((Instant::now(), outcome.clone()));
        self.with_grace(outcome)
    }

    fn with_grace(&self, outcome: Result<()>) -> Result<()> {
        if self.is_in_grace() { Ok(()) } else { outcome }
    }

    fn is_in_grace(&self) -> bool {
        matches!(self.last, Some((_, Err(Error::NoReview(_)))))
            && self.granted.is_some_and(|at| at.elapsed() < OUTAGE_GRACE)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::{advance, sleep};

    use super::*;

    async fn outage() -> Result<()> {
        Err(Error::NoReview(ApiError::Silent(REVIEW_TIMEOUT)))
    }

    #[tokio::test(start_paused = true)]
    async fn in_an_outage_a_grant_lasts_five_minutes_and_a_new_caller_is_turned_away() {
        let entry = Entry::default();
        entry.decide(|| async { Ok(()) }).await.unwrap();
        advance(Duration::from_secs(299)).await;
        entry.decide(outage).await.unwrap();
        advance(Duration::from_secs(1)).await;
        assert!(matches!(entry.decide(outage).await, Err(Error::NoReview(_))));
        assert!(matches!(Entry::default().decide(outage).await, Err(Error::NoReview(_))));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_does_not_bring_back_a_revoked_grant() {
        let entry = Entry::default();
        entry.decide(|| async { Ok(()) }).await.unwrap();
        advance(GRANT_LIFE).await;
        entry.decide(|| async { Err(Error::Forbidden("no".into())) }).await.unwrap_err();
        advance(REFUSAL_LIFE).await;
        entry.decide(outage).await.unwrap_err();
    }

    #[tokio::test(start_paused = true)]
    async fn callers_with_one_token_share_one_review() {
        let (entry, reviews) = (Entry::default(), Cell::new(0));
        let review = || async {
            reviews.update(|count| count + 1);
            sleep(Duration::from_millis(20)).await;
            Ok(())
        };
        futures_util::future::try_join_all((0..100).map(|_| entry.decide(review))).await.unwrap();
        assert_eq!(reviews.get(), 1);
    }
}
