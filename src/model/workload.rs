//! All the pods that one manifest would run, and how they have to lie to each other.

use super::{Submission, Text};

#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// At least one.
    pub sets: Vec<PodSet>,
    pub domain_groups: Vec<DomainGroup>,
    /// The kind and name of each object in the manifest.
    pub objects: Vec<(String, String)>,
    /// What could change the answer, and is not captured here.
    pub unchecked: Vec<String>,
    /// Some of that could make the pods smaller or fewer, so that even a no is unsure.
    pub may_be_smaller: bool,
    /// How many YAML values its sets were made from, which its size in memory follows.
    pub value_count: usize,
}

/// Pods that are all alike.
#[derive(Clone, Debug, Default)]
pub struct PodSet {
    pub name: String,
    /// `None` is one on each node that the pod may run on.
    pub count: Option<i64>,
    pub pod: Submission,
    /// The earlier sets that have to complete before this one starts, and so never run beside it.
    pub starts_after: Vec<usize>,
}

/// Sets whose pods must all have the same value of a node label.
#[derive(Clone, Debug)]
pub struct DomainGroup {
    pub key: Text,
    pub sets: Vec<usize>,
    /// An earlier group that is just like this one, as a LeaderWorkerSet's groups are.
    pub twin: Option<usize>,
    /// Whether it may not share a domain with its twins. The pods' anti-affinity is what enforces that.
    pub is_exclusive: bool,
}

impl Workload {
    pub fn of_one(pod: Submission) -> Self {
        Self {
            sets: vec![PodSet {
                count: Some(1),
                pod,
                ..PodSet::default()
            }],
            ..Self::default()
        }
    }

    pub fn keep_all_within(&mut self, key: Text) {
        self.domain_groups.push(DomainGroup {
            key,
            sets: (0..self.sets.len()).collect(),
            twin: None,
            is_exclusive: false,
        });
    }

    /// The node labels whose values the pods of a set must share.
    pub fn domain_keys(&self, set: usize) -> impl Iterator<Item = &Text> {
        self.domain_groups
            .iter()
            .filter(move |group| group.sets.contains(&set))
            .map(|group| &group.key)
    }

    /// Whether two different sets can run at the same time.
    pub fn overlap(&self, one: usize, other: usize) -> bool {
        let later = &self.sets[one.max(other)];
        one != other && !later.starts_after.contains(&one.min(other))
    }
}
