//! The device claims that a pod names, with their specs where the same manifest has them.

use serde::Deserialize;

use super::{FieldError, entries, field::Field, pod::Surroundings, typed, within_limit};
use crate::{
    device_selector::{self, Failure},
    k8s::device_claims::ClaimSpec,
    model::{ClaimSource, PodDeviceClaim, Text, devices},
    printable::quoted,
};

/// Compiling a selector takes far longer than anything else in a manifest.
const MAX_SELECTORS: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Reference {
    #[serde(rename = "name")]
    _name: Option<String>,
    resource_claim_name: Option<String>,
    resource_claim_template_name: Option<String>,
}

pub fn claims(
    spec: &Field<'_>,
    around: &Surroundings<'_>,
) -> Result<Vec<PodDeviceClaim>, FieldError> {
    let namespace = around.namespace.as_deref().unwrap_or("default");
    let mut claims = Vec::new();
    let mut selector_count = 0;
    let mut size = 0;
    for (path, given) in entries(spec.value, &spec.path, "resourceClaims") {
        let reference: Reference = typed(given, &path)?;
        let (source, name) = match (
            reference.resource_claim_name,
            reference.resource_claim_template_name,
        ) {
            (Some(name), None) => (ClaimSource::Claim, name),
            (None, Some(name)) => (ClaimSource::Template, name),
            _ => {
                return Err(FieldError::new(
                    path,
                    "needs either resourceClaimName or resourceClaimTemplateName",
                ));
            }
        };
        let spec = spec_in_manifest(around.objects, source, namespace, &name)?;
        let requests = || spec.iter().flat_map(|spec| spec.requests.iter().flatten());
        size += 1 + spec.as_ref().map_or(0, |spec| spec.constraints.len());
        size += requests()
            .map(|request| 1 + request.tolerations.len() + request.capacities.len())
            .sum::<usize>();
        within_limit(
            size,
            "device claims, with their requests, tolerations and constraints",
        )?;
        for expression in requests().flat_map(|request| &request.selectors) {
            selector_count += 1;
            check_selector(expression, selector_count)
                .map_err(|problem| FieldError::new(&path, problem))?;
        }
        claims.push(PodDeviceClaim {
            source,
            name: Text::new(name),
            spec,
        });
    }
    Ok(claims)
}

fn check_selector(expression: &Text, count: usize) -> Result<(), String> {
    if count > MAX_SELECTORS {
        return Err(format!(
            "the pod's claims have more than {MAX_SELECTORS} selectors"
        ));
    }
    match device_selector::compile(expression) {
        Ok(_) | Err(Failure::Unsupported(_)) => Ok(()),
        Err(failure) => Err(format!("the selector {}: {failure}", quoted(expression))),
    }
}

fn spec_in_manifest(
    objects: &[Field<'_>],
    source: ClaimSource,
    namespace: &str,
    name: &str,
) -> Result<Option<devices::ClaimSpec>, FieldError> {
    let (kind, pointer) = match source {
        ClaimSource::Claim => ("ResourceClaim", "/spec"),
        ClaimSource::Template => ("ResourceClaimTemplate", "/spec/spec"),
    };
    let mut all = objects.iter().map(|object| object.value).filter(|object| {
        object["metadata"]["namespace"]
            .as_str()
            .is_none_or(|stated| stated == namespace)
    });
    let Some(object) =
        all.find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    else {
        return Ok(None);
    };
    let path = format!(
        "{kind} {}: {}",
        quoted(name),
        pointer[1..].replace('/', ".")
    );
    let given = object
        .pointer(pointer)
        .ok_or_else(|| FieldError::new(&path, "is missing"))?;
    let spec: ClaimSpec = typed(given, &path)?;
    // A misspelt field would pass as a claim that asks for less. `config` is only for the driver.
    match super::spelling::unread_fields::<ClaimSpec>(given)
        .into_iter()
        .find(|field| field != "devices.config")
    {
        Some(field) => Err(FieldError::new(
            super::join(&path, field),
            "is not a field of resource.k8s.io/v1",
        )),
        None => spec.to_model(&path).map(Some),
    }
}
