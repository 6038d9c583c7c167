//! An edit to a node's labels, annotations, taints and cordon.

use std::collections::BTreeMap;

use super::{Taint, Toleration};

#[derive(Clone, Debug, Default)]
pub struct NodeEdit {
    /// A value of `None` removes the key.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    /// Removes the taints that these concern.
    pub remove_taints: Vec<Toleration>,
    pub cordon: Option<bool>,
}

impl NodeEdit {
    /// The node's taints after the edit. A taint that is added again keeps its place and its date.
    pub fn taints_after(&self, current: &[Taint]) -> Vec<Taint> {
        let mut taints = current.to_vec();
        taints.retain(|taint| {
            !self
                .remove_taints
                .iter()
                .any(|removal| removal.concerns(taint))
        });
        for added in &self.add_taints {
            match taints
                .iter_mut()
                .find(|taint| taint.key == added.key && taint.effect == added.effect)
            {
                Some(taint) if taint.value == added.value => {}
                Some(taint) => *taint = added.clone(),
                None => taints.push(added.clone()),
            }
        }
        taints
    }
}
