//! The file that `armadactl submit` takes: single pods, some of them in gangs.

use super::{Field, FieldError, Outcome, Reader, Template, kind, namespace_name};
use crate::printable::quoted;

const JOB: &str = "priority namespace clientId labels annotations requiredNodeLabels podSpec podSpecs ingress \
    services scheduler externalJobUri";

/// A gang, or a job that is in none.
struct Gang<'a> {
    id: String,
    /// Each different member, with how many are like it.
    members: Vec<(Field<'a>, i64)>,
}

pub fn is_submission(document: &Field<'_>) -> bool {
    let mut jobs = document.value["jobs"].as_array().into_iter().flatten();
    let has_pod = jobs.any(|job| job.get("podSpec").or(job.get("podSpecs")).is_some());
    kind(document).is_none() && (has_pod || document.value.get("jobSetId").is_some())
}

pub fn read(reader: &mut Reader<'_>, document: &Field<'_>) -> Outcome {
    reader.note("Armada's own scheduler, with its queues and pools");
    reader.owner = document.get("jobSetId").name()?;
    let mut gangs = Vec::<Gang<'_>>::new();
    for job in document.items("jobs")? {
        reader.expect_fields(&job, JOB)?;
        let id = annotation(&job, "gangId").name()?;
        let known = (!id.is_empty()).then(|| gangs.iter().position(|gang| gang.id == id));
        match known.flatten() {
            Some(index) => gangs[index].add(job),
            None => gangs.push(Gang {
                id,
                members: vec![(job, 1)],
            }),
        }
    }
    let mut gangs = gangs.iter().enumerate();
    gangs.try_for_each(|(index, gang)| gang.read(reader, index))
}

fn annotation<'a>(job: &Field<'a>, name: &str) -> Field<'a> {
    job.get("annotations")
        .get(&format!("armadaproject.io/{name}"))
}

impl<'a> Gang<'a> {
    fn add(&mut self, job: Field<'a>) {
        let parts = [
            "namespace",
            "labels",
            "requiredNodeLabels",
            "podSpec",
            "podSpecs",
        ];
        let is_alike =
            |other: &Field<'_>| parts.iter().all(|key| other.value[key] == job.value[key]);
        match self.members.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, count)) => *count += 1,
            None => self.members.push((job, 1)),
        }
    }

    fn read(&self, reader: &mut Reader<'_>, index: usize) -> Outcome {
        let (first, _) = &self.members[0];
        let is_gang = !self.id.is_empty();
        let shown = self.members.iter().map(|(_, count)| count).sum::<i64>();
        let cardinality = annotation(first, "gangCardinality").count_in_text()?;
        let missing = cardinality
            .filter(|_| is_gang)
            .map_or(0, |size| (size - shown).max(0));
        let is_mixed = self.members.len() > 1;
        if is_mixed && missing > 0 {
            reader.note(format!(
                "gang {}: its members differ, and {missing} are not in the file",
                quoted(&self.id)
            ));
        }
        let key = annotation(first, "gangNodeUniformityLabel")
            .node_label()?
            .filter(|_| is_gang);
        let name = if is_gang {
            self.id.clone()
        } else {
            format!("job-{index}")
        };
        for (job, count) in &self.members {
            let namespace = job.get("namespace");
            reader.namespace = namespace_name(&namespace.path, &namespace.read::<String>()?)?;
            let count = if is_mixed { *count } else { count + missing };
            if let Some((set, key)) = reader.add(&name, count, template(job)?)?.zip(key.clone()) {
                reader.tie(set, key, &first.path);
            }
        }
        Ok(())
    }
}

fn template(job: &Field<'_>) -> Result<Template, FieldError> {
    let listed = job.items("podSpecs")?.into_iter().next();
    let single = job.get("podSpec");
    let spec = listed.filter(|_| !single.is_set()).unwrap_or(single);
    let mut template = Template::of_spec(&spec.required()?)?;
    template.add_labels(&job.get("labels"))?;
    template.select_nodes(&job.get("requiredNodeLabels"))?;
    template.unknown_labels.push("armada_");
    Ok(template)
}
