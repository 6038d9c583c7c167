//! What the pods of one workload have in common, stored once for all of them.

use internment::ArcIntern;

use super::{Labels, PodTerm, Text};

/// Controllers give each pod its own value for a label whose key ends in one of these.
const PER_POD_ENDINGS: [&str; 2] = ["-index", "/pod-name"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    pub namespace: Text,
    /// All but the per-pod ones.
    pub labels: Labels,
    /// The required terms.
    pub anti_affinity: Vec<PodTerm>,
}

/// A pod's labels and anti-affinity.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodIdentity {
    pub template: ArcIntern<Template>,
    /// Interned too, since pod 3 of one job has the same index as pod 3 of the next.
    own_labels: ArcIntern<Labels>,
}

impl PodIdentity {
    pub fn new<K: AsRef<str>, V: AsRef<str>>(
        namespace: Text,
        labels: impl Iterator<Item = (K, V)> + Clone,
        anti_affinity: Vec<PodTerm>,
    ) -> Self {
        let own = labels
            .clone()
            .filter(|(key, _)| is_per_pod_label(key.as_ref()));
        let shared = labels.filter(|(key, _)| !is_per_pod_label(key.as_ref()));
        Self {
            template: ArcIntern::new(Template {
                namespace,
                labels: shared.collect(),
                anti_affinity,
            }),
            own_labels: ArcIntern::new(own.collect()),
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.template.labels.iter().chain(self.own_labels.iter())
    }

    pub fn label(&self, key: &Text) -> Option<&Text> {
        self.template
            .labels
            .get(key)
            .or_else(|| self.own_labels.get(key))
    }
}

/// This decides only where a label is stored. A wrong guess costs memory, and changes no answer.
pub fn is_per_pod_label(key: &str) -> bool {
    PER_POD_ENDINGS.iter().any(|ending| key.ends_with(ending))
}
