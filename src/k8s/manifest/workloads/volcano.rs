//! Volcano's Job and CronJob.

use super::{Field, Outcome, Reader, Template, add_from, jobs::CRON_JOB};

const JOB: &str = "schedulerName minAvailable volumes tasks policies plugins runningEstimate queue maxRetry \
    ttlSecondsAfterFinished priorityClassName minSuccess networkTopology";
const TASK: &str = "name replicas minAvailable template policies topologyPolicy maxRetry dependsOn partitionPolicy";

pub fn job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    read(reader, object, object, &object.object_name()?)
}

pub fn cron_job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", CRON_JOB)?;
    let job = reader.open(&spec, "jobTemplate", "metadata spec")?;
    read(
        reader,
        object,
        &job,
        &format!("(job of {})", object.object_name()?),
    )
}

fn read(reader: &mut Reader<'_>, object: &Field<'_>, job: &Field<'_>, job_name: &str) -> Outcome {
    let spec = reader.open(job, "spec", JOB)?;
    reader.note_field(
        &spec.get("networkTopology"),
        "the part of the network that the job must stay in",
    );
    reader.note_field(&spec.get("volumes"), "the claims that it adds to every pod");
    let scheduler = spec.get("schedulerName").name()?;
    let mut total = 0;
    for (index, task) in spec.items("tasks")?.iter().enumerate() {
        reader.expect_fields(task, TASK)?;
        reader.note_field(&task.get("partitionPolicy"), "the domain of each partition");
        let mut name = task.get("name").name()?;
        if name.is_empty() {
            name = format!("default{index}");
        }
        let pod = task.get("template");
        let mut template = Template::new(&pod)?;
        template.default_to("schedulerName", &scheduler);
        template.default_to("schedulerName", "volcano");
        template.default_to("priorityClassName", &spec.get("priorityClassName").name()?);
        template.label("volcano.sh/job-name", job_name);
        template.label("volcano.sh/task-spec", &name);
        template.unknown_labels.push("volcano.sh/");
        let count = task.get("replicas").count_or(0)?;
        total += count;
        add_from(reader, &name, count, &pod, template, object)?;
    }
    let least = spec.get("minAvailable");
    if let Some(count) = least.count()?.filter(|count| (1..total).contains(count)) {
        reader.note_field(
            &least,
            &format!("the job can start with {count} of its {total} pods"),
        );
    }
    Ok(())
}
