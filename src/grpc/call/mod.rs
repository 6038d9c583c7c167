//! What every call goes through, so that no caller can hurt another.
//!
//! The memory that a call holds is charged to its connection's share of one [`budget`], from its headers to the last
//! byte of its reply. Anything costly that it computes takes [`turns`] on other threads, and stops when the call does.

mod budget;
mod deadline;
mod gzip;
mod request;
mod response;
mod turns;

use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{
    budget::{Account, ReplyKind},
    turns::Lane,
};
pub use self::{
    budget::{Budget, Charge},
    deadline::{Deadline, Outcome},
    gzip::Deflated,
};
use super::error::{Error, Result};
use crate::{fit::Abandoned, model::Text};

/// What the transport and the handler keep for any call, however small.
const CALL_BYTES: usize = 7 << 10;
/// HTTP/2 takes in this much of a request before anything reads it.
pub const STREAM_WINDOW_BYTES: usize = 64 << 10;
/// The same for all of a connection's requests. h2 closes one whose small unread frames pass a share of it.
pub const CONNECTION_WINDOW_BYTES: usize = 16 << 20;
const LARGE_REQUESTS_AT_ONCE: usize = 2;

/// One connection.
pub struct Peer {
    /// Its address, without the port.
    pub name: Text,
    account: Arc<Account>,
    large_requests: Semaphore,
    /// How many unread requests it takes to fill the connection's window.
    unread_requests: Semaphore,
    /// Most connections never need one.
    lane: OnceLock<Arc<Lane>>,
}

/// A handler finds it among its request's extensions.
#[derive(Clone)]
pub struct Call {
    pub peer: Arc<Peer>,
    /// Set once the call has been answered, been cancelled or expired.
    pub abandoned: Abandoned,
    accepts_gzip: bool,
    is_watch: bool,
}

/// What it takes to build a reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    /// Less than handing it to another thread would.
    Slight,
    /// Time, for a reply that is small or shared.
    Time,
    /// Time, and perhaps megabytes of its own.
    TimeAndMemory,
}

impl Peer {
    pub fn new(name: Text, budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            name,
            account: budget.open(),
            large_requests: Semaphore::new(LARGE_REQUESTS_AT_ONCE),
            unread_requests: Semaphore::new(CONNECTION_WINDOW_BYTES / STREAM_WINDOW_BYTES),
            lane: OnceLock::new(),
        })
    }

    fn lane(&self) -> &Arc<Lane> {
        self.lane.get_or_init(Lane::new)
    }

    /// Cancelled when the connection has to give way to others.
    pub fn hang_up(&self) -> &CancellationToken {
        &self.account.hang_up
    }
}

impl Call {
    pub fn new<B>(peer: Arc<Peer>, request: &http::Request<B>) -> Self {
        Self {
            peer,
            abandoned: Abandoned::default(),
            accepts_gzip: gzip::is_accepted(request.headers()),
            is_watch: request.uri().path().contains("/Watch"),
        }
    }

    pub fn of<M>(request: &tonic::Request<M>) -> Self {
        let call = request.extensions().get::<Self>();
        call.expect("every request comes through `Services::call`")
            .clone()
    }

    /// Runs `work` on the threads for costly work, in this connection's turn.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let lane = self.peer.lane().clone();
        // Boxed, so that a call which never comes here does not carry the room for it.
        Box::pin(lane.run(work)).await
    }

    /// Runs `build` where its cost belongs, once there is room for what it makes. It has to charge that itself.
    pub async fn build<T: Send + 'static>(
        &self,
        cost: Cost,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let account = self.peer.account.clone();
        let kind = if self.is_watch {
            ReplyKind::Batch
        } else {
            ReplyKind::Unary
        };
        let when_there_is_room = async move {
            account
                .until_there_is_room(kind, cost == Cost::TimeAndMemory)
                .await;
            build()
        };
        match cost {
            Cost::Slight => when_there_is_room.await,
            Cost::Time | Cost::TimeAndMemory => self.in_turn(when_there_is_room).await,
        }
    }

    /// For something that the caller has asked to be kept.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.peer.account.ask(bytes).map_err(|_| self.refusal())
    }

    fn refusal(&self) -> Error {
        Error::OverBudget {
            is_watch: self.is_watch,
        }
    }
}
