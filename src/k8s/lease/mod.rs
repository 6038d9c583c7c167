//! `coordination.k8s.io/v1.Lease`, as the store of one hold.

mod stored;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

pub use self::stored::is_stored_alike;
use super::{FieldError, slim::slim};
use crate::model::{
    Text,
    hold::{self, Contents, HOLD_LABEL, Hold, MAX_TTL},
    selector::is_label_value,
};

/// The annotation that has the hold's contents.
const CONTENTS: &str = "nodeinfo-hold";

slim! {
    pub struct Lease {
        #[prost(message, required, tag = "1")]
        pub metadata: LeaseMeta,
        #[prost(message, required, tag = "2")]
        spec: LeaseSpec,
    }

    pub struct LeaseMeta {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "3")]
        pub namespace: String,
        #[prost(string, tag = "5")]
        uid: String,
        #[prost(string, tag = "6")]
        pub resource_version: String,
        #[prost(btree_map = "string, string", tag = "12")]
        annotations: std::collections::BTreeMap<String, String>,
    }

    struct LeaseSpec {
        #[prost(string, tag = "1")]
        holder_identity: String,
        #[prost(int32, tag = "2")]
        lease_duration_seconds: i32,
        #[prost(int32, tag = "5")]
        lease_transitions: i32,
    }
}

impl Lease {
    /// It never fails, since even a hold whose contents cannot be read has to be known, and to expire.
    pub fn to_model(&self) -> Result<Hold, FieldError> {
        let Self { metadata, spec } = self;
        let is_id = hold::name_of(&spec.holder_identity) == metadata.name
            && is_label_value(&spec.holder_identity);
        let text = metadata
            .annotations
            .get(CONTENTS)
            .map_or("", String::as_str);
        let contents = stored::decode(text).inspect_err(|cause| {
            tracing::error!(lease = metadata.name, cause = ?cause.to_string(), "a hold cannot be read");
        });
        let ttl = u64::try_from(spec.lease_duration_seconds)
            .ok()
            .filter(|seconds| *seconds > 0);
        Ok(Hold {
            name: metadata.name.clone(),
            id: Text::new(if is_id {
                &spec.holder_identity
            } else {
                &metadata.name
            }),
            uid: metadata.uid.clone(),
            version: metadata.resource_version.parse().unwrap_or_default(),
            adoptions: spec.lease_transitions,
            ttl: ttl.map_or(MAX_TTL, Duration::from_secs).min(MAX_TTL),
            stored_bytes: text.len(),
            contents: contents.ok().map(Arc::new),
        })
    }
}

/// A hold that is ready to be written.
pub struct NewHold {
    pub id: Text,
    ttl: Duration,
    contents: String,
}

impl NewHold {
    pub fn new(id: Text, ttl: Duration, contents: &Contents) -> Self {
        Self {
            contents: stored::encode(contents, &id),
            id,
            ttl,
        }
    }

    pub fn stored_bytes(&self) -> usize {
        self.contents.len()
    }

    pub fn to_lease(&self) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": hold::name_of(&self.id),
                "labels": { HOLD_LABEL: *self.id },
                "annotations": { CONTENTS: self.contents },
            },
            "spec": { "holderIdentity": *self.id, "leaseDurationSeconds": self.ttl.as_millis().div_ceil(1000) },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never change a fixture. A new format gets a new file, and the old ones must still open.
    const VERSION_1: &str = include_str!("../../../tests/data/hold-v1.json");

    #[test]
    fn a_hold_of_version_1_opens_whole() {
        let lease: Lease = serde_json::from_str(VERSION_1).unwrap();
        let hold = lease.to_model().unwrap();
        assert_eq!((hold.pod_count(), hold.ttl.as_secs()), (4, 30));
        let rewritten = NewHold::new(hold.id, hold.ttl, &hold.contents.unwrap());
        let parse = |text| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(
            parse(&rewritten.contents),
            parse(&lease.metadata.annotations[CONTENTS])
        );
    }

    #[test]
    fn a_hold_of_a_later_version_is_known_and_unreadable() {
        let later = VERSION_1.replace(r#"\"version\":1"#, r#"\"version\":2"#);
        let hold = serde_json::from_str::<Lease>(&later)
            .unwrap()
            .to_model()
            .unwrap();
        assert!(hold.contents.is_none() && hold.ttl.as_secs() == 30);
    }
}
