//! JSON lists and watches.

use bytes::{Buf, Bytes, BytesMut};
use serde::de::IgnoredAny;
use tokio_util::codec::Decoder;

use super::{ListPart, MAX_OBJECT_BYTES, ensure};
use crate::{apiserver::ApiError, k8s::Encoding};

/// Each event is one value.
pub struct JsonWatchDecoder;

impl Decoder for JsonWatchDecoder {
    type Item = Bytes;
    type Error = ApiError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, ApiError> {
        take_value(buffer)
    }
}

/// A list is one object, whose `metadata` may come before or after its `items`.
#[derive(Default)]
pub struct JsonListDecoder {
    next: Next,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Start,
    Key,
    Metadata,
    OtherValue,
    StartOfItems,
    Item,
    Nothing,
}

impl Decoder for JsonListDecoder {
    type Item = ListPart;
    type Error = ApiError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ApiError> {
        while let Some(byte) = skip_separators(buffer) {
            if let Some(next) = self.next.after_bracket(byte) {
                buffer.advance(1);
                self.next = next;
                continue;
            }
            let Some(value) = take_value(buffer)? else {
                break;
            };
            self.next = match (self.next, &value[..]) {
                (Next::Item, _) => return Ok(Some(ListPart::Item(value))),
                (Next::Metadata, _) => {
                    self.next = Next::Key;
                    return Ok(Some(ListPart::Meta(Encoding::Json.decode(&value)?)));
                }
                (Next::Key, br#""metadata""#) => Next::Metadata,
                (Next::Key, br#""items""#) => Next::StartOfItems,
                (Next::Key, _) => Next::OtherValue,
                (Next::OtherValue, _) | (Next::StartOfItems, b"null") => Next::Key,
                _ => return Err(ApiError::Malformed("the JSON is not a list".into())),
            };
        }
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ApiError> {
        let part = self.decode(buffer)?;
        ensure(
            part.is_some() || (self.next == Next::Nothing && buffer.is_empty()),
            "the list is cut short",
        )?;
        Ok(part)
    }
}

impl Next {
    fn after_bracket(self, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::Start, b'{') | (Self::Item, b']') => Some(Self::Key),
            (Self::StartOfItems, b'[') => Some(Self::Item),
            (Self::Key, b'}') => Some(Self::Nothing),
            _ => None,
        }
    }
}

/// Returns the first byte after them.
fn skip_separators(buffer: &mut BytesMut) -> Option<u8> {
    let is_separator = |byte: &&u8| byte.is_ascii_whitespace() || b",:".contains(byte);
    buffer.advance(buffer.iter().take_while(is_separator).count());
    buffer.first().copied()
}

/// The next value, once all of it has arrived.
fn take_value(buffer: &mut BytesMut) -> Result<Option<Bytes>, ApiError> {
    skip_separators(buffer);
    let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => {
            let end = values.byte_offset();
            // A number that ends with the buffer may have more digits to come.
            let is_whole = end < buffer.len() || !buffer[end - 1].is_ascii_digit();
            Ok(is_whole.then(|| buffer.split_to(end).freeze()))
        }
        // So may one that ends with the buffer in a sign or a point, which the parser takes for a mistake.
        Some(Err(error)) if !error.is_eof() && !ends_within_number(buffer) => {
            Err(ApiError::Malformed(error.to_string()))
        }
        _ => {
            ensure(
                buffer.len() as u64 <= MAX_OBJECT_BYTES,
                "an object is over 16 MiB",
            )?;
            Ok(None)
        }
    }
}

fn ends_within_number(buffer: &[u8]) -> bool {
    buffer.last().is_some_and(|byte| b"+-.eE".contains(byte))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{super::decode_in_pieces, *};
    use crate::k8s::ListMeta;

    const ITEMS: [&str; 2] = [
        r#"{"a": "]}\",:", "n": [-12.5e+3, {}]}"#,
        r#"{"items": []}"#,
    ];

    fn list() -> String {
        let metadata = r#"{"continue": "c", "resourceVersion": "7"}"#;
        format!(
            r#"{{"kind": "L", "n": 1234, "items": [ {} ], "metadata": {metadata}}}"#,
            ITEMS.join(",")
        )
    }

    #[test]
    fn objects_come_out_whole_however_the_stream_is_split() {
        let meta = ListMeta {
            resource_version: "7".into(),
            continue_token: "c".into(),
        };
        let parts = [
            ListPart::Item(ITEMS[0].into()),
            ListPart::Item(ITEMS[1].into()),
            ListPart::Meta(meta),
        ];
        let events = ITEMS.join("\n") + "\n";
        let mut rng = Rng::with_seed(1);
        for _ in 0..500 {
            let found = decode_in_pieces(JsonListDecoder::default(), list().as_bytes(), &mut rng);
            assert_eq!(found.unwrap(), parts);
            assert_eq!(
                decode_in_pieces(JsonWatchDecoder, events.as_bytes(), &mut rng).unwrap(),
                ITEMS
            );
        }
    }

    #[test]
    fn a_list_that_is_cut_short_is_an_error() {
        let mut rng = Rng::with_seed(2);
        for end in 0..list().len() {
            let cut = &list()[..end];
            assert!(
                decode_in_pieces(JsonListDecoder::default(), cut.as_bytes(), &mut rng).is_err(),
                "{cut}"
            );
        }
    }
}
