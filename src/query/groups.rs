//! Groups made of some of the nodes.

use foldhash::HashMap;
use itertools::Itertools;

use crate::{
    context::{Group, NodeEntry},
    model::{Sign, Text},
};

/// Each group that `entries` have members in, by id, with those members alone.
pub fn groups_of<'a>(
    entries: impl Iterator<Item = &'a NodeEntry>,
) -> impl Iterator<Item = (&'a Text, Group, Vec<&'a NodeEntry>)> {
    let mut by_id = HashMap::<_, Vec<_>>::default();
    entries.for_each(|entry| {
        by_id
            .entry(&entry.classification().group)
            .or_default()
            .push(entry)
    });
    by_id
        .into_iter()
        .sorted_unstable_by_key(|(id, _)| *id)
        .map(|(id, members)| {
            let mut group = Group::default();
            members
                .iter()
                .for_each(|entry| group.add(Sign::Plus, entry));
            (id, group, members)
        })
}
