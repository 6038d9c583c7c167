//! JobSet: Jobs in numbers, which may wait for each other, or each have a domain to itself.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use super::{Field, FieldError, Outcome, Reader, add_from, jobs::Job, keep_apart, kueue};
use crate::{
    k8s::placement::one_of,
    model::{PodTerm, Selector, Text},
    printable::quoted,
};

const JOB_SET: &str = "replicatedJobs network successPolicy failurePolicy startupPolicy suspend coordinator \
    managedBy ttlSecondsAfterFinished volumeClaimPolicies";
const REPLICATED_JOB: &str = "name groupName template replicas dependsOn";
const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const NODE_SELECTOR_STRATEGY: &str = "alpha.jobset.sigs.k8s.io/node-selector";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";

pub struct JobSet<'a> {
    /// The object that becomes the JobSet.
    pub owner: &'a Field<'a>,
    /// What has the JobSet's `spec`.
    pub holder: &'a Field<'a>,
    /// The mappings that have its annotations, the strongest first.
    pub annotations: Vec<Field<'a>>,
}

pub fn read(reader: &mut Reader<'_>, object: &Field<'_>) -> Outcome {
    let job_set = JobSet {
        owner: object,
        holder: object,
        annotations: vec![object.get("metadata").get("annotations")],
    };
    job_set.read(reader, |_, _| Ok(()))
}

impl JobSet<'_> {
    /// `adjust` may change each replicated job's Job.
    pub fn read(
        &self,
        reader: &mut Reader<'_>,
        adjust: impl Fn(&Field<'_>, &mut Job<'_>) -> Outcome,
    ) -> Outcome {
        let spec = reader.open(self.holder, "spec", JOB_SET)?;
        reader.note_field(&spec.get("volumeClaimPolicies"), "the claims that it makes");
        let mut stages = Stages::default();
        for replicated in spec.items("replicatedJobs")? {
            reader.expect_fields(&replicated, REPLICATED_JOB)?;
            let job = reader.open(&replicated, "template", "metadata spec")?;
            let mut job = Job::read(reader, &job)?;
            adjust(&replicated, &mut job)?;
            let first = reader.workload.sets.len();
            self.add_jobs(reader, &replicated, job)?;
            stages.add(reader, &replicated, first..reader.workload.sets.len())?;
        }
        Ok(())
    }

    fn add_jobs(
        &self,
        reader: &mut Reader<'_>,
        replicated: &Field<'_>,
        mut job: Job<'_>,
    ) -> Outcome {
        let name = replicated.get("name").name()?;
        let replicas = replicated.get("replicas").count_or(1)?;
        let template = &mut job.template;
        template.label("jobset.sigs.k8s.io/jobset-name", &self.owner.object_name()?);
        template.label("jobset.sigs.k8s.io/replicatedjob-name", &name);
        template.unknown_labels.push("jobset.sigs.k8s.io/");
        template.priority_label = Some("jobset.sigs.k8s.io/priority".into());

        let Some(key) = self
            .exclusive_key(reader, replicated)?
            .filter(|_| replicas > 0)
        else {
            job.template.new_labels.push(JOB_KEY);
            job.multiply(replicas);
            return add_from(reader, &name, job.count, &job.pod, job.template, self.owner);
        };
        reader.repeat(replicas, |reader, index| {
            let job_key = format!("(job {})", reader.workload.sets.len());
            let mut template = job.template.clone();
            template.label(JOB_KEY, &job_key);
            template.exclusion = Some(PodTerm {
                namespace_selector: Some(Selector::default()),
                ..keep_apart(JOB_KEY, &job_key, &key)
            });
            let Some(set) = reader.add(&format!("{name}-{index}"), job.count, template)? else {
                return Ok(());
            };
            reader.tie(set, key.clone(), job_key).is_exclusive = true;
            kueue::tie(reader, set, &job.pod, &self.owner.path)
        })
    }

    /// The node label of which each Job has a value to itself.
    fn exclusive_key(
        &self,
        reader: &mut Reader<'_>,
        replicated: &Field<'_>,
    ) -> Result<Option<Text>, FieldError> {
        let own = replicated
            .get("template")
            .get("metadata")
            .get("annotations");
        for annotations in [&own].into_iter().chain(&self.annotations) {
            if let Some(key) = annotations.get(EXCLUSIVE_TOPOLOGY).node_label()? {
                let strategy = annotations.get(NODE_SELECTOR_STRATEGY);
                if !strategy.value.is_null() {
                    reader.note(format!(
                        "{}: each Job needs nodes that were labeled for it",
                        strategy.path
                    ));
                }
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}

/// For each replicated job so far, its sets, and the sets that will have completed when it starts.
#[derive(Default)]
struct Stages(HashMap<String, (Range<usize>, Vec<usize>)>);

impl Stages {
    fn add(
        &mut self,
        reader: &mut Reader<'_>,
        replicated: &Field<'_>,
        sets: Range<usize>,
    ) -> Outcome {
        let mut completed = Vec::new();
        for dependency in replicated.items("dependsOn")? {
            let name = dependency.get("name").name()?;
            let Some((its_sets, before_it)) = self.0.get(&name) else {
                let problem = format!("no earlier replicated job is named {}", quoted(&name));
                return Err(dependency.get("name").error(problem));
            };
            let status = dependency.get("status");
            if one_of(&status.path, &status.name()?, &["Ready", "Complete"])? == "Complete" {
                completed.extend(its_sets.clone());
            }
            completed.extend(before_it);
            completed = completed.into_iter().unique().collect();
        }
        for set in &mut reader.workload.sets[sets.clone()] {
            set.starts_after.clone_from(&completed);
        }
        self.0
            .insert(replicated.get("name").name()?, (sets, completed));
        Ok(())
    }
}
