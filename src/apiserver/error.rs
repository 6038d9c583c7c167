//! How a request to the API server fails, in words that are safe to log and to pass on.

use std::{error::Error, fmt::Display, io, time::Duration};

use bytes::Bytes;
use http::{header, response::Parts};
use hyper_util::client::legacy;

use crate::{
    k8s::{DecodeError, Encoding, Status},
    printable::{excerpt, root_cause},
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Status {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
    #[error("the connection to the API server failed: {0}")]
    Transport(String),
    #[error("cannot connect to the API server: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Credentials(String),
    #[error("the API server did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("the API server's reply is malformed: {0}")]
    Malformed(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    /// Whether the API server has yet to reach the resource version that was asked for.
    pub fn is_version_too_large(&self) -> bool {
        matches!(self, Self::Status { code: 504, message, .. } if message.contains("Too large resource version"))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Status { retry_after, .. } = self {
            *retry_after
        } else {
            None
        }
    }

    pub(super) fn from_reply(head: &Parts, body: Bytes) -> Self {
        let seconds = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Status {
            code: head.status.as_u16(),
            message: describe(body),
            retry_after: seconds.map(Duration::from_secs),
        }
    }

    pub(super) fn credentials(error: impl Display) -> Self {
        Self::Credentials(format!("{error:#}"))
    }

    pub(super) fn transport(error: &(dyn Error + 'static)) -> Self {
        Self::Transport(root_cause(error))
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let code = status.code.try_into().unwrap_or_default();
        Self::Status {
            code,
            message: excerpt(&status.message, 400),
            retry_after: None,
        }
    }
}

impl From<legacy::Error> for ApiError {
    fn from(error: legacy::Error) -> Self {
        if error.is_connect() {
            Self::Unreachable(root_cause(&error))
        } else {
            Self::transport(&error)
        }
    }
}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        Self::transport(&error)
    }
}

impl From<prost::DecodeError> for ApiError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::transport(&error)
    }
}

/// The message of a `Status` in either encoding, or else the start of whatever a proxy sent.
pub(super) fn describe(body: Bytes) -> String {
    let status = [Encoding::Protobuf, Encoding::Json]
        .into_iter()
        .find_map(|encoding| encoding.decode_wrapped::<Status>(body.clone()).ok());
    match status.filter(|status| !status.message.is_empty()) {
        Some(status) => excerpt(&status.message, 400),
        None => excerpt(String::from_utf8_lossy(&body).trim(), 160),
    }
}
