//! A pod's device claims, with the templates, classes and selectors that they name.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;

use crate::{
    context::{Arrival, Pool, Snapshot},
    device_selector::{self, Failure, Selector},
    fit::facts::{Facts, Lookup},
    kinds::Kind,
    model::{
        ClaimSource, KubeVersion, ObjectKey, PodDeviceClaim, ResourceName, Submission, Text,
        devices::{
            CLASS_PREFIX, ClaimSpec, Constraint, Device, DeviceClaim, DeviceClaimTemplate,
            DeviceClass, DeviceRequest, Reach,
        },
        policy::Namespace,
    },
    printable::quoted,
};

/// How many pods Kubernetes lets share a claim.
const MAX_USERS: i64 = 256;
const ADMIN_LABEL: &str = "resource.kubernetes.io/admin-access";
const MAX_REQUESTS: usize = 64;
const TIME_FOR_SELECTORS: Duration = Duration::from_secs(3);

pub struct DeviceNeeds<'a> {
    /// Those that have yet to be allocated.
    pub claims: Vec<OpenClaim>,
    /// The names of the others, each with the nodes that can use it.
    pub allocated: Vec<(Text, &'a Reach)>,
    /// How many more pods the shared claims take, if there are any.
    pub max_copies: Option<i64>,
    /// After this, no selector is run on a device that it has not seen.
    pub deadline: Instant,
    /// The pools that several nodes reach, and that bear on the claims.
    pub shared_pools: Vec<&'a Pool>,
    /// Whether the claims could get something that another node could have had.
    pub uses_shared_pool: bool,
}

pub struct OpenClaim {
    pub name: Text,
    /// Whether it can get only devices that one node has to itself.
    pub is_local: bool,
    pub role: Role,
    /// The alternatives of each request.
    pub requests: Vec<Vec<Request>>,
    pub constraints: Vec<Constraint>,
}

#[derive(PartialEq)]
pub enum Role {
    /// Each copy gets its own.
    PerCopy,
    /// The first copy allocates it for all.
    Shared,
    /// It stands in for a plain request, on nodes that lack this resource.
    Extended(ResourceName),
}

pub struct Request {
    pub spec: DeviceRequest,
    /// Those of its class, and then its own.
    pub selectors: Vec<Arc<Selector>>,
}

/// The error says why the pod can run nowhere.
pub fn resolve<'a>(
    pod: &Submission,
    namespace: &Text,
    facts: &mut Facts<'a, '_>,
) -> Result<DeviceNeeds<'a>, String> {
    let mut needs = DeviceNeeds::none();
    let extended = extended_requests(pod, facts);
    if (pod.device_claims.is_empty() && extended.is_empty()) || !knows_devices(facts) {
        return Ok(needs);
    }
    // Naming one shared claim twice takes it once.
    let identity = |(index, claim): &(usize, &PodDeviceClaim)| {
        (
            claim.name.clone(),
            (claim.source == ClaimSource::Template).then_some(*index),
        )
    };
    for (_, claim) in pod.device_claims.iter().enumerate().unique_by(identity) {
        needs
            .add(claim, namespace, facts)
            .map_err(|cause| format!("{}: {cause}", claim.name))?;
    }
    for (name, spec) in extended {
        needs
            .open(
                &Text::new(name.as_str()),
                Role::Extended(name.clone()),
                &spec,
                facts,
            )
            .map_err(|cause| format!("{name}: {cause}"))?;
    }
    if needs
        .claims
        .iter()
        .map(|claim| claim.requests.len())
        .sum::<usize>()
        > MAX_REQUESTS
    {
        facts.note(format!(
            "device claims: they have more than {MAX_REQUESTS} requests"
        ));
        needs.claims.clear();
    }
    needs.find_shared_pools(facts.snapshot);
    Ok(needs)
}

/// What a pod that is on its way to a node will take there. A claim that could never be met takes nothing.
pub fn devices_of<'a>(arrival: &Arrival, facts: &mut Facts<'a, '_>) -> DeviceNeeds<'a> {
    let mut needs = DeviceNeeds::none();
    let own = arrival.device_claims.iter().map(|claim| {
        (
            if claim.is_shared {
                Role::Shared
            } else {
                Role::PerCopy
            },
            claim.spec.clone(),
        )
    });
    let served = arrival.served_requests.iter().map(|(name, class)| {
        let count = arrival
            .pod
            .requests
            .get(name)
            .try_into()
            .unwrap_or(usize::MAX);
        (Role::PerCopy, ClaimSpec::counting([(class.clone(), count)]))
    });
    // The caller may have no right to hear the details.
    facts.summarizing(
        "devices: a claim of a pod that is on its way cannot be worked out",
        |facts| {
            for (role, spec) in own.chain(served) {
                needs.open(&Text::default(), role, &spec, facts).ok();
            }
        },
    );
    needs.find_shared_pools(facts.snapshot);
    needs
}

