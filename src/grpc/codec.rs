//! The codec of the generated servers, which sends a [`Reply`] as it is.

use std::marker::PhantomData;

use bytes::BufMut;
use prost::Message;
use tonic::{
    Status,
    codec::{BufferSettings, EncodeBuf, Encoder},
};
use tonic_prost::ProstDecoder;

use super::reply::Reply;

/// A stream keeps its buffers for life, at the largest size that they reach.
const BUFFER_BYTES: usize = 512;

pub struct Codec<Request, M>(PhantomData<fn(Request) -> M>);

impl<Request, M> Default for Codec<Request, M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Request: Message + Default + 'static, M: Send + 'static> tonic::codec::Codec
    for Codec<Request, M>
{
    type Encode = Reply<M>;
    type Decode = Request;
    type Encoder = Self;
    type Decoder = ProstDecoder<Request>;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(self.buffer_settings())
    }
}

impl<Request, M> Encoder for Codec<Request, M> {
    type Item = Reply<M>;
    type Error = Status;

    fn encode(&mut self, reply: Reply<M>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(reply.size());
        reply.parts().for_each(|part| buffer.put_slice(part));
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES)
    }
}
