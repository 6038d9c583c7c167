//! NodeVolumeLimits: how many volumes of one CSI driver a node can attach.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    Arriving, Candidate, NodeId, Obstacle, Pod, Reject, Rule, Rules, Setting, UNLIMITED, refuse,
};
use crate::{
    context::{Cause, Objects},
    model::{
        ObjectKey, Text,
        storage::{CsiNode, StorageClass, Volume, VolumeAttachment, VolumeClaim},
    },
};

struct DriverLimit<'a> {
    setting: Setting<'a>,
    driver: &'a Text,
    /// The driver's volumes that all copies share.
    shared: HashSet<VolumeId<'a>>,
    new_for_each_copy: i64,
    is_required_on_node: bool,
    /// The names of the attached volumes, by node. One can outlive its pod.
    attached: HashMap<&'a Text, Vec<&'a str>>,
    assumed: HashMap<NodeId, Assumed>,
}

#[derive(Default)]
struct Assumed {
    claims: HashMap<ObjectKey, i64>,
    new_volumes: i64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum VolumeId<'a> {
    Handle(&'a str),
    /// It has yet to be made.
    ForClaim(ObjectKey),
}

pub fn prepare<'a>(setting: Setting<'a>, rules: &mut Rules<'a>) {
    let claims = &setting.candidate.claims;
    if !claims.can_count {
        return;
    }
    let objects = &*setting.cluster.snapshot.objects;
    let shared = setting
        .candidate
        .pod
        .claim_keys()
        .filter_map(|key| volume_of_claim(objects, &key))
        .collect_vec();
    for driver in shared
        .iter()
        .map(|(driver, _)| *driver)
        .chain(claims.drivers_per_copy())
        .unique()
    {
        let mut attached = HashMap::<_, Vec<_>>::default();
        if !setting.scenario.is_empty() {
            for (_, attachment) in objects.all::<VolumeAttachment>() {
                attached
                    .entry(&attachment.node)
                    .or_default()
                    .push(&*attachment.volume);
            }
        }
        rules.push(Box::new(DriverLimit {
            setting,
            driver,
            shared: shared
                .iter()
                .filter(|(its, _)| *its == driver)
                .map(|(_, id)| id.clone())
                .collect(),
            new_for_each_copy: new_volumes(setting.candidate, driver),
            is_required_on_node: claims.required_drivers.contains(driver),
            attached,
            assumed: HashMap::default(),
        }));
    }
}

impl<'a> Rule<'a> for DriverLimit<'a> {
    fn room(&self, node: NodeId, at_most: i64, reject: &mut Reject<'_>) -> i64 {
        let csi_node = self
            .objects()
            .get::<CsiNode>(&ObjectKey::cluster_wide(self.name(node)));
        let room = match csi_node.and_then(|csi_node| csi_node.driver(self.driver)) {
            None if self.is_required_on_node => 0,
            driver => driver
                .and_then(|driver| driver.max_volumes)
                .map_or(UNLIMITED, |limit| self.room_under(limit, node, at_most)),
        };
        if room == 0 {
            refuse(Obstacle::VolumeLimit(self.driver.clone()), reject)
        } else {
            room
        }
    }

    fn add_pod(&mut self, node: NodeId, pod: &Pod, count: i64) {
        for claim in pod.claim_keys() {
            *self
                .assumed
                .entry(node)
                .or_default()
                .claims
                .entry(claim)
                .or_default() += count;
        }
    }

    fn add_arrival(&mut self, Arriving { node, arrival, .. }: &'a Arriving<'a>) {
        if arrival.is_assumed() {
            self.add_pod(*node, &arrival.pod, arrival.count);
        }
        if let Cause::Held(_, set) = &arrival.cause {
            let each = set
                .new_volumes
                .iter()
                .filter(|its| *its == self.driver)
                .count();
            self.assumed.entry(*node).or_default().new_volumes += arrival.count * each as i64;
        }
    }

    fn add_copies(&mut self, node: NodeId, _: &Pod, count: i64) {
        self.add_others(node, self.setting.candidate, count);
    }

    fn add_others(&mut self, node: NodeId, other: &'a Candidate<'a>, count: i64) {
        self.add_pod(node, &other.pod, count);
        self.assumed.entry(node).or_default().new_volumes +=
            count.saturating_mul(new_volumes(other, self.driver));
    }
}

/// How many volumes of a driver each copy gets for itself.
fn new_volumes(candidate: &Candidate<'_>, driver: &Text) -> i64 {
    let drivers = candidate.claims.drivers_per_copy();
    drivers.filter(|its| *its == driver).count() as i64
}

impl<'a> DriverLimit<'a> {
    fn room_under(&self, limit: i64, node: NodeId, at_most: i64) -> i64 {
        let assumed = self.assumed.get(&node);
        let slots = limit - assumed.map_or(0, |assumed| assumed.new_volumes);
        let held = self.setting.cluster.entry(node).usage.claims.keys();
        let held = held
            .filter(|(_, tenure)| self.setting.scenario.keeps_on_node(*tenure))
            .map(|(claim, _)| claim);
        let claims = held.chain(
            assumed
                .iter()
                .flat_map(|assumed| &assumed.claims)
                .filter(|(_, count)| **count > 0)
                .map(|(claim, _)| claim),
        );
        let attached = self
            .attached
            .get(self.name(node))
            .map_or(&[][..], Vec::as_slice);

        // Most nodes have room even if every claim is another volume of this driver, and then none is looked up.
        let most_in_use = claims.clone().count() + attached.len();
        if self.copies(slots - most_in_use as i64, self.shared.len()) >= at_most {
            return at_most;
        }
        let of_claims = claims.filter_map(|claim| volume_of_claim(self.objects(), claim));
        let of_attachments = attached
            .iter()
            .filter_map(|name| volume_named(self.objects(), name));
        let in_use: HashSet<_> = of_claims
            .chain(of_attachments)
            .filter(|(driver, _)| *driver == self.driver)
            .map(|(_, id)| id)
            .collect();
        self.copies(
            slots - in_use.len() as i64,
            self.shared.difference(&in_use).count(),
        )
    }

    /// How many copies fit in `free_slots`, if the first also brings `shared` volumes.
    fn copies(&self, free_slots: i64, shared: usize) -> i64 {
        match (free_slots - shared as i64, self.new_for_each_copy) {
            (left, 0) if left >= 0 || shared == 0 => UNLIMITED,
            (left, each) => left.max(0) / each.max(1),
        }
    }

    fn objects(&self) -> &'a Objects {
        &self.setting.cluster.snapshot.objects
    }

    fn name(&self, node: NodeId) -> &'a Text {
        &self.setting.cluster.entry(node).node().name
    }
}

/// With its driver.
fn volume_of_claim<'a>(objects: &'a Objects, key: &ObjectKey) -> Option<(&'a Text, VolumeId<'a>)> {
    let claim = objects.get::<VolumeClaim>(key)?;
    if !claim.volume.is_empty() {
        return volume_named(objects, &claim.volume);
    }
    let class =
        objects.get::<StorageClass>(&ObjectKey::cluster_wide(claim.storage_class.as_ref()?))?;
    Some((&class.provisioner, VolumeId::ForClaim(key.clone())))
}

fn volume_named<'a>(objects: &'a Objects, name: &str) -> Option<(&'a Text, VolumeId<'a>)> {
    let volume = objects.get::<Volume>(&ObjectKey::cluster_wide(name))?;
    Some((volume.driver.as_ref()?, VolumeId::Handle(&volume.handle)))
}
