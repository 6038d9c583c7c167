//! From a CheckFitRequest to a question with its caller's rights, for fits and holds alike.

use http::HeaderMap;

use super::{
    access::Access,
    call::{Call, Charge},
    error::Result,
    wire,
};
use crate::{
    api::{self, check_fit_request::Candidate},
    fit::{self, Question},
};

/// What a value in a manifest can become, as a container or a label of a pod set.
const BYTES_FOR_A_VALUE: usize = 200;
/// What the smallest question takes, with the handler that waits for its answer.
const QUESTION_BYTES: usize = 10 << 10;

/// The charge is for the question, and has to be kept with it.
pub async fn prepare(
    call: &Call,
    access: &Access,
    headers: &HeaderMap,
    request: api::CheckFitRequest,
) -> Result<(Question, Charge)> {
    // A few lines of YAML can expand into much. Other fields cost as much as decoding them did.
    let has_manifest = matches!(request.candidate, Some(Candidate::Manifest(_)));
    let own_call = call.clone();
    let parse = async move {
        let question = wire::question(&request, own_call.abandoned.clone())?;
        let charge =
            own_call.charge(QUESTION_BYTES + question.workload.value_count * BYTES_FOR_A_VALUE)?;
        Result::<_>::Ok((question, charge))
    };
    let (mut question, charge) = if has_manifest {
        call.in_turn(parse).await?
    } else {
        parse.await?
    };
    let own = question.namespace_of(&question.workload.sets[0]);
    question.permitted = access
        .permitted(headers, fit::namespaces_used(&question), own)
        .await?;
    Ok((question, charge))
}
