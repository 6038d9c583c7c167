//! Comparing two versions of a persistent map, in time proportional to their difference.

use imbl::{OrdMap, ordmap::DiffItem};

/// Each key whose value differs, in order, with its old and its new value.
pub fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, new) => (key, None, Some(new)),
        DiffItem::Update {
            old: (key, old),
            new: (_, new),
        } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}
