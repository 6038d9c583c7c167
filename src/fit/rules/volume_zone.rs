//! VolumeZone: the zone and region labels of a bound volume.

use super::{NodeId, Obstacle, Reject, Rule, Rules, Setting, UNLIMITED, refuse};
use crate::model::{
    Text,
    storage::{Volume, ZONE_LABELS},
};

struct VolumeZone<'a> {
    setting: Setting<'a>,
    claim: &'a Text,
    volume: &'a Volume,
    /// Each key, and the one that a node may have in its place.
    keys: [(Text, Text); ZONE_LABELS.len()],
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    for (claim, volume) in &setting.candidate.claims.bound {
        if volume.zone_labels.iter().next().is_some() {
            let keys = ZONE_LABELS.map(|(key, successor)| (key.into(), successor.into()));
            rules.push(Box::new(VolumeZone {
                setting,
                claim,
                volume,
                keys,
            }));
        }
    }
}

impl<'a> Rule<'a> for VolumeZone<'a> {
    fn room(&self, node: NodeId, _: i64, reject: &mut Reject<'_>) -> i64 {
        let label = |key| self.setting.cluster.label(node, key);
        let agrees = |(key, successor)| {
            let Some(listed) = self.volume.zone_labels.get(key) else {
                return true;
            };
            label(key)
                .or(label(successor))
                .is_some_and(|value| listed.split("__").any(|each| each.trim() == &**value))
        };
        let mut keys = self.keys.iter().map(|(key, successor)| (key, successor));
        let has_no_zone = self.keys.iter().all(|(key, _)| label(key).is_none());
        if has_no_zone || keys.all(agrees) {
            UNLIMITED
        } else {
            refuse(Obstacle::VolumeZone(self.claim.clone()), reject)
        }
    }
}
