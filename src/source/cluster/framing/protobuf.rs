//! Protobuf lists and watches.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use tokio_util::codec::Decoder;

use super::{ListPart, MAX_OBJECT_BYTES, ensure};
use crate::{
    apiserver::ApiError,
    k8s::{ListMeta, MAGIC},
};

/// Each frame follows its length in four big-endian bytes.
pub struct WatchDecoder;

impl Decoder for WatchDecoder {
    type Item = Bytes;
    type Error = ApiError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, ApiError> {
        let Ok(length) = (&buffer[..]).try_get_u32() else {
            return Ok(None);
        };
        take(buffer, 4, length.into())
    }
}

/// After the magic bytes comes a `runtime.Unknown`. Its field 2 is the list, in which field 1 is the metadata and
/// each field 2 is an item.
#[derive(Default)]
pub struct ListDecoder {
    past_magic: bool,
    /// How much of the list is still to come, once it has begun.
    remaining: Option<u64>,
}

impl Decoder for ListDecoder {
    type Item = ListPart;
    type Error = ApiError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ApiError> {
        if !self.past_magic {
            let Some(start) = take(buffer, 0, MAGIC.len() as u64)? else {
                return Ok(None);
            };
            ensure(start == MAGIC, "the list does not start as protobuf")?;
            self.past_magic = true;
        }
        while let Some(FieldHeader {
            number,
            header_bytes,
            length,
        }) = FieldHeader::peek(buffer)?
        {
            if self.remaining.is_none() && number == 2 {
                buffer.advance(header_bytes);
                self.remaining = Some(length);
                continue;
            }
            let Some(value) = take(buffer, header_bytes, length)? else {
                break;
            };
            let Some(remaining @ 1..) = &mut self.remaining else {
                continue;
            };
            ensure(
                header_bytes as u64 + length <= *remaining,
                "an item runs past the end of the list",
            )?;
            *remaining -= header_bytes as u64 + length;
            match number {
                1 => return Ok(Some(ListPart::Meta(ListMeta::decode(value)?))),
                2 => return Ok(Some(ListPart::Item(value))),
                _ => {}
            }
        }
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ApiError> {
        let part = self.decode(buffer)?;
        ensure(
            part.is_some() || (self.remaining == Some(0) && buffer.is_empty()),
            "the list is cut short",
        )?;
        Ok(part)
    }
}

struct FieldHeader {
    number: u64,
    header_bytes: usize,
    length: u64,
}

impl FieldHeader {
    fn peek(buffer: &[u8]) -> Result<Option<Self>, ApiError> {
        // A varint ends at its first byte below 0x80, and is at most 10 bytes long.
        let has_two_varints = buffer
            .iter()
            .take(20)
            .filter(|byte| **byte < 0x80)
            .nth(1)
            .is_some();
        if !has_two_varints && buffer.len() < 20 {
            return Ok(None);
        }
        let mut rest = buffer;
        let key = prost::decode_length_delimiter(&mut rest)? as u64;
        ensure(key & 7 == 2, "a field of the list has no length")?;
        let length = prost::decode_length_delimiter(&mut rest)? as u64;
        Ok(Some(Self {
            number: key >> 3,
            header_bytes: buffer.len() - rest.len(),
            length,
        }))
    }
}

/// The `length` bytes after a header, once they have all arrived.
fn take(
    buffer: &mut BytesMut,
    header_bytes: usize,
    length: u64,
) -> Result<Option<Bytes>, ApiError> {
    if length > MAX_OBJECT_BYTES {
        return Err(ApiError::Malformed(format!(
            "an object claims {length} bytes, and the limit is {MAX_OBJECT_BYTES}"
        )));
    }
    Ok((buffer.len() >= header_bytes + length as usize).then(|| {
        buffer.advance(header_bytes);
        buffer.split_to(length as usize).freeze()
    }))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{super::decode_in_pieces, *};

    fn field(number: u32, value: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
        bytes
    }

    fn random_items(rng: &mut Rng) -> Vec<Bytes> {
        (0..rng.usize(..6))
            .map(|_| (0..rng.usize(..300)).map(|_| rng.u8(..)).collect())
            .collect()
    }

    fn list(items: &[Bytes]) -> Vec<u8> {
        let list: Vec<u8> = field(1, &field(2, b"7"))
            .into_iter()
            .chain(items.iter().flat_map(|i| field(2, i)))
            .collect();
        [
            MAGIC,
            &field(1, b"type"),
            &field(2, &list),
            &field(3, b""),
            &field(4, b""),
        ]
        .concat()
    }

    #[test]
    fn objects_come_out_whole_however_the_stream_is_split() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..300 {
            let items = random_items(&mut rng);
            let meta = ListPart::Meta(ListMeta {
                resource_version: "7".into(),
                ..ListMeta::default()
            });
            let expected: Vec<_> = [meta]
                .into_iter()
                .chain(items.iter().cloned().map(ListPart::Item))
                .collect();
            assert_eq!(
                decode_in_pieces(ListDecoder::default(), &list(&items), &mut rng).unwrap(),
                expected
            );

            let frames: Vec<u8> = items
                .iter()
                .flat_map(|i| [&(i.len() as u32).to_be_bytes(), &i[..]].concat())
                .collect();
            assert_eq!(
                decode_in_pieces(WatchDecoder, &frames, &mut rng).unwrap(),
                items
            );
        }
    }

    #[test]
    fn a_list_cut_before_its_last_item_ends_is_an_error() {
        let mut rng = Rng::with_seed(4);
        let bytes = list(&[Bytes::from_static(&[1; 200]), Bytes::from_static(&[2; 9])]);
        for end in 0..bytes.len() - 4 {
            assert!(
                decode_in_pieces(ListDecoder::default(), &bytes[..end], &mut rng).is_err(),
                "{end}"
            );
        }
    }

    #[test]
    fn a_length_of_gigabytes_is_refused_before_anything_is_allocated() {
        let error = WatchDecoder
            .decode(&mut BytesMut::from(&[0xff; 4][..]))
            .unwrap_err();
        assert!(
            error.to_string().contains("claims 4294967295 bytes"),
            "{error}"
        );
        let huge = [0x12, 0xff, 0xff, 0xff, 0xff, 0x0f];
        assert!(
            ListDecoder::default()
                .decode(&mut BytesMut::from(&[MAGIC, &huge, &huge].concat()[..]))
                .is_err()
        );
    }
}
