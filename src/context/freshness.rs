//! Whether the data is complete and current.

use std::time::{Duration, Instant, SystemTime};

use super::{Moment, Progress};
use crate::{
    STALE_AFTER,
    kinds::{ByKind, Kind},
};

/// Kinds that do not bear on what is free are confirmed less often, and so count as current for longer.
pub const OPTIONAL_STALE_AFTER: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Cluster,
    File { modified: SystemTime },
    Demo,
}

#[derive(Clone, Debug)]
pub struct Freshness {
    pub origin: Origin,
    /// While the cluster has any, the kinds that decide which are free count towards staleness.
    pub(super) has_devices: bool,
    /// Where such a hold has its room is unknown, so nothing is known to be free.
    pub(super) has_unreadable_hold: bool,
    pub(super) holds_listed: Option<Instant>,
    by_kind: ByKind<KindFreshness>,
}

#[derive(Clone, Debug, Default)]
struct KindFreshness {
    listed: bool,
    confirmed: Option<Moment>,
    /// What has gone wrong since then.
    setback: Option<Setback>,
}

#[derive(Clone, Debug)]
enum Setback {
    Delayed(String),
    Failed(String),
    NotInstalled,
    Forbidden,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KindState {
    /// It has not been listed and confirmed yet.
    Syncing,
    Current,
    NotInstalled,
    Forbidden,
    /// Following it has failed, or it was last confirmed too long ago.
    Failing(String),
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
            has_devices: false,
            has_unreadable_hold: false,
            holds_listed: None,
            by_kind: Default::default(),
        }
    }

    /// How far what is free can be trusted at `now`, or why there are none yet.
    pub fn assess(&self, now: Instant) -> Result<Assessment, String> {
        if let Some(kind) = Kind::REQUIRED
            .into_iter()
            .find(|kind| !self.is_synced(*kind))
        {
            return Err(self.failure().unwrap_or_else(|| self.why_not_synced(kind)));
        }
        let oldest = self
            .kinds_in_use()
            .filter_map(|kind| self.of(kind).confirmed)
            .min();
        let (confirmed, age) = match (oldest, self.origin) {
            (Some(moment), _) => (moment.time, now.saturating_duration_since(moment.instant)),
            (None, Origin::File { modified }) => (modified, Duration::ZERO),
            (None, _) => (SystemTime::now(), Duration::ZERO),
        };
        let too_old = || {
            self.kinds_in_use()
                .find_map(|kind| match self.state(kind, now) {
                    KindState::Syncing => Some(self.why_not_synced(kind)),
                    _ => self.too_old(kind, now),
                })
        };
        let unreadable = || {
            self.has_unreadable_hold
                .then(|| "a hold cannot be read, and has yet to expire".into())
        };
        Ok(Assessment {
            confirmed,
            age,
            stale: self.failure().or_else(too_old).or_else(unreadable),
        })
    }

    /// Why no hold may be granted now, if there is a reason.
    pub fn doubt_about_holds(&self) -> Option<String> {
        let now = Instant::now();
        let unlisted = || match self.state(Kind::Lease, now) {
            KindState::Forbidden => {
                Some("the server may not list the Leases of --hold-namespace".into())
            }
            KindState::NotInstalled if self.origin == Origin::Cluster => {
                Some("the cluster has no Leases".into())
            }
            _ => None,
        };
        self.assess(now)
            .map_or_else(Some, |assessment| assessment.stale)
            .or_else(unlisted)
    }

    /// A list leaves out the holds that came and went before it. Their pods are known once pods are confirmed after it.
    pub fn has_pods_of_all_holds(&self) -> bool {
        self.of(Kind::Pod).confirmed.map(|moment| moment.instant) >= self.holds_listed
    }

    pub fn state(&self, kind: Kind, now: Instant) -> KindState {
        match &self.of(kind).setback {
            Some(Setback::NotInstalled) => KindState::NotInstalled,
            Some(Setback::Forbidden) => KindState::Forbidden,
            Some(Setback::Failed(cause)) => KindState::Failing(cause.clone()),
            _ if !self.is_synced(kind) => KindState::Syncing,
            _ => self
                .too_old(kind, now)
                .map_or(KindState::Current, KindState::Failing),
        }
    }

    /// The first kind that bears on what is free and is failing, and why.
    pub fn failure(&self) -> Option<String> {
        self.kinds_in_use()
            .find_map(|kind| match &self.of(kind).setback {
                Some(Setback::Failed(cause)) => {
                    Some(format!("following {}: {cause}", kind.plural()))
                }
                _ => None,
            })
    }

    pub(super) fn is_failing(&self, kind: Kind) -> bool {
        matches!(self.of(kind).setback, Some(Setback::Failed(_)))
    }

    pub(super) fn mark_listed(&mut self, kind: Kind) {
        self.by_kind[kind as usize].listed = true;
    }

    pub(super) fn note(&mut self, kind: Kind, progress: Progress) {
        let freshness = &mut self.by_kind[kind as usize];
        let absent = |setback| KindFreshness {
            setback: Some(setback),
            ..KindFreshness::default()
        };
        match progress {
            Progress::Reached(_) => {}
            Progress::Confirmed(moment) => {
                freshness.confirmed = Some(moment);
                freshness.setback = None;
            }
            Progress::Delayed(cause) => {
                if matches!(freshness.setback, None | Some(Setback::Delayed(_))) {
                    freshness.setback = Some(Setback::Delayed(cause));
                }
            }
            Progress::Failed(cause) => freshness.setback = Some(Setback::Failed(cause)),
            Progress::NotInstalled => *freshness = absent(Setback::NotInstalled),
            Progress::Forbidden => *freshness = absent(Setback::Forbidden),
        }
    }

    fn kinds_in_use(&self) -> impl Iterator<Item = Kind> {
        let of_devices = Kind::OF_DEVICES.into_iter().filter(|_| self.has_devices);
        Kind::REQUIRED
            .into_iter()
            .chain([Kind::Lease])
            .chain(of_devices)
    }

    fn of(&self, kind: Kind) -> &KindFreshness {
        &self.by_kind[kind as usize]
    }

    /// A dump or the demo is the whole truth, and needs no confirming.
    fn is_synced(&self, kind: Kind) -> bool {
        self.of(kind).listed
            && (self.of(kind).confirmed.is_some() || self.origin != Origin::Cluster)
    }

    fn why_not_synced(&self, kind: Kind) -> String {
        let doing = if self.of(kind).listed {
            "confirming"
        } else {
            "listing"
        };
        format!("still {doing} {}{}", kind.plural(), self.delay(kind))
    }

    fn too_old(&self, kind: Kind, now: Instant) -> Option<String> {
        let age = now.saturating_duration_since(self.of(kind).confirmed?.instant);
        let limit = if kind.feeds_free() {
            STALE_AFTER
        } else {
            OPTIONAL_STALE_AFTER
        };
        (age >= limit).then(|| {
            format!(
                "{} have not been confirmed for {} s{}",
                kind.plural(),
                age.as_secs(),
                self.delay(kind)
            )
        })
    }

    fn delay(&self, kind: Kind) -> String {
        match &self.of(kind).setback {
            Some(Setback::Delayed(cause)) => format!(": {cause}"),
            _ => String::new(),
        }
    }
}

impl Assessment {
    /// How long until time alone makes the data stale, or older than `max_age`.
    pub fn holds_for(&self, max_age: Duration) -> Option<Duration> {
        [STALE_AFTER, max_age]
            .into_iter()
            .filter_map(|limit| limit.checked_sub(self.age))
            .filter(|rest| !rest.is_zero())
            .min()
    }
}
