//! What all kinds share: quantities, times, and the protobuf envelope.

use std::{collections::BTreeMap, fmt};

use bytes::{Buf, Bytes};
use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Deserializer, de};

use super::FieldError;
use crate::model::{self, ResourceList};

/// What a protobuf object or list starts with.
pub const MAGIC: &[u8] = b"k8s\0";

pub type Quantities = BTreeMap<String, Quantity>;

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}

pub fn resource_list(quantities: &Quantities, field: &str) -> Result<ResourceList, FieldError> {
    let parse = |(name, quantity): (&String, &Quantity)| match quantity.text.parse() {
        Ok(quantity) => Ok((name.as_str().into(), quantity)),
        Err(error) => Err(FieldError::new(format_args!("{field}.{name}"), error)),
    };
    quantities.iter().map(parse).collect()
}

/// Takes a bare number too. It checks the text at once, while the parser can still say where it is.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl de::Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 2, 500m or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse::<model::Quantity>().map_err(E::custom)?;
        Ok(Quantity { text: text.into() })
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Message, Deserialize)]
#[serde(from = "Timestamp")]
pub struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self {
            seconds: timestamp.as_second(),
        }
    }
}

/// In protobuf, a time that is not set arrives as an empty message.
pub fn timestamp(time: Option<Time>) -> Option<Timestamp> {
    Timestamp::from_second(time.filter(|time| time.seconds != 0)?.seconds).ok()
}

/// Reads `null` as empty, as Kubernetes does.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

#[derive(Clone, PartialEq, Message)]
pub struct ListMeta {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    pub continue_token: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(int32, tag = "6")]
    pub code: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchEvent {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, required, tag = "2")]
    pub object: RawExtension,
}

#[derive(Clone, PartialEq, Message)]
pub struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    pub raw: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct Unknown {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

/// The object inside [`MAGIC`] and a `runtime.Unknown`.
pub fn unwrap_envelope(mut wrapped: Bytes) -> Option<Bytes> {
    wrapped
        .starts_with(MAGIC)
        .then(|| wrapped.advance(MAGIC.len()))?;
    Some(Unknown::decode(wrapped).ok()?.raw)
}
