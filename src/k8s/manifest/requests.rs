//! A new pod's requests and limits, once the API server has checked and defaulted them.

use super::{FieldError, field::Field, join, one_of, spelling, within_limit};
use crate::{
    k8s::{
        meta::Quantities,
        pod::{self, Container, PodSpec},
    },
    model::{Quantity, Requirements, ResourceList, ResourceName, Submission, SubmittedContainer},
    printable::{excerpt, quoted},
};

pub fn read(spec: &PodSpec, path: &str, submission: &mut Submission) -> Result<(), FieldError> {
    let all_resources = spec
        .all_containers()
        .map(|(_, container)| &container.resources)
        .chain([&spec.resources]);
    let size: usize = all_resources
        .map(|each| 1 + each.requests.len() + each.limits.len())
        .sum();
    within_limit(
        size + spec.overhead.len(),
        "containers, requests and limits",
    )?;

    submission.overhead = list(&spec.overhead, &join(path, "overhead"))?;
    let init_paths = (0..spec.init_containers.len())
        .map(|index| join(path, format_args!("initContainers[{index}]")));
    let paths =
        init_paths.chain((0..).map(|index| join(path, format_args!("containers[{index}]"))));
    for ((kind, container), path) in spec.all_containers().zip(paths) {
        check_words(container, &path)?;
        let mut resources = requirements(&container.resources, &join(&path, "resources"))?;
        resources.requests.fill_from(&resources.limits);
        submission.containers.push(SubmittedContainer {
            path,
            kind,
            resources,
        });
    }
    submission.pod_level = pod_level(
        &spec.resources,
        &join(path, "resources"),
        &submission.container_requests(),
    )?;
    submission
        .contradiction()
        .map_or(Ok(()), |(path, problem)| {
            Err(FieldError::new(path, problem))
        })
}

/// For resources that a controller copies into a container, so that a mistake is blamed where it was made.
pub fn check(resources: &Field<'_>) -> Result<(), FieldError> {
    spelling::check_resources(resources)?;
    requirements(&resources.read()?, &resources.path).map(drop)
}

fn check_words(container: &Container, path: &str) -> Result<(), FieldError> {
    if !container.restart_policy.is_empty() {
        one_of(
            &join(path, "restartPolicy"),
            &container.restart_policy,
            &["Always", "OnFailure", "Never"],
        )?;
    }
    for (index, port) in container
        .ports
        .iter()
        .enumerate()
        .filter(|(_, port)| !port.protocol.is_empty())
    {
        one_of(
            &format!("{path}.ports[{index}].protocol"),
            &port.protocol,
            &["TCP", "UDP", "SCTP"],
        )?;
    }
    Ok(())
}

fn pod_level(
    given: &pod::Requirements,
    path: &str,
    of_containers: &ResourceList,
) -> Result<Requirements, FieldError> {
    let Requirements {
        mut requests,
        limits,
    } = requirements(given, path)?;
    if let Some((name, _)) = requests
        .iter()
        .chain(limits.iter())
        .find(|(name, _)| !name.is_pod_level())
    {
        let problem = format!(
            "{} must be set on a container; a pod has only cpu, memory and huge pages",
            quoted(name.as_str())
        );
        return Err(FieldError::new(path, problem));
    }
    // With any limit, a missing request becomes what the containers ask for, and otherwise the limit.
    if !limits.is_empty() {
        let shared = of_containers
            .iter()
            .filter(|(name, _)| matches!(name, ResourceName::Cpu | ResourceName::Memory));
        requests.fill_from(
            &shared
                .map(|(name, amount)| (name.clone(), amount))
                .collect(),
        );
        requests.fill_from(&limits);
    }
    Ok(Requirements { requests, limits })
}

fn requirements(given: &pod::Requirements, path: &str) -> Result<Requirements, FieldError> {
    Ok(Requirements {
        requests: list(&given.requests, &join(path, "requests"))?,
        limits: list(&given.limits, &join(path, "limits"))?,
    })
}

fn list(quantities: &Quantities, path: &str) -> Result<ResourceList, FieldError> {
    quantities
        .iter()
        .map(|(name, quantity)| requested_quantity(path, name, &quantity.text))
        .collect()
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
