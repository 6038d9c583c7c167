//! The volume claims that a pod names, and those that are made for each copy of it.

use itertools::Itertools;
use serde_json::Value;

use super::{FieldError, PodSpec, entries, field::Field, join, template::Template, typed};
use crate::{
    k8s::storage::CLASS_ANNOTATION,
    model::{ClaimTemplate, Text},
};

pub fn shared_claims(spec: &PodSpec, path: &str) -> Result<Vec<Text>, FieldError> {
    let sources = spec
        .volumes
        .iter()
        .map(|volume| &volume.source.persistent_volume_claim)
        .enumerate();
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

pub fn ephemeral_claims(spec: &Field<'_>) -> Result<Vec<ClaimTemplate>, FieldError> {
    let mut claims = Vec::new();
    for (path, volume) in entries(spec.value, &spec.path, "volumes") {
        if !volume["ephemeral"].is_null() {
            claims.push(claim(
                join(&path, "ephemeral.volumeClaimTemplate"),
                &volume["ephemeral"]["volumeClaimTemplate"],
                None,
            )?);
        }
    }
    Ok(claims)
}

/// A StatefulSet's claim template replaces the claim of the volume with the same name.
pub fn add_claim_template(
    template: &mut Template,
    given: &Field<'_>,
    owner: &str,
) -> Result<(), FieldError> {
    let name = given.object_name()?;
    let volumes = template
        .spec
        .get_mut("volumes")
        .and_then(Value::as_array_mut);
    for volume in volumes
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        if volume.get("name").is_some_and(|own| *own == name) {
            volume.remove("persistentVolumeClaim");
        }
    }
    let claim = claim(
        given.path.clone(),
        given.value,
        Some(format!("{name}-{owner}-")),
    )?;
    template.claims_per_copy.push(claim);
    Ok(())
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
