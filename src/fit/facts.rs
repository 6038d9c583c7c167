//! Which of the cluster's facts a fit may rely on. Asking for one that it may not is what names it in `unchecked`.

use std::time::Instant;

use itertools::Itertools;

use super::Question;
use crate::{
    context::{Freshness, KindState, Origin, Snapshot},
    kinds::{Kind, OptionalModel},
    model::{ObjectKey, PodTerm, Text, TextSet},
    printable::quoted,
};

/// Each namespace costs a review by the API server, so past this many a caller needs the right in all.
const MAX_NAMED_NAMESPACES: usize = 8;
const MAX_UNCHECKED: usize = 100;

pub enum Namespaces {
    All,
    Only(TextSet),
}

/// The namespaces whose facts a fit would like to use.
pub fn namespaces_used(question: &Question) -> Namespaces {
    let sets = &question.workload.sets;
    let terms = || sets.iter().flat_map(|set| set.pod.all_pod_terms());
    let named: TextSet = terms()
        .flat_map(|term| term.namespaces.iter())
        .chain(sets.iter().map(|set| question.namespace_of(set)))
        .cloned()
        .collect();
    if terms().any(|term| term.namespace_selector.is_some())
        || named.iter().count() > MAX_NAMED_NAMESPACES
    {
        Namespaces::All
    } else {
        Namespaces::Only(named)
    }
}

pub struct Facts<'a, 'q> {
    pub snapshot: &'a Snapshot,
    freshness: &'q Freshness,
    question: &'q Question,
    /// That of the pod that is being admitted.
    pub namespace: &'q Text,
    now: Instant,
    unchecked: Vec<String>,
}

/// The outcome of looking for an object that a pod names.
pub enum Lookup<'a, T> {
    Found(&'a T),
    Missing,
    /// It has been named in `unchecked`.
    Unknown,
}

impl<'a, 'q> Facts<'a, 'q> {
    pub fn new(snapshot: &'a Snapshot, freshness: &'q Freshness, question: &'q Question) -> Self {
        let now = Instant::now();
        let mut unchecked = question.workload.unchecked.clone();
        if freshness
            .assess(now)
            .is_ok_and(|assessment| assessment.stale.is_some())
        {
            unchecked.push("recent changes: the data is stale".into());
        }
        Self {
            snapshot,
            freshness,
            question,
            namespace: &question.namespace,
            now,
            unchecked,
        }
    }

    pub fn note(&mut self, what: String) {
        self.unchecked.push(what);
    }

    /// Runs `work`, and notes `summary` in place of whatever it notes.
    pub fn summarizing(&mut self, summary: &str, work: impl FnOnce(&mut Self)) {
        let before = self.unchecked.len();
        work(self);
        if !self.unchecked.split_off(before).is_empty() {
            self.note(summary.into());
        }
    }

    pub fn into_unchecked(self) -> Vec<String> {
        let mut unchecked = self.unchecked.into_iter().unique().collect_vec();
        if unchecked.len() > MAX_UNCHECKED {
            let rest = unchecked.split_off(MAX_UNCHECKED);
            unchecked.push(format!("and {} more", rest.len()));
        }
        unchecked
    }

    pub fn is_dump(&self) -> bool {
        matches!(self.freshness.origin, Origin::File { .. })
    }

    pub fn is_current(&self, kind: Kind) -> bool {
        self.snapshot.state_of(kind, self.freshness, self.now) == KindState::Current
    }

    /// Whether the store has all of a kind that applies to pods unasked. A dump that has none is taken at its word.
    pub fn knows(&mut self, kind: Kind) -> bool {
        let why_not = match self.snapshot.state_of(kind, self.freshness, self.now) {
            KindState::Current | KindState::NotInstalled => return true,
            KindState::Forbidden => "the server may not list them",
            KindState::Syncing => "the server has not read them yet",
            KindState::Failing(_) => "the server's copy is not current",
        };
        self.note(format!("{}: {why_not}", kind.plural()));
        false
    }

    /// The same for a kind that the pod refers to, which a dump that has none has only left out.
    pub fn knows_named(&mut self, kind: Kind) -> bool {
        if self.is_dump() && self.freshness.state(kind, self.now) == KindState::NotInstalled {
            self.note(format!("{}: the dump has none", kind.plural()));
            return false;
        }
        self.knows(kind)
    }

    pub fn find<T: OptionalModel>(&mut self, key: &ObjectKey) -> Lookup<'a, T> {
        if !self.knows_named(T::KIND) {
            return Lookup::Unknown;
        }
        let kind_name = T::KIND.declaration().name;
        let is_companion = |(kind, name): &(String, String)| kind == kind_name && *name == key.name;
        match self.snapshot.objects.get(key) {
            Some(object) => Lookup::Found(object),
            None if self.question.workload.objects.iter().any(is_companion) => {
                self.note(format!(
                    "{kind_name} {}: it is in the manifest, and not yet in the cluster",
                    quoted(&key.name)
                ));
                Lookup::Unknown
            }
            None => Lookup::Missing,
        }
    }

    /// The objects of a kind in the pod's namespace, or none if they are unknown or the caller may not use them.
    pub fn in_namespace<T: OptionalModel + 'a>(&mut self) -> Vec<(&'a ObjectKey, &'a T)> {
        let all = ObjectKey {
            namespace: self.namespace.clone(),
            name: "".into(),
        };
        // Asked first, so that a caller without the right cannot tell whether there are any.
        if !self.may_use_own(T::KIND.plural()) || !self.knows(T::KIND) {
            return Vec::new();
        }
        let kind_name = T::KIND.declaration().name;
        for (_, name) in self
            .question
            .workload
            .objects
            .iter()
            .filter(|(kind, _)| kind == kind_name)
        {
            self.note(format!(
                "{kind_name} {}: it is in the manifest, and only the cluster's own are used",
                quoted(name)
            ));
        }
        self.snapshot.objects.with_prefix(all).collect()
    }

    pub fn permits(&self, namespace: &Text) -> bool {
        match &self.question.permitted {
            Namespaces::All => true,
            Namespaces::Only(permitted) => permitted.contains(namespace),
        }
    }

    /// Whether the caller may use `what` in the pod's own namespace.
    pub fn may_use_own(&mut self, what: &str) -> bool {
        let own = self.namespace;
        self.may_use(what, Some(own))
    }

    pub fn may_use_term(&mut self, what: &str, term: &PodTerm) -> bool {
        let own = self.namespace;
        (term.namespace_selector.is_none() || self.may_use(what, None))
            && term
                .listed_namespaces(own)
                .all(|namespace| self.may_use(what, Some(namespace)))
    }

    /// `None` is every namespace.
    fn may_use(&mut self, what: &str, namespace: Option<&Text>) -> bool {
        let (is_permitted, place) = match namespace {
            Some(namespace) => (
                self.permits(namespace),
                format!("namespace {}", quoted(namespace)),
            ),
            None => (
                matches!(self.question.permitted, Namespaces::All),
                "all namespaces".into(),
            ),
        };
        if !is_permitted {
            self.note(format!(
                "{what}: you may neither create nor list pods in {place}"
            ));
        }
        is_permitted
    }
}
