//! Sending all that a connection has ready in one system call. h2 makes one for each frame of more than 256 bytes,
//! which would be over a third of what a small reply costs.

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

/// A socket whose writes wait until the future that makes them has nothing more to do.
pub struct Batching<T>(Mutex<Buffered<T>>);

/// Unlike a `BufWriter`, this holds no memory while it is idle.
struct Buffered<T> {
    socket: T,
    unsent: BytesMut,
}

impl<T: AsyncWrite + Unpin> Batching<T> {
    pub fn new(socket: T) -> Self {
        Self(Mutex::new(Buffered {
            socket,
            unsent: BytesMut::new(),
        }))
    }

    /// Runs a connection over this socket until either ends. Its writes are sent only if it is run in this way.
    pub async fn drive(&self, mut connection: Pin<&mut impl Future>) {
        poll_fn(|cx| {
            let has_ended = connection.as_mut().poll(cx).is_ready();
            let has_failed = matches!(self.lock().poll_send(cx), Poll::Ready(Err(_)));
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
        Pin::new(&mut self.lock().socket).poll_read(cx, into)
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
