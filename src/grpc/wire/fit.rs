//! CheckFit's question and answer on the wire.

use super::{
    count, filter,
    request::{effect, enumerator},
    resources,
};
use crate::{
    api::{
        self, check_fit_request::Candidate, check_fit_response, rejection::Kind,
        toleration::Operator,
    },
    context::NodeEntry,
    fit::{Abandoned, Answer, Namespaces, Obstacle, Question, Rejected, SetAnswer, Verdict},
    grpc::error::{Error, Result},
    k8s::{self, label_key, manifest},
    model::{
        ClaimSource, ContainerKind, Placement, PodDeviceClaim, Requirements, ResourceList,
        Resources, Submission, SubmittedContainer, Text, TextSet, Toleration, Workload,
        devices::ClaimSpec, saturate, selector::is_dns_subdomain,
    },
    printable::quoted,
};

const DEFAULT_MAX_NODES: usize = 100;

/// It permits no namespace yet.
pub fn question(request: &api::CheckFitRequest, abandoned: Abandoned) -> Result<Question> {
    let mut workload = match &request.candidate {
        Some(Candidate::Manifest(text)) => {
            manifest::parse(text).map_err(|error| Error::invalid("manifest", error))?
        }
        Some(Candidate::Pod(shape)) => Workload::of_one(from_shape(shape)?),
        None => return Err(Error::invalid("manifest or pod", "one is required")),
    };
    // Before they are copied into every set.
    if request.tolerations.len() > manifest::MAX_CONSTRAINTS {
        let problem = format_args!("there are more than {}", manifest::MAX_CONSTRAINTS);
        return Err(Error::invalid("tolerations", problem));
    }
    let added = tolerations("tolerations", &request.tolerations)?;
    for set in &mut workload.sets {
        set.pod.placement.tolerations.extend_from_slice(&added);
    }
    manifest::check_size(&workload)?;
    set_replicas(&mut workload, request.replicas)?;
    if let Some(key) = optional_label("same_domain", &request.same_domain)? {
        workload.keep_all_within(key);
    }
    let namespace = manifest::namespace_name("namespace", &request.namespace)?;
    Ok(Question {
        workload,
        abandoned,
        namespace: namespace.unwrap_or_else(|| "default".into()),
        permitted: Namespaces::Only(TextSet::default()),
        filter: filter(&request.filter)?,
        topology_key: optional_label("topology_key", &request.topology_key)?,
        max_nodes: match count("max_nodes", request.max_nodes)? {
            0 => DEFAULT_MAX_NODES,
            given => given,
        },
    })
}

fn optional_label(field: &str, key: &str) -> Result<Option<Text>> {
    Ok((!key.is_empty())
        .then(|| label_key(field, key))
        .transpose()?)
}

fn set_replicas(workload: &mut Workload, replicas: i64) -> Result<()> {
    let problem = match (replicas, &mut workload.sets[..]) {
        (0, _) => return Ok(()),
        (1.., [only]) => {
            only.count = Some(replicas);
            return Ok(());
        }
        (1.., sets) => format!(
            "is for a single pod set, and the manifest has {}; change the counts there",
            sets.len()
        ),
        (negative, _) => format!("{negative} is negative"),
    };
    Err(Error::invalid("replicas", problem))
}

fn from_shape(shape: &api::PodShape) -> Result<Submission> {
    let requests = shape
        .requests
        .iter()
        .map(|(name, text)| manifest::requested_quantity("pod.requests", name, text));
    let requests = requests.collect::<Result<ResourceList, _>>()?;
    // A real pod would have to state these limits.
    let limits = requests
        .iter()
        .filter(|(name, _)| !name.can_be_overcommitted());
    let limits = limits
        .map(|(name, amount)| (name.clone(), amount))
        .collect();
    let label = |(key, value): (&String, &String)| {
        Ok((label_key("pod.node_selector", key)?, Text::new(value)))
    };
    Ok(Submission {
        containers: vec![SubmittedContainer {
            path: "pod".into(),
            kind: ContainerKind::App,
            resources: Requirements { requests, limits },
        }],
        placement: Placement {
            tolerations: tolerations("pod.tolerations", &shape.tolerations)?,
            node_selector: shape
                .node_selector
                .iter()
                .map(label)
                .collect::<Result<_>>()?,
            ..Placement::default()
        },
        device_claims: device_claims(shape)?,
        priority_class: Text::non_empty(&shape.priority_class),
        ..Submission::default()
    })
}

