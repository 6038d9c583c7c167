//! Checking the parts of requests. Nothing that is malformed is taken for absent.

use std::collections::BTreeMap;

use crate::{
    api,
    grpc::error::{Error, Result},
    k8s::label_key,
    kinds::Kind,
    model::{Effect, NodeEdit, NodeStatus, Selector, Taint, Text, Toleration, selector::Target},
    printable::quoted,
    query::Filter,
};

pub fn count(field: &str, number: i32) -> Result<usize> {
    number
        .try_into()
        .map_err(|_| Error::invalid(field, format_args!("{number} is negative")))
}

pub(super) fn enumerator<T: TryFrom<i32>>(field: &str, number: i32) -> Result<T> {
    T::try_from(number)
        .map_err(|_| Error::invalid(field, format_args!("{number} is not a known value")))
}

pub(super) fn effect(field: &str, number: i32) -> Result<Option<Effect>> {
    Ok(match enumerator(field, number)? {
        api::TaintEffect::Unspecified => None,
        api::TaintEffect::NoSchedule => Some(Effect::NoSchedule),
        api::TaintEffect::PreferNoSchedule => Some(Effect::PreferNoSchedule),
        api::TaintEffect::NoExecute => Some(Effect::NoExecute),
    })
}

/// The versions that are set, each with its kind.
pub fn resource_versions(after: &api::ResourceVersions) -> Result<Vec<(Kind, u64)>> {
    let given = [(Kind::Node, &after.nodes), (Kind::Pod, &after.pods)];
    let parse = |(kind, text): (Kind, &String)| match text.parse() {
        Ok(version) => Ok((kind, version)),
        Err(_) => Err(Error::invalid(
            format_args!("after.{}", kind.plural()),
            format_args!("{} is not a resource version", quoted(text)),
        )),
    };
    given
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(parse)
        .collect()
}

pub fn filter(filter: &Option<api::NodeFilter>) -> Result<Filter> {
    let Some(filter) = filter else {
        return Ok(Filter::default());
    };
    let set = |texts: &[String]| texts.iter().map(Text::new).collect();
    let selector = |field, text, target| {
        Selector::parse(text, target)
            .map_err(|error| Error::invalid(field, format_args!("{}: {error}", quoted(text))))
    };
    Ok(Filter {
        groups: set(&filter.groups),
        pools: set(&filter.pools),
        names: set(&filter.names),
        name_contains: filter.name_contains.clone(),
        uid: filter.uid.clone(),
        labels: selector(
            "filter.label_selector",
            &filter.label_selector,
            Target::Labels,
        )?,
        annotations: selector(
            "filter.annotation_selector",
            &filter.annotation_selector,
            Target::Annotations,
        )?,
        owner_uid: Text::non_empty(&filter.owner_uid),
        owner_kind: Text::non_empty(&filter.owner_kind),
        statuses: filter
            .statuses
            .iter()
            .copied()
            .map(status)
            .collect::<Result<_>>()?,
        available: filter.available,
        ready: filter.ready,
        schedulable: filter.schedulable,
    })
}

fn status(number: i32) -> Result<NodeStatus> {
    match enumerator("filter.statuses", number)? {
        api::NodeStatus::Running => Ok(NodeStatus::Running),
        api::NodeStatus::Warning => Ok(NodeStatus::Warning),
        api::NodeStatus::Unschedulable => Ok(NodeStatus::Unschedulable),
        api::NodeStatus::Unspecified => Err(Error::invalid(
            "filter.statuses",
            "no node's status is UNSPECIFIED",
        )),
    }
}

/// What this lets through, the API server validates.
pub fn edit(request: &api::UpdateNodeRequest) -> Result<NodeEdit> {
    let added = |taint: &api::Taint| {
        let effect = effect("add_taints", taint.effect)?;
        let effect = effect.ok_or_else(|| {
            Error::invalid(
                "add_taints",
                format!(
                    "{} needs an effect: NoSchedule, PreferNoSchedule or NoExecute",
                    quoted(&taint.key)
                ),
            )
        })?;
        Ok(Taint::new(
            &label_key("add_taints", &taint.key)?,
            &taint.value,
            effect,
        ))
    };
    let removed = |taint: &api::Taint| {
        let key = Some(label_key("remove_taints", &taint.key)?);
        Ok(Toleration {
            key,
            value: None,
            effect: effect("remove_taints", taint.effect)?,
        })
    };
    Ok(NodeEdit {
        labels: changes("remove_labels", &request.set_labels, &request.remove_labels)?,
        annotations: changes(
            "remove_annotations",
            &request.set_annotations,
            &request.remove_annotations,
        )?,
        add_taints: request
            .add_taints
            .iter()
            .map(added)
            .collect::<Result<_>>()?,
        remove_taints: request
            .remove_taints
            .iter()
            .map(removed)
            .collect::<Result<_>>()?,
        cordon: request.unschedulable,
    })
}

fn changes(
    field: &str,
    set: &BTreeMap<String, String>,
    remove: &[String],
) -> Result<BTreeMap<String, Option<String>>> {
    if let Some(key) = remove.iter().find(|key| set.contains_key(*key)) {
        return Err(Error::invalid(
            field,
            format_args!("{} is also being set", quoted(key)),
        ));
    }
    let set = set
        .iter()
        .map(|(key, value)| (key.clone(), Some(value.clone())));
    Ok(set
        .chain(remove.iter().map(|key| (key.clone(), None)))
        .collect())
}
