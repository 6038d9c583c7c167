//! One budget for all the memory that callers can make the server hold.
//!
//! Each connection has an [`Account`], and whatever is kept on its behalf carries a [`Charge`]. A connection that asks
//! for more than its share is refused. When the whole budget is used up, the greediest connection is closed, since
//! HTTP/2's buffers cannot be taken back from one call.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{address::Address, metrics::METRICS};

/// With what the allocator and the transport keep beside it, this comes to nearly twice as much.
const TOTAL_BYTES: usize = 128 << 20;
/// How far past that callers may go while closed connections have yet to give their part back.
const OVERDRAFT_BYTES: usize = 16 << 20;
/// Enough for 10,000 idle streams, or for the largest reply.
const SHARE_BYTES: usize = 80 << 20;
/// With more than this in large replies unread, a connection's next one waits.
const UNREAD_BYTES: usize = 16 << 20;
/// A connection gets this much even when memory is short.
const MODEST_BYTES: usize = 256 << 10;
/// A connection with a few idle streams gives way last.
const TRIFLING_BYTES: usize = 32 << 10;
/// So does one that is also just reading a reply of a size that any gRPC client takes, however often it asks for one.
const ORDINARY_REPLY_BYTES: usize = 4 << 20;
/// Greed is what a connection has held on average over about this long, so one that reads at once has next to none.
const GREED_MEMORY: Duration = Duration::from_secs(5);
/// How long a reader has to drain its replies before new ones are built at its expense.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_WAIT_IN_A_RUSH: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Budget(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    total: usize,
    /// The part of that which closed connections are about to give back.
    leaving: usize,
    accounts: HashMap<u64, Record>,
    next_id: u64,
    /// How many charges there are for each buffer that replies share. It is in `total` once.
    shared: HashMap<Buffer, usize>,
}

/// With its size, since an address can be used again while a compressed copy of the old buffer is still being sent.
type Buffer = (Address, usize);

/// Each waits only for its own kind, so that a caller can make a call while it works through a large batch.
#[derive(Clone, Copy, PartialEq)]
pub enum ReplyKind {
    Unary,
    Batch,
}

struct Record {
    held: usize,
    /// By [`ReplyKind`].
    unread: [usize; 2],
    unread_since: Option<Instant>,
    /// As of `changed`.
    greed: f64,
    changed: Instant,
    hang_up: CancellationToken,
    is_leaving: bool,
}

pub struct Account {
    budget: Arc<Budget>,
    id: u64,
    /// Cancelled when the connection has to close.
    pub hang_up: CancellationToken,
    /// By [`ReplyKind`].
    lines: [Line; 2],
}

/// The calls that wait for room. Only the first watches for it.
#[derive(Default)]
struct Line {
    first: tokio::sync::Mutex<()>,
    reply_read: Notify,
}

/// Dropping it gives the bytes back.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Other,
    Reply {
        kind: ReplyKind,
        shared: Option<Buffer>,
    },
}

pub struct Refused;

/// What keeps a reply from being built.
enum Obstacle {
    OwnConnection,
    Others,
}

