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
    kinds::Kind,
    model::Text,
    printable::quoted,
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
    /// Turns for first reviews, and apart from them for renewals, which a flood of bad tokens then cannot delay.
    turns: [Semaphore; 2],
}

/// The name of the user who has a right, or why it is refused.
type Decision = Result<Text>;

#[derive(Default)]
struct Entry {
    record: Mutex<Record>,
    /// Held during a review, so that callers with one token share it.
    reviewing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Record {
    last: Option<(Instant, Decision)>,
    granted: Option<(Instant, Text)>,
}

impl Grants {
    pub fn new(api: Api, audience: Option<String>) -> Self {
        Self {
            api,
            audience,
            entries: Cache::new(MAX_ENTRIES),
            turns: [MAX_REVIEWS_AT_ONCE; 2].map(Semaphore::new),
        }
    }

    pub(super) async fn check(self: &Arc<Self>, token: &Token, right: &Right) -> Decision {
        let Ok(entry) = self
            .entries
            .get_or_insert_with(&(token.digest, right.clone()), || {
                Ok::<_, Infallible>(Arc::default())
            });
        // Boxed, so that the rare review does not enlarge every call and every stream.
        entry
            .decide(|| {
                Box::pin(self.clone().review(
                    token.clone(),
                    right.clone(),
                    entry.record().granted.is_some(),
                ))
            })
            .await
    }

    async fn review(self: Arc<Self>, token: Token, right: Right, is_renewal: bool) -> Decision {
        let in_turn = async {
            let _turn = self.turns[usize::from(is_renewal)].acquire().await;
            self.ask(&token, &right).await
        };
        let outcome = within(REVIEW_TIMEOUT, in_turn).await;
        outcome
            .inspect_err(|cause| tracing::warn!(%cause, "a token could not be reviewed"))
            .map_err(Error::NoReview)?
    }

    async fn ask(&self, token: &Token, right: &Right) -> Result<Decision, ApiError> {
        let Some(user) =
            review::authenticate(&self.api, token.expose(), self.audience.as_deref()).await?
        else {
            let audience = self
                .audience
                .as_deref()
                .map(|name| format!(" for the audience {}", quoted(name)));
            return Ok(Err(Error::Unauthenticated(format!(
                "the token is not valid{}",
                audience.unwrap_or_default()
            ))));
        };
        let may = async |verb, kind, namespace| {
            review::may(&self.api, &user, verb, kind, namespace).await
        };
        let allowed = match right {
            Right::Identity => true,
            Right::ListNodes => may("list", Kind::Node, "").await?,
            Right::ListPods(namespace) => may("list", Kind::Pod, namespace).await?,
            Right::CreatePods(namespace) => may("create", Kind::Pod, namespace).await?,
            Right::UsePods(namespace) => {
                may("create", Kind::Pod, namespace).await?
                    || may("list", Kind::Pod, namespace).await?
            }
        };
        let name = user.username.as_deref().unwrap_or_default();
        Ok(if allowed {
            Ok(name.into())
        } else {
            Err(Error::Forbidden(format!(
                "{} may not {right}",
                quoted(name)
            )))
        })
    }
}

impl Entry {
    async fn decide<F>(self: &Arc<Self>, review: impl FnOnce() -> F) -> Decision
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        if let Some(decision) = self.record().current() {
            return decision;
        }
        let reviewing = match self.reviewing.clone().try_lock_owned() {
            Ok(turn) => turn,
            // In an outage one caller waits for the review to fail, and the others go on.
            Err(_) if let Some(user) = self.record().user_in_grace() => return Ok(user),
            Err(_) => self.reviewing.clone().lock_owned().await,
        };
        if let Some(decision) = self.record().current() {
            return decision;
        }
        // A task of its own, so that an outage is noted even if every caller gives up before the review does.
        let entry = self.clone();
        let review = review();
        let decision = tokio::spawn(async move {
            let outcome = review.await;
            let _reviewing = reviewing;
            entry.record().note(outcome)
        });
        decision.await.unwrap_or(Err(Error::ShuttingDown))
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn current(&self) -> Option<Decision> {
        let (at, outcome) = self.last.as_ref()?;
        (at.elapsed()
            < if outcome.is_ok() {
                GRANT_LIFE
            } else {
                REFUSAL_LIFE
            })
        .then(|| self.with_grace(outcome.clone()))
    }

    fn note(&mut self, outcome: Decision) -> Decision {
        match &outcome {
            Ok(user) => self.granted = Some((Instant::now(), user.clone())),
            Err(Error::NoReview(_)) => {}
            Err(_) => self.granted = None,
        }
        self.last = Some((Instant::now(), outcome.clone()));
        self.with_grace(outcome)
    }

    fn with_grace(&self, outcome: Decision) -> Decision {
        self.user_in_grace().map_or(outcome, Ok)
    }

    fn user_in_grace(&self) -> Option<Text> {
        let (granted, user) = self.granted.as_ref()?;
        let is_outage = matches!(self.last, Some((_, Err(Error::NoReview(_)))));
        (is_outage && granted.elapsed() < OUTAGE_GRACE).then(|| user.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use tokio::time::{advance, sleep, timeout};

    use super::*;

    async fn outage() -> Decision {
        Err(Error::NoReview(ApiError::Silent(REVIEW_TIMEOUT)))
    }

    #[tokio::test(start_paused = true)]
    async fn in_an_outage_a_grant_lasts_five_minutes_and_a_new_caller_is_turned_away() {
        let entry = Arc::new(Entry::default());
        entry.decide(|| async { Ok("user".into()) }).await.unwrap();
        advance(Duration::from_secs(299)).await;
        entry.decide(outage).await.unwrap();
        advance(Duration::from_secs(1)).await;
        assert!(matches!(
            entry.decide(outage).await,
            Err(Error::NoReview(_))
        ));
        assert!(matches!(
            Arc::new(Entry::default()).decide(outage).await,
            Err(Error::NoReview(_))
        ));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_before_the_review_does_gets_the_grace_too() {
        let entry = Arc::new(Entry::default());
        entry.decide(|| async { Ok("user".into()) }).await.unwrap();
        advance(GRANT_LIFE).await;
        let impatient = || {
            timeout(
                Duration::from_secs(3),
                entry.decide(|| sleep(REVIEW_TIMEOUT).then(|()| outage())),
            )
        };
        impatient().await.unwrap_err();
        impatient().await.unwrap().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_does_not_bring_back_a_revoked_grant() {
        let entry = Arc::new(Entry::default());
        entry.decide(|| async { Ok("user".into()) }).await.unwrap();
        advance(GRANT_LIFE).await;
        entry
            .decide(|| async { Err(Error::Forbidden("no".into())) })
            .await
            .unwrap_err();
        advance(REFUSAL_LIFE).await;
        entry.decide(outage).await.unwrap_err();
    }

    #[tokio::test(start_paused = true)]
    async fn callers_with_one_token_share_one_review() {
        let entry = Arc::new(Entry::default());
        let reviews = Cell::new(0);
        let review = || {
            reviews.update(|count| count + 1);
            sleep(Duration::from_millis(20)).map(|()| Ok("user".into()))
        };
        futures_util::future::try_join_all((0..100).map(|_| entry.decide(review)))
            .await
            .unwrap();
        assert_eq!(reviews.get(), 1);
    }
}
