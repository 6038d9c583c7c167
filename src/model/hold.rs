//! Room that has been promised to a caller for a short time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Pod, Text, devices::ClaimSpec};

/// The label by which a pod claims its share of a hold. Its value is the hold's id.
pub const HOLD_LABEL: &str = "nodeinfo-hold";
pub const MAX_TTL: Duration = Duration::from_secs(300);

/// A hold as its store has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hold {
    /// The name under which it is stored. Every attempt at one request has the same.
    pub name: String,
    /// The name, a dot, and a part that is new for each attempt.
    pub id: Text,
    pub uid: String,
    /// It grows with each write to the store, and so orders the holds.
    pub version: u64,
    /// How many retries have taken it over.
    pub adoptions: i32,
    pub ttl: Duration,
    pub stored_bytes: usize,
    /// `None` if this version cannot read them.
    pub contents: Option<Arc<Contents>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub namespace: Text,
    pub owner: Text,
    pub expire_time: Timestamp,
    pub sets: Vec<Arc<HeldSet>>,
}

/// The admitted shape of a pod set, and where its pods are to go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeldSet {
    pub name: String,
    pub pod: Arc<Pod>,
    pub device_claims: Vec<AwaitedClaim>,
    /// The driver of each volume that is made for every pod.
    pub new_volumes: Vec<Text>,
    pub quota_costs: Vec<QuotaCost>,
    pub placement: Vec<(Text, i64)>,
}

/// A device claim that has yet to be allocated.
#[derive(Clone, Debug, PartialEq)]
pub struct AwaitedClaim {
    pub spec: ClaimSpec,
    /// Otherwise each pod gets its own.
    pub is_shared: bool,
}

/// What one pod adds to a line of a ResourceQuota, in thousandths.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaCost {
    pub quota: String,
    pub line: String,
    pub millis: i128,
}

impl Hold {
    pub fn sets(&self) -> &[Arc<HeldSet>] {
        self.contents
            .as_ref()
            .map_or(&[], |contents| &contents.sets)
    }

    /// A node comes once for each set that is placed on it.
    pub fn nodes(&self) -> impl Iterator<Item = &Text> {
        let places = self.sets().iter().flat_map(|set| &set.placement);
        places.map(|(node, _)| node)
    }

    /// By this replica's clock, which decides what a caller is told. Other callers get the room only after `ttl`.
    pub fn has_expired(&self) -> bool {
        let contents = self.contents.as_ref();
        contents.is_none_or(|contents| contents.expire_time <= Timestamp::now())
    }

    pub fn pod_count(&self) -> i64 {
        self.sets()
            .iter()
            .map(|set| set.count())
            .fold(0, i64::saturating_add)
    }

    /// Whether `other` has to make way for this one. A retry's write hides how early its hold first came, so a hold
    /// that has been adopted goes before all.
    pub fn precedes(&self, other: &Self) -> bool {
        self.id != other.id && (self.version < other.version || self.adoptions > 0)
    }
}

impl HeldSet {
    pub fn count(&self) -> i64 {
        let counts = self.placement.iter().map(|(_, count)| *count);
        counts.fold(0, i64::saturating_add)
    }
}

/// The name under which the hold with this id is stored.
pub fn name_of(id: &str) -> &str {
    id.split_once('.').map_or(id, |(name, _)| name)
}
