//! gzip for requests and for large replies.
//!
//! A reply is a few fresh fields and then bytes that many calls share. Each part is deflated by itself, so the shared one
//! is done once, and the blocks are joined into one gzip stream.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};
use flate2::{Compression, Crc, read::GzDecoder, write::DeflateEncoder};
use http::HeaderMap;

use super::request::PREFIX_BYTES;
use crate::grpc::{
    error::{Error, Result},
    reply::Reply,
};

pub const ENCODING: &str = "grpc-encoding";
/// Deflate, with no name, time or flags.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

/// Whole deflate blocks, none of which is a last one.
pub struct Deflated {
    blocks: Bytes,
    checksum: Crc,
}

pub fn is_accepted(headers: &HeaderMap) -> bool {
    let names = headers
        .get("grpc-accept-encoding")
        .and_then(|value| value.to_str().ok());
    names.is_some_and(|names| names.split(',').any(|name| name.trim() == "gzip"))
}

/// Says whether the request is in gzip, and if so hides that from tonic, which refuses any other encoding.
pub fn take_encoding(headers: &mut HeaderMap) -> bool {
    headers.get(ENCODING).is_some_and(|name| name == "gzip") && headers.remove(ENCODING).is_some()
}

/// From a compressed message to a plain one of at most `limit` bytes. Both have their prefix.
pub fn inflate(framed: &[u8], limit: usize) -> Result<Bytes> {
    let mut plain = vec![0; PREFIX_BYTES];
    let mut decoder =
        GzDecoder::new(framed.get(PREFIX_BYTES..).unwrap_or_default()).take(limit as u64 + 1);
    let length = decoder
        .read_to_end(&mut plain)
        .map_err(|cause| Error::invalid("gzip", cause))?;
    if length > limit {
        return Err(Error::RequestTooLarge(limit));
    }
    (&mut plain[1..PREFIX_BYTES]).put_u32(length as u32);
    Ok(plain.into())
}

/// The pieces of the compressed message, in order.
pub fn compress<M>(reply: &Reply<M>) -> Vec<Bytes> {
    let own = Deflated::new(reply.own_parts());
    let shared = reply.shared().map(|shared| {
        shared
            .deflated
            .get_or_init(|| Deflated::new([&shared.bytes]))
    });
    let mut pieces = vec![Bytes::from_static(&HEADER)];
    let mut checksum = Crc::new();
    for part in [&own].into_iter().chain(shared) {
        pieces.push(part.blocks.clone());
        checksum.combine(&part.checksum);
    }
    let mut end = EMPTY_LAST_BLOCK.to_vec();
    end.put_u32_le(checksum.sum());
    end.put_u32_le(checksum.amount());
    pieces.push(end.into());
    pieces
}

impl Deflated {
    fn new<'a>(parts: impl IntoIterator<Item = &'a Bytes>) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let mut checksum = Crc::new();
        for part in parts {
            checksum.update(part);
            encoder.write_all(part).expect("a vector takes any bytes");
        }
        // A flush ends the block on a whole byte, where finishing would end the stream.
        encoder.flush().expect("a vector takes any bytes");
        Self {
            blocks: std::mem::take(encoder.get_mut()).into(),
            checksum,
        }
    }
}
