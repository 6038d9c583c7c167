//! What a pod that has not been admitted would request, once the API server has checked and defaulted it.

use super::{FieldError, join};
use crate::{
    k8s::{
        Pod,
        meta::{Quantities, resource_list},
        pod::{PodSpec, Requirements},
    },
    model::{
        KubeVersion, Quantity, ResourceList, ResourceName, Resources,
        accounting::{self, Demand, Stages},
    },
    printable::{excerpt, quoted},
};

pub fn after_defaulting(mut spec: PodSpec, path: &str) -> Result<Resources, FieldError> {
    check_quantities(&spec.overhead, &join(path, "overhead"))?;
    check(&spec.resources, &join(path, "resources"))?;
    let mut names = spec
        .resources
        .requests
        .keys()
        .chain(spec.resources.limits.keys());
    if let Some(name) = names.find(|name| !ResourceName::from(name.as_str()).is_pod_level()) {
        let problem = format!(
            "{} must be set on a container; a pod has only cpu, memory and huge pages",
            quoted(name)
        );
        return Err(FieldError::new(join(path, "resources"), problem));
    }
    for (key, containers) in [
        ("initContainers", &mut spec.init_containers),
        ("containers", &mut spec.containers),
    ] {
        for (index, container) in containers.iter_mut().enumerate() {
            let path = join(path, format_args!("{key}[{index}]"));
            if !matches!(
                &*container.restart_policy,
                "" | "Always" | "OnFailure" | "Never"
            ) {
                let problem = format!(
                    "{} is not Always, OnFailure or Never",
                    quoted(&container.restart_policy)
                );
                return Err(FieldError::new(join(&path, "restartPolicy"), problem));
            }
            check(&container.resources, &join(&path, "resources"))?;
            request_limits(&mut container.resources, |_| true);
        }
    }
    // A pod-level limit becomes the request only where no container has one, but always for huge pages.
    let containers = || spec.init_containers.iter().chain(&spec.containers);
    request_limits(&mut spec.resources, |name| {
        ResourceName::from(name).is_huge_pages()
            || !containers().any(|c| c.resources.requests.contains_key(name))
    });
    let overhead = resource_list(&spec.overhead, "overhead")?;
    let [requests, limits] = Pod {
        spec,
        ..Pod::default()
    }
    .demands()?;
    // Versions differ only over a resize, which a new pod is not in.
    let total = |demand, overhead| accounting::requests(demand, overhead, KubeVersion::default());
    let containers_alone = Demand {
        pod_level: Stages::default(),
        ..requests.clone()
    };
    let needed = total(&containers_alone, ResourceList::EMPTY);
    for (key, demand) in [("limits", &limits), ("requests", &requests)] {
        if let Some((name, _)) = demand
            .pod_level
            .desired
            .amounts()
            .find(|(name, all)| *all < needed.get(name))
        {
            let path = join(path, format_args!("resources.{key}.{name}"));
            return Err(FieldError::new(path, "is less than its containers request"));
        }
    }
    Ok(total(&requests, &overhead))
}

fn request_limits(requirements: &mut Requirements, applies: impl Fn(&str) -> bool) {
    for (name, limit) in requirements.limits.iter().filter(|(name, _)| applies(name)) {
        requirements
            .requests
            .entry(name.clone())
            .or_insert_with(|| limit.clone());
    }
}

fn check(requirements: &Requirements, path: &str) -> Result<(), FieldError> {
    check_quantities(&requirements.requests, &join(path, "requests"))?;
    check_quantities(&requirements.limits, &join(path, "limits"))?;
    let limits = resource_list(&requirements.limits, path)?;
    for (name, request) in resource_list(&requirements.requests, path)?.iter() {
        if limits.get(name).is_some_and(|limit| request > limit) {
            return Err(FieldError::new(
                format_args!("{path}.requests.{name}"),
                "is more than its limit",
            ));
        }
    }
    Ok(())
}

fn check_quantities(quantities: &Quantities, path: &str) -> Result<(), FieldError> {
    for (name, quantity) in quantities {
        requested_quantity(path, name, &quantity.text)?;
    }
    Ok(())
}

/// One entry of the requests or limits at `path`, if the API server would take it.
pub fn requested_quantity(
    path: &str,
    name: &str,
    text: &str,
) -> Result<(ResourceName, Quantity), FieldError> {
    let refuse = |problem: String| FieldError::new(join(path, excerpt(name, 120)), problem);
    let resource = ResourceName::from(name);
    if !(resource.is_pod_level()
        || resource.is_device()
        || resource == ResourceName::EphemeralStorage)
    {
        let known =
            "cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as nvidia.com/gpu";
        return Err(refuse(format!("unknown resource; expected {known}")));
    }
    let quantity = Quantity::parse_request(text).map_err(|error| refuse(error.to_string()))?;
    if resource.is_device() && quantity.millis % 1000 != 0 {
        return Err(refuse(format!("{} is not a whole number", quoted(text))));
    }
    Ok((resource, quantity))
}
