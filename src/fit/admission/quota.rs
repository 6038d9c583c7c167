//! The ResourceQuota plugin.

use std::fmt;

use crate::{
    fit::facts::Facts,
    model::{
        KubeVersion, ObjectKey, Requirements, ResourceName, Resources, Submission, accounting,
        hold::QuotaCost,
        policy::{QuotaScope, ResourceQuota},
        saturate,
    },
    printable::quoted,
};

/// How many copies the namespace's quotas let in.
#[derive(Default)]
pub struct Allowance {
    /// Those that a copy adds to.
    pub lines: Vec<QuotaLine>,
}

/// Its amounts are in thousandths.
pub struct QuotaLine {
    /// The quota, and the line's name in it.
    pub id: (ObjectKey, String),
    hard: i128,
    used: i128,
    cost_of_copy: i128,
}

impl Allowance {
    /// `is_unused` is with nothing else counted against the quotas.
    pub fn copies(&self, is_unused: bool) -> i64 {
        let copies = self.lines.iter().map(|line| line.copies(is_unused, 0));
        copies.min().unwrap_or(i64::MAX)
    }

    pub fn costs(&self) -> Vec<QuotaCost> {
        let cost = |line: &QuotaLine| QuotaCost {
            quota: line.id.0.name.to_string(),
            line: line.id.1.clone(),
            millis: line.cost_of_copy,
        };
        self.lines.iter().map(cost).collect()
    }

    /// Counts as used what so many other pods of the namespace will cost.
    pub fn charge(&mut self, costs: &[QuotaCost], pods: i64) {
        for QuotaLine {
            id: (quota, line),
            used,
            ..
        } in &mut self.lines
        {
            let cost = costs
                .iter()
                .find(|cost| quota.name == cost.quota && *line == cost.line);
            *used =
                used.saturating_add(cost.map_or(0, |cost| cost.millis.saturating_mul(pods.into())));
        }
    }

    pub fn tightest(&self) -> Option<&QuotaLine> {
        self.lines.iter().min_by_key(|line| line.copies(false, 0))
    }

    /// What so many copies add to a line, which may be of another pod's allowance.
    pub fn cost(&self, line: &QuotaLine, copies: i64) -> i128 {
        let own = self.lines.iter().find(|own| own.id == line.id);
        own.map_or(0, |own| own.cost_of_copy.saturating_mul(copies.into()))
    }
}

impl QuotaLine {
    pub fn available(&self, is_unused: bool) -> i128 {
        if is_unused {
            self.hard
        } else {
            self.hard - self.used
        }
    }

    /// How many copies it lets in once `spent` more has been used.
    pub fn copies(&self, is_unused: bool, spent: i128) -> i64 {
        saturate(self.available(is_unused).saturating_sub(spent).max(0) / self.cost_of_copy)
    }
}

impl fmt::Display for QuotaLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (quota, line) = &self.id;
        write!(f, "{}: {line}", quota.name)
    }
}

pub fn allowance(pod: &Submission, facts: &mut Facts<'_, '_>) -> Result<Allowance, String> {
    let mut allowance = Allowance::default();
    let requests = super::requests(pod);
    let limits = accounting::limits(
        &pod.demand(|each| &each.limits),
        &pod.overhead,
        KubeVersion::default(),
    );
    // A plain request that a DeviceClass serves makes a claim too.
    let claims_devices =
        !pod.device_claims.is_empty() || !super::devices::extended_requests(pod, facts).is_empty();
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
            if claims_devices && line.name.contains(".resource.k8s.io") {
                facts.note(format!("ResourceQuota {name}: new device claims"));
            }
            if let cost_of_copy @ 1.. = cost_in_millis(&line.name, &requests, &limits) {
                allowance.lines.push(QuotaLine {
                    id: (key.clone(), line.name.to_string()),
                    hard: line.hard.millis,
                    used: line.used.millis,
                    cost_of_copy,
                });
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
