//! Looking up a pod's volume claims, once for all the rules about volumes.

use crate::{
    fit::facts::{Facts, Lookup},
    kinds::Kind,
    model::{
        ClaimTemplate, ObjectKey, Submission, Text,
        storage::{ClaimState, CsiDriver, StorageClass, Volume, VolumeClaim},
    },
    printable::quoted,
};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// Those that can be checked.
#[derive(Default)]
pub struct Claims<'a> {
    /// The claims that all copies share, by name.
    pub shared: Vec<(Text, &'a VolumeClaim)>,
    /// The volumes of those that are bound, by the claim's name.
    pub bound: Vec<(Text, &'a Volume)>,
    pub waiting: Vec<WaitingClaim<'a>>,
    /// The drivers that a node must have.
    pub required_drivers: Vec<Text>,
    /// Whether nodes' limits and attachments are known.
    pub can_count: bool,
}

/// A claim whose volume is made where its first pod goes.
pub struct WaitingClaim<'a> {
    pub name: Text,
    pub class: &'a StorageClass,
    pub selected_node: Option<&'a Text>,
    /// Otherwise each copy gets its own.
    pub is_shared: bool,
}

/// An error names a claim that no node could use, and says why.
pub fn resolve<'a>(
    pod: &Submission,
    namespace: &Text,
    facts: &mut Facts<'a, '_>,
) -> Result<Claims<'a>, String> {
    let mut claims = Claims::default();
    if (pod.claims.is_empty() && pod.claims_per_copy.is_empty())
        || !facts.may_use_own("volume claims")
    {
        return Ok(claims);
    }
    for name in &pod.claims {
        claims
            .add_shared(name, namespace, facts)
            .map_err(|problem| format!("{name}: {problem}"))?;
    }
    for template in &pod.claims_per_copy {
        claims
            .add_per_copy(template, namespace, facts)
            .map_err(|problem| format!("{}: {problem}", template.path))?;
    }
    let waiting = claims.waiting.iter().map(|claim| &claim.class.provisioner);
    let drivers: Vec<_> = claims
        .bound
        .iter()
        .filter_map(|(_, volume)| volume.driver.as_ref())
        .chain(waiting)
        .collect();
    if !drivers.is_empty() {
        let kinds = [
            Kind::CSINode,
            Kind::CSIDriver,
            Kind::VolumeAttachment,
            Kind::PersistentVolumeClaim,
            Kind::PersistentVolume,
            Kind::StorageClass,
        ];
        claims.can_count = kinds
            .map(|kind| facts.knows(kind))
            .iter()
            .all(|is_known| *is_known);
        let is_required =
            |name: &&Text| driver(name, facts).is_some_and(|driver| driver.must_be_on_node);
        claims.required_drivers = drivers.into_iter().filter(is_required).cloned().collect();
    }
    Ok(claims)
}

fn driver<'a>(name: &Text, facts: &Facts<'a, '_>) -> Option<&'a CsiDriver> {
    facts.snapshot.objects.get(&ObjectKey::cluster_wide(name))
}

