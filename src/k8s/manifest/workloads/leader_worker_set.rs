//! LeaderWorkerSet: groups of one leader and its workers.

use super::{Field, FieldError, Outcome, Reader, Template, keep_apart, kueue};

const SPEC: &str = "replicas leaderWorkerTemplate rolloutStrategy startupPolicy networkConfig";
const GROUP: &str = "leaderTemplate workerTemplate size restartPolicy subGroupPolicy volumeClaimTemplates \
    persistentVolumeClaimRetentionPolicy";
const PREFIX: &str = "leaderworkerset.sigs.k8s.io/";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";

/// The leader of one group, or its workers.
struct Role<'a> {
    name: &'static str,
    count: i64,
    pod: Field<'a>,
    template: Template,
}

pub fn read(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", SPEC)?;
    let group = reader.open(&spec, "leaderWorkerTemplate", GROUP)?;
    let annotation = |name: &str| object.annotation(&format!("{PREFIX}{name}"));
    reader.note_field(
        &annotation("subgroup-exclusive-topology"),
        "each subgroup's domain",
    );
    reader.note_field(
        &group.get("volumeClaimTemplates"),
        "the claims that it makes",
    );

    let replicas = spec.get("replicas").count_or(1)?;
    let roles = roles(&group, &object.object_name()?)?;
    let exclusive_key = annotation("exclusive-topology").node_label()?;
    let is_tied =
        exclusive_key.is_some() || roles.iter().any(|role| kueue::requires_topology(&role.pod));
    if !is_tied || replicas == 0 {
        for mut role in roles {
            kueue::note_template(reader, &role.pod);
            role.template.varying_labels.push(GROUP_KEY);
            reader.add(
                role.name,
                role.count.saturating_mul(replicas),
                role.template,
            )?;
        }
        return Ok(());
    }
    reader.repeat(replicas, |reader, index| {
        let group_key = format!("(group {})", reader.workload.sets.len());
        for role in &roles {
            let mut template = role.template.clone();
            template.label(GROUP_KEY, &group_key);
            template.exclusion = exclusive_key
                .as_ref()
                .map(|key| keep_apart(GROUP_KEY, &group_key, key));
            let Some(set) = reader.add(&format!("{}-{index}", role.name), role.count, template)?
            else {
                continue;
            };
            if let Some(key) = &exclusive_key {
                reader.tie(set, key.clone(), &group_key).is_exclusive = true;
            }
            kueue::tie(reader, set, &role.pod, &group_key)?;
        }
        Ok(())
    })
}

/// `size` includes the leader, which is like a worker unless it has a template of its own.
fn roles<'a>(group: &Field<'a>, owner: &str) -> Result<Vec<Role<'a>>, FieldError> {
    let role = |name, key, count| {
        let pod = group.get(key);
        let mut template = Template::new(&pod)?;
        template.label(format!("{PREFIX}name"), owner);
        template.unknown_labels = vec![
            PREFIX,
            "statefulset.kubernetes.io/",
            "apps.kubernetes.io/",
            "controller-revision-hash",
        ];
        Ok(Role {
            name,
            count,
            pod,
            template,
        })
    };
    match group.get("size").count_or(1)? {
        0 => Err(group.get("size").error("must be at least 1")),
        size if group.get("leaderTemplate").is_set() => Ok(vec![
            role("leader", "leaderTemplate", 1)?,
            role("worker", "workerTemplate", size - 1)?,
        ]),
        size => Ok(vec![role("worker", "workerTemplate", size)?]),
    }
}
