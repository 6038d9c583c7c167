//! Bounding the memory of replies that clients have yet to read.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Response, body::Body};

use super::{error::Result, reply::Reply};

const MAX_BYTES: usize = 128 << 20;
/// A reply below this holds about as much as its call does anyway.
const SMALL_REPLY_BYTES: usize = 8 << 10;
/// How long a reply may stay unread before it has to make way for others.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct UnreadReplies {
    bytes: watch::Sender<usize>,
}

/// One reply's part of the unread bytes, until it is dropped.
struct Share {
    bytes: usize,
    total_bytes: watch::Sender<usize>,
}

/// Part of a reply, which keeps the reply's share for as long as the transport keeps it.
struct Chunk {
    bytes: Bytes,
    _held: Arc<(Arc<Share>, AbortOnDropHandle<()>)>,
}

impl UnreadReplies {
    /// Builds a reply once there is room for one.
    pub async fn reply<M>(
        &self,
        build: impl FnOnce() -> Result<Reply<M>>,
    ) -> Result<Response<Reply<M>>> {
        if *self.bytes.borrow() >= MAX_BYTES {
            self.bytes
                .subscribe()
                .wait_for(|bytes| *bytes < MAX_BYTES)
                .await
                .ok();
        }
        let mut response = Response::new(build()?);
        if let bytes @ SMALL_REPLY_BYTES.. = response.get_ref().size() {
            self.bytes.send_modify(|total| *total += bytes);
            response.extensions_mut().insert(Arc::new(Share {
                bytes,
                total_bytes: self.bytes.clone(),
            }));
        }
        Ok(response)
    }
}

/// Keeps a reply's share until it has been sent. HTTP/2's buffers cannot be taken back from one call, so if the reply
/// is still unread when others need the room, `hang_up` closes its whole connection.
pub fn track(
    mut response: http::Response<Body>,
    hang_up: &CancellationToken,
) -> http::Response<Body> {
    let Some(share) = response.extensions_mut().remove::<Arc<Share>>() else {
        return response;
    };
    let mut total_bytes = share.total_bytes.subscribe();
    let hang_up = hang_up.clone();
    let watchdog = tokio::spawn(async move {
        tokio::time::sleep(PATIENCE).await;
        total_bytes.wait_for(|bytes| *bytes >= MAX_BYTES).await.ok();
        hang_up.cancel();
    });
    let held = Arc::new((share, AbortOnDropHandle::new(watchdog)));
    let hold = move |bytes| {
        Bytes::from_owner(Chunk {
            bytes,
            _held: held.clone(),
        })
    };
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total_bytes.send_modify(|total| *total -= self.bytes);
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
