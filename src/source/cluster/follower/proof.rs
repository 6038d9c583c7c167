//! Proving that what has been read of one kind is current.
//!
//! A consistent read that begins at moment T returns a version no lower than any write before T. So once the list or
//! the watch has reached that version, the kind is confirmed as of T.
//!
//! A kind that does not change gets there by a bookmark. Where none comes, a sample stands in: if a consistent page has
//! nothing newer than we do, and as many objects, nothing has happened that we lack. That is exact for a kind that
//! fits one page. A larger one is sampled a page at a time, and only while its watch is idle.

use std::collections::VecDeque;

use super::{Check, Page};
use crate::context::Moment;

/// Far more than a watch that can still be resumed ever leaves waiting.
const MAX_TARGETS: usize = 256;

/// It begins anew when etcd's history does.
#[derive(Default)]
pub struct Proof {
    /// The version up to which every change has been read.
    position: u64,
    /// How many objects there were at that version.
    object_count: i64,
    /// The checks that are not confirmed yet, oldest first.
    targets: VecDeque<Target>,
    /// What the last check returned.
    checked_version: u64,
    /// A sample has shown that there is a change to read at this version or later.
    known_change: u64,
    /// A whole watch has passed with no change, and none has come since.
    is_idle: bool,
    /// The last list has been proved, or compared with a whole sweep. Until then a part of a sweep confirms nothing.
    is_list_verified: bool,
    sweep: Sweep,
}

struct Target {
    version: u64,
    began: Moment,
}

/// The samples that together cover the kind once.
#[derive(Default)]
struct Sweep {
    continue_token: Option<String>,
    object_count: i64,
    /// The kind has changed since its first page was asked for, so the counts need not add up.
    is_disturbed: bool,
}

impl Proof {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// No later check returns less, unless etcd has been restored.
    pub fn highest_version(&self) -> u64 {
        self.position.max(self.checked_version)
    }

    /// Whether a whole watch has brought nothing, not even a bookmark at the last check's version.
    pub fn is_stuck(&self) -> bool {
        self.is_idle && self.position < self.checked_version
    }

    pub fn is_known_behind(&self) -> bool {
        self.position < self.known_change
    }

    pub fn listed(&mut self, version: u64, object_count: i64) {
        self.position = version;
        self.object_count = object_count;
        self.is_idle = false;
        self.is_list_verified = false;
        self.sweep = Sweep {
            is_disturbed: true,
            ..Sweep::default()
        };
    }

    pub fn changed(&mut self, version: u64, growth: i64) {
        self.advance(version);
        self.object_count += growth;
        self.is_idle = false;
        self.sweep.is_disturbed = true;
    }

    pub fn advance(&mut self, version: u64) {
        self.position = self.position.max(version);
    }

    pub fn watch_was_idle(&mut self) {
        self.is_idle = true;
    }

    /// After a failure, only a new check and a new watch count.
    pub fn interrupted(&mut self) {
        self.targets.clear();
        self.is_idle = false;
    }

    /// A sample costs more, so it is taken only where it is the one way forward.
    pub fn next_check(&self, has_just_listed: bool) -> Check {
        let is_quiet = self.is_idle || has_just_listed;
        if is_quiet && self.position < self.checked_version && !self.is_known_behind() {
            Check::Sample {
                continue_token: self.sweep.continue_token.clone(),
            }
        } else {
            Check::Version
        }
    }

    /// The next page of a sweep that verifies a list, which does not wait for another watch.
    pub fn urgent_check(&self) -> Option<Check> {
        let is_under_way = self.sweep.continue_token.is_some() && !self.sweep.is_disturbed;
        (is_under_way && !self.is_list_verified)
            .then(|| self.next_check(true))
            .filter(|check| *check != Check::Version)
    }

    pub fn check_begins(&mut self, check: &Check) {
        if let Check::Sample {
            continue_token: None,
        } = check
        {
            self.sweep = Sweep::default();
        }
    }

    pub fn checked(&mut self, check: &Check, began: Moment, page: Page) {
        self.checked_version = page.version;
        let mut version = page.version;
        if let Check::Sample { continue_token } = check
            && self.matches_sample(continue_token, page)
        {
            version = version.min(self.position);
        }
        self.targets.truncate(MAX_TARGETS - 1);
        self.targets.push_back(Target { version, began });
    }

    /// The latest moment that has been proved since this was last asked.
    pub fn take_confirmation(&mut self) -> Option<Moment> {
        let last = self
            .targets
            .iter()
            .rposition(|target| target.version <= self.position)?;
        self.is_list_verified = true;
        self.targets
            .drain(..=last)
            .next_back()
            .map(|target| target.began)
    }

    fn matches_sample(&mut self, start: &Option<String>, page: Page) -> bool {
        self.known_change = self.known_change.max(page.newest_object);
        let is_whole = start.is_none() && page.continue_token.is_none();

        self.sweep.object_count += page.object_count;
        self.sweep.continue_token = page.continue_token;

        let is_complete =
            is_whole || (self.sweep.continue_token.is_none() && !self.sweep.is_disturbed);
        if is_complete
            && self.position < page.version
            && self.sweep.object_count != self.object_count
        {
            // A deletion leaves no object behind to give its version.
            self.known_change = self.known_change.max(self.position + 1);
        }
        self.is_list_verified |= is_complete && !self.is_known_behind();
        (is_whole || (self.is_idle && self.is_list_verified)) && !self.is_known_behind()
    }
}