fn allows_admin_access(name: &Text, facts: &Facts<'_, '_>) -> bool {
    let namespace = facts
        .snapshot
        .objects
        .get::<Namespace>(&ObjectKey::cluster_wide(name));
    let label = namespace.and_then(|namespace| namespace.labels.first_of(&[ADMIN_LABEL]));
    facts.permits(name) && label.is_some_and(|value| &**value == "true")
}

fn knows_devices(facts: &mut Facts<'_, '_>) -> bool {
    let is_known = facts.knows_named(Kind::ResourceSlice)
        && facts.knows_named(Kind::DeviceClass)
        && facts.knows(Kind::ResourceClaim)
        && facts.knows(Kind::DeviceTaintRule);
    if is_known && !facts.is_current(Kind::ResourceSlice) {
        facts.note("device claims: the cluster does not serve resource.k8s.io/v1".into());
        return false;
    }
    is_known
}

/// The plain requests that a class can serve, as claims. Each container gets devices of its own.
pub fn extended_requests(
    pod: &Submission,
    facts: &mut Facts<'_, '_>,
) -> Vec<(ResourceName, ClaimSpec)> {
    let requests = pod
        .containers
        .iter()
        .flat_map(|container| container.resources.requests.iter());
    let totals = requests
        .filter(|(name, amount)| name.is_device() && amount.millis > 0)
        .map(|(name, amount)| (name, amount.units()));
    let mut claims = Vec::new();
    for (name, count) in totals.into_grouping_map().sum().into_iter().sorted() {
        if name.as_str().starts_with(CLASS_PREFIX) && facts.snapshot.version < KubeVersion::V1_36 {
            facts.note(format!(
                "{name}: before Kubernetes 1.36, a request by this name may be refused or ignored"
            ));
        }
        if let Some(class) = facts.snapshot.devices.classes.for_request(name) {
            claims.push((
                name.clone(),
                ClaimSpec::counting([(class, count.try_into().unwrap_or(usize::MAX))]),
            ));
        }
    }
    claims
}

impl<'a> DeviceNeeds<'a> {
    fn none() -> Self {
        Self {
            claims: Vec::new(),
            allocated: Vec::new(),
            max_copies: None,
            deadline: Instant::now() + TIME_FOR_SELECTORS,
            shared_pools: Vec::new(),
            uses_shared_pool: false,
        }
    }

    /// Whether a claim stands in for this resource on nodes that lack it.
    pub fn provides(&self, resource: &ResourceName) -> bool {
        self.claims
            .iter()
            .any(|claim| matches!(&claim.role, Role::Extended(name) if name == resource))
    }

    /// Whether they ask for the very same, so that it makes no difference whose pod comes first.
    pub fn is_like(&self, other: &Self) -> bool {
        itertools::equal(self.wishes(), other.wishes())
    }

    fn wishes(&self) -> impl Iterator<Item = (Vec<&DeviceRequest>, &[Constraint])> {
        self.claims.iter().map(|claim| {
            let specs = claim.requests.iter().flatten().map(|request| &request.spec);
            (specs.collect(), &claim.constraints[..])
        })
    }

    fn find_shared_pools(&mut self, snapshot: &'a Snapshot) {
        for (pool, _) in snapshot.devices.shared.values() {
            let mut is_of_use = false;
            for claim in &mut self.claims {
                let mut pairs = claim
                    .requests
                    .iter()
                    .flatten()
                    .cartesian_product(&pool.devices);
                if pairs.any(|(request, each)| {
                    request
                        .selects(each.device(), self.deadline)
                        .unwrap_or(true)
                }) {
                    claim.is_local = false;
                    is_of_use = true;
                }
            }
            self.uses_shared_pool |= is_of_use;
            if is_of_use || pool.is_incomplete || pool.is_in_error {
                self.shared_pools.push(pool);
            }
        }
    }

