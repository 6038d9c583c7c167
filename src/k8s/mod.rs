//! Slim Kubernetes types, and their conversion to [`crate::model`].
//!
//! Each type declares only the fields that are used, and reads from protobuf, JSON and YAML alike.
//! Field numbers are those of `k8s.io/api`.

pub mod dump;
pub mod manifest;
mod meta;
mod node;
mod object;
mod pod;
mod quota;

pub use meta::{ListMeta, MAGIC, Status, WatchEvent, unwrap_envelope};
pub use node::{Node, node_patch};
pub use object::decode;
pub use pod::{Conversion, Pod};
pub use quota::{Quota, QuotaList};

use std::fmt::Display;

/// Something in an object that cannot be accepted, and where it is.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct FieldError {
    pub path: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Display, problem: impl Display) -> Self {
        Self {
            path: path.to_string(),
            problem: problem.to_string(),
        }
    }
}
