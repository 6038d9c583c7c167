//! The Priority plugin.

use crate::{
    fit::facts::{Facts, Lookup},
    kinds::Kind,
    model::{ObjectKey, Submission, Text, policy::PriorityClass},
    printable::quoted,
};

/// Where the classes are unknown, the pod keeps whatever it says itself.
pub fn apply(pod: &mut Submission, facts: &mut Facts<'_, '_>) -> Result<(), String> {
    let class = match &pod.priority_class {
        Some(name) => match facts.find::<PriorityClass>(&ObjectKey::cluster_wide(name)) {
            Lookup::Found(class) => Some(class),
            Lookup::Missing => {
                return Err(format!("PriorityClass {} does not exist", quoted(name)));
            }
            Lookup::Unknown => return Ok(()),
        },
        None if facts.knows(Kind::PriorityClass) => {
            let defaults = facts
                .snapshot
                .objects
                .all::<PriorityClass>()
                .filter(|(_, class)| class.is_default);
            let lowest = defaults.min_by_key(|(_, class)| class.value);
            pod.priority_class = lowest.map(|(key, _)| Text::new(&key.name));
            lowest.map(|(_, class)| class)
        }
        None => return Ok(()),
    };
    let priority = class.map_or(0, |class| class.value);
    let may_preempt = class.is_none_or(|class| class.may_preempt);
    if pod
        .priority
        .replace(priority)
        .is_some_and(|stated| stated != priority)
    {
        return Err(format!(
            "its priority must be left out, or be {priority}; use priorityClassName"
        ));
    }
    if pod
        .may_preempt
        .replace(may_preempt)
        .is_some_and(|stated| stated != may_preempt)
    {
        return Err(
            "its preemptionPolicy must be left out, or be that of its PriorityClass".into(),
        );
    }
    Ok(())
}
