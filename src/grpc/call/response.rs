//! Sending a reply: charged until the transport lets go of it, never copied if it is large, and compressed on request.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes};
use futures_util::stream;
use http::{HeaderMap, HeaderValue};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tokio::time::Sleep;
use tonic::{Status, body::Body};

use super::{
    Call, Charge, Cost, Deadline,
    budget::{Account, ReplyKind},
    gzip,
    request::PREFIX_BYTES,
};
use crate::{
    address::{Address, address},
    grpc::{
        error::{Error, Result},
        reply::Reply,
    },
    metrics::METRICS,
};

/// A reply below this costs about as much as its call does anyway.
const SMALL_REPLY_BYTES: usize = 8 << 10;
/// What the transport keeps beside each piece of a reply.
const FRAME_BYTES: usize = 512;

/// A large reply on its way past tonic, whose encoder would copy it.
#[derive(Clone)]
struct LargeReply {
    parts: Vec<Bytes>,
    is_gzip: bool,
    charges: Arc<Vec<Charge>>,
}

/// Bytes that keep a charge for as long as the transport keeps them.
struct Charged<C> {
    bytes: Bytes,
    _charge: C,
}

/// Any reply that tonic encodes, and above all a stream.
struct MeteredBody {
    /// `None` once its deadline has passed.
    inner: Option<Body>,
    account: Arc<Account>,
    expiry: Option<Pin<Box<Sleep>>>,
    _call_charge: Charge,
}

impl Call {
    pub async fn reply<M: Message + Default + 'static>(
        &self,
        cost: Cost,
        build: impl FnOnce() -> Result<Reply<M>> + Send + 'static,
    ) -> Result<tonic::Response<Reply<M>>, Status> {
        let call = self.clone();
        let (reply, charges) = self
            .build(cost, move || build().map(|reply| call.with_charges(reply)))
            .await?;
        if charges.is_empty() {
            return Ok(reply.into());
        }
        let parts = match self.accepts_gzip {
            false => reply.parts().cloned().collect(),
            true if reply.bytes_to_compress() < SMALL_REPLY_BYTES => gzip::compress(&reply),
            true => self.in_turn(async move { gzip::compress(&reply) }).await,
        };
        let mut response = tonic::Response::new(Reply::new(&M::default()));
        let large = LargeReply {
            parts,
            is_gzip: self.accepts_gzip,
            charges: Arc::new(charges),
        };
        response.extensions_mut().insert(large);
        Ok(response)
    }

    /// For a large piece of a stream, which other streams may share.
    pub fn charge_for_batch(&self, bytes: usize, shared: Address) -> Option<Charge> {
        (bytes >= SMALL_REPLY_BYTES).then(|| {
            self.peer
                .account
                .take_for_reply(ReplyKind::Batch, bytes, Some(shared))
        })
    }

    /// Turns what tonic has made into what is sent.
    pub fn send(
        &self,
        mut response: http::Response<Body>,
        call_charge: Charge,
        deadline: Deadline,
    ) -> http::Response<Body> {
        if let Some(large) = response.extensions_mut().remove::<LargeReply>() {
            if large.is_gzip {
                response
                    .headers_mut()
                    .insert(gzip::ENCODING, HeaderValue::from_static("gzip"));
            }
            return response.map(|_| large.into_body(call_charge));
        }
        response.map(|body| {
            Body::new(MeteredBody {
                inner: Some(body),
                account: self.peer.account.clone(),
                expiry: deadline.sleep().filter(|_| self.is_watch).map(Box::pin),
                _call_charge: call_charge,
            })
        })
    }

    /// None for a small reply, which is charged as it is sent.
    fn with_charges<M>(&self, reply: Reply<M>) -> (Reply<M>, Vec<Charge>) {
        let mut charges = Vec::new();
        if reply.size() >= SMALL_REPLY_BYTES {
            let account = &self.peer.account;
            let shared = reply.shared().filter(|shared| !shared.bytes.is_empty());
            let own_bytes = reply.size() - shared.map_or(0, |shared| shared.bytes.len());
            charges.push(account.take_for_reply(ReplyKind::Unary, own_bytes, None));
            charges.extend(shared.map(|shared| {
                account.take_for_reply(
                    ReplyKind::Unary,
                    shared.bytes.len(),
                    Some(address(&shared.bytes[0])),
                )
            }));
        }
        (reply, charges)
    }
}

impl LargeReply {
    fn into_body(self, call_charge: Charge) -> Body {
        let mut prefix = Vec::with_capacity(PREFIX_BYTES);
        prefix.put_u8(self.is_gzip.into());
        prefix.put_u32(self.parts.iter().map(Bytes::len).sum::<usize>() as u32);
        let charges = Arc::new((self.charges, call_charge));
        let parts = [prefix.into()]
            .into_iter()
            .chain(self.parts)
            .filter(|part| !part.is_empty());
        let data = parts.map(move |bytes| {
            Frame::data(Bytes::from_owner(Charged {
                bytes,
                _charge: charges.clone(),
            }))
        });
        let frames = data.chain([trailers(&Status::ok(""))]).map(Ok::<_, Status>);
        Body::new(StreamBody::new(stream::iter(frames)))
    }
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::new();
    status.add_header(&mut headers).ok();
    Frame::trailers(headers)
}

impl hyper::body::Body for MeteredBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self
            .expiry
            .take_if(|expiry| expiry.as_mut().poll(cx).is_ready())
            .is_some()
        {
            self.inner = None;
            METRICS.cut_short.with_label_values(&["timed_out"]).inc();
            return Poll::Ready(Some(Ok(trailers(&Error::DeadlinePassed.into()))));
        }
        let Some(inner) = &mut self.inner else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(inner).poll_frame(cx));
        let charged = |bytes: Bytes| {
            let charge = self.account.take(bytes.len() + FRAME_BYTES);
            Bytes::from_owner(Charged {
                bytes,
                _charge: charge,
            })
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(charged))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Body::is_end_stream)
    }
}

impl<C> AsRef<[u8]> for Charged<C> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