/// Each class is a claim of its own, as if from a template.
fn device_claims(shape: &api::PodShape) -> Result<Vec<PodDeviceClaim>> {
    let mut claims = Vec::new();
    for (class, given) in &shape.devices {
        if !is_dns_subdomain(class) {
            return Err(Error::invalid(
                "pod.devices",
                format_args!("{} is not a DeviceClass's name", quoted(class)),
            ));
        }
        let name = Text::new(class);
        let count = count("pod.devices", *given)?;
        claims.extend((count > 0).then(|| PodDeviceClaim {
            source: ClaimSource::Template,
            spec: Some(ClaimSpec::counting([(name.clone(), count)])),
            name,
        }));
    }
    Ok(claims)
}

fn tolerations(path: &str, given: &[api::Toleration]) -> Result<Vec<Toleration>> {
    let toleration = |(index, given): (usize, &api::Toleration)| {
        let path = format!("{path}[{index}]");
        let exists = enumerator::<Operator>(&format!("{path}.operator"), given.operator)?
            == Operator::Exists;
        let effect = effect(&format!("{path}.effect"), given.effect)?;
        Ok(k8s::toleration(
            &path,
            &given.key,
            exists,
            &given.value,
            effect,
        )?)
    };
    given.iter().enumerate().map(toleration).collect()
}

pub fn fit(question: &Question, answer: Answer<'_>) -> api::CheckFitResponse {
    let node = |(entry, replicas): (&NodeEntry, i64)| api::NodeFit {
        name: entry.node().name.to_string(),
        replicas,
        available: entry.available,
    };
    let domain = |(value, replicas): (Text, i64)| api::DomainFit {
        value: value.to_string(),
        replicas,
    };
    let leading = answer.leading_set();
    api::CheckFitResponse {
        snapshot: None,
        verdict: verdict(answer.verdict).into(),
        replicas: answer.replicas,
        replicas_with_preemption: answer.replicas_with_preemption,
        replicas_if_empty: answer.replicas_if_empty,
        replicas_wanted: answer.replicas_wanted,
        order_dependent: answer.order_dependent,
        requests: resources(&leading.requests),
        rejections: rejections(leading),
        pod_sets: answer
            .sets
            .iter()
            .enumerate()
            .map(|(index, set)| pod_set(&question.workload, index, set))
            .collect(),
        nodes: answer.nodes.into_iter().map(node).collect(),
        domains: answer.domains.into_iter().map(domain).collect(),
        unchecked: answer.unchecked,
    }
}

fn pod_set(workload: &Workload, index: usize, set: &SetAnswer<'_>) -> api::PodSet {
    let place = |(entry, count): &(&NodeEntry, i64)| api::NodePlacement {
        node: entry.node().name.to_string(),
        count: *count,
    };
    api::PodSet {
        name: workload.sets[index].name.clone(),
        count: set.count,
        requests: resources(&set.requests),
        same_domain: workload
            .domain_keys(index)
            .next()
            .map(String::from)
            .unwrap_or_default(),
        placement: set.placement.iter().map(place).collect(),
        rejections: if set.is_short() {
            rejections(set)
        } else {
            Vec::new()
        },
    }
}

fn rejections(set: &SetAnswer<'_>) -> Vec<api::Rejection> {
    let each = set.rejections.iter();
    each.map(|(obstacle, nodes)| rejection(&set.requests, obstacle, nodes))
        .collect()
}

