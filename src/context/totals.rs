//! Running sums over nodes.

use super::{NodeEntry, devices::DeviceCounts};
use crate::model::{Resources, Sign};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub total: i32,
    pub ready: i32,
    pub schedulable: i32,
    pub available: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub requested: Resources,
    pub limits: Resources,
    pub releasing: Resources,
    pub incoming: Resources,
    pub free: Resources,
}

/// Each node is in one of the two summaries, so that it is added only once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub counts: Counts,
    pub available: Summary,
    unavailable: Summary,
}

impl Totals {
    pub fn add(&mut self, sign: Sign, entry: &NodeEntry) {
        let node = entry.node();
        let usage = &entry.usage;
        self.counts.total += sign.of(1);
        self.counts.ready += sign.of(i32::from(entry.classification().ready));
        self.counts.schedulable += sign.of(i32::from(!node.cordoned));
        self.counts.available += sign.of(i32::from(entry.available));

        let summary = if entry.available {
            &mut self.available
        } else {
            &mut self.unavailable
        };
        summary.capacity.add(sign, entry.capacity());
        summary.allocatable.add(sign, entry.allocatable());
        summary.requested.add(sign, entry.requested());
        summary.limits.add(sign, &usage.limits);
        summary.releasing.add(sign, &usage.releasing);
        if let Some(incoming) = &entry.incoming {
            summary.incoming.add(sign, &incoming.total);
        }
        summary
            .free
            .add_mapped(&entry.free, |amount| sign.of(amount.max(0)));
    }

    /// For devices that several nodes reach, which are in no node's figures.
    pub(super) fn add_shared_devices(&mut self, sign: Sign, counts: &DeviceCounts) {
        let summary = &mut self.available;
        summary.capacity.add(sign, &counts.capacity);
        summary.allocatable.add(sign, &counts.allocatable);
        summary.requested.add(sign, &counts.taken);
        summary.free.add(sign, &counts.allocatable);
        summary
            .free
            .add_mapped(&counts.taken, |amount| sign.of(-amount));
    }

    pub fn all(&self) -> Summary {
        let sum = |part: fn(&Summary) -> &Resources| {
            let mut sum = part(&self.available).clone();
            sum.add(Sign::Plus, part(&self.unavailable));
            sum
        };
        Summary {
            capacity: sum(|summary| &summary.capacity),
            allocatable: sum(|summary| &summary.allocatable),
            requested: sum(|summary| &summary.requested),
            limits: sum(|summary| &summary.limits),
            releasing: sum(|summary| &summary.releasing),
            incoming: sum(|summary| &summary.incoming),
            free: sum(|summary| &summary.free),
        }
    }
}

impl<'a> FromIterator<&'a NodeEntry> for Totals {
    fn from_iter<I: IntoIterator<Item = &'a NodeEntry>>(entries: I) -> Self {
        let mut totals = Self::default();
        entries
            .into_iter()
            .for_each(|entry| totals.add(Sign::Plus, entry));
        totals
    }
}
