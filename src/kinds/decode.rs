//! Decoding one object from the API server, and salvaging what identifies one that cannot be decoded.

use std::error::Error;

use prost::Message;
use serde::de::DeserializeOwned;

use super::{Kind, Object, Slim};
use crate::{
    k8s::{Binding, Conversion, Encoding, Identity, ObjectMeta},
    model::{Node, ObjectKey, Phase, Pod, Text},
    printable::{excerpt, quoted},
};

pub struct Decoded {
    /// Marked unreadable if there is a `problem`, and `None` if it does not even have a name.
    pub object: Option<Object>,
    pub resource_version: Option<u64>,
    pub problem: Option<String>,
}

pub fn decode(kind: Kind, encoding: Encoding, bytes: &[u8], conversion: &Conversion) -> Decoded {
    let whole = || -> Result<_, Box<dyn Error>> {
        let slim = Slim::decode(kind, encoding, bytes)?;
        Ok(Decoded {
            object: Some(slim.to_object(conversion)?),
            resource_version: slim.resource_version().parse().ok(),
            problem: None,
        })
    };
    whole().unwrap_or_else(|error| {
        let Identity { metadata } = salvage(encoding, bytes);
        let problem = format!(
            "{}: {}",
            quoted(&metadata.name),
            excerpt(&error.to_string(), 300)
        );
        Decoded {
            resource_version: metadata.resource_version.parse().ok(),
            object: (!metadata.name.is_empty())
                .then(|| unreadable(kind, metadata, encoding, bytes)),
            problem: Some(problem),
        }
    })
}

fn unreadable(kind: Kind, metadata: ObjectMeta, encoding: Encoding, bytes: &[u8]) -> Object {
    let ObjectMeta {
        name,
        namespace,
        uid,
        ..
    } = metadata;
    match kind {
        Kind::Node => Object::from(Node {
            name: Text::new(name),
            uid,
            unreadable: true,
            ..Node::default()
        }),
        Kind::Pod => Object::from(Pod {
            key: ObjectKey::namespaced(&namespace, &name),
            uid: uid.into(),
            node: Text::non_empty(&salvage::<Binding>(encoding, bytes).spec.node_name),
            phase: Phase::Unknown,
            unreadable: true,
            ..Pod::default()
        }),
        optional => optional.object(&namespace, &name, None),
    }
}

fn salvage<T: Message + DeserializeOwned + Default>(encoding: Encoding, bytes: &[u8]) -> T {
    match encoding {
        Encoding::Json => serde_json::from_slice(bytes).unwrap_or_default(),
        Encoding::Protobuf => {
            let mut part = T::default();
            // The fields before the damage are filled in even when merging fails.
            part.merge(bytes).ok();
            part
        }
    }
}
