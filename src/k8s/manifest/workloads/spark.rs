//! The Spark operator's applications, whose pods are sized in Spark's own terms.

use serde_json::{Map, Value, json};

use super::{Field, FieldError, Outcome, Reader, Template, kueue};
use crate::{
    k8s::manifest::{requested_quantity, template::amounts},
    printable::quoted,
};

const APPLICATION: &str = "arguments batchScheduler batchSchedulerOptions deps driver driverIngressOptions \
    dynamicAllocation executor failureRetries hadoopConf hadoopConfigMap image imagePullPolicy imagePullSecrets \
    mainApplicationFile mainClass memoryOverheadFactor mode monitoring nodeSelector proxyUser pythonVersion \
    restartPolicy retryInterval sparkConf sparkConfigMap sparkUIOptions sparkVersion suspend timeToLiveSeconds type \
    volumes";
const ROLE: &str = "affinity annotations configMaps coreLimit coreRequest cores dnsConfig env envFrom \
    envSecretKeyRefs envVars gpu hostAliases hostNetwork image initContainers javaOptions labels lifecycle memory \
    memoryLimit memoryOverhead nodeSelector podSecurityContext ports priorityClassName schedulerName secrets \
    securityContext serviceAccount shareProcessNamespace sidecars template terminationGracePeriodSeconds tolerations \
    volumeMounts";
const DRIVER: &str = "kubernetesMaster podName serviceAnnotations serviceLabels";
const EXECUTOR: &str = "instances deleteOnTermination";
const DYNAMIC_ALLOCATION: &str = "enabled initialExecutors minExecutors maxExecutors shuffleTrackingEnabled \
    shuffleTrackingTimeout";
const SCHEDULED: &str = "schedule timeZone template suspend concurrencyPolicy successfulRunHistoryLimit \
    failedRunHistoryLimit";
/// A key of `sparkConf` that has one of these in it may change the pods' size, number or place.
const DECISIVE_SETTINGS: [&str; 12] = [
    "cores",
    "emory",
    ".resource.",
    ".instances",
    ".dynamicAllocation.",
    ".node.selector.",
    ".label.",
    ".annotation.kueue.",
    ".scheduler.name",
    ".podTemplateFile",
    ".volumes.persistentVolumeClaim.",
    ".kubernetes.namespace",
];
const MIN_OVERHEAD_MIB: u64 = 384;

pub fn application(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", APPLICATION)?;
    read(reader, object, &spec)
}

pub fn scheduled(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", SCHEDULED)?;
    let application = reader.open(&spec, "template", APPLICATION)?;
    read(reader, object, &application)
}

fn read(reader: &mut Reader<'_>, object: &Field<'_>, spec: &Field<'_>) -> Outcome {
    let settings = spec.get("sparkConf");
    for key in settings.keys() {
        if DECISIVE_SETTINGS.iter().any(|part| key.contains(part)) {
            reader.workload.may_be_smaller |=
                key.contains("cores") || key.contains("emory") || key.contains(".instances");
            reader.note(format!(
                "{}: a setting that may change the pods",
                settings.get(key).path
            ));
        }
    }
    let executors = executor_count(reader, spec)?;
    for (name, own_fields, count) in [("driver", DRIVER, 1), ("executor", EXECUTOR, executors)] {
        let role = spec.get(name);
        reader.expect_fields(&role, &format!("{ROLE} {own_fields}"))?;
        kueue::note_queue_in(reader, &role.get("labels"));
        if let Some(set) = reader.add(name, count, role_template(spec, &role, name)?)? {
            kueue::tie(reader, set, &role.get("template"), &object.path)?;
            kueue::tie_by(reader, set, &role.get("annotations"), &object.path)?;
        }
    }
    Ok(())
}

fn executor_count(reader: &mut Reader<'_>, spec: &Field<'_>) -> Result<i64, FieldError> {
    let instances = spec.get("executor").get("instances");
    let dynamic = spec.get("dynamicAllocation");
    reader.expect_fields(&dynamic, DYNAMIC_ALLOCATION)?;
    if !dynamic.get("enabled").read::<bool>()? {
        return instances.count_or(1);
    }
    reader.note_field(&dynamic, "Spark may add executors");
    let initial = dynamic.get("initialExecutors").count_or(0)?;
    let least = dynamic.get("minExecutors").count_or(0)?;
    Ok(instances.count_or(0)?.max(initial).max(least))
}

