//! What JobSet's and LeaderWorkerSet's webhooks add to a pod, once its priority is known.

use crate::model::{
    Submission, Text, TextSet,
    selector::{Requirement, Test},
};

pub fn apply(pod: &mut Submission) {
    let value = Text::new(pod.priority.unwrap_or(0).to_string());
    if let Some(key) = &pod.priority_label {
        let others = pod.labels.iter().filter(|(known, _)| *known != key);
        pod.labels = others.chain([(key, &value)]).collect();
    }
    let Some(mut term) = pod.exclusion.take() else {
        return;
    };
    if let Some(key) = pod.priority_label.clone() {
        let test = Test::In(TextSet::from_iter([value]));
        term.selector
            .get_or_insert_default()
            .0
            .push(Requirement { key, test });
    }
    pod.placement.looks_across_namespaces |= term.namespace_selector.is_some();
    pod.placement.anti_affinity.push(term);
}
