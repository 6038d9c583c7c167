//! One event of a watch.

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{DecodeError, Encoding};

pub struct WatchEvent {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: String,
    /// Still encoded, as an item of a list would be.
    pub object: Bytes,
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl WatchEvent {
    pub fn decode(encoding: Encoding, frame: Bytes) -> Result<Self, DecodeError> {
        Ok(match encoding {
            Encoding::Protobuf => {
                let event = ProtobufEvent::decode(frame)?;
                Self {
                    kind: event.kind,
                    object: encoding.unwrap(event.object.raw)?,
                }
            }
            Encoding::Json => {
                let event: JsonEvent<'_> = serde_json::from_slice(&frame)?;
                Self {
                    kind: event.r#type,
                    object: frame.slice_ref(event.object.get().as_bytes()),
                }
            }
        })
    }
}