fn verdict(verdict: Verdict) -> check_fit_response::Verdict {
    match verdict {
        Verdict::Fits => check_fit_response::Verdict::Fits,
        Verdict::Uncertain => check_fit_response::Verdict::Uncertain,
        Verdict::FitsByPreemption => check_fit_response::Verdict::FitsByPreemption,
        Verdict::FullNow => check_fit_response::Verdict::FullNow,
        Verdict::Never => check_fit_response::Verdict::Never,
    }
}

fn rejection(requests: &Resources, obstacle: &Obstacle, rejected: &Rejected<'_>) -> api::Rejection {
    let (kind, subject) = kind_and_subject(obstacle);
    let example = |entry: &NodeEntry| {
        let [requested, free, allocatable] = match obstacle {
            Obstacle::Insufficient(name) => [requests, &entry.free, entry.allocatable()]
                .map(|amounts| saturate(amounts.get(name))),
            _ => [0; 3],
        };
        api::RejectionExample {
            node: entry.node().name.to_string(),
            requested,
            free,
            allocatable,
        }
    };
    api::Rejection {
        kind: kind.into(),
        subject,
        node_count: rejected.node_count as i32,
        examples: rejected.examples().map(example).collect(),
    }
}

fn kind_and_subject(obstacle: &Obstacle) -> (Kind, String) {
    match obstacle {
        Obstacle::Admission(cause) => (Kind::Admission, cause.clone()),
        Obstacle::Quota(line) => (Kind::Quota, line.clone()),
        Obstacle::VolumeClaim(cause) => (Kind::VolumeClaim, cause.clone()),
        Obstacle::NodeName(name) => (Kind::NodeName, name.into()),
        Obstacle::Cordoned => (Kind::Cordoned, String::new()),
        Obstacle::Taint(taint) => (Kind::UntoleratedTaint, taint.to_string()),
        Obstacle::NodeSelector(key, value) => (Kind::NodeSelector, format!("{key}={value}")),
        Obstacle::NodeAffinity => (Kind::NodeAffinity, String::new()),
        Obstacle::OperatingSystem => (Kind::OperatingSystem, String::new()),
        Obstacle::Unreadable => (Kind::Unreadable, String::new()),
        Obstacle::HostPort(port) => (Kind::HostPort, port.to_string()),
        Obstacle::Insufficient(name) => (Kind::InsufficientResource, name.to_string()),
        Obstacle::VolumeInUse(claim) => (Kind::VolumeInUse, claim.into()),
        Obstacle::VolumeLocation(claim) => (Kind::VolumeBinding, claim.into()),
        Obstacle::VolumeZone(claim) => (Kind::VolumeZone, claim.into()),
        Obstacle::VolumeLimit(driver) => (Kind::VolumeLimit, driver.into()),
        Obstacle::NoSpreadLabel(key) => (Kind::TopologyLabel, key.into()),
        Obstacle::Spread(key) => (Kind::TopologySpread, key.into()),
        Obstacle::PodAffinity(key) => (Kind::PodAffinity, key.into()),
        Obstacle::PodAntiAffinity(key) => (Kind::PodAntiAffinity, key.into()),
        Obstacle::OthersAntiAffinity(key) => (Kind::ExistingPodAntiAffinity, key.into()),
        Obstacle::DeviceClaim(cause) => (Kind::DeviceClaim, cause.clone()),
        Obstacle::DeviceLocation(claim) => (Kind::DeviceLocation, claim.into()),
        Obstacle::InsufficientDevices(classes) => (Kind::InsufficientDevices, classes.into()),
        Obstacle::NoDomainLabel(key) => (Kind::DomainLabel, key.into()),
        Obstacle::OtherDomain(key) => (Kind::OtherDomain, key.into()),
        Obstacle::OwnPods => (Kind::OwnPods, String::new()),
        Obstacle::Nominated => (Kind::NominatedPod, String::new()),
    }
}
