//! Whether the data is complete and current.

use std::time::{Duration, Instant, SystemTime};

use crate::model::{Kind, Moment};

/// Each kind is confirmed or fails within 20 s. This catches a source that does neither.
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
    by_kind: [KindFreshness; Kind::ALL.len()],
}

#[derive(Clone, Debug, Default)]
struct KindFreshness {
    listed: bool,
    confirmed: Option<Moment>,
    failure: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Assessment {
    pub confirmed: SystemTime,
    pub age: Duration,
    /// Why the data is stale, if it is.
    pub stale: Option<String>,
}

impl Freshness {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            by_kind: Default::default(),
        }
    }

    /// How far the data can be trusted at `now`, or why there is none yet.
    pub fn assess(&self, now: Instant) -> Result<Assessment, String> {
        let not_synced = |what: &str| {
            self.failure()
                .unwrap_or_else(|| format!("still listing {what}"))
        };
        if let Some(kind) = Kind::ALL
            .into_iter()
            .find(|kind| !self.by_kind[*kind as usize].listed)
        {
            return Err(not_synced(kind.plural()));
        }
        let never_stale = |confirmed| {
            Ok(Assessment {
                confirmed,
                age: Duration::ZERO,
                stale: None,
            })
        };
        match self.origin {
            Origin::File { modified } => never_stale(modified),
            Origin::Demo => never_stale(SystemTime::now()),
            Origin::Cluster => {
                let oldest = self
                    .by_kind
                    .iter()
                    .map(|kind_freshness| kind_freshness.confirmed)
                    .min()
                    .flatten();
                let oldest = oldest.ok_or_else(|| not_synced("the cluster"))?;
                let age = now.saturating_duration_since(oldest.instant);
                let silence = || {
                    (age >= SILENCE_LIMIT)
                        .then(|| format!("no sign of life for {} s", age.as_secs()))
                };
                Ok(Assessment {
                    confirmed: oldest.time,
                    age,
                    stale: self.failure().or_else(silence),
                })
            }
        }
    }

    /// The first kind that is failing, and why.
    pub fn failure(&self) -> Option<String> {
        let mut kinds = Kind::ALL.into_iter().zip(&self.by_kind);
        kinds.find_map(|(kind, kind_freshness)| {
            Some(format!(
                "following {}: {}",
                kind.plural(),
                kind_freshness.failure.as_ref()?
            ))
        })
    }

    pub(super) fn is_failing(&self, kind: Kind) -> bool {
        self.by_kind[kind as usize].failure.is_some()
    }

    pub(super) fn mark_listed(&mut self, kind: Kind) {
        self.by_kind[kind as usize].listed = true;
    }

    pub(super) fn confirm(&mut self, kind: Kind, moment: Moment) {
        let kind_freshness = &mut self.by_kind[kind as usize];
        kind_freshness.confirmed = Some(moment);
        kind_freshness.failure = None;
    }

    pub(super) fn fail(&mut self, kind: Kind, cause: String) {
        self.by_kind[kind as usize].failure = Some(cause);
    }
}

impl Assessment {
    /// How long until time alone makes the data stale, or older than `max_age`.
    pub fn holds_for(&self, max_age: Duration) -> Option<Duration> {
        [SILENCE_LIMIT, max_age]
            .into_iter()
            .filter_map(|limit| limit.checked_sub(self.age))
            .filter(|rest| !rest.is_zero())
            .min()
    }
}
