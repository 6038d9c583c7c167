//! Slim Kubernetes types, and their conversion to [`crate::model`].
//!
//! Each type declares only the fields that are used, and reads from protobuf, JSON and YAML alike.
//! Field numbers are those of `k8s.io/api`.

pub mod device_claims;
pub mod device_slices;
mod event;
mod lease;
pub mod manifest;
mod meta;
mod node;
mod placement;
mod pod;
pub mod policy;
mod selectors;
mod slim;
pub mod storage;
mod tenant_quota;
mod waiting;

pub use event::WatchEvent;
pub use lease::{Lease, NewHold, is_stored_alike};
pub use meta::{Identity, ListMeta, ObjectMeta, Status};
pub use node::{Node, node_patch};
pub use placement::toleration;
pub use pod::{Binding, Conversion, Pod};
pub use selectors::label_key;
pub use slim::{DecodeError, Encoding, MAGIC, Wire};
pub use tenant_quota::TenantQuota;

use std::fmt::Display;

/// Something in an object that cannot be accepted, and where it is.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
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

fn join(path: &str, field: impl Display) -> String {
    // A path may begin with the name of its object, and a colon.
    if path.is_empty() || path.ends_with(": ") {
        format!("{path}{field}")
    } else {
        format!("{path}.{field}")
    }
}
