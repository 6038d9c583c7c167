//! The volume claims that a pod names, and those that are made for each copy of it.

use itertools::Itertools;
use serde_json::Value;

use super::{FieldError, PodSpec, entries, join, locate::Template, typed};
use crate::model::{ClaimTemplate, Text};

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
    for (path, parent) in &template.parents {
        for (path, given) in entries(parent, path, "volumeClaimTemplates") {
            let prefix = format!(
                "{}-{workload}-",
                given["metadata"]["name"].as_str().unwrap_or_default()
            );
            claims.push(claim(path, given, Some(prefix))?);
        }
    }
    Ok(claims)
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
        storage_class: class.map(Text::new),
        name_prefix,
    })
}
