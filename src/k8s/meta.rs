//! What all kinds share: metadata, quantities and times.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Deserializer, de};

use super::{FieldError, slim::slim};
use crate::model::{self, ResourceList};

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

/// Takes a bare number too, and `null` for zero. It checks the text at once, while the parser can still say where it is.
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

    fn visit_unit<E: de::Error>(self) -> Result<Quantity, E> {
        self.visit_str("0")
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

slim! {
    pub struct ObjectMeta {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "3")]
        pub namespace: String,
        #[prost(string, tag = "5")]
        pub uid: String,
        #[prost(string, tag = "6")]
        pub resource_version: String,
    }

    /// For the kinds of which more than the name matters.
    pub struct FullMeta {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "3")]
        pub namespace: String,
        #[prost(string, tag = "6")]
        pub resource_version: String,
        #[prost(message, optional, tag = "8")]
        pub creation_timestamp: Option<Time>,
        #[prost(message, optional, tag = "9")]
        pub deletion_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "11")]
        pub labels: BTreeMap<String, String>,
        #[prost(btree_map = "string, string", tag = "12")]
        pub annotations: BTreeMap<String, String>,
    }

    /// A message that matters only by being there.
    pub struct Opaque {}

    /// Any object, as far as it says what and where it is.
    pub struct Identity {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
    }

    pub struct ListMeta {
        #[prost(string, tag = "2")]
        pub resource_version: String,
        #[prost(string, tag = "3")]
        #[serde(rename = "continue")]
        pub continue_token: String,
    }

    pub struct Status {
        #[prost(string, tag = "3")]
        pub message: String,
        #[prost(int32, tag = "6")]
        pub code: i32,
    }
}
