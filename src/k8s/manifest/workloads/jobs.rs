//! Kubernetes' own Job and CronJob.

use super::{Field, FieldError, Outcome, Reader, Template, add_from};

const JOB: &str = "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy \
    manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy selector successPolicy \
    suspend template ttlSecondsAfterFinished";
pub const CRON_JOB: &str = "concurrencyPolicy failedJobsHistoryLimit jobTemplate schedule startingDeadlineSeconds \
    successfulJobsHistoryLimit suspend timeZone";
const NAME_LABELS: [&str; 2] = ["job-name", "batch.kubernetes.io/job-name"];
const UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// What one Job runs at a time.
#[derive(Clone)]
pub struct Job<'a> {
    pub count: i64,
    /// Where the template is.
    pub pod: Field<'a>,
    pub template: Template,
}

impl<'a> Job<'a> {
    /// `job` is a Job, or a template of one. Its name is taken to be a new one.
    pub fn read(reader: &mut Reader<'_>, job: &Field<'a>) -> Result<Self, FieldError> {
        let spec = reader.open(job, "spec", JOB)?;
        let parallelism = spec.get("parallelism").count_or(1)?;
        let pod = spec.get("template");
        let mut template = Template::new(&pod)?;
        template.new_labels = [NAME_LABELS, UID_LABELS].concat();
        template.unknown_labels.push("batch.kubernetes.io/");
        Ok(Self {
            count: parallelism.min(spec.get("completions").count_or(parallelism)?),
            pod,
            template,
        })
    }

    /// For a set that has the pods of several Jobs.
    pub fn multiply(&mut self, jobs: i64) {
        self.count = self.count.saturating_mul(jobs);
        if jobs > 1 {
            let of_each_job = std::mem::take(&mut self.template.new_labels);
            self.template.varying_labels.extend(of_each_job);
        }
    }
}

pub fn job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let name = object.object_name()?;
    let mut job = Job::read(reader, object)?;
    if !name.is_empty() {
        job.template.new_labels = UID_LABELS.into();
        for key in NAME_LABELS {
            job.template.label(key, &name);
        }
    }
    add_from(
        reader,
        &object.title()?,
        job.count,
        &job.pod,
        job.template,
        object,
    )
}

pub fn cron_job(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let spec = reader.open(object, "spec", CRON_JOB)?;
    let job = reader.open(&spec, "jobTemplate", "metadata spec")?;
    super::kueue::note_queue(reader, &job);
    let job = Job::read(reader, &job)?;
    add_from(
        reader,
        &object.title()?,
        job.count,
        &job.pod,
        job.template,
        object,
    )
}
