//! Where a pod departs from the Pod Security Standards, which a namespace may enforce.
//!
//! The standards change with each release, and exemptions cannot be seen. So this errs towards finding a departure, and a
//! fit only ever names one as unchecked.

use serde_json::Value;

use super::{entries, field::Field, join};
use crate::model::SecurityDepartures;

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// All the keys that a volume may have.
const RESTRICTED_VOLUME_KEYS: [&str; 9] = [
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub fn departures(spec: &Field<'_>) -> SecurityDepartures {
    let Field { value: spec, path } = spec;
    let containers =
        || entries(spec, path, "initContainers").chain(entries(spec, path, "containers"));
    let volume_with = |is_refused: fn(&str) -> bool| {
        entries(spec, path, "volumes").find_map(|(path, volume)| {
            let (key, _) = volume
                .as_object()?
                .iter()
                .find(|(key, source)| !source.is_null() && is_refused(key))?;
            Some(join(&path, key))
        })
    };
    let of_pod = ["hostNetwork", "hostPID", "hostIPC"]
        .into_iter()
        .find(|key| spec[key] == true);
    let baseline = of_pod
        .or_else(|| context_beyond_baseline(&spec["securityContext"]))
        .map(|field| join(path, field))
        .or_else(|| volume_with(|key| key == "hostPath"))
        .or_else(|| {
            containers()
                .find_map(|(path, container)| Some(join(&path, beyond_baseline(container)?)))
        });
    let restricted = baseline
        .clone()
        .or_else(|| volume_with(|key| !RESTRICTED_VOLUME_KEYS.contains(&key)))
        .or_else(|| {
            containers().find_map(|(path, container)| {
                Some(join(&path, beyond_restricted(spec, container)?))
            })
        });
    SecurityDepartures {
        baseline,
        restricted,
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn first_true<const N: usize>(checks: [(&'static str, bool); N]) -> Option<&'static str> {
    checks
        .into_iter()
        .find_map(|(field, is_true)| is_true.then_some(field))
}

fn beyond_baseline(container: &Value) -> Option<&'static str> {
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|key| &container[key]);
    let hooks = ["postStart", "preStop"].map(|key| &container["lifecycle"][key]);
    let names_host = |action: &Value| {
        ["httpGet", "tcpSocket"]
            .iter()
            .any(|key| !action[key]["host"].is_null())
    };
    first_true([
        (
            "ports",
            items(&container["ports"]).any(|port| port["hostPort"].as_i64() > Some(0)),
        ),
        (
            "host, in a probe or a hook",
            probes.into_iter().chain(hooks).any(names_host),
        ),
    ])
    .or_else(|| context_beyond_baseline(&container["securityContext"]))
}

/// `context` is a pod's or a container's.
fn context_beyond_baseline(context: &Value) -> Option<&'static str> {
    let is_allowed = |added: &Value| BASELINE_CAPABILITIES.iter().any(|name| added == name);
    first_true([
        ("securityContext.privileged", context["privileged"] == true),
        (
            "securityContext.capabilities",
            !items(&context["capabilities"]["add"]).all(is_allowed),
        ),
        (
            "securityContext.windowsOptions",
            context["windowsOptions"]["hostProcess"] == true,
        ),
        (
            "securityContext.appArmorProfile",
            context["appArmorProfile"]["type"] == "Unconfined",
        ),
        (
            "securityContext.seccompProfile",
            context["seccompProfile"]["type"] == "Unconfined",
        ),
        (
            "securityContext.procMount",
            context["procMount"] == "Unmasked",
        ),
        (
            "securityContext.seLinuxOptions",
            ["type", "user", "role"]
                .iter()
                .any(|key| !context["seLinuxOptions"][key].is_null()),
        ),
        (
            "securityContext.sysctls",
            items(&context["sysctls"]).next().is_some(),
        ),
    ])
}

fn beyond_restricted(spec: &Value, container: &Value) -> Option<&'static str> {
    let own = &container["securityContext"];
    let of_pod = &spec["securityContext"];
    let inherited = |key: &str| {
        if own[key].is_null() {
            &of_pod[key]
        } else {
            &own[key]
        }
    };
    let drops_all = items(&own["capabilities"]["drop"]).any(|name| name == "ALL")
        && items(&own["capabilities"]["add"]).all(|name| name == "NET_BIND_SERVICE");
    first_true([
        (
            "securityContext.allowPrivilegeEscalation",
            own["allowPrivilegeEscalation"] != false,
        ),
        (
            "securityContext.runAsNonRoot",
            *inherited("runAsNonRoot") != true || of_pod["runAsNonRoot"] == false,
        ),
        (
            "securityContext.runAsUser",
            own["runAsUser"] == 0 || of_pod["runAsUser"] == 0,
        ),
        (
            "securityContext.seccompProfile",
            inherited("seccompProfile").is_null(),
        ),
        ("securityContext.capabilities", !drops_all),
    ])
}
