//! How many copies of a pod kube-scheduler would place, where, and why no more.
//!
//! ```text
//! submission ─► admission ─► candidate ─► rules ─► placement ─► answer
//! ```
//!
//! [`admission`] does to the pod what the API server would. Each of the [`rules`] is one of kube-scheduler's plugins.
//! [`scratch`] runs them over copies that are only assumed, [`search`] decides where to assume the next,
//! and [`evaluation`] repeats that for each count in the answer.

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

use self::{admission::Refusal, cluster::Cluster, facts::Facts};
pub use self::{
    answer::{Answer, Rejected, Verdict},
    facts::{Namespaces, namespaces_used},
    obstacle::Obstacle,
};
use crate::{
    context::{Freshness, Snapshot},
    k8s::FieldError,
    model::{Submission, Text},
    query::Filter,
};

pub struct Question {
    pub submission: Submission,
    pub namespace: Text,
    /// The namespaces whose facts the caller may use.
    pub permitted: Namespaces,
    pub filter: Filter,
    pub topology_key: Option<Text>,
    pub max_nodes: usize,
}

/// It is an error if the pod turns out not to be valid.
pub fn check<'a>(
    snapshot: &'a Snapshot,
    freshness: &Freshness,
    question: &Question,
) -> Result<Answer<'a>, FieldError> {
    let cluster = Cluster::new(snapshot);
    let mut facts = Facts::new(snapshot, freshness, question);
    let considered = cluster
        .ids()
        .filter(|node| question.filter.matches(cluster.entry(*node)));
    let mut answer = match admission::admit(question, &mut facts) {
        Ok(candidate) => {
            rules::name_what_is_unknown(&candidate, &mut facts);
            evaluation::answer(&cluster, &candidate, &Vec::from_iter(considered), question)
        }
        Err(Refusal::Invalid(error)) => return Err(error),
        Err(Refusal::Blocked(obstacle, requests)) => {
            let wanted = question.submission.replicas.unwrap_or(1);
            Answer::blocked(obstacle, *requests, wanted, considered.count())
        }
    };
    answer.conclude(facts.into_unchecked());
    Ok(answer)
}
