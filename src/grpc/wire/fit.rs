//! CheckFit's question and answer on the wire.

use super::{
    request::{effect, enumerator},
    resources,
};
use crate::{
    api::{self, check_fit_request, rejection::Kind, toleration::Operator},
    context::NodeEntry,
    grpc::error::{Error, Result},
    k8s::manifest::{self, label_key},
    model::{Candidate, ResourceList, Text, Toleration, saturate},
    query::fit::{Answer, Obstacle, Rejected},
};

pub fn candidate(given: Option<check_fit_request::Candidate>) -> Result<Candidate> {
    match given.ok_or_else(|| Error::invalid("manifest or pod", "one is required"))? {
        check_fit_request::Candidate::Manifest(text) => {
            manifest::parse(&text).map_err(|error| Error::invalid("manifest", error))
        }
        check_fit_request::Candidate::Pod(shape) => from_shape(&shape),
    }
}

fn from_shape(shape: &api::PodShape) -> Result<Candidate> {
    let requests = shape
        .requests
        .iter()
        .map(|(name, text)| manifest::requested_quantity("pod.requests", name, text));
    let label = |(key, value): (&String, &String)| {
        Ok((label_key("pod.node_selector", key)?, Text::new(value)))
    };
    let mut candidate = Candidate {
        requests: requests.collect::<Result<ResourceList, _>>()?.round_up(),
        tolerations: shape
            .tolerations
            .iter()
            .enumerate()
            .map(toleration)
            .collect::<Result<_>>()?,
        node_selector: shape
            .node_selector
            .iter()
            .map(label)
            .collect::<Result<_>>()?,
        ..Candidate::default()
    };
    candidate.requests.pods = 1;
    Ok(manifest::admit(candidate)?)
}

fn toleration((index, given): (usize, &api::Toleration)) -> Result<Toleration> {
    let path = format!("pod.tolerations[{index}]");
    let exists =
        enumerator::<Operator>(&format!("{path}.operator"), given.operator)? == Operator::Exists;
    let effect = effect(&format!("{path}.effect"), given.effect)?;
    Ok(manifest::toleration(
        &path,
        &given.key,
        exists,
        &given.value,
        effect,
    )?)
}

pub fn topology_key(key: &str) -> Result<Option<Text>> {
    Ok((!key.is_empty())
        .then(|| label_key("topology_key", key))
        .transpose()?)
}

pub fn fit(candidate: &Candidate, answer: Answer<'_>) -> api::CheckFitResponse {
    let node = |(entry, replicas): (&NodeEntry, i64)| api::NodeFit {
        name: entry.node().name.to_string(),
        replicas,
        available: entry.available,
    };
    let domain = |(value, replicas): (&Text, i64)| api::DomainFit {
        value: value.into(),
        replicas,
    };
    api::CheckFitResponse {
        snapshot: None,
        replicas: answer.replicas,
        replicas_if_empty: answer.replicas_if_empty,
        requests: resources(&candidate.requests),
        nodes: answer.nodes.into_iter().map(node).collect(),
        domains: answer.domains.into_iter().map(domain).collect(),
        rejections: answer
            .rejections
            .iter()
            .map(|(obstacle, nodes)| rejection(candidate, obstacle, nodes))
            .collect(),
        unchecked: answer.unchecked,
        replicas_wanted: answer.replicas_wanted,
    }
}

fn rejection(
    candidate: &Candidate,
    obstacle: &Obstacle,
    rejected: &Rejected<'_>,
) -> api::Rejection {
    let (kind, subject) = match obstacle {
        Obstacle::NodeName(name) => (Kind::NodeName, name.to_string()),
        Obstacle::Cordoned => (Kind::Cordoned, String::new()),
        Obstacle::Taint(taint) => (Kind::UntoleratedTaint, taint.to_string()),
        Obstacle::NodeSelector(key, value) => (Kind::NodeSelector, format!("{key}={value}")),
        Obstacle::NodeAffinity => (Kind::NodeAffinity, String::new()),
        Obstacle::Unreadable => (Kind::Unreadable, String::new()),
        Obstacle::HostPort(port) => (Kind::HostPort, port.to_string()),
        Obstacle::Insufficient(name) => (Kind::InsufficientResource, name.to_string()),
    };
    let example = |entry: &NodeEntry| {
        let [requested, free, allocatable] = match obstacle {
            Obstacle::Insufficient(name) => {
                [&candidate.requests, &entry.free, &entry.node().allocatable]
                    .map(|amounts| saturate(amounts.get(name)))
            }
            _ => [0; 3],
        };
        api::RejectionExample {
            node: entry.node().name.to_string(),
            requested,
            free,
            allocatable,
        }
    };
    let examples = rejected.examples().map(example).collect();
    api::Rejection {
        kind: kind.into(),
        subject,
        node_count: rejected.node_count,
        examples,
    }
}
