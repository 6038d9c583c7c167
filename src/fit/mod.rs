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
mod arrivals;
mod cluster;
mod contenders;
mod evaluation;
mod facts;
mod held;
mod obstacle;
mod rules;
mod scratch;
mod search;
mod ties;
mod together;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use itertools::Itertools;

use self::{
    admission::{Candidate, Refusal},
    arrivals::Arriving,
    cluster::{Cluster, NodeId},
    facts::Facts,
    together::Plan,
};
pub use self::{
    answer::{Answer, Rejected, SetAnswer, Verdict},
    facts::{Namespaces, namespaces_used},
    held::{Recheck, check_held, plan_hold},
    obstacle::Obstacle,
};
use crate::{
    context::{Freshness, Snapshot},
    k8s::FieldError,
    kinds::Kind,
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
    pub abandoned: Abandoned,
}

/// Set when nobody waits for the answer any more. A fit then finds no room anywhere, which is quick.
#[derive(Clone, Default)]
pub struct Abandoned(Arc<AtomicBool>);

impl Abandoned {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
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
    let (answer, _) = check_on(
        &Cluster::new(snapshot, question.abandoned.clone(), None),
        freshness,
        question,
    )?;
    Ok(answer)
}

/// Also returns the candidates, unless one was refused.
fn check_on<'a>(
    cluster: &Cluster<'a>,
    freshness: &Freshness,
    question: &Question,
) -> Result<(Answer<'a>, Vec<Candidate<'a>>), FieldError> {
    let mut facts = Facts::new(cluster.snapshot, freshness, question);
    let Admitted {
        candidates,
        arrivals,
    } = match Admitted::new(cluster, question, &mut facts)? {
        Ok(admitted) => admitted,
        Err(mut refusal) => {
            refusal.conclude(facts.into_unchecked());
            return Ok((refusal, Vec::new()));
        }
    };
    let considered = considered(cluster, question);
    let mut answer = if let [candidate] = &candidates[..] {
        evaluation::answer(cluster, candidate, &arrivals, &considered, question)
    } else {
        let plan = Plan::new(
            cluster,
            &question.workload,
            &candidates,
            &arrivals,
            &considered,
            &mut facts,
        );
        together::answer(&plan, &considered, question)
    };
    if question.workload.may_be_smaller && answer.replicas < answer.replicas_wanted {
        answer
            .doubt
            .get_or_insert("the pods may be smaller or fewer than shown".into());
    }
    contenders::name(&answer, &mut facts);
    answer.conclude(facts.into_unchecked());
    Ok((answer, candidates))
}

fn considered(cluster: &Cluster<'_>, question: &Question) -> Vec<NodeId> {
    cluster
        .ids()
        .filter(|node| question.filter.matches(cluster.entry(*node)))
        .collect()
}

/// All that the rules are prepared from.
struct Admitted<'a> {
    candidates: Vec<Candidate<'a>>,
    arrivals: Vec<Arriving<'a>>,
}

impl<'a> Admitted<'a> {
    /// If some set could run on no node, it gives the whole answer instead.
    fn new<'q>(
        cluster: &Cluster<'a>,
        question: &'q Question,
        facts: &mut Facts<'a, 'q>,
    ) -> Result<Result<Self, Answer<'a>>, FieldError> {
        let workload = &question.workload;
        let sets = 0..workload.sets.len();
        let admitted: Vec<_> = sets
            .map(|set| admission::admit(question, set, facts))
            .try_collect()?;
        if admitted.iter().any(Result::is_err) {
            return Ok(Err(refusal(
                admitted,
                workload,
                considered(cluster, question).len(),
            )));
        }
        let mut candidates = admitted.into_iter().flatten().collect_vec();
        admission::name_shared_claims(&mut candidates, facts);
        facts.knows(Kind::Lease);
        let arrivals = arrivals::find(cluster, &candidates, facts);
        for candidate in &mut candidates {
            rules::name_what_is_unknown(candidate, facts);
            arrivals::charge_quotas(&arrivals, candidate);
        }
        Ok(Ok(Self {
            candidates,
            arrivals,
        }))
    }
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
