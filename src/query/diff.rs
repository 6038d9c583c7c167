//! How the groups' members differ between two revisions.

use crate::{
    context::{Member, Membership, Memberships},
    map_diff::differences,
    model::Text,
};

pub struct GroupChange<'a> {
    pub id: &'a Text,
    pub existed: bool,
    /// `None` once the group has no members.
    pub membership: Option<&'a Membership>,
    /// Each node that joined or changed, or with `None`, left.
    pub members: Vec<(Text, Option<Member>)>,
}

/// The groups whose members differ, among those that are `wanted`.
pub fn group_changes<'a>(
    old: &'a Memberships,
    new: &'a Memberships,
    wanted: impl Fn(&Text) -> bool,
) -> impl Iterator<Item = GroupChange<'a>> {
    differences(old, new)
        .filter(move |(id, ..)| wanted(id))
        .filter_map(|(id, old, new)| {
            let [before, after] = [old, new].map(|membership| {
                membership
                    .map(|membership| membership.members.clone())
                    .unwrap_or_default()
            });
            let members: Vec<_> = differences(&before, &after)
                .map(|(name, _, new)| (name.clone(), new.cloned()))
                .collect();
            let membership = new.map(|membership| &**membership);
            (!members.is_empty()).then_some(GroupChange {
                id,
                existed: old.is_some(),
                membership,
                members,
            })
        })
}
