//! How much one caller may hold, and all callers together.

use super::HoldError;
use crate::model::hold::{Contents, Hold};

/// Kubernetes allows an object 256 KiB of annotations.
const MAX_HOLD_BYTES: usize = 250 << 10;
const FOR_ONE_CALLER: Amounts = Amounts {
    holds: 2000,
    pods: 20_000,
    bytes: 4 << 20,
};
const FOR_ALL: Amounts = Amounts {
    holds: 20_000,
    pods: i64::MAX,
    bytes: 32 << 20,
};

#[derive(Clone, Copy)]
struct Amounts {
    holds: usize,
    pods: i64,
    bytes: usize,
}

/// Whether one more hold, of so many stored bytes, may join the `others`.
pub fn check<'a>(
    others: impl Iterator<Item = &'a Hold>,
    new: &Contents,
    bytes: usize,
) -> Result<(), HoldError> {
    if bytes > MAX_HOLD_BYTES {
        return Err(HoldError::OverLimit(format!(
            "the hold would take {bytes} bytes to store, and the most is {MAX_HOLD_BYTES}"
        )));
    }
    let pods = new
        .sets
        .iter()
        .map(|set| set.count())
        .fold(0, i64::saturating_add);
    let mut own = Amounts {
        holds: 1,
        pods,
        bytes,
    };
    let mut all = own;
    for hold in others {
        all.add(0, hold.stored_bytes);
        if hold
            .contents
            .as_ref()
            .is_some_and(|contents| contents.owner == new.owner)
        {
            own.add(hold.pod_count(), hold.stored_bytes);
        }
    }
    own.check(FOR_ONE_CALLER, "one caller")?;
    all.check(FOR_ALL, "all callers together")
}

impl Amounts {
    fn add(&mut self, pods: i64, bytes: usize) {
        self.holds += 1;
        self.pods = self.pods.saturating_add(pods);
        self.bytes += bytes;
    }

    fn check(self, limit: Self, who: &str) -> Result<(), HoldError> {
        let what = if self.holds > limit.holds {
            format!("{} holds", limit.holds)
        } else if self.pods > limit.pods {
            format!("{} pods in holds", limit.pods)
        } else if self.bytes > limit.bytes {
            format!("{} MiB of holds", limit.bytes >> 20)
        } else {
            return Ok(());
        };
        Err(HoldError::OverLimit(format!(
            "{who} may have {what}; delete those whose pods have been submitted"
        )))
    }
}
