//! Whether kube-scheduler would place all the pods of a workload, where, and why not.
//!
//! ```text
//! pod sets ─► admission ─► candidates ─► rules ─► placement ─► answer
//! ```
//!
//! [`admission`] does to each pod what the API server would. Each of the [`rules`] is one of kube-scheduler's plugins.
//! [`scratch`] runs them over copies that are only assumed, and [`search`] decides where to assume the next.
//! [`evaluation`] repeats that for each count in the answer about one set, and [`together`] for several.

mod admission;
mod answer;
mod cluster;
mod evaluation;
mod facts;
mod obstacle;
mod rules;
mod scratch;
mod search;
mod ties;
mod together;

use itertools::Itertools;

use self::{
    admission::{Candidate, Refusal},
    cluster::Cluster,
    facts::Facts,
    together::Plan,
};
pub use self::{
    answer::{Answer, Rejected, SetAnswer, Verdict},
    facts::{Namespaces, namespaces_used},
    obstacle::Obstacle,
};
use crate::{
    context::{Freshness, Snapshot},
    k8s::FieldError,
    model::{PodSet, Text, Workload},
    query::Filter,
};

pub struct Question {
    pub workload: Workload,
    /// For the pods that name none.
    pub namespace: Text,
    /// The namespaces whose facts the caller may use.
    pub permitted: Namespaces,
    pub filter: Filter,
    pub topology_key: Option<Text>,
    pub max_nodes: usize,
}

impl Question {
    pub fn namespace_of<'q>(&'q self, set: &'q PodSet) -> &'q Text {
        set.pod.namespace.as_ref().unwrap_or(&self.namespace)
    }
}

/// It is an error if a pod turns out not to be valid.
pub fn check<'a>(
    snapshot: &'a Snapshot,
    freshness: &Freshness,
    question: &Question,
) -> Result<Answer<'a>, FieldError> {
    let cluster = Cluster::new(snapshot);
    let mut facts = Facts::new(snapshot, freshness, question);
    let considered = cluster
        .ids()
        .filter(|node| question.filter.matches(cluster.entry(*node)))
        .collect_vec();
    let workload = &question.workload;
    let mut admitted = Vec::new();
    for set in 0..workload.sets.len() {
        admitted.push(admission::admit(question, set, &mut facts)?);
    }
    let mut answer = if admitted.iter().any(Result::is_err) {
        refusal(admitted, workload, considered.len())
    } else {
        let mut candidates = admitted.into_iter().flatten().collect_vec();
        admission::name_shared_claims(&mut candidates, &mut facts);
        for candidate in &candidates {
            rules::name_what_is_unknown(candidate, &mut facts);
        }
        if let [candidate] = &candidates[..] {
            evaluation::answer(&cluster, candidate, &considered, question)
        } else {
            let plan = Plan::new(&cluster, workload, &candidates, &considered, &mut facts);
            together::answer(&plan, &considered, question)
        }
    };
    answer.conclude(facts.into_unchecked());
    Ok(answer)
}

/// The answer when some set could run on no node.
fn refusal<'a>(
    admitted: Vec<Result<Candidate<'_>, Refusal>>,
    workload: &Workload,
    node_count: usize,
) -> Answer<'a> {
    let set_answer = |(outcome, set): (Result<Candidate<'_>, Refusal>, &PodSet)| {
        let count = set.count.unwrap_or(1);
        match outcome {
            Ok(candidate) => SetAnswer::new((*candidate.pod.requests).clone(), count),
            Err(Refusal { obstacle, requests }) => {
                let mut answer = SetAnswer::new(*requests, count);
                answer.block(obstacle, node_count);
                answer
            }
        }
    };
    let pairs = admitted.into_iter().zip(&workload.sets);
    Answer::of_unplaced(pairs.map(set_answer).collect())
}