impl Budget {
    pub fn open(self: &Arc<Self>) -> Arc<Account> {
        let hang_up = CancellationToken::new();
        let mut ledger = self.ledger();
        ledger.next_id += 1;
        let id = ledger.next_id;
        let record = Record {
            held: 0,
            unread: [0; 2],
            unread_since: None,
            greed: 0.0,
            changed: Instant::now(),
            hang_up: hang_up.clone(),
            is_leaving: false,
        };
        ledger.accounts.insert(id, record);
        Arc::new(Account {
            budget: self.clone(),
            id,
            hang_up,
            lines: Default::default(),
        })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Account {
    /// For what a caller asks to have kept. Others give way for it, unless this connection is the greediest.
    pub fn ask(self: &Arc<Self>, bytes: usize) -> Result<Charge, Refused> {
        let mut ledger = self.budget.ledger();
        let own = &ledger.accounts[&self.id];
        let share = if ledger.is_overdrawn_by(bytes) {
            MODEST_BYTES
        } else {
            SHARE_BYTES
        };
        if own.is_leaving || own.held + bytes > share {
            return Err(Refused);
        }
        while let Some(greediest) = ledger.greediest_if_short_of(bytes) {
            if greediest == self.id {
                return Err(Refused);
            }
            ledger.evict(greediest);
        }
        Ok(self.add(&mut ledger, bytes, Purpose::Other))
    }

    /// For a caller who has yet to prove who it is, and for whom others give way only a little.
    pub fn ask_if_spare(self: &Arc<Self>, bytes: usize) -> Result<Charge, Refused> {
        let ledger = self.budget.ledger();
        let may_ask =
            ledger.is_ample_for(bytes) || ledger.accounts[&self.id].held + bytes <= MODEST_BYTES;
        drop(ledger);
        if may_ask {
            self.ask(bytes)
        } else {
            Err(Refused)
        }
    }

    /// For what exists already. The greediest connection gives way for it, even if that is this one.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Charge {
        self.force(bytes, Purpose::Other)
    }

    /// The same for a large reply, whose bytes other calls may share. [`Self::until_there_is_room`] comes first.
    pub fn take_for_reply(
        self: &Arc<Self>,
        kind: ReplyKind,
        bytes: usize,
        shared: Option<Address>,
    ) -> Charge {
        let shared = shared.map(|address| (address, bytes));
        self.force(bytes, Purpose::Reply { kind, shared })
    }

    /// Holds a reply back while its own connection is behind with reading, or is being closed. A large one also waits for
    /// the memory of closed connections, and for a while if the budget is short only because many are being sent.
    pub async fn until_there_is_room(&self, kind: ReplyKind, is_large: bool) {
        let started = Instant::now();
        let obstacle = || {
            let ledger = self.budget.ledger();
            let own = &ledger.accounts[&self.id];
            if own.is_leaving || own.unread[kind as usize] > UNREAD_BYTES {
                return Some(Obstacle::OwnConnection);
            }
            let is_short = || {
                ledger.is_overdrawn_by(0)
                    || (started.elapsed() < LONGEST_WAIT_IN_A_RUSH && ledger.is_in_a_rush())
            };
            (is_large && is_short()).then_some(Obstacle::Others)
        };
        if obstacle().is_none() {
            return;
        }
        let line = &self.lines[kind as usize];
        let _first = line.first.lock().await;
        while let Some(obstacle) = obstacle() {
            match obstacle {
                Obstacle::OwnConnection => line.reply_read.notified().await,
                Obstacle::Others => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    fn force(self: &Arc<Self>, bytes: usize, purpose: Purpose) -> Charge {
        let mut ledger = self.budget.ledger();
        let charge = self.add(&mut ledger, bytes, purpose);
        while let Some(greediest) = ledger.greediest_if_short_of(0) {
            ledger.evict(greediest);
        }
        charge
    }

    fn add(self: &Arc<Self>, ledger: &mut Ledger, bytes: usize, purpose: Purpose) -> Charge {
        ledger.adjust(self.id, bytes as isize, purpose);
        Charge {
            account: self.clone(),
            bytes,
            purpose,
        }
    }
}

impl Ledger {
    fn is_ample_for(&self, bytes: usize) -> bool {
        self.total + bytes <= TOTAL_BYTES / 4 * 3
    }

    fn is_overdrawn_by(&self, bytes: usize) -> bool {
        self.leaving > 0 && self.total + bytes > TOTAL_BYTES + OVERDRAFT_BYTES
    }

    fn is_in_a_rush(&self) -> bool {
        let oldest_unread = || {
            self.accounts
                .values()
                .filter_map(|record| record.unread_since)
                .min()
        };
        !self.is_ample_for(0) && oldest_unread().is_some_and(|since| since.elapsed() < PATIENCE)
    }

    fn greediest_if_short_of(&self, bytes: usize) -> Option<u64> {
        if self.total.saturating_sub(self.leaving) + bytes <= TOTAL_BYTES {
            return None;
        }
        let now = Instant::now();
        let staying = self
            .accounts
            .iter()
            .filter(|(_, record)| !record.is_leaving && record.held > 0);
        staying
            .max_by_key(|(_, record)| (!record.is_trifling(now), record.greed_at(now) as u64))
            .map(|(id, _)| *id)
    }

    fn evict(&mut self, id: u64) {
        if let Some(record) = self.accounts.get_mut(&id) {
            record.is_leaving = true;
            record.hang_up.cancel();
            self.leaving += record.held;
            METRICS.evicted_connections.inc();
        }
    }

    fn adjust(&mut self, id: u64, bytes: isize, purpose: Purpose) {
        let is_counted_elsewhere = match purpose {
            Purpose::Reply {
                shared: Some(buffer),
                ..
            } => self.share(buffer, bytes > 0),
            _ => false,
        };
        if !is_counted_elsewhere {
            self.total = self.total.saturating_add_signed(bytes);
            METRICS.caller_bytes.set(self.total as i64);
        }
        let Some(record) = self.accounts.get_mut(&id) else {
            return;
        };
        record.adjust(bytes, purpose);
        if record.is_leaving {
            self.leaving = self.leaving.saturating_add_signed(bytes);
        }
    }

    /// Adds a user of a buffer or takes one away, and says whether there is another.
    fn share(&mut self, buffer: Buffer, is_new_user: bool) -> bool {
        let users = self.shared.remove(&buffer).unwrap_or(0);
        let others = if is_new_user { users } else { users - 1 };
        if let left @ 1.. = others + usize::from(is_new_user) {
            self.shared.insert(buffer, left);
        }
        others > 0
    }
}

impl Record {
    fn is_trifling(&self, now: Instant) -> bool {
        let being_read = match self.unread_since {
            Some(since) if now - since < PATIENCE => self.unread.iter().sum(),
            _ => 0,
        };
        self.held <= TRIFLING_BYTES + being_read.min(ORDINARY_REPLY_BYTES)
    }

    fn greed_at(&self, now: Instant) -> f64 {
        let remembered = (-(now - self.changed).div_duration_f64(GREED_MEMORY)).exp();
        self.greed * remembered + self.held as f64 * (1.0 - remembered)
    }

    fn adjust(&mut self, bytes: isize, purpose: Purpose) {
        let now = Instant::now();
        self.greed = self.greed_at(now);
        self.changed = now;
        self.held = self.held.saturating_add_signed(bytes);
        if let Purpose::Reply { kind, .. } = purpose {
            let unread = &mut self.unread[kind as usize];
            *unread = unread.saturating_add_signed(bytes);
            self.unread_since = (self.unread != [0; 2]).then(|| self.unread_since.unwrap_or(now));
        }
    }
}

impl Charge {
    /// Joins two charges of one account that are not for replies.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let account = &self.account;
        account
            .budget
            .ledger()
            .adjust(account.id, -(self.bytes as isize), self.purpose);
        if let Purpose::Reply { kind, .. } = self.purpose {
            account.lines[kind as usize].reply_read.notify_one();
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.ledger().accounts.remove(&self.id);
    }
}

#[cfg(test)]
mod tests;
