//! Finding pods without walking more of them than the question needs.

use std::{iter, sync::Arc};

use itertools::Itertools;

use crate::{
    context::Pods,
    model::{ObjectKey, Pod, Text},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodQuery {
    pub node: Option<Text>,
    pub namespace: Option<Text>,
    pub name: Option<Text>,
    pub container: Option<Text>,
}

type Found<'a> = Box<dyn Iterator<Item = &'a Arc<Pod>> + 'a>;

impl PodQuery {
    pub fn count(&self, pods: &Pods) -> usize {
        if *self == Self::default() {
            pods.count()
        } else {
            self.select(pods, None).count()
        }
    }

    /// The matching pods that come after `after`, by namespace and name.
    pub fn select<'a>(
        &'a self,
        pods: &'a Pods,
        after: Option<ObjectKey>,
    ) -> impl Iterator<Item = &'a Pod> {
        let candidates = self
            .candidates(pods, after.clone().unwrap_or_default())
            .map(|pod| &**pod);
        let rest =
            candidates.skip_while(move |pod| after.as_ref().is_some_and(|after| pod.key <= *after));
        rest.filter(|pod| self.matches(pod))
    }

    /// An ordered superset of the matches from `start` on, from the narrowest index.
    fn candidates<'a>(&'a self, pods: &'a Pods, start: ObjectKey) -> Found<'a> {
        let named = |namespace: Text, name: &Text| {
            pods.get(&ObjectKey {
                namespace,
                name: (**name).into(),
            })
        };
        match (&self.node, &self.namespace, &self.name) {
            (_, Some(namespace), Some(name)) => {
                Box::new(named(namespace.clone(), name).into_iter())
            }
            (Some(node), ..) => Box::new(
                pods.on_node(node)
                    .iter()
                    .sorted_by(|a, b| a.key.cmp(&b.key)),
            ),
            (None, None, Some(name)) => {
                Box::new(namespaces(pods).filter_map(move |namespace| named(namespace, name)))
            }
            (None, Some(namespace), None) => {
                let from = pods.starting_at(start.max(start_of(namespace)));
                Box::new(from.take_while(move |pod| pod.key.namespace == *namespace))
            }
            (None, None, None) => Box::new(pods.starting_at(start)),
        }
    }

    fn matches(&self, pod: &Pod) -> bool {
        (self.node.is_none() || self.node == pod.node)
            && self
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == pod.key.namespace)
            && self
                .name
                .as_ref()
                .is_none_or(|name| **name == *pod.key.name)
            && self
                .container
                .as_ref()
                .is_none_or(|name| pod.containers.iter().any(|each| each.name == *name))
    }
}

/// Leaps from each namespace to the next.
fn namespaces(pods: &Pods) -> impl Iterator<Item = Text> {
    let first_from = |name: &str| {
        Some(
            pods.starting_at(start_of(name))
                .next()?
                .key
                .namespace
                .clone(),
        )
    };
    iter::successors(first_from(""), move |namespace| {
        first_from(&format!("{namespace}\0"))
    })
}

fn start_of(namespace: &str) -> ObjectKey {
    ObjectKey {
        namespace: namespace.into(),
        name: "".into(),
    }
}
