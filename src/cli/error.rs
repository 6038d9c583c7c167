//! Errors as one line for a person, who knows the flags and has never seen the request's fields.

use tonic::Status;
use tonic_types::StatusExt;

/// The chain of causes, each said once.
pub fn describe(error: &anyhow::Error) -> String {
    let mut causes = Vec::<String>::new();
    for cause in error.chain() {
        let text = match cause.downcast_ref::<Status>() {
            Some(status) => describe_status(status),
            None => cause.to_string(),
        };
        if !causes.iter().any(|earlier| earlier.contains(&text)) {
            causes.push(text);
        }
    }
    causes.join(": ")
}

fn describe_status(status: &Status) -> String {
    describe_bad_flag(status)
        .or_else(|| describe_missing_flag(status))
        .unwrap_or_else(|| status.message().into())
}

fn describe_bad_flag(status: &Status) -> Option<String> {
    let violation = status.get_details_bad_request()?.field_violations.pop()?;
    let flag = match &*violation.field {
        "filter.label_selector" => "--selector",
        "filter.annotation_selector" => "--annotation-selector",
        "order_by" => "--sort-by",
        "topology_key" => "--by",
        "pod.devices" => "--device",
        "namespace" => "--namespace",
        // These are arguments, and have no flag.
        "add_taints" | "remove_taints" => return Some(violation.description),
        _ => return None,
    };
    Some(format!("{flag}: {}", violation.description))
}

fn describe_missing_flag(status: &Status) -> Option<String> {
    let info = status.get_details_error_info()?;
    match &*info.reason {
        "TOO_STALE" => Some(format!(
            "the data was last confirmed {} s ago; pass --allow-stale to read it anyway. Cause: {}",
            info.metadata.get("age_seconds")?,
            info.metadata.get("cause")?
        )),
        "UNAUTHENTICATED" if info.metadata.contains_key("missing_header") => {
            Some("send a Kubernetes token with --token, --token-file or NODEINFO_TOKEN".into())
        }
        _ => None,
    }
}
