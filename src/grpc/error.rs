//! Every way in which a call fails, and the one place that picks its code.

use std::{collections::HashMap, fmt::Display};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    apiserver::{ApiError, write::WriteError},
    holds::HoldError,
    k8s::FieldError,
    printable::{excerpt, quoted},
};

/// Clients refuse a reply whose headers pass 8 KiB, and the message is in them three times.
const MAX_MESSAGE_BYTES: usize = 800;
const MAX_FIELD_BYTES: usize = 200;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
    /// The API server found a write invalid, and its message says where.
    #[error(transparent)]
    WriteInvalid(ApiError),
    #[error("no node has the name {}", quoted(.0))]
    UnknownNode(String),
    #[error("not synced yet: {0}")]
    NotSynced(String),
    #[error(
        "the data was last confirmed {seconds} s ago; set allow_stale to read it anyway. Cause: {cause}"
    )]
    TooStale { seconds: u64, cause: String },
    #[error("the data does not include the writes in `after`: {0}")]
    NotCaughtUp(&'static str),
    #[error("the server is shutting down")]
    ShuttingDown,
    #[error("{0}")]
    TooLarge(&'static str),
    #[error(
        "this connection has too many open calls or unread replies; finish some, or use another replica"
    )]
    OverBudget { is_watch: bool },
    #[error("the request is larger than the limit of {0} bytes")]
    RequestTooLarge(usize),
    #[error("the request did not arrive within {0} s")]
    SlowRequest(u64),
    #[error("the call's deadline has passed")]
    DeadlinePassed,
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the stream was not read for {0} s; call again for the current state")]
    TooSlow(u64),
    #[error("send a Kubernetes token in the header `authorization: Bearer TOKEN`")]
    NoToken,
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("the token cannot be checked: {0}")]
    NoReview(ApiError),
    #[error("writes are off; start the server with --allow-writes")]
    WritesOff,
    #[error("{0}")]
    Conflict(String),
    #[error("the write may or may not have been made: {0}")]
    WriteUncertain(ApiError),
    #[error("nothing was written: {0}")]
    WriteNotMade(ApiError),
    #[error("the write was made, but this server has not seen it yet")]
    WriteNotSeen,
    #[error("holds are off; start the server with --hold-namespace")]
    HoldsOff,
    #[error(transparent)]
    Hold(HoldError),
}

impl Error {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::Invalid {
            field: field.to_string(),
            problem: problem.to_string(),
        }
    }

    pub fn from_write(error: WriteError, node: &str) -> Self {
        let (error, was_sent) = match error {
            WriteError::Precondition { .. } => return Self::Conflict(error.to_string()),
            WriteError::BeforeWriting(error) => (error, false),
            WriteError::Writing(error) => (error, true),
        };
        match error.code() {
            Some(400 | 413 | 422) => Self::WriteInvalid(error),
            Some(401) => Self::Unauthenticated(
                "the API server refused the token; if it has audiences, a write needs the API server's audience among them".into(),
            ),
            Some(403) => Self::Forbidden(error.to_string()),
            Some(404) => Self::UnknownNode(node.into()),
            Some(409) => Self::Conflict(error.to_string()),
            _ if was_sent => Self::WriteUncertain(error),
            _ => Self::WriteNotMade(error),
        }
    }

    /// What a program needs to put the error in words of its own.
    fn metadata(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::TooStale { seconds, cause } => vec![
                ("age_seconds", seconds.to_string()),
                ("cause", excerpt(cause, MAX_MESSAGE_BYTES)),
            ],
            Self::NoToken => vec![("missing_header", "authorization".into())],
            _ => Vec::new(),
        }
    }

    fn code_and_reason(&self) -> (Code, &'static str) {
        match self {
            Self::Invalid { .. } | Self::WriteInvalid(_) => {
                (Code::InvalidArgument, "INVALID_REQUEST")
            }
            Self::UnknownNode(_) => (Code::NotFound, "NODE_NOT_FOUND"),
            Self::NotSynced(_) => (Code::Unavailable, "NOT_SYNCED"),
            Self::TooStale { .. } => (Code::Unavailable, "TOO_STALE"),
            Self::NotCaughtUp(_) => (Code::Unavailable, "NOT_CAUGHT_UP"),
            Self::ShuttingDown => (Code::Unavailable, "SHUTTING_DOWN"),
            Self::TooLarge(_) => (Code::ResourceExhausted, "REPLY_TOO_LARGE"),
            Self::OverBudget { is_watch: true } => (Code::ResourceExhausted, "TOO_MANY_STREAMS"),
            Self::OverBudget { is_watch: false } => (Code::ResourceExhausted, "TOO_MANY_CALLS"),
            Self::RequestTooLarge(_) => (Code::OutOfRange, "REQUEST_TOO_LARGE"),
            Self::SlowRequest(_) => (Code::DeadlineExceeded, "SLOW_REQUEST"),
            Self::DeadlinePassed => (Code::DeadlineExceeded, "DEADLINE_PASSED"),
            Self::Cancelled => (Code::Cancelled, "CANCELLED"),
            Self::TooSlow(_) => (Code::ResourceExhausted, "SLOW_SUBSCRIBER"),
            Self::NoToken | Self::Unauthenticated(_) => (Code::Unauthenticated, "UNAUTHENTICATED"),
            Self::Forbidden(_) => (Code::PermissionDenied, "FORBIDDEN"),
            Self::NoReview(_) => (Code::Unavailable, "REVIEW_UNAVAILABLE"),
            Self::WritesOff => (Code::FailedPrecondition, "WRITES_DISABLED"),
            Self::Conflict(_) => (Code::Aborted, "CONFLICT"),
            Self::WriteNotMade(_) => (Code::Unavailable, "WRITE_NOT_MADE"),
            Self::WriteUncertain(_) => (Code::Unavailable, "WRITE_OUTCOME_UNKNOWN"),
            Self::WriteNotSeen => (Code::DeadlineExceeded, "WRITE_NOT_SEEN"),
            Self::HoldsOff => (Code::FailedPrecondition, "HOLDS_DISABLED"),
            Self::Hold(HoldError::Invalid(_)) => (Code::InvalidArgument, "INVALID_REQUEST"),
            Self::Hold(HoldError::Stale(_)) => (Code::Unavailable, "TOO_STALE"),
            Self::Hold(HoldError::Store(_) | HoldError::NotSeen) => {
                (Code::Unavailable, "HOLD_STORE_UNAVAILABLE")
            }
            Self::Hold(HoldError::OverLimit(_)) => (Code::ResourceExhausted, "TOO_MANY_HOLDS"),
            Self::Hold(HoldError::Contended) => (Code::Aborted, "CONFLICT"),
        }
    }
}

impl From<FieldError> for Error {
    fn from(error: FieldError) -> Self {
        Self::invalid(error.path, error.problem)
    }
}

impl From<HoldError> for Error {
    fn from(error: HoldError) -> Self {
        match error {
            HoldError::Invalid(error) => error.into(),
            error => Self::Hold(error),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (code, reason) = error.code_and_reason();
        let metadata = error
            .metadata()
            .into_iter()
            .map(|(key, value)| (key.into(), value));
        let mut details =
            ErrorDetails::with_error_info(reason, "nodeinfo", HashMap::from_iter(metadata));
        if let Error::Invalid { field, problem } = &error {
            details.add_bad_request_violation(
                excerpt(field, MAX_FIELD_BYTES),
                excerpt(problem, MAX_MESSAGE_BYTES),
            );
        }
        Self::with_error_details(
            code,
            excerpt(&error.to_string(), MAX_MESSAGE_BYTES),
            details,
        )
    }
}
