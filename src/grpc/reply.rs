//! Replies assembled from bytes that are already encoded.
//!
//! Protobuf messages merge by concatenation, so a reply is its small, fresh fields followed by cached ones.

use std::marker::PhantomData;

use bytes::{BufMut, Bytes};
use prost::{
    Message,
    encoding::{self, WireType},
};
use smallvec::SmallVec;
use tonic::{
    Status,
    codec::{BufferSettings, EncodeBuf, Encoder},
};
use tonic_prost::ProstDecoder;

/// A stream keeps its buffers for life, at the largest size that they reach.
const BUFFER_BYTES: usize = 512;

/// The field in which every reply has its nodes, groups, pods or changes, so one encoding serves all.
pub const ITEMS_FIELD: u32 = 2;

pub struct Reply(SmallVec<[Bytes; 2]>);

impl Reply {
    pub fn new(message: &impl Message) -> Self {
        Self(SmallVec::from_iter([message.encode_to_vec().into()]))
    }

    /// Adds encoded fields of the same message.
    pub fn with(mut self, fields: impl IntoIterator<Item = Bytes>) -> Self {
        self.0.extend(fields);
        self
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}

/// `message`, encoded as field `number` of another.
pub fn field(number: u32, message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(encoding::message::encoded_len(number, message));
    encoding::message::encode(number, message, &mut bytes);
    bytes.into()
}

/// Appends field `number` of a message, whose value is another message that is already encoded, in parts.
pub fn put_field(number: u32, parts: &[&[u8]], message: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, message);
    encoding::encode_varint(parts.iter().map(|part| part.len() as u64).sum(), message);
    parts
        .iter()
        .for_each(|part| message.extend_from_slice(part));
}

pub struct Codec<Request>(PhantomData<Request>);

impl<Request> Default for Codec<Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Request: Message + Default + 'static> tonic::codec::Codec for Codec<Request> {
    type Encode = Reply;
    type Decode = Request;
    type Encoder = ReplyEncoder;
    type Decoder = ProstDecoder<Request>;

    fn encoder(&mut self) -> ReplyEncoder {
        ReplyEncoder
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(ReplyEncoder.buffer_settings())
    }
}

pub struct ReplyEncoder;

impl Encoder for ReplyEncoder {
    type Item = Reply;
    type Error = Status;

    fn encode(&mut self, reply: Reply, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(reply.size());
        reply.0.iter().for_each(|part| buffer.put_slice(part));
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES)
    }
}