    fn add(
        &mut self,
        claim: &PodDeviceClaim,
        namespace: &Text,
        facts: &mut Facts<'a, '_>,
    ) -> Result<(), String> {
        let key = ObjectKey::namespaced(namespace, &claim.name);
        let mut requests = claim
            .spec
            .iter()
            .flat_map(|spec| spec.requests.iter().flatten());
        if requests.any(|request| request.admin_access) && !allows_admin_access(namespace, facts) {
            facts.note(format!(
                "claim {}: admin access needs the namespace's label {ADMIN_LABEL}=true",
                quoted(&claim.name)
            ));
        }
        match (claim.source, &claim.spec) {
            (ClaimSource::Template, Some(spec)) => {
                self.open(&claim.name, Role::PerCopy, spec, facts)
            }
            _ if !facts.may_use_own("device claims") => Ok(()),
            (ClaimSource::Template, None) => match facts.find::<DeviceClaimTemplate>(&key) {
                Lookup::Found(template) => {
                    self.open(&claim.name, Role::PerCopy, &template.0, facts)
                }
                Lookup::Missing => Err("the template does not exist".into()),
                Lookup::Unknown => Ok(()),
            },
            // A claim's spec cannot change, so one that exists wins over the manifest's.
            (ClaimSource::Claim, Some(spec))
                if facts.snapshot.objects.get::<DeviceClaim>(&key).is_none() =>
            {
                self.open(&claim.name, Role::Shared, spec, facts)
            }
            (ClaimSource::Claim, _) => match facts.find::<DeviceClaim>(&key) {
                Lookup::Found(DeviceClaim::Waiting(spec)) => {
                    self.open(&claim.name, Role::Shared, spec, facts)
                }
                Lookup::Found(DeviceClaim::Allocated(allocation)) => {
                    self.allocated.push((claim.name.clone(), &allocation.reach));
                    self.limit_copies(MAX_USERS - allocation.user_count);
                    Ok(())
                }
                Lookup::Found(DeviceClaim::BeingDeleted(_)) => Err("it is being deleted".into()),
                Lookup::Missing => Err("it does not exist".into()),
                Lookup::Unknown => Ok(()),
            },
        }
    }

    fn limit_copies(&mut self, limit: i64) {
        self.max_copies = Some(self.max_copies.unwrap_or(limit).min(limit).max(0));
    }

    /// A claim with a selector that cannot be run is left out, and named.
    fn open(
        &mut self,
        name: &Text,
        role: Role,
        spec: &ClaimSpec,
        facts: &mut Facts<'_, '_>,
    ) -> Result<(), String> {
        let mut requests = Vec::new();
        for alternatives in &spec.requests {
            if let Some(later) = alternatives
                .iter()
                .skip(1)
                .find(|request| request.count.is_none())
            {
                facts.note(format!(
                    "request {}: kube-scheduler 1.34 does not keep to All in a later alternative",
                    quoted(&later.name)
                ));
            }
            let resolved = alternatives
                .iter()
                .map(|request| with_selectors(request, facts));
            let Some(resolved) = resolved.collect::<Result<Option<_>, _>>()? else {
                return Ok(());
            };
            requests.push(resolved);
        }
        if role == Role::Shared {
            self.limit_copies(MAX_USERS);
        }
        self.claims.push(OpenClaim {
            name: name.clone(),
            is_local: true,
            role,
            requests,
            constraints: spec.constraints.clone(),
        });
        Ok(())
    }
}

impl Request {
    pub fn selects(&self, device: &Device, deadline: Instant) -> Result<bool, Failure> {
        for selector in &self.selectors {
            let matches = match selector.remembered(&device.description) {
                Some(outcome) => outcome,
                None if Instant::now() < deadline => selector.matches(&device.description),
                None => Err(Failure::TooCostly("takes too long for this many devices")),
            };
            if !matches? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn with_selectors(
    request: &DeviceRequest,
    facts: &mut Facts<'_, '_>,
) -> Result<Option<Request>, String> {
    let class = match facts.find::<DeviceClass>(&ObjectKey::cluster_wide(&request.class)) {
        Lookup::Found(class) => class,
        Lookup::Missing => {
            return Err(format!(
                "DeviceClass {} does not exist",
                quoted(&request.class)
            ));
        }
        Lookup::Unknown => return Ok(None),
    };
    let expressions = class.selectors.iter().chain(&request.selectors);
    match expressions.map(device_selector::compile).collect() {
        Ok(selectors) => Ok(Some(Request {
            spec: request.clone(),
            selectors,
        })),
        Err(Failure::Wrong(cause)) => Err(format!("a selector is wrong: {cause}")),
        Err(failure) => {
            facts.note(format!(
                "a selector of request {}: {failure}",
                quoted(&request.name)
            ));
            Ok(None)
        }
    }
}
