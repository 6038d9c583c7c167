//! Decoding one node or pod from protobuf, and salvaging what identifies one that cannot be decoded.

use std::error::Error;

use prost::Message;

use super::{Conversion, Node, Pod};
use crate::{
    model::{self, Kind, Object, Phase, PodKey, Text},
    printable::{excerpt, quoted},
};

pub struct Decoded {
    /// Marked unreadable if there is a `problem`, and `None` if it does not even have a name.
    pub object: Option<Object>,
    pub resource_version: String,
    pub problem: Option<String>,
}

pub fn decode(kind: Kind, bytes: &[u8], conversion: &Conversion) -> Decoded {
    match decode_whole(kind, bytes, conversion) {
        Ok((object, resource_version)) => Decoded {
            object: Some(object),
            resource_version,
            problem: None,
        },
        Err(error) => salvage(kind, bytes, &*error),
    }
}

fn decode_whole(
    kind: Kind,
    bytes: &[u8],
    conversion: &Conversion,
) -> Result<(Object, String), Box<dyn Error>> {
    Ok(match kind {
        Kind::Node => {
            let node = Node::decode(bytes)?;
            (node.to_model()?.into(), node.metadata.resource_version)
        }
        Kind::Pod => {
            let pod = Pod::decode(bytes)?;
            (
                pod.to_model(conversion)?.into(),
                pod.metadata.resource_version,
            )
        }
    })
}

#[derive(Message)]
struct Identity {
    #[prost(message, required, tag = "1")]
    metadata: IdentityMeta,
    #[prost(message, required, tag = "2")]
    spec: Binding,
}

#[derive(Message)]
struct IdentityMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
}

#[derive(Message)]
struct Binding {
    #[prost(string, tag = "10")]
    node_name: String,
}

fn salvage(kind: Kind, bytes: &[u8], error: &dyn Error) -> Decoded {
    let mut identity = Identity::default();
    // The fields before the damage are filled in even when merging fails.
    identity.merge(bytes).ok();
    let IdentityMeta {
        name,
        namespace,
        uid,
        resource_version,
    } = identity.metadata;
    let problem = Some(format!(
        "{}: {}",
        quoted(&name),
        excerpt(&error.to_string(), 300)
    ));
    let object = (!name.is_empty()).then(|| match kind {
        Kind::Node => model::Node {
            name: Text::new(name),
            uid,
            unreadable: true,
            ..Default::default()
        }
        .into(),
        Kind::Pod => Object::from(model::Pod {
            key: PodKey {
                namespace: Text::new(namespace),
                name: name.into(),
            },
            uid: uid.into(),
            node: Text::non_empty(&identity.spec.node_name),
            phase: Phase::Unknown,
            unreadable: true,
            ..Default::default()
        }),
    });
    Decoded {
        object,
        resource_version,
        problem,
    }
}
