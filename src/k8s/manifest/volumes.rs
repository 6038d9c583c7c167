//! The volume claims that a pod names, and those that are made for each copy of it.

use foldhash::HashSet;
use itertools::Itertools;
use serde_json::Value;

use super::{FieldError, PodSpec, entries, join, locate::Template, typed};
use crate::{
    k8s::storage::CLASS_ANNOTATION,
    model::{ClaimTemplate, Text},
};

pub fn shared_claims(spec: &PodSpec, template: &Template<'_>) -> Result<Vec<Text>, FieldError> {
    let path = &template.path;
    // A StatefulSet's claim template replaces the volume of the same name.
    let replaced: HashSet<_> = stateful_templates(template)
        .map(|(_, given)| &given["metadata"]["name"])
        .collect();
    let sources = spec
        .volumes
        .iter()
        .map(|volume| &volume.source.persistent_volume_claim)
        .enumerate()
        .filter(|(index, _)| !replaced.contains(&template.spec["volumes"][index]["name"]));
    let names = sources.filter_map(|(index, source)| {
        let missing = || {
            FieldError::new(
                join(
                    path,
                    format_args!("volumes[{index}].persistentVolumeClaim.claimName"),
                ),
                "is missing",
            )
        };
        Some(Text::non_empty(&source.as_ref()?.claim_name).ok_or_else(missing))
    });
    names.process_results(|names| names.unique().collect())
}

pub fn claims_per_copy(template: &Template<'_>) -> Result<Vec<ClaimTemplate>, FieldError> {
    let mut claims = Vec::new();
    for (path, volume) in entries(template.spec, &template.path, "volumes") {
        if !volume["ephemeral"].is_null() {
            claims.push(claim(
                join(&path, "ephemeral.volumeClaimTemplate"),
                &volume["ephemeral"]["volumeClaimTemplate"],
                None,
            )?);
        }
    }
    let workload = template
        .metadata("name")
        .and_then(|(_, name)| name.as_str())
        .unwrap_or_default();
    for (path, given) in stateful_templates(template) {
        let name = given["metadata"]["name"].as_str().unwrap_or_default();
        claims.push(claim(path, given, Some(format!("{name}-{workload}-")))?);
    }
    Ok(claims)
}

fn stateful_templates<'a>(template: &Template<'a>) -> impl Iterator<Item = (String, &'a Value)> {
    template
        .parents
        .iter()
        .flat_map(|(path, parent)| entries(parent, path, "volumeClaimTemplates"))
}

fn claim(
    path: String,
    given: &Value,
    name_prefix: Option<String>,
) -> Result<ClaimTemplate, FieldError> {
    let class: Option<String> = typed(
        &given["spec"]["storageClassName"],
        &join(&path, "spec.storageClassName"),
    )?;
    Ok(ClaimTemplate {
        path,
        storage_class: given["metadata"]["annotations"][CLASS_ANNOTATION]
            .as_str()
            .or(class.as_deref())
            .map(Text::new),
        picks_volume: ["volumeName", "selector"]
            .iter()
            .any(|key| !given["spec"][key].is_null()),
        name_prefix,
    })
}
