//! Claims that several sets of one workload share, and that have yet to be given a volume or devices.
//!
//! The first pod of any of those sets decides where the claim is met. The rules follow that within one set only.

use foldhash::HashSet;

use super::{Candidate, Role};
use crate::{fit::facts::Facts, printable::quoted};

pub fn name_shared_claims(candidates: &mut [Candidate<'_>], facts: &mut Facts<'_, '_>) {
    let mut volumes = HashSet::default();
    let mut devices = HashSet::default();
    for candidate in candidates {
        let namespace = &candidate.pod.key.namespace;
        let mut note = |name: &str| {
            facts.note(format!(
                "claim {}: several sets share it, and must all reach what it is given",
                quoted(name)
            ));
        };
        for claim in &candidate.claims.waiting {
            let is_open = claim.is_shared && claim.selected_node.is_none();
            if is_open && !volumes.insert((namespace.clone(), claim.name.clone())) {
                note(&claim.name);
            }
        }
        // The first set that names a claim counts its devices.
        candidate.devices.claims.retain(|claim| {
            let is_repeat = claim.role == Role::Shared
                && !devices.insert((namespace.clone(), claim.name.clone()));
            if is_repeat {
                note(&claim.name);
            }
            !is_repeat
        });
    }
}
