//! Kueue's Workload, and the labels and annotations by which Kueue takes charge of other kinds.

use itertools::Itertools;

use super::{Field, Outcome, Reader, Template, kind};
use crate::printable::quoted;

const WORKLOAD: &str = "podSets queueName priorityClassRef priority active maximumExecutionTimeSeconds \
    priorityClassName priorityClassSource";
const TOPOLOGY_REQUEST: &str = "required preferred unconstrained podIndexLabel subGroupIndexLabel subGroupCount \
    podSetGroupName podSetSliceRequiredTopology podSetSliceSize";
const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
const SET_GROUP: &str = "kueue.x-k8s.io/podset-group-name";
const SLICE_TOPOLOGIES: [&str; 2] = [
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
];
const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const POD_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const QUEUE_NOTE: &str = "Kueue's quotas and flavors";
const SLICE_NOTE: &str = "the domain of each slice of the pods";

pub fn workload(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", WORKLOAD)?;
    reader.note_field(&spec.get("queueName"), QUEUE_NOTE);
    for pod_set in spec.items("podSets")? {
        reader.expect_fields(&pod_set, "name template count minCount topologyRequest")?;
        let request = pod_set.get("topologyRequest");
        reader.expect_fields(&request, TOPOLOGY_REQUEST)?;
        reader.note_field(
            &pod_set.get("minCount"),
            "the set can start with fewer pods",
        );
        reader.note_field(&request.get("podSetSliceRequiredTopology"), SLICE_NOTE);
        let name = pod_set.get("name").name()?;
        let name = if name.is_empty() { "main" } else { &name };
        let template = Template::new(&pod_set.get("template"))?;
        if let Some(set) = reader.add(name, pod_set.get("count").count_or(1)?, template)? {
            tie_fields(
                reader,
                set,
                &request.get("required"),
                &request.get("podSetGroupName"),
                &object.path,
            )?;
        }
    }
    Ok(())
}

pub fn note_queue(reader: &mut Reader<'_>, object: &Field<'_>) {
    note_queue_in(reader, &object.get("metadata").get("labels"));
}

pub fn note_queue_in(reader: &mut Reader<'_>, labels: &Field<'_>) {
    reader.note_field(&labels.get(QUEUE_LABEL), QUEUE_NOTE);
}

/// Names what a pod template asks of Kueue that is not checked.
pub fn note_template(reader: &mut Reader<'_>, pod: &Field<'_>) {
    note_queue(reader, pod);
    for key in SLICE_TOPOLOGIES {
        reader.note_field(&pod.annotation(key), SLICE_NOTE);
    }
}

pub fn requires_topology(pod: &Field<'_>) -> bool {
    pod.annotation(REQUIRED_TOPOLOGY).is_set()
}

/// Keeps a set within the domain that its template asks for. `scope` tells apart what Kueue admits separately.
pub fn tie(reader: &mut Reader<'_>, set: usize, pod: &Field<'_>, scope: &str) -> Outcome {
    note_template(reader, pod);
    tie_by(reader, set, &pod.get("metadata").get("annotations"), scope)
}

pub fn tie_by(
    reader: &mut Reader<'_>,
    set: usize,
    annotations: &Field<'_>,
    scope: &str,
) -> Outcome {
    tie_fields(
        reader,
        set,
        &annotations.get(REQUIRED_TOPOLOGY),
        &annotations.get(SET_GROUP),
        scope,
    )
}

/// The same for a plain Pod, which may be one of a group.
pub fn tie_pod(reader: &mut Reader<'_>, set: usize, pod: &Field<'_>) -> Outcome {
    let group = pod_group(pod);
    if group.is_empty() {
        return tie(reader, set, pod, &pod.path);
    }
    let namespace = &pod.value["metadata"]["namespace"];
    let is_member = |other: &&Field<'_>| {
        kind(other) == Some("Pod")
            && pod_group(other) == group
            && other.value["metadata"]["namespace"] == *namespace
    };
    let shown = reader.objects.iter().filter(is_member).count() as i64;
    let total = pod
        .annotation("kueue.x-k8s.io/pod-group-total-count")
        .count_in_text()?;
    if total != Some(shown) {
        reader.note(format!(
            "pod group {}: not all of its pods are in the manifest",
            quoted(group)
        ));
    }
    note_template(reader, pod);
    if let Some(key) = pod.annotation(REQUIRED_TOPOLOGY).node_label()? {
        // Kueue makes one set of the members that ask for the same.
        let containers = pod.value["spec"]["containers"]
            .as_array()
            .into_iter()
            .flatten();
        let mut role = pod.annotation(SET_GROUP).name()?;
        if role.is_empty() {
            role = containers
                .map(|container| sorted(&container["resources"]["requests"]))
                .join(" ");
        }
        reader.tie(set, key, format_args!("pods {namespace} {group} {role}"));
    }
    Ok(())
}

fn pod_group<'a>(pod: &Field<'a>) -> &'a str {
    let metadata = &pod.value["metadata"];
    let name = ["labels", "annotations"]
        .iter()
        .find_map(|key| metadata[key][POD_GROUP].as_str());
    name.unwrap_or_default()
}

/// The same text for the same amounts, in whatever order and with or without quotes.
fn sorted(amounts: &serde_json::Value) -> String {
    let amounts = amounts.as_object().into_iter().flatten();
    let texts = amounts.map(|(name, amount)| format!("{name}={amount}").replace('"', ""));
    texts.sorted().join(",")
}

/// Sets with one group name share their domain. Any other shares it only with the sets of the same template.
fn tie_fields(
    reader: &mut Reader<'_>,
    set: usize,
    key: &Field<'_>,
    group: &Field<'_>,
    scope: &str,
) -> Outcome {
    if let Some(label) = key.node_label()? {
        let group = group.name()?;
        let id = if group.is_empty() { &key.path } else { &group };
        reader.tie(set, label, format_args!("{scope} {id}"));
    }
    Ok(())
}
