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
) -> Vec<(&'a Text, Group, Vec<&'a NodeEntry>)> {
    let mut by_id = HashMap::<_, (Group, Vec<_>)>::default();
    for entry in entries {
        let (group, members) = by_id.entry(&entry.standing().group).or_default();
        group.add(Sign::Plus, entry);
        members.push(entry);
    }
    by_id
        .into_iter()
        .map(|(id, (group, members))| (id, group, members))
        .sorted_by_key(|(id, ..)| *id)
        .collect()
}
