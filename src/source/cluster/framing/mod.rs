//! Cutting the API server's streams into objects, holding no more than one at a time.

mod json;
mod protobuf;

use bytes::Bytes;
use futures_util::{Stream, future::Either};
use http_body_util::BodyExt;
pub use json::{JsonListDecoder, JsonWatchDecoder};
pub use protobuf::{ListDecoder, WatchDecoder};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use crate::{
    apiserver::{ApiError, Body, Objects},
    k8s::{Encoding, ListMeta},
};

/// etcd takes 1.5 MiB by default, so a longer object is a corrupt one.
const MAX_OBJECT_BYTES: u64 = 16 << 20;
const LIST_BUFFER_BYTES: usize = 64 << 10;
/// Small, since every kind has a watch open at all times.
const WATCH_BUFFER_BYTES: usize = 8 << 10;

#[derive(Debug, PartialEq)]
pub enum ListPart {
    Meta(ListMeta),
    Item(Bytes),
}

pub fn watch_frames(reply: Objects) -> impl Stream<Item = Result<Bytes, ApiError>> + Unpin {
    match reply.encoding {
        Encoding::Protobuf => Either::Left(framed(reply.body, WatchDecoder, WATCH_BUFFER_BYTES)),
        Encoding::Json => Either::Right(framed(reply.body, JsonWatchDecoder, WATCH_BUFFER_BYTES)),
    }
}

pub fn list_parts(reply: Objects) -> impl Stream<Item = Result<ListPart, ApiError>> + Unpin {
    match reply.encoding {
        Encoding::Protobuf => Either::Left(framed(
            reply.body,
            ListDecoder::default(),
            LIST_BUFFER_BYTES,
        )),
        Encoding::Json => Either::Right(framed(
            reply.body,
            JsonListDecoder::default(),
            LIST_BUFFER_BYTES,
        )),
    }
}

fn framed<D: Decoder + Unpin>(
    body: Body,
    decoder: D,
    buffer_bytes: usize,
) -> impl Stream<Item = Result<D::Item, D::Error>> + Unpin {
    let chunks = body.into_data_stream();
    FramedRead::with_capacity(StreamReader::new(chunks), decoder, buffer_bytes)
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), ApiError> {
    if holds {
        Ok(())
    } else {
        Err(ApiError::Malformed(otherwise.into()))
    }
}

#[cfg(test)]
fn decode_in_pieces<D: Decoder>(
    mut decoder: D,
    mut bytes: &[u8],
    rng: &mut fastrand::Rng,
) -> Result<Vec<D::Item>, D::Error> {
    let mut buffer = bytes::BytesMut::new();
    let mut found = Vec::new();
    while let Some(piece) = bytes.split_off(..rng.usize(1..40).min(bytes.len().max(1))) {
        buffer.extend_from_slice(piece);
        while let Some(item) = decoder.decode(&mut buffer)? {
            found.push(item);
        }
    }
    found.extend(decoder.decode_eof(&mut buffer)?);
    Ok(found)
}
