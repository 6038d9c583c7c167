//! NamespaceLifecycle and PodSecurity, which both go by the pod's Namespace.

use crate::{
    fit::facts::{Facts, Lookup},
    kinds::Kind,
    model::{ObjectKey, Submission, Text, policy::Namespace},
    printable::quoted,
};

const ENFORCED_LEVEL: &str = "pod-security.kubernetes.io/enforce";

pub fn check(pod: &Submission, name: &Text, facts: &mut Facts<'_, '_>) -> Result<(), String> {
    if !facts.permits(name) || !facts.knows(Kind::Namespace) || !facts.is_current(Kind::Namespace) {
        return Ok(());
    }
    match facts.find::<Namespace>(&ObjectKey::cluster_wide(name)) {
        // `default` cannot be deleted, so a dump that lacks it has only some of the namespaces.
        Lookup::Missing if facts.is_dump() && !has_default(facts) => Ok(()),
        Lookup::Missing => Err(format!("namespace {} does not exist", quoted(name))),
        Lookup::Found(namespace) if namespace.terminating => {
            Err(format!("namespace {} is being deleted", quoted(name)))
        }
        Lookup::Found(namespace) => {
            name_security_departure(pod, namespace, facts);
            Ok(())
        }
        Lookup::Unknown => Ok(()),
    }
}

fn name_security_departure(pod: &Submission, namespace: &Namespace, facts: &mut Facts<'_, '_>) {
    let level = namespace
        .labels
        .first_of(&[ENFORCED_LEVEL])
        .map(|level| &**level);
    let (level, departure) = match level {
        None | Some("privileged") => return,
        Some("baseline") => ("baseline", &pod.security.baseline),
        // The API server too takes a level that it does not know for the strictest.
        Some(_) => ("restricted", &pod.security.restricted),
    };
    if let Some(path) = departure {
        facts.note(format!("{path}: the namespace enforces the {level} Pod Security Standard, which may refuse this"));
    }
}

fn has_default(facts: &Facts<'_, '_>) -> bool {
    let key = ObjectKey::cluster_wide("default");
    facts.snapshot.objects.get::<Namespace>(&key).is_some()
}