fn role_template(spec: &Field<'_>, role: &Field<'_>, name: &str) -> Result<Template, FieldError> {
    let given = role.get("template");
    let mut template = if given.is_set() {
        Template::new(&given)?
    } else {
        Template {
            spec_path: role.path.clone(),
            ..Template::default()
        }
    };
    let own_name = format!("spark-kubernetes-{name}");
    if template.container(None).is_none() {
        template.append("containers", [json!({ "name": own_name })]);
    }
    // Spark takes the first container for its own unless one has its name.
    let own_name = template
        .container(Some(&own_name))
        .is_some()
        .then_some(&*own_name);
    if let Some(container) = template.container(own_name) {
        size(container, spec, role)?;
        for key in ["ports", "securityContext"] {
            container.extend(role.value.get(key).map(|value| (key.into(), value.clone())));
        }
    }
    template.add_labels(&role.get("labels"))?;
    template.label("spark-role", name);
    template.unknown_labels = vec!["spark-", "sparkoperator.k8s.io/"];
    template.select_nodes(&spec.get("nodeSelector"))?;
    template.select_nodes(&role.get("nodeSelector"))?;
    for key in [
        "affinity",
        "hostNetwork",
        "priorityClassName",
        "schedulerName",
    ] {
        template.replace(key, &role.get(key));
    }
    template.replace("schedulerName", &spec.get("batchScheduler"));
    template.replace("securityContext", &role.get("podSecurityContext"));
    for (key, list) in [
        ("tolerations", "tolerations"),
        ("initContainers", "initContainers"),
        ("sidecars", "containers"),
    ] {
        template.append(list, role.items(key)?.iter().map(|item| item.value.clone()));
    }
    let mounts = role.items("volumeMounts")?;
    let is_mounted = |volume: &&Value| {
        mounts
            .iter()
            .any(|mount| mount.value["name"] == volume["name"])
    };
    let volumes = spec
        .items("volumes")?
        .into_iter()
        .map(|volume| volume.value);
    template.append("volumes", volumes.filter(is_mounted).cloned());
    Ok(template)
}

/// Spark's sizes replace the template's.
fn size(container: &mut Map<String, Value>, spec: &Field<'_>, role: &Field<'_>) -> Outcome {
    let memory = mebibytes(&role.get("memory"))?.unwrap_or(1024);
    let overhead = match mebibytes(&role.get("memoryOverhead"))? {
        Some(stated) => stated,
        None => ((memory as f64 * overhead_factor(spec)?) as u64).max(MIN_OVERHEAD_MIB),
    };
    let total = memory.saturating_add(overhead);
    let limit = mebibytes(&role.get("memoryLimit"))?
        .unwrap_or(total)
        .max(total);
    let cpu = cpu(&role.get("coreRequest"))?.or(cpu(&role.get("cores"))?);
    let gpu = role.get("gpu");
    let device = gpu.get("name").name()?;
    let devices = gpu.get("quantity").count()?.filter(|_| !device.is_empty());

    let requests = (Some(cpu.unwrap_or("1".into())), total);
    let limits = (self::cpu(&role.get("coreLimit"))?, limit);
    for (side, (cpu, memory)) in [("requests", requests), ("limits", limits)] {
        if let Some(amounts) = amounts(container, side) {
            amounts.remove("cpu");
            amounts.extend(cpu.map(|cpu| ("cpu".into(), cpu.into())));
            amounts.insert("memory".into(), format!("{memory}Mi").into());
            amounts.extend(devices.map(|count| (device.clone(), count.into())));
        }
    }
    Ok(())
}

fn overhead_factor(spec: &Field<'_>) -> Result<f64, FieldError> {
    let field = spec.get("memoryOverheadFactor");
    match scalar(&field) {
        Some(text) => {
            let factor = text
                .parse()
                .ok()
                .filter(|factor| (0.0..f64::INFINITY).contains(factor));
            factor.ok_or_else(|| field.error("must be a number, such as \"0.2\""))
        }
        None if matches!(spec.value["type"].as_str(), Some("Python" | "R")) => Ok(0.4),
        None => Ok(0.1),
    }
}

fn cpu(field: &Field<'_>) -> Result<Option<String>, FieldError> {
    let check = |text: String| match requested_quantity("", "cpu", &text) {
        Ok(_) => Ok(text),
        Err(error) => Err(field.error(error.problem)),
    };
    scalar(field).map(check).transpose()
}

/// Spark's units are all binary, and a bare number is of MiB.
fn mebibytes(field: &Field<'_>) -> Result<Option<u64>, FieldError> {
    let parse = |text: &str| {
        let text = text.trim().to_lowercase();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let power = match &text[digits.len()..] {
            "b" => 0,
            "k" | "kb" => 1,
            "" | "m" | "mb" => 2,
            "g" | "gb" => 3,
            "t" | "tb" => 4,
            "p" | "pb" => 5,
            _ => return None,
        };
        Some(
            digits
                .parse::<u64>()
                .ok()?
                .checked_mul(1024_u64.pow(power))?
                >> 20,
        )
    };
    let read = |text: String| {
        let problem = format!(
            "{} is not a size as Spark writes it, such as 512m or 8g",
            quoted(&text)
        );
        parse(&text).ok_or_else(|| field.error(problem))
    };
    scalar(field).map(read).transpose()
}

/// The text of a field that people write both with quotes and without.
fn scalar(field: &Field<'_>) -> Option<String> {
    match field.value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
