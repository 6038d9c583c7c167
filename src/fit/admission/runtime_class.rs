//! The RuntimeClass plugin.

use crate::{
    fit::facts::{Facts, Lookup},
    model::{ObjectKey, Submission, policy::RuntimeClass},
    printable::quoted,
};

pub fn apply(pod: &mut Submission, facts: &mut Facts<'_, '_>) -> Result<(), String> {
    let Some(name) = &pod.runtime_class else {
        let is_fine = pod.overhead.is_empty();
        return is_fine
            .then_some(())
            .ok_or_else(|| "it has an overhead and no runtimeClassName".into());
    };
    let refusal = |problem: &str| Err(format!("RuntimeClass {} {problem}", quoted(name)));
    let class = match facts.find::<RuntimeClass>(&ObjectKey::cluster_wide(name)) {
        Lookup::Found(class) => class,
        Lookup::Missing => return refusal("does not exist"),
        Lookup::Unknown => return Ok(()),
    };
    if !pod.overhead.is_empty() && pod.overhead != class.overhead {
        return refusal("has another overhead than the pod");
    }
    pod.overhead = class.overhead.clone();
    for (key, value) in class.node_selector.iter() {
        match pod
            .placement
            .node_selector
            .iter()
            .find(|(own_key, _)| own_key == key)
        {
            Some((_, own_value)) if own_value != value => {
                return refusal(&format!("selects another {key} than the pod"));
            }
            Some(_) => {}
            None => pod
                .placement
                .node_selector
                .push((key.clone(), value.clone())),
        }
    }
    pod.placement
        .tolerations
        .extend_from_slice(&class.tolerations);
    Ok(())
}
