//! Declaring types that read from protobuf, JSON and YAML alike.

use bytes::{Buf, Bytes};
use prost::Message;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// What a protobuf object or list starts with.
pub const MAGIC: &[u8] = b"k8s\0";

/// Derives both decoders. In JSON and YAML, fields are in camel case, and one that is `null` or missing is empty.
macro_rules! slim {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        #[derive(Clone, PartialEq, prost::Message, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[$field_attribute])*
            #[serde(deserialize_with = "crate::k8s::slim::nullable")]
            $field_visibility $field: $type,
        )*}
    )*};
}

pub(super) use slim;

/// Reads `null` as empty, as Kubernetes does.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it is not the protobuf that was expected")]
    NotProtobuf,
}

/// A type that the API server can send. Custom resources have no protobuf form.
pub trait Wire: DeserializeOwned {
    fn from_protobuf(_: &[u8]) -> Result<Self, DecodeError> {
        Err(DecodeError::NotProtobuf)
    }
}

impl<T: Message + Default + DeserializeOwned> Wire for T {
    fn from_protobuf(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(T::decode(bytes)?)
    }
}

#[derive(Message)]
struct Unknown {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

impl Encoding {
    pub fn decode<T: Wire>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        match self {
            Self::Protobuf => T::from_protobuf(bytes),
            Self::Json => Ok(serde_json::from_slice(bytes)?),
        }
    }

    /// Decodes an object that stands by itself, outside a list.
    pub fn decode_wrapped<T: Wire>(self, bytes: Bytes) -> Result<T, DecodeError> {
        self.decode(&self.unwrap(bytes)?)
    }

    /// In protobuf, an object outside a list is inside [`MAGIC`] and a `runtime.Unknown`.
    pub(super) fn unwrap(self, mut bytes: Bytes) -> Result<Bytes, DecodeError> {
        match self {
            Self::Json => Ok(bytes),
            Self::Protobuf if bytes.starts_with(MAGIC) => {
                bytes.advance(MAGIC.len());
                Ok(Unknown::decode(bytes)?.raw)
            }
            Self::Protobuf => Err(DecodeError::NotProtobuf),
        }
    }
}
