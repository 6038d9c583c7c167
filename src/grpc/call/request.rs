//! Taking a request in: its headers, the wait for its caller's rights, and its body.

use std::{pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::poll;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use tonic::body::Body;

use super::{CALL_BYTES, Call, Charge, STREAM_WINDOW_BYTES, gzip};
use crate::grpc::error::{Error, Result};

const BODY_DEADLINE: Duration = Duration::from_secs(15);
/// A flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;
/// Past this, decoding a request is costly work.
const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// How much larger than its encoding a decoded request can be. Two bytes make an empty message in a list.
const DECODED_GROWTH: usize = 32;

impl Call {
    /// What the call costs until its reply has been handed over.
    pub fn charge_for_headers(&self, headers: &HeaderMap) -> Result<Charge> {
        let sizes = headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + 64);
        self.charge(CALL_BYTES + sizes.sum::<usize>())
    }

    /// Waits for `review`. The body is not read until then, and so piles up in the transport.
    pub async fn authenticate<T>(&self, review: impl Future<Output = Result<T>>) -> Result<T> {
        let mut review = pin!(review);
        if let std::task::Poll::Ready(decision) = poll!(review.as_mut()) {
            return decision;
        }
        let _unread_body = match self.peer.unread_requests.try_acquire() {
            Ok(place) => {
                let charge = self.peer.account.ask_if_spare(STREAM_WINDOW_BYTES);
                Some((place, charge.map_err(|_| self.refusal())?))
            }
            Err(_) => None,
        };
        review.await
    }

    /// Reads a request that has one message of at most `limit` bytes, and passes it on to `serve` whole.
    pub async fn receive<F>(
        &self,
        request: Request<Body>,
        limit: usize,
        serve: impl FnOnce(Request<Body>) -> F + Send + 'static,
    ) -> Result<Response<Body>>
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        let reading = tokio::time::timeout(BODY_DEADLINE, self.read(body, limit));
        let (framed, _body_charge) = reading
            .await
            .map_err(|_| Error::SlowRequest(BODY_DEADLINE.as_secs()))??;
        let is_gzip = gzip::take_encoding(&mut head.headers) && framed.first() == Some(&1);
        let small = if is_gzip {
            gzip::inflate(&framed, limit.min(SMALL_REQUEST_BYTES)).ok()
        } else {
            Some(framed.clone())
        };

        let call = self.clone();
        let decode_and_serve = async move |plain: Bytes| {
            let _decoded = call.charge(plain.len() * DECODED_GROWTH)?;
            Ok(serve(Request::from_parts(head, Body::new(Full::new(plain)))).await)
        };
        if let Some(plain) = small.filter(|plain| plain.len() <= SMALL_REQUEST_BYTES) {
            return decode_and_serve(plain).await;
        }
        let _slot = self.peer.large_requests.acquire().await;
        self.peer.lane().expect_long_turn();
        self.in_turn(async move {
            let plain = if is_gzip {
                gzip::inflate(&framed, limit)?
            } else {
                framed
            };
            decode_and_serve(plain).await
        })
        .await
    }

    /// Bytes are charged as they come, and not as they are announced.
    async fn read(&self, mut body: Body, limit: usize) -> Result<(Bytes, Option<Charge>)> {
        let mut framed = BytesMut::new();
        let mut charge = None::<Charge>;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Error::Cancelled)?.into_data() else {
                continue;
            };
            let capacity_before = framed.capacity();
            framed.extend_from_slice(&data);
            let announced = framed
                .get(1..PREFIX_BYTES)
                .and_then(|length| length.try_into().ok())
                .map_or(0, u32::from_be_bytes);
            if announced as usize > limit || framed.len() > PREFIX_BYTES + limit {
                return Err(Error::RequestTooLarge(limit));
            }
            // What every call is charged covers a first small piece.
            if framed.capacity() > capacity_before.max(1 << 10) {
                let more = self.charge(framed.capacity() - capacity_before)?;
                match &mut charge {
                    Some(charge) => charge.absorb(more),
                    None => charge = Some(more),
                }
            }
        }
        Ok((framed.freeze(), charge))
    }
}