impl<'a> Claims<'a> {
    /// The driver of each volume that is made for every copy.
    pub fn drivers_per_copy(&self) -> impl Iterator<Item = &'a Text> {
        let own = self.waiting.iter().filter(|claim| !claim.is_shared);
        own.map(|claim| &claim.class.provisioner)
    }

    fn add_shared(
        &mut self,
        name: &Text,
        namespace: &Text,
        facts: &mut Facts<'a, '_>,
    ) -> Result<(), &'static str> {
        let claim = match facts.find::<VolumeClaim>(&ObjectKey::namespaced(namespace, name)) {
            Lookup::Found(claim) => claim,
            Lookup::Missing => return Err("it does not exist"),
            Lookup::Unknown => return Ok(()),
        };
        self.shared.push((name.clone(), claim));
        match &claim.state {
            ClaimState::Lost => Err("its volume is lost"),
            ClaimState::BeingDeleted => Err("it is being deleted"),
            ClaimState::BeingBound => Err("it is not bound yet"),
            ClaimState::Bound => self.add_bound(name, &claim.volume, facts),
            ClaimState::Unbound { selected_node } => {
                let class_name = claim.storage_class.as_ref().ok_or("it is not bound yet")?;
                match facts.find::<StorageClass>(&ObjectKey::cluster_wide(class_name)) {
                    Lookup::Found(class) if class.waits_for_consumer => {
                        let claim = WaitingClaim {
                            name: name.clone(),
                            class,
                            selected_node: selected_node.as_ref(),
                            is_shared: true,
                        };
                        self.add_waiting(claim, class_name, facts);
                        Ok(())
                    }
                    Lookup::Found(_) => Err("it is not bound yet"),
                    Lookup::Missing => Err("its StorageClass does not exist"),
                    Lookup::Unknown => Ok(()),
                }
            }
        }
    }

    fn add_bound(
        &mut self,
        name: &Text,
        volume: &str,
        facts: &mut Facts<'a, '_>,
    ) -> Result<(), &'static str> {
        match facts.find::<Volume>(&ObjectKey::cluster_wide(volume)) {
            Lookup::Found(volume) => {
                if volume.is_in_tree {
                    facts.note(format!("claim {}: an in-tree disk's limits", quoted(name)));
                }
                self.bound.push((name.clone(), volume));
            }
            Lookup::Missing => return Err("its volume does not exist"),
            Lookup::Unknown => {}
        }
        Ok(())
    }

    fn add_per_copy(
        &mut self,
        template: &ClaimTemplate,
        namespace: &Text,
        facts: &mut Facts<'a, '_>,
    ) -> Result<(), &'static str> {
        let path = &template.path;
        let objects = &facts.snapshot.objects;
        let has_claims = |prefix: &String| {
            objects
                .with_prefix::<VolumeClaim>(ObjectKey::namespaced(namespace, prefix))
                .next()
                .is_some()
        };
        if template.picks_volume {
            facts.note(format!("{path}: it asks for volumes that exist"));
            return Ok(());
        }
        if template.name_prefix.as_ref().is_some_and(has_claims) {
            facts.note(format!(
                "{path}: some of its claims exist already, and tie their pods to their volumes"
            ));
            return Ok(());
        }
        if !facts.knows_named(Kind::StorageClass) {
            return Ok(());
        }
        let defaults = objects
            .all::<StorageClass>()
            .filter(|(_, class)| class.is_default);
        let newest_default = || {
            Some(Text::new(
                &defaults
                    .min_by_key(|(_, class)| std::cmp::Reverse(class.created))?
                    .0
                    .name,
            ))
        };
        let Some(class_name) = template
            .storage_class
            .clone()
            .or_else(newest_default)
            .filter(|name| !name.is_empty())
        else {
            facts.note(format!(
                "{path}: it has no StorageClass, so each claim needs a volume that exists"
            ));
            return Ok(());
        };
        match facts.find::<StorageClass>(&ObjectKey::cluster_wide(&class_name)) {
            Lookup::Found(class) if class.waits_for_consumer => {
                self.add_waiting(WaitingClaim { name: Text::new(path), class, selected_node: None, is_shared: false }, &class_name, facts);
            }
            Lookup::Found(_) => facts.note(format!("{path}: each volume is made before its pod is placed, in a zone that cannot be known")),
            Lookup::Missing => return Err("its StorageClass does not exist"),
            Lookup::Unknown => {}
        }
        Ok(())
    }

    fn add_waiting(
        &mut self,
        claim: WaitingClaim<'a>,
        class_name: &Text,
        facts: &mut Facts<'a, '_>,
    ) {
        let name = quoted(&claim.name);
        let is_spare =
            |volume: &Volume| !volume.is_bound && volume.storage_class.as_ref() == Some(class_name);
        let may_take_a_spare = || {
            facts
                .snapshot
                .objects
                .all()
                .any(|(_, volume)| is_spare(volume))
        };
        if claim.selected_node.is_none()
            && (&*claim.class.provisioner == NO_PROVISIONER || may_take_a_spare())
        {
            return facts.note(format!(
                "claim {name}: which of the existing volumes it would get"
            ));
        }
        if claim.class.provisioner.starts_with("kubernetes.io/") {
            facts.note(format!("claim {name}: an in-tree disk's limits"));
        }
        if driver(&claim.class.provisioner, facts).is_some_and(|driver| driver.tracks_capacity) {
            facts.note(format!("claim {name}: whether its driver has the capacity"));
        }
        self.waiting.push(claim);
    }
}
