//! Sending all that a connection has ready in one system call. h2 makes one for each frame of more than 256 bytes,
//! which would be over a third of what a small reply costs.
//!
//! It also takes in only a little at a time, and nothing while the other end takes nothing out. h2 would otherwise queue
//! all that a client sends, and our answers to it, before any of that could be charged to the client.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_write_buf;

const MAX_BATCH_BYTES: usize = 64 << 10;
const BYTES_READ_IN_A_TURN: usize = 16 << 10;

/// A socket whose writes wait until the future that makes them has nothing more to do.
pub struct Batching<T>(Mutex<Buffered<T>>);

/// Unlike a `BufWriter`, this holds no memory while it is idle.
struct Buffered<T> {
    socket: T,
    unsent: BytesMut,
    /// Since the connection last let others run.
    bytes_read: usize,
    /// Whether the socket has taken anything in this turn.
    has_sent: bool,
}

impl<T: AsyncWrite + Unpin> Batching<T> {
    pub fn new(socket: T) -> Self {
        Self(Mutex::new(Buffered {
            socket,
            unsent: BytesMut::new(),
            bytes_read: 0,
            has_sent: false,
        }))
    }

    /// Runs a connection over this socket until either ends. Its writes are sent only if it is run in this way.
    pub async fn drive(&self, mut connection: Pin<&mut impl Future>) {
        poll_fn(|cx| {
            let has_ended = connection.as_mut().poll(cx).is_ready();
            let mut buffered = self.lock();
            let sending = buffered.poll_send(cx);
            let has_failed = matches!(sending, Poll::Ready(Err(_)));
            let is_flowing = std::mem::take(&mut buffered.has_sent) || sending.is_ready();
            if is_flowing && std::mem::take(&mut buffered.bytes_read) >= BYTES_READ_IN_A_TURN {
                cx.waker().wake_by_ref();
            }
            if has_ended || has_failed {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await
    }
}

impl<T> Batching<T> {
    fn lock(&self) -> MutexGuard<'_, Buffered<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: AsyncWrite + Unpin> Buffered<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            if ready!(poll_write_buf(
                Pin::new(&mut self.socket),
                cx,
                &mut self.unsent
            ))? == 0
            {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.has_sent = true;
        }
        self.unsent = BytesMut::new();
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for &Batching<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut buffered = self.lock();
        // `drive` wakes the connection when it may go on.
        if buffered.bytes_read >= BYTES_READ_IN_A_TURN {
            return Poll::Pending;
        }
        let before = into.filled().len();
        let outcome = Pin::new(&mut buffered.socket).poll_read(cx, into);
        buffered.bytes_read += into.filled().len() - before;
        outcome
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for &Batching<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut buffered = self.lock();
        if buffered.unsent.len() + bytes.len() > MAX_BATCH_BYTES {
            ready!(buffered.poll_send(cx))?;
            // A long reply is under way, so growing step by step would copy it twice.
            buffered.unsent.reserve(MAX_BATCH_BYTES);
        }
        let taken = &bytes[..bytes.len().min(MAX_BATCH_BYTES)];
        buffered.unsent.extend_from_slice(taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut buffered = self.lock();
        ready!(buffered.poll_send(cx))?;
        Pin::new(&mut buffered.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn every_byte_arrives_in_order_whenever_the_writer_waits_and_however_narrow_the_socket() {
        let mut rng = fastrand::Rng::with_seed(1);
        for width in [7, 5000, 1 << 20] {
            let (ours, mut theirs) = duplex(width);
            let sizes = [1, 300, MAX_BATCH_BYTES, 9, 3 * MAX_BATCH_BYTES, 2];
            let pieces = sizes.map(|size| Vec::from_iter((0..size).map(|_| rng.u8(..))));
            let socket = Batching::new(ours);
            let writer = pin!(async {
                for piece in &pieces {
                    (&socket).write_all(piece).await.unwrap();
                }
                (&socket).read_u8().await.unwrap();
            });
            let reader = async {
                let mut received = vec![0; sizes.iter().sum()];
                theirs.read_exact(&mut received).await.unwrap();
                theirs.write_u8(0).await.unwrap();
                assert!(received == pieces.concat());
            };
            let both = async { tokio::join!(socket.drive(writer), reader) };
            tokio::time::timeout(std::time::Duration::from_secs(1), both)
                .await
                .unwrap();
        }
    }
}
