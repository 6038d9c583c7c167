//! The ResourceQuota plugin.

use crate::{
    fit::facts::Facts,
    model::{
        KubeVersion, Requirements, ResourceName, Resources, Submission, accounting,
        policy::{QuotaScope, ResourceQuota},
        saturate,
    },
    printable::quoted,
};

/// How many copies the namespace's quotas let in.
pub struct Allowance {
    pub now: i64,
    /// With nothing else counted against them.
    pub if_empty: i64,
    /// The quota and the line that set `now`.
    pub tightest: Option<String>,
}

pub fn allowance(pod: &Submission, facts: &mut Facts<'_, '_>) -> Result<Allowance, String> {
    let mut allowance = Allowance {
        now: i64::MAX,
        if_empty: i64::MAX,
        tightest: None,
    };
    for (key, quota) in facts.in_namespace::<ResourceQuota>() {
        if !quota.scopes.iter().all(|scope| is_in_scope(pod, scope)) {
            continue;
        }
        let name = quoted(&key.name);
        if !quota.is_counted {
            facts.note(format!(
                "ResourceQuota {name}: its controller has not counted it yet"
            ));
        }
        let requests = super::requests(pod);
        let limits = accounting::limits(
            &pod.demand(|each| &each.limits),
            &pod.overhead,
            KubeVersion::default(),
        );
        for line in &quota.lines {
            if !states_amount(pod, &line.name) {
                return Err(format!(
                    "ResourceQuota {name} wants every container to set {}",
                    line.name
                ));
            }
            if !pod.claims_per_copy.is_empty() && is_about_claims(&line.name) {
                facts.note(format!("ResourceQuota {name}: new volume claims"));
            }
            if !pod.device_claims.is_empty() && line.name.contains(".resource.k8s.io") {
                facts.note(format!("ResourceQuota {name}: new device claims"));
            }
            let cost @ 1.. = cost_in_millis(&line.name, &requests, &limits) else {
                continue;
            };
            let copies = |millis: i128| saturate(millis.max(0) / cost);
            allowance.if_empty = allowance.if_empty.min(copies(line.hard.millis));
            let now = copies(line.hard.millis - line.used.millis);
            if now < allowance.now {
                allowance.now = now;
                allowance.tightest = Some(format!("{}: {}", key.name, line.name));
            }
        }
    }
    Ok(allowance)
}

fn is_in_scope(pod: &Submission, scope: &QuotaScope) -> bool {
    match scope {
        QuotaScope::Terminating(wanted) => pod.has_deadline == *wanted,
        QuotaScope::BestEffort(wanted) => is_best_effort(pod) == *wanted,
        QuotaScope::PriorityClass(test) => test.passes(pod.priority_class.as_ref()),
        QuotaScope::CrossNamespacePodAffinity => pod.placement.looks_across_namespaces,
        QuotaScope::Other => false,
    }
}

fn is_best_effort(pod: &Submission) -> bool {
    let all = pod
        .containers
        .iter()
        .map(|container| &container.resources)
        .chain([&pod.pod_level]);
    let mut amounts = all.flat_map(|each| each.requests.iter().chain(each.limits.iter()));
    amounts.all(|(name, amount)| {
        amount.millis == 0 || !matches!(name, ResourceName::Cpu | ResourceName::Memory)
    })
}

/// A line for CPU or memory needs that amount in every container, unless the pod has amounts of its own.
fn states_amount(pod: &Submission, line: &str) -> bool {
    let is_stated = |Requirements { requests, limits }: &Requirements| match line.split_once('.') {
        None if matches!(line, "cpu" | "memory") => requests.get(&line.into()).is_some(),
        Some(("requests", name @ ("cpu" | "memory"))) => requests.get(&name.into()).is_some(),
        Some(("limits", name @ ("cpu" | "memory"))) => limits.get(&name.into()).is_some(),
        _ => true,
    };
    let has_own_amounts = !pod.pod_level.requests.is_empty() || !pod.pod_level.limits.is_empty();
    has_own_amounts
        || pod
            .containers
            .iter()
            .all(|container| is_stated(&container.resources))
}

fn is_about_claims(line: &str) -> bool {
    line.ends_with("requests.storage") || line.ends_with("persistentvolumeclaims")
}

/// What one copy adds to a line.
fn cost_in_millis(line: &str, requests: &Resources, limits: &Resources) -> i128 {
    let (amounts, name) = match line.split_once('.') {
        Some(("requests", name)) => (requests, name),
        Some(("limits", name @ ("cpu" | "memory" | "ephemeral-storage"))) => (limits, name),
        _ if line == "count/pods" => (requests, "pods"),
        // A device has a line only with the prefix.
        _ if line.contains('/') => return 0,
        _ => (requests, line),
    };
    amounts.get(&name.into()) * if name == "cpu" { 1 } else { 1000 }
}
