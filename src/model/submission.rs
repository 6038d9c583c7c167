//! A pod that does not exist yet, as the API server has it after its own defaults and before admission.

use super::{
    ContainerKind, HostPort, KubeVersion, Labels, Placement, PodTerm, Quantity, ResourceList,
    ResourceName, Text,
    accounting::{Demand, Stages},
    devices::ClaimSpec,
};

#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub namespace: Option<Text>,
    /// The path to the pod spec in the manifest, with a dot after it unless it is empty.
    pub path_prefix: String,
    pub labels: Labels,
    pub containers: Vec<SubmittedContainer>,
    pub pod_level: Requirements,
    pub overhead: ResourceList,
    pub host_ports: Vec<HostPort>,
    pub placement: Placement,
    pub runtime_class: Option<Text>,
    pub priority_class: Option<Text>,
    pub priority: Option<i32>,
    pub may_preempt: Option<bool>,
    pub has_deadline: bool,
    /// The volume claims that all copies share.
    pub claims: Vec<Text>,
    pub claims_per_copy: Vec<ClaimTemplate>,
    pub device_claims: Vec<PodDeviceClaim>,

    /// Set for a DaemonSet's pod.
    pub one_per_node: bool,

    /// The fields that need a feature which nodes have to declare.
    pub needs_node_features: Vec<String>,
    pub security: SecurityDepartures,
    /// A label that a webhook sets to the pod's priority.
    pub priority_label: Option<Text>,
    /// Anti-affinity that a webhook adds. With a `priority_label`, it is only against pods of the same priority.
    pub exclusion: Option<PodTerm>,
}

/// For each level of the Pod Security Standards, the path to a field that it may not allow.
#[derive(Clone, Debug, Default)]
pub struct SecurityDepartures {
    pub baseline: Option<String>,
    pub restricted: Option<String>,
}

#[derive(Clone, Debug)]
pub struct SubmittedContainer {
    /// Where it is in the manifest.
    pub path: String,
    pub kind: ContainerKind,
    pub resources: Requirements,
}

#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

#[derive(Clone, Debug)]
pub struct ClaimTemplate {
    pub path: String,
    /// `None` is the default class.
    pub storage_class: Option<Text>,
    /// It asks for a volume that exists, by name or by labels.
    pub picks_volume: bool,
    /// For a StatefulSet, how its claims' names begin. Those outlive their pods, and so may exist already.
    pub name_prefix: Option<String>,
}

#[derive(Clone, Debug)]
pub struct PodDeviceClaim {
    pub source: ClaimSource,
    pub name: Text,
    /// Set if the claim or template came with the pod.
    pub spec: Option<ClaimSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClaimSource {
    /// One claim, which all copies share.
    Claim,
    /// A new claim for each copy.
    Template,
}

impl Submission {
    /// Including the one that admission will add.
    pub fn all_pod_terms(&self) -> impl Iterator<Item = &PodTerm> {
        self.placement.pod_terms().chain(&self.exclusion)
    }

    /// One side of the pod's requirements, in the form that is summed. `part` picks the side.
    pub fn demand(&self, part: fn(&Requirements) -> &ResourceList) -> Demand {
        let stages = |requirements| Stages {
            desired: part(requirements).clone(),
            ..Stages::default()
        };
        Demand {
            containers: self
                .containers
                .iter()
                .map(|container| (container.kind, stages(&container.resources)))
                .collect(),
            pod_level: stages(&self.pod_level),
            infeasible: false,
        }
    }

    /// The whole pod's requests and limits, without overhead.
    pub fn totals(&self) -> Requirements {
        // Versions differ only over a resize, which a new pod is not in.
        let total = |part| self.demand(part).total(KubeVersion::default());
        Requirements {
            requests: total(|each| &each.requests),
            limits: total(|each| &each.limits),
        }
    }

    /// What the containers request together, whatever the pod says for itself.
    pub fn container_requests(&self) -> ResourceList {
        let demand = Demand {
            pod_level: Stages::default(),
            ..self.demand(|each| &each.requests)
        };
        demand.total(KubeVersion::default())
    }

    /// The path to an amount that breaks a rule between requests and limits, and the rule.
    pub fn contradiction(&self) -> Option<(String, &'static str)> {
        let in_container = self.containers.iter().find_map(|container| {
            let mut limits = container.resources.limits.iter();
            let is_above_pods = |(name, limit): &(&ResourceName, Quantity)| {
                self.pod_level
                    .limits
                    .get(name)
                    .is_some_and(|of_pod| *limit > of_pod)
            };
            if let Some((name, _)) = limits
                .find(is_above_pods)
                .filter(|_| container.kind == ContainerKind::App)
            {
                return Some((
                    format!("{}.resources.limits.{name}", container.path),
                    "is more than the pod's limit",
                ));
            }
            let (name, problem) = container.resources.contradiction()?;
            Some((
                format!("{}.resources.requests.{name}", container.path),
                problem,
            ))
        });
        in_container
            .or_else(|| {
                let needed = self.container_requests();
                let Requirements { requests, limits } = &self.pod_level;
                [("limits", limits), ("requests", requests)]
                    .into_iter()
                    .find_map(|(key, list)| {
                        let (name, _) = list
                            .iter()
                            .find(|(name, amount)| needed.get(name) > Some(*amount))?;
                        Some((
                            format!("{}resources.{key}.{name}", self.path_prefix),
                            "is less than its containers request",
                        ))
                    })
            })
            .or_else(|| {
                let (name, problem) = self.pod_level.contradiction()?;
                Some((
                    format!("{}resources.requests.{name}", self.path_prefix),
                    problem,
                ))
            })
    }
}

impl Requirements {
    fn contradiction(&self) -> Option<(&str, &'static str)> {
        self.requests
            .iter()
            .find_map(|(name, request)| match self.limits.get(name) {
                Some(limit) if request > limit => Some((name.as_str(), "is more than its limit")),
                Some(limit) if request < limit && !name.can_be_overcommitted() => {
                    Some((name.as_str(), "must equal its limit"))
                }
                _ => None,
            })
    }

    /// A device or huge pages that are requested and have no limit.
    pub fn missing_limit(&self) -> Option<&str> {
        let mut names = self.requests.iter().map(|(name, _)| name);
        Some(
            names
                .find(|name| !name.can_be_overcommitted() && self.limits.get(name).is_none())?
                .as_str(),
        )
    }
}
