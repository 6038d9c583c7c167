//! Why nodes take no copy, in plain words, and what the user might do about it.

use crate::{
    api::{CheckFitResponse, Rejection, check_fit_response::Verdict, rejection::Kind},
    cli::render::{self, Resource},
};

pub fn reason(rejection: &Rejection) -> String {
    let subject = &rejection.subject;
    match rejection.kind() {
        Kind::Admission => format!("refused: {subject}"),
        Kind::Quota => format!("over quota {subject}"),
        Kind::VolumeClaim => format!("claim {subject}"),
        Kind::NodeName => format!("not named {subject}"),
        Kind::UntoleratedTaint => format!("taint {subject}"),
        Kind::NodeSelector => format!("no label {subject}"),
        Kind::OperatingSystem => "another operating system".into(),
        Kind::HostPort => format!("port {subject} taken"),
        Kind::InsufficientResource if subject == "pods" => "no pod slot".into(),
        Kind::InsufficientResource => format!("too little {subject}"),
        Kind::VolumeInUse => format!("another pod has claim {subject}"),
        Kind::VolumeLimit => format!("no more volumes of {subject}"),
        Kind::VolumeBinding => format!("cannot reach the volume of {subject}"),
        Kind::VolumeZone => format!("not in the zone of claim {subject}"),
        Kind::TopologyLabel => format!("no label {subject} to spread by"),
        Kind::TopologySpread => format!("too uneven by {subject}"),
        Kind::PodAffinity => format!("no pod to be near, by {subject}"),
        Kind::PodAntiAffinity => format!("a pod to avoid, by {subject}"),
        Kind::ExistingPodAntiAffinity => format!("another pod avoids it, by {subject}"),
        Kind::DeviceClaim => format!("device claim: {subject}"),
        Kind::DeviceLocation => format!("cannot use claim {subject}"),
        Kind::InsufficientDevices => format!("too few devices of {subject}"),
        Kind::DomainLabel => format!("no label {subject}"),
        Kind::OtherDomain => format!("in another {subject}"),
        Kind::OwnPods => "taken by the job's own pods".into(),
        Kind::NominatedPod => "kept for a nominated pod".into(),
        kind @ (Kind::Cordoned | Kind::NodeAffinity | Kind::Unreadable | Kind::Unspecified) => {
            render::enum_word(kind.as_str_name(), "KIND_").replace('-', " ")
        }
    }
}

pub fn example(rejection: &Rejection) -> String {
    let Some(example) = rejection.examples.first() else {
        return String::new();
    };
    if rejection.kind() != Kind::InsufficientResource {
        return example.node.clone();
    }
    let [free, allocatable] =
        [example.free, example.allocatable].map(|amount| Resource(&rejection.subject).show(amount));
    format!("{free} of {allocatable} free on {}", example.node)
}

/// For the causes of a no that lie in how the question was put.
pub fn hint(reply: &CheckFitResponse) -> Option<String> {
    let subjects = |kind| {
        let rejections = reply
            .rejections
            .iter()
            .filter(move |rejection| rejection.kind() == kind);
        rejections.map(|rejection| &rejection.subject)
    };
    if reply.verdict() == Verdict::Fits {
        return None;
    }
    if let Some(node) = subjects(Kind::NodeName).next() {
        return Some(format!(
            "nodeName pins it to {node}. Remove that field to try the other nodes."
        ));
    }
    if reply.verdict() != Verdict::Never {
        return None;
    }
    let requested = &reply.requests.as_ref()?.extended;
    let mut keys =
        subjects(Kind::UntoleratedTaint).filter_map(|taint| taint.split(['=', ':']).next());
    match keys.clone().find(|key| requested.contains_key(*key)) {
        Some(key) => Some(format!(
            "If the API server runs ExtendedResourceToleration, it adds the missing toleration: pass --toleration {key}."
        )),
        None => keys
            .next()
            .map(|_| "To include tainted nodes, add --toleration KEY.".into()),
    }
}
