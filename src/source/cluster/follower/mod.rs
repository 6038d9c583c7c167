//! Deciding how to keep one kind current, as a state machine with no I/O and no clock: outcomes in, actions out.
//!
//! Two requests run side by side. A *read* lists the kind and then watches it, in short watches, since the API server
//! sends a bookmark shortly before each ends. With each watch begins a *check*, from which [`proof`] confirms the data.
//! Being behind is no failure: it shows only in how long ago the last confirmation was.

mod proof;
mod protocol;
mod recovery;
mod retries;
#[cfg(test)]
mod tests;

use std::{
    mem,
    time::{Duration, Instant},
};

use proof::Proof;
pub use protocol::{Action, Check, Fault, ListFrom, Outcome, Page, Read, Start};
use retries::Retries;

use crate::{
    context::{Moment, Progress},
    kinds::Kind,
};

/// The shortest watch that gets a bookmark, for when a confirmation is wanted soon.
const SHORT_WATCH: Duration = Duration::from_secs(3);
const FREQUENT_WATCH: Duration = Duration::from_secs(8);
const RARE_WATCH: Duration = Duration::from_secs(30);
/// How long to wait for an API server's stalled cache before listing from etcd, which costs it dearly.
const STALL_LIMIT: Duration = Duration::from_secs(120);

pub struct Follower {
    kind: Kind,
    proof: Proof,
    confirmed: Option<Moment>,
    /// The list that has to finish before the next watch.
    list: Option<PendingList>,
    reading: Reading,
    checking: Option<PendingCheck>,
    /// A watch began while the last check was still under way.
    is_check_due: bool,
    /// No read has worked since one failed, and until one does nothing is confirmed.
    is_interrupted: bool,
    /// Since when the watch has been idle though there are changes to deliver.
    stalled_since: Option<Instant>,
    read_retries: Retries,
    check_retries: Retries,
    actions: Vec<Action>,
}

struct PendingList {
    from: ListFrom,
    /// In the pages so far.
    object_count: i64,
    /// It stands in for a watch that is forbidden.
    is_routine: bool,
}

#[derive(Clone, Copy)]
enum Reading {
    /// The next read waits for a check to pass, so that it goes to a working API server and notices a restore.
    AfterCheck {
        not_before: Instant,
    },
    List,
    Watch {
        from: u64,
        has_changed: bool,
    },
}

struct PendingCheck {
    check: Check,
    /// The highest version that had been seen before it began.
    least_version: u64,
    /// It began after a read had failed.
    follows_failure: bool,
}

impl Follower {
    /// Also returns the first actions. `seed` decides the jitter of pauses.
    pub fn start(kind: Kind, now: Instant, seed: u64) -> (Self, Vec<Action>) {
        let mut follower = Self {
            kind,
            proof: Proof::default(),
            confirmed: None,
            list: Some(PendingList::new(ListFrom::Cache { not_older_than: 0 })),
            reading: Reading::AfterCheck { not_before: now },
            checking: None,
            is_check_due: false,
            is_interrupted: false,
            stalled_since: None,
            read_retries: Retries::new(seed),
            check_retries: Retries::new(!seed),
            actions: Vec::new(),
        };
        follower.check(Check::Version, Duration::ZERO);
        let actions = mem::take(&mut follower.actions);
        (follower, actions)
    }

    pub fn handle(&mut self, now: Instant, outcome: Outcome) -> Vec<Action> {
        match outcome {
            Outcome::Listed(page) => self.listed(now, page),
            Outcome::Changed { version, growth } => {
                self.proof.changed(version, growth);
                if let Reading::Watch { has_changed, .. } = &mut self.reading {
                    *has_changed = true;
                }
                self.watch_progressed();
            }
            Outcome::Bookmark { version } => {
                self.proof.advance(version);
                self.watch_progressed();
            }
            Outcome::WatchEnded => self.watch_ended(now),
            Outcome::ReadFailed(fault) => self.read_failed(now, fault),
            Outcome::Checked { began, page } => self.checked(now, began, page),
            Outcome::CheckFailed(error) => self.check_failed(now, error),
            Outcome::Restored => self.restored(now),
            Outcome::RulesChanged => self.relist(now, self.list_from_cache()),
        }
        mem::take(&mut self.actions)
    }

    fn listed(&mut self, now: Instant, page: Page) {
        let Some(mut list) = self.list.take() else {
            return;
        };
        list.object_count += page.object_count;
        if let Some(continue_token) = page.continue_token {
            list.from = ListFrom::NextPage { continue_token };
            self.list = Some(list);
            self.read_retries.reset();
            return self.read(now, Duration::ZERO);
        }
        if !list.is_routine {
            self.actions.push(Action::CountList);
        }
        self.proof.listed(page.version, list.object_count);
        self.is_interrupted = false;
        self.stalled_since = None;
        self.report(Progress::Reached(page.version));
        self.confirm();
        self.read(now, Duration::ZERO);
        self.check_when_free(self.proof.next_check(true));
    }

