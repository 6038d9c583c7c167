//! Ordering nodes, and resuming an order from a position in it.

use std::{cmp::Ordering, str::FromStr};

use itertools::Itertools;

use crate::{
    context::NodeEntry,
    model::{ResourceName, saturate},
    printable::quoted,
};

/// Ties go by name, and descending is the exact reverse of ascending.
#[derive(Clone, Debug, Default)]
pub struct Order {
    key: Key,
    descending: bool,
}

#[derive(Clone, Debug, Default)]
enum Key {
    #[default]
    Name,
    CreateTime,
    Allocatable(ResourceName),
    Requested(ResourceName),
    Free(ResourceName),
    RequestFraction(ResourceName),
}

/// Where a node stands in an order. It stays meaningful after the node is gone, and on any replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position<'a> {
    pub rank: i64,
    pub name: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error(
        "{} is not name, create_time, allocatable.R, requested.R, free.R or request_fraction.R \
         (for a resource R such as cpu, memory or nvidia.com/gpu)",
        quoted(.0)
    )]
    UnknownKey(String),
    #[error("{} is not one key with an optional ` desc`", quoted(.0))]
    Malformed(String),
}

impl FromStr for Order {
    type Err = OrderError;

    fn from_str(text: &str) -> Result<Self, OrderError> {
        let (key, descending) = match text.split_whitespace().take(3).collect_vec()[..] {
            [] => return Ok(Self::default()),
            [key] | [key, "asc"] => (key, false),
            [key, "desc"] => (key, true),
            _ => return Err(OrderError::Malformed(text.into())),
        };
        let key = Key::parse(key).ok_or_else(|| OrderError::UnknownKey(key.into()))?;
        Ok(Self { key, descending })
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let Some((figure, name)) = text.split_once('.') else {
            return [("name", Self::Name), ("create_time", Self::CreateTime)]
                .into_iter()
                .find(|k| k.0 == text)
                .map(|k| k.1);
        };
        // A misspelt resource would be 0 everywhere, and pass for a real order.
        let resource = Some(ResourceName::from(name)).filter(ResourceName::is_well_formed)?;
        match figure {
            "allocatable" => Some(Self::Allocatable(resource)),
            "requested" => Some(Self::Requested(resource)),
            "free" => Some(Self::Free(resource)),
            "request_fraction" => Some(Self::RequestFraction(resource)),
            _ => None,
        }
    }

    fn rank(&self, entry: &NodeEntry) -> i64 {
        match self {
            Self::Name => 0,
            Self::CreateTime => entry
                .node()
                .created
                .map_or(i64::MIN, |time| time.as_second()),
            Self::Allocatable(name) => saturate(entry.allocatable().get(name)),
            Self::Requested(name) => saturate(entry.requested().get(name)),
            Self::Free(name) => saturate(entry.free.get(name)),
            // Floats that are not negative are in the same order as their bits.
            Self::RequestFraction(name) => {
                let fraction = entry.requested().fraction_of(entry.allocatable(), name);
                fraction.map_or(-1, |fraction| fraction.to_bits() as i64)
            }
        }
    }
}

impl Order {
    pub fn position<'a>(&self, entry: &'a NodeEntry) -> Position<'a> {
        Position {
            rank: self.key.rank(entry),
            name: &entry.node().name,
        }
    }

    /// The first `limit` nodes that come after `after`, in order. `by_name` must be sorted by name.
    pub fn first<'a>(
        &self,
        by_name: &[&'a NodeEntry],
        after: Option<Position<'_>>,
        limit: usize,
    ) -> Vec<&'a NodeEntry> {
        let direct = |ordering: Ordering| {
            if self.descending {
                ordering.reverse()
            } else {
                ordering
            }
        };
        // An index stands in for the name, so that sorting compares no text.
        let ranked = by_name
            .iter()
            .enumerate()
            .map(|(index, entry)| (self.key.rank(entry), index));
        let mut ranked = ranked.collect_vec();
        if let Some(after) = after {
            let index = by_name.partition_point(|entry| match &*entry.node().name {
                name if self.descending => name < after.name,
                name => name <= after.name,
            });
            ranked.retain(|place| (*place >= (after.rank, index)) != self.descending);
        }
        if limit < ranked.len() {
            ranked.select_nth_unstable_by(limit, |a, b| direct(a.cmp(b)));
            ranked.truncate(limit);
        }
        ranked.sort_unstable_by(|a, b| direct(a.cmp(b)));
        ranked
            .into_iter()
            .map(|(_, index)| by_name[index])
            .collect()
    }
}
