//! Where the adapters put the pod sets that they find.

use std::fmt::Display;

use foldhash::HashMap;
use serde_json::Value;

use super::{
    FieldError, MAX_VALUES,
    field::Field,
    pod::{self, Surroundings},
    spelling,
    template::Template,
};
use crate::model::{DomainGroup, PodSet, Text, Workload};

const MAX_SETS: usize = 256;
/// A template is read once for each set that is made from it.
const MAX_VALUES_IN_SETS: usize = 3 * MAX_VALUES;

pub struct Reader<'a> {
    /// All of the manifest's objects.
    pub objects: &'a [Field<'a>],
    /// These two are of the object that is being read.
    pub namespace: Option<Text>,
    pub owner: String,
    pub workload: Workload,
    groups_by_id: HashMap<(String, Text), usize>,
    /// The sets of no pods, with their names and namespaces. Only the first two are kept.
    empty_sets: Vec<(String, Option<Text>, Template)>,
}

impl<'a> Reader<'a> {
    pub fn new(objects: &'a [Field<'a>]) -> Self {
        Self {
            objects,
            namespace: None,
            owner: String::new(),
            workload: Workload::default(),
            groups_by_id: HashMap::default(),
            empty_sets: Vec::new(),
        }
    }

    /// Returns the set's index, unless it has no pods and so is dropped.
    pub fn add(
        &mut self,
        name: &str,
        count: i64,
        template: Template,
    ) -> Result<Option<usize>, FieldError> {
        if count > 0 {
            return self.push(name, Some(count), template).map(Some);
        }
        if self.empty_sets.len() < 2 {
            let namespace = self.namespace.clone();
            self.empty_sets.push((name.into(), namespace, template));
        }
        Ok(None)
    }

    pub fn add_one_per_node(&mut self, name: &str, template: Template) -> Result<(), FieldError> {
        let template = Template {
            one_per_node: true,
            ..template
        };
        self.push(name, None, template).map(drop)
    }

    /// Keeps a set in one domain of `key`, together with every other set that is tied by the same `id` and key.
    pub fn tie(&mut self, set: usize, key: Text, id: impl Display) -> &mut DomainGroup {
        let groups = &mut self.workload.domain_groups;
        let id = (id.to_string(), key.clone());
        let index = *self.groups_by_id.entry(id).or_insert_with(|| {
            groups.push(DomainGroup {
                key,
                sets: Vec::new(),
                twin: None,
                is_exclusive: false,
            });
            groups.len() - 1
        });
        groups[index].sets.push(set);
        &mut groups[index]
    }

    /// Reads copies of the same sets. The first group that each copy starts is a twin of the last copy's.
    pub fn repeat(
        &mut self,
        copies: i64,
        mut read: impl FnMut(&mut Self, i64) -> Result<(), FieldError>,
    ) -> Result<(), FieldError> {
        let mut previous = None;
        for index in 0..copies {
            let sets_before = self.workload.sets.len();
            let first_group = self.workload.domain_groups.len();
            read(self, index)?;
            if self.workload.sets.len() == sets_before {
                break;
            }
            if let Some(group) = self.workload.domain_groups.get_mut(first_group) {
                group.twin = previous.replace(first_group);
            }
        }
        Ok(())
    }

    /// Checks a mapping's keys against all that its kind has there.
    pub fn expect_fields(&mut self, mapping: &Field<'_>, names: &str) -> Result<(), FieldError> {
        if mapping.is_set() {
            let mapping = mapping.clone().required()?;
            let unknown = spelling::unknown_fields(mapping.value, &mapping.path, names)?;
            self.workload.unchecked.extend(unknown);
        }
        Ok(())
    }

    /// The mapping at `key`, which must be there, and whose keys are checked.
    pub fn open<'f>(
        &mut self,
        parent: &Field<'f>,
        key: &str,
        names: &str,
    ) -> Result<Field<'f>, FieldError> {
        let mapping = parent.get(key).required()?;
        self.expect_fields(&mapping, names)?;
        Ok(mapping)
    }

    pub fn note(&mut self, what: impl Into<String>) {
        self.workload.unchecked.push(what.into());
    }

    /// Names a field in `unchecked`, if it is set.
    pub fn note_field(&mut self, field: &Field<'_>, what: &str) {
        if field.is_set() {
            self.note(format!("{}: {what}", field.path));
        }
    }

    /// `None` if it was given no pod template at all.
    pub fn finish(mut self) -> Result<Option<Workload>, FieldError> {
        if self.workload.sets.is_empty() {
            // A workload that is scaled to nothing still says what its one pod is like.
            let Some((name, namespace, template)) = self.empty_sets.pop() else {
                return Ok(None);
            };
            if !self.empty_sets.is_empty() {
                return Err(FieldError::new(
                    "replicas",
                    "every count is 0, so no pod would run",
                ));
            }
            self.namespace = namespace;
            self.push(&name, Some(0), template)?;
        }
        Ok(Some(self.workload))
    }

    fn push(
        &mut self,
        name: &str,
        count: Option<i64>,
        template: Template,
    ) -> Result<usize, FieldError> {
        let set = self.workload.sets.len();
        self.workload.value_count +=
            template.labels.len() + template.spec.values().map(size).sum::<usize>();
        let too_many = |what: String| {
            FieldError::new(
                &template.spec_path,
                format_args!("the manifest has more than {what}"),
            )
        };
        if set == MAX_SETS {
            return Err(too_many(format!("{MAX_SETS} pod sets")));
        }
        if self.workload.value_count > MAX_VALUES_IN_SETS {
            return Err(too_many(format!(
                "{MAX_VALUES_IN_SETS} values in its pod sets"
            )));
        }
        let around = Surroundings {
            objects: self.objects,
            namespace: self.namespace.clone(),
            set,
        };
        let (pod, unchecked) = pod::read(template, around)?;
        self.workload.unchecked.extend(unchecked);
        self.workload.sets.push(PodSet {
            name: self.unused_name(name),
            count,
            pod,
            starts_after: Vec::new(),
        });
        Ok(set)
    }

    /// Callers tell sets apart by name.
    fn unused_name(&self, name: &str) -> String {
        let is_unused = |name: &String| self.workload.sets.iter().all(|set| set.name != *name);
        let with_owner = (self.owner != name).then(|| format!("{}/{name}", self.owner));
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        let mut names = [name.into()].into_iter().chain(with_owner).chain(numbered);
        names.find(is_unused).unwrap_or_default()
    }
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}
