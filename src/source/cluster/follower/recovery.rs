//! What each failure calls for.

use std::time::{Duration, Instant};

use super::{Check, Fault, Follower, ListFrom, PendingList, Proof, Reading};
use crate::{apiserver::ApiError, context::Progress};

/// How often to ask for an optional kind that is absent, forbidden, or may be listed and not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

impl Follower {
    pub(super) fn read_failed(&mut self, now: Instant, fault: Fault) {
        match (&fault, self.reading) {
            // The API server closes a watch that is read slowly.
            (Fault::EndedEarly, Reading::Watch { from, .. }) if self.proof.position() > from => {
                self.watch_again(now)
            }
            (Fault::Api(error), _) if error.code() == Some(429) => {
                self.report(Progress::Delayed(error.to_string()));
                let pause = self.read_retries.pause(error.retry_after());
                self.read(now, pause);
            }
            (Fault::Api(error), Reading::Watch { .. })
                if error.code() == Some(403) && !self.kind.is_required() =>
            {
                self.poll(now)
            }
            (Fault::Api(error), _) if let Some(absence) = self.absence(error) => {
                self.note_absence(now, absence);
            }
            _ => self.recover_from(now, fault),
        }
    }

    fn recover_from(&mut self, now: Instant, fault: Fault) {
        let retry_after = match &fault {
            Fault::Api(error) => error.retry_after(),
            _ => None,
        };
        if let Some(from) = self.list_needed_after(&fault) {
            self.list = Some(PendingList::new(from));
        }
        self.fail(fault.to_string());
        self.is_interrupted = true;
        self.read_retries.wants_new_connection = true;
        let pause = self.read_retries.pause(retry_after);
        self.reading = Reading::AfterCheck {
            not_before: now + pause,
        };
        if self.checking.is_none() {
            self.check(Check::Version, pause);
        }
    }

    /// The list to begin, unless the failed read can simply be made again.
    fn list_needed_after(&self, fault: &Fault) -> Option<ListFrom> {
        let pending = self.list.as_ref().map(|list| &list.from);
        let is_next_page = matches!(pending, Some(ListFrom::NextPage { .. }));
        match fault {
            // The API server gives up on a reply after a minute, so asking for the same again could fail for ever.
            Fault::ListCutShort(_) => (!self.is_paging()).then_some(ListFrom::CURRENT),
            // Later pages come from the cache, which without progress notifications never reaches a current version.
            Fault::Api(error) if error.is_version_too_large() && is_next_page => {
                Some(ListFrom::FirstPage {
                    not_older_than: Some(self.proof.position()),
                })
            }
            // The API server does not have our version yet, and after a restore it never will.
            Fault::Api(error) if error.is_version_too_large() => Some(ListFrom::CURRENT),
            // An API server that was away may be back with another history, which a resumed watch would hide.
            Fault::Api(ApiError::Unreachable(_)) => Some(self.list_from_cache()),
            // Resuming from the same version would fail in the same way.
            Fault::Nameless
            | Fault::Api(ApiError::Status { code: 410, .. } | ApiError::Malformed(_)) => {
                Some(self.list_from_cache())
            }
            Fault::Api(_) | Fault::EndedEarly => None,
        }
    }

    pub(super) fn check_failed(&mut self, now: Instant, error: ApiError) {
        let Some(pending) = self.checking.take() else {
            return;
        };
        if let Some(absence) = self.absence(&error) {
            return self.note_absence(now, absence);
        }
        let pause = self.check_retries.pause(error.retry_after());
        if error.code() == Some(429) {
            self.report(Progress::Delayed(error.to_string()));
            return self.check(pending.check, pause);
        }
        self.fail(error.to_string());
        // As for a read that cannot connect. A load balancer answers for an API server that is away.
        if pending.follows_failure && self.is_interrupted {
            self.list = Some(PendingList::new(self.list_from_cache()));
            self.stop_reading(now);
        }
        self.check_retries.wants_new_connection = true;
        self.check(Check::Version, pause);
    }

    pub(super) fn restored(&mut self, now: Instant) {
        if self.proof.highest_version() == 0 {
            return;
        }
        self.proof = Proof::default();
        self.fail("resource versions went backwards, so etcd was restored".into());
        self.report(Progress::Reached(0));
        self.relist(now, ListFrom::CURRENT);
    }

    /// Why an optional kind cannot be had, if that is what `error` says.
    fn absence(&self, error: &ApiError) -> Option<Progress> {
        match error.code() {
            _ if self.kind.is_required() => None,
            Some(403) => Some(Progress::Forbidden),
            Some(404) => Some(Progress::NotInstalled),
            _ => None,
        }
    }

    fn note_absence(&mut self, now: Instant, absence: Progress) {
        self.report(absence);
        self.proof = Proof::default();
        self.confirmed = None;
        self.list = Some(PendingList::new(ListFrom::Cache { not_older_than: 0 }));
        self.stop_reading(now);
        self.check(Check::Version, POLL_INTERVAL);
    }

    fn poll(&mut self, now: Instant) {
        self.list = Some(PendingList {
            is_routine: true,
            ..PendingList::new(ListFrom::CURRENT)
        });
        self.stop_reading(now);
        // A first list that is not confirmed yet should not have to wait.
        let pause = if self.confirmed.is_some() {
            POLL_INTERVAL
        } else {
            Duration::ZERO
        };
        self.check(Check::Version, pause);
    }

    fn fail(&mut self, cause: String) {
        self.proof.interrupted();
        self.confirmed = None;
        self.report(Progress::Failed(cause));
    }
}