    fn watch_progressed(&mut self) {
        self.report(Progress::Reached(self.proof.position()));
        self.watch_worked();
    }

    fn watch_worked(&mut self) {
        self.is_interrupted = false;
        self.read_retries.reset();
        self.confirm();
    }

    fn watch_ended(&mut self, now: Instant) {
        if let Reading::Watch {
            has_changed: false, ..
        } = self.reading
        {
            self.proof.watch_was_idle();
        }
        self.watch_worked();
        // This API server may be sick, or may not be the one whose cache the checks bring up to date.
        self.read_retries.wants_new_connection |= self.proof.is_stuck();
        if self.proof.is_stuck() && self.proof.is_known_behind() {
            self.report(Progress::Delayed(
                "the API server's cache is behind etcd".into(),
            ));
            if now.duration_since(*self.stalled_since.get_or_insert(now)) >= STALL_LIMIT {
                return self.relist(now, ListFrom::CURRENT);
            }
        } else {
            self.stalled_since = None;
        }
        self.watch_again(now);
    }

    fn watch_again(&mut self, now: Instant) {
        self.read(now, Duration::ZERO);
        self.check_when_free(self.proof.next_check(false));
    }

    fn checked(&mut self, now: Instant, began: Moment, page: Page) {
        let Some(pending) = self.checking.take() else {
            return;
        };
        if page.version < pending.least_version {
            self.actions.push(Action::AnnounceRestore);
            return self.restored(now);
        }
        self.check_retries.reset();
        self.proof.checked(&pending.check, began, page);
        self.confirm();
        if let Reading::AfterCheck { not_before } = self.reading {
            self.read(now, not_before.saturating_duration_since(now));
        }
        let due = self.is_check_due.then(|| self.proof.next_check(false));
        if let Some(check) = self.proof.urgent_check().or(due) {
            self.check(check, Duration::ZERO);
        }
    }

    fn relist(&mut self, now: Instant, from: ListFrom) {
        self.list = Some(PendingList::new(from));
        self.stop_reading(now);
        self.check(Check::Version, Duration::ZERO);
    }

    /// No older than what has been seen, so that time never runs backwards. A list that needed pages still does.
    fn list_from_cache(&self) -> ListFrom {
        if self.is_paging() {
            ListFrom::CURRENT
        } else {
            ListFrom::Cache {
                not_older_than: self.proof.position(),
            }
        }
    }

    fn is_paging(&self) -> bool {
        self.list
            .as_ref()
            .is_some_and(|list| !matches!(list.from, ListFrom::Cache { .. }))
    }

    fn read(&mut self, now: Instant, after: Duration) {
        let request = if let Some(list) = &self.list {
            self.reading = Reading::List;
            Read::List(list.from.clone())
        } else {
            let from = self.proof.position();
            self.reading = Reading::Watch {
                from,
                has_changed: false,
            };
            Read::Watch {
                from,
                length: self.watch_length(now + after),
            }
        };
        self.actions
            .push(Action::Read(self.read_retries.start(request, after)));
    }

    fn watch_length(&self, start: Instant) -> Duration {
        let usual = if self.kind.feeds_free() {
            FREQUENT_WATCH
        } else {
            RARE_WATCH
        };
        let is_on_schedule = self.confirmed.is_some_and(|confirmed| {
            start.saturating_duration_since(confirmed.instant) < usual * 3 / 2
        });
        if is_on_schedule { usual } else { SHORT_WATCH }
    }

    fn stop_reading(&mut self, now: Instant) {
        if !matches!(self.reading, Reading::AfterCheck { .. }) {
            self.reading = Reading::AfterCheck { not_before: now };
            self.actions.push(Action::StopReading);
        }
    }

    fn check_when_free(&mut self, check: Check) {
        if self.checking.is_some() {
            self.is_check_due = true;
        } else {
            self.check(check, Duration::ZERO);
        }
    }

    fn check(&mut self, check: Check, after: Duration) {
        self.is_check_due = false;
        self.proof.check_begins(&check);
        self.actions.push(Action::Check(
            self.check_retries.start(check.clone(), after),
        ));
        self.checking = Some(PendingCheck {
            check,
            least_version: self.proof.highest_version(),
            follows_failure: self.is_interrupted,
        });
    }

    fn confirm(&mut self) {
        if self.list.is_some() || self.is_interrupted {
            return;
        }
        if let Some(moment) = self.proof.take_confirmation() {
            self.confirmed = Some(moment);
            self.report(Progress::Confirmed(moment));
        }
    }

    fn report(&mut self, progress: Progress) {
        self.actions.push(Action::Report(progress));
    }
}

impl ListFrom {
    const CURRENT: Self = Self::FirstPage {
        not_older_than: None,
    };
}

impl PendingList {
    fn new(from: ListFrom) -> Self {
        Self {
            from,
            object_count: 0,
            is_routine: false,
        }
    }
}
