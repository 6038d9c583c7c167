//! A model of etcd, and of the API servers and the link between it and a follower. Time is in ticks of 100 ms.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::apiserver::ApiError;

pub type Tick = u64;
pub const SECOND: Tick = 10;
/// Each object's version, by its name.
pub type Objects = BTreeMap<u32, u64>;

/// An object was written or, with `exists` false, deleted.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub at: Tick,
    pub version: u64,
    pub name: u32,
    pub exists: bool,
    pub growth: i64,
}

/// What is wrong just now.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub latency: Tick,
    /// The link carries this many objects in a tick, or any number.
    pub link_speed: Option<usize>,
    pub link_pauses: bool,
    pub buffers_replies: bool,
    pub cache_lag: Tick,
    pub cache_is_stalled: bool,
    pub withholds_progress: bool,
    pub percent_throttled: u8,
    /// Every other connection leads to an API server that has lost etcd.
    pub one_server_is_sick: bool,
    pub is_down: bool,
}

pub const FINE: Conditions = Conditions {
    latency: 0,
    link_speed: None,
    link_pauses: false,
    buffers_replies: false,
    cache_lag: 0,
    cache_is_stalled: false,
    withholds_progress: false,
    percent_throttled: 0,
    one_server_is_sick: false,
    is_down: false,
};

pub struct Server {
    pub conditions: Conditions,
    pub rng: Rng,
    /// With an old etcd, a check leaves the cache alone.
    pub has_old_etcd: bool,
    /// etcd's version, which writes to other kinds raise too.
    pub version: u64,
    pub writes: Vec<Write>,
    pub cache_version: u64,
    /// The version up to which checks have asked the cache to catch up.
    pub requested_progress: u64,
    /// A watch from before this is refused.
    pub oldest_watchable: u64,
    /// How many times etcd has been restored.
    pub history: u32,
}

impl Server {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            conditions: FINE,
            has_old_etcd: rng.bool(),
            rng,
            version: 1,
            writes: Vec::new(),
            cache_version: 1,
            requested_progress: 0,
            oldest_watchable: 0,
            history: 0,
        }
    }

    pub fn write(&mut self, at: Tick, name: u32, exists: bool) {
        let existed = self
            .writes
            .iter()
            .rfind(|write| write.name == name)
            .is_some_and(|last| last.exists);
        if exists || existed {
            self.version += 1;
            let growth = i64::from(exists) - i64::from(existed);
            self.writes.push(Write {
                at,
                version: self.version,
                name,
                exists,
                growth,
            });
        }
    }

    pub fn objects_at(&self, version: u64) -> Objects {
        let mut objects = Objects::new();
        self.writes_between(0, version)
            .iter()
            .for_each(|write| apply(&mut objects, write));
        objects
    }

    /// Those after `from`, up to `to`.
    pub fn writes_between(&self, from: u64, to: u64) -> &[Write] {
        let index = |version| {
            self.writes
                .partition_point(|write| write.version <= version)
        };
        &self.writes[index(from.min(to))..index(to)]
    }

    pub fn tick(&mut self, now: Tick) {
        self.version += u64::from(self.rng.u8(..5) == 0);
        if self.conditions.cache_is_stalled {
            return;
        }
        let arrived = self
            .writes
            .partition_point(|write| write.at + self.conditions.cache_lag <= now);
        let mut reached = self.writes[..arrived]
            .last()
            .map_or(0, |write| write.version);
        if arrived == self.writes.len() && self.sends_progress() {
            reached = reached.max(self.requested_progress);
        }
        self.cache_version = self.cache_version.max(reached);
    }

    pub fn sends_progress(&self) -> bool {
        !self.has_old_etcd && !self.conditions.withholds_progress
    }

    pub fn restart(&mut self) {
        self.cache_version = self.version;
        self.oldest_watchable = self.version;
    }

    /// Other kinds may then be written so much that the versions overtake those from before.
    pub fn restore(&mut self) {
        let backup = self.version.saturating_sub(self.rng.u64(..300)).max(1);
        self.writes.retain(|write| write.version <= backup);
        self.version = backup + self.rng.choice([0, 1000]).unwrap();
        self.requested_progress = 0;
        self.history += 1;
        // The restarted API server may still accept a watch from the old history.
        self.cache_version = self.version;
        self.oldest_watchable = 0;
    }

    /// Why a request that arrives now is turned away.
    pub fn refusal(&mut self) -> Option<ApiError> {
        if self.conditions.is_down {
            return Some(ApiError::Unreachable("refused".into()));
        }
        (self.rng.u8(..100) < self.conditions.percent_throttled).then(|| status(429, "slow down"))
    }
}

pub fn status(code: u16, message: &str) -> ApiError {
    ApiError::Status {
        code,
        message: message.into(),
        retry_after: (code == 429).then_some(Duration::from_secs(1)),
    }
}

pub fn apply(objects: &mut Objects, write: &Write) {
    if write.exists {
        objects.insert(write.name, write.version);
    } else {
        objects.remove(&write.name);
    }
}
