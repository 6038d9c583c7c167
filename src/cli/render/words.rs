//! Taints, reasons and times as short text.

use std::time::SystemTime;

use itertools::Itertools;

use super::{Cell, Tone};
use crate::api::{self, unavailable_reason::Kind};

/// As kubectl writes it.
pub fn taint(taint: &api::Taint) -> String {
    let effect = match taint.effect() {
        api::TaintEffect::Unspecified => "",
        api::TaintEffect::NoSchedule => ":NoSchedule",
        api::TaintEffect::PreferNoSchedule => ":PreferNoSchedule",
        api::TaintEffect::NoExecute => ":NoExecute",
    };
    format!(
        "{}{}{}{effect}",
        taint.key,
        if taint.value.is_empty() { "" } else { "=" },
        taint.value
    )
}

pub fn taints(taints: &[api::Taint]) -> String {
    taints.iter().map(taint).join(",")
}

/// `available`, or the reasons, leaving out the taints that only repeat another reason.
pub fn availability(reasons: &[api::UnavailableReason]) -> Cell {
    let has = |kind| reasons.iter().any(|reason| reason.kind() == kind);
    let word =
        |reason: &api::UnavailableReason| match reason.taint.as_ref().map(|taint| &*taint.key) {
            Some("node.kubernetes.io/unschedulable") if has(Kind::Cordoned) => None,
            Some("node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
                if has(Kind::NotReady) =>
            {
                None
            }
            Some(key) => Some(format!("taint:{key}")),
            None => Some(enum_word(reason.kind().as_str_name(), "KIND_")),
        };
    match reasons {
        [] => Cell::new("available", Tone::Good),
        _ => Cell::new(
            reasons.iter().filter_map(word).unique().join(","),
            Tone::Bad,
        ),
    }
}

/// `not-ready` for `KIND_NOT_READY`, and nothing for an unspecified value.
pub fn enum_word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix)
        .trim_end_matches("UNSPECIFIED")
        .to_lowercase()
        .replace('_', "-")
}

pub fn plural(count: impl Into<i64>, one: &str, many: &str) -> String {
    let count = count.into();
    format!("{count} {}", if count == 1 { one } else { many })
}

/// The time since, in its largest unit.
pub fn age(since: Option<prost_types::Timestamp>) -> String {
    let Some(since) = since.and_then(|since| SystemTime::try_from(since).ok()) else {
        return String::new();
    };
    match since.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
