//! Whether the data is complete and current.

use std::time::{Duration, Instant, SystemTime};

use crate::model::{Kind, Moment, Signal};

/// Every signal is due within 15 s. This catches one that neither confirms nor fails.
const SILENCE_LIMIT: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Cluster,
    File { modified: SystemTime },
    Demo,
}

#[derive(Clone, Debug)]
pub struct Freshness {
    pub origin: Origin,
    listed: [bool; Kind::ALL.len()],
    signals: [(Signal, Life); Signal::ALL.len()],
}

#[derive(Clone, Debug, Default)]
struct Life {
    confirmed: Option<Moment>,
    failure: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub confirmed: SystemTime,
    pub age: Duration,
    /// Why the data is stale, if it is.
    pub stale: Option<String>,
}

impl Freshness {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            listed: Default::default(),
            signals: Signal::ALL.map(|signal| (signal, Life::default())),
        }
    }

    /// How far the data can be trusted at `now`, or why there is none yet.
    pub fn verdict(&self, now: Instant) -> Result<Verdict, String> {
        let not_synced = |what: &str| self.failure().unwrap_or_else(|| format!("still listing {what}"));
        if let Some(kind) = Kind::ALL.into_iter().find(|kind| !self.listed[*kind as usize]) {
            return Err(not_synced(kind.plural()));
        }
        let never_stale = |confirmed| Ok(Verdict { confirmed, age: Duration::ZERO, stale: None });
        match self.origin {
            Origin::File { modified } => never_stale(modified),
            Origin::Demo => never_stale(SystemTime::now()),
            Origin::Cluster => {
                let oldest = self.signals.iter().map(|(_, life)| life.confirmed).min().flatten();
                let oldest = oldest.ok_or_else(|| not_synced("the cluster"))?;
                let age = now.saturating_duration_since(oldest.instant);
                let silence =
                    || (age >= SILENCE_LIMIT).then(|| format!("no sign of life for {} s", age.as_secs()));
                Ok(Verdict { confirmed: oldest.time, age, stale: self.failure().or_else(silence) })
            }
        }
    }

    /// The first signal that is failing, and why.
    pub fn failure(&self) -> Option<String> {
        self.signals.iter().find_map(|(signal, life)| Some(format!("{signal}: {}", life.failure.as_ref()?)))
    }

    pub(super) fn mark_listed(&mut self, kind: Kind) {
        self.listed[kind as usize] = true;
    }

    pub(super) fn confirm(&mut self, signal: Signal, moment: Moment) {
        self.update(signal, |life| {
            *life = Life { confirmed: life.confirmed.max(Some(moment)), failure: None }
        });
    }

    pub(super) fn fail(&mut self, signal: Signal, cause: String) {
        self.update(signal, |life| life.failure = Some(cause));
    }

    fn update(&mut self, signal: Signal, change: impl FnOnce(&mut Life)) {
        if let Some((_, life)) = self.signals.iter_mut().find(|(known, _)| *known == signal) {
            change(life);
        }
    }
}

impl Verdict {
    /// How long until time alone makes the data stale, or older than `max_age`.
    pub fn holds_for(&self, max_age: Duration) -> Option<Duration> {
        [SILENCE_LIMIT, max_age]
            .into_iter()
            .filter_map(|limit| limit.checked_sub(self.age))
            .filter(|rest| !rest.is_zero())
            .min()
    }
}
