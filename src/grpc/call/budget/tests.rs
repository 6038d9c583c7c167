use futures_util::FutureExt;

use super::{ReplyKind::*, *};

const MIB: usize = 1 << 20;

#[tokio::test(start_paused = true)]
async fn the_greediest_gives_way_and_a_prompt_reader_of_a_larger_reply_does_not() {
    let budget = Arc::new(Budget::default());
    let hoarders = [(); TOTAL_BYTES / MIB].map(|()| budget.open());
    let mut charges = Vec::new();
    for hoarder in &hoarders {
        charges.push(hoarder.ask(MIB).ok().unwrap());
        tokio::time::advance(Duration::from_millis(5)).await;
    }
    assert!(hoarders[0].ask(1).is_err() && hoarders[1].ask_if_spare(1).is_err());

    let reader = budget.open();
    let _reply = reader.take_for_reply(Unary, 3 * MIB, None);
    let closed = hoarders
        .iter()
        .filter(|hoarder| hoarder.hang_up.is_cancelled());
    assert!(closed.count() == 3 && hoarders[0].hang_up.is_cancelled());
    assert!(!reader.hang_up.is_cancelled());

    // Until the closed ones have let go, nothing more is built for them, nor anything large for anyone.
    let _more = reader.take(OVERDRAFT_BYTES);
    let must_wait = |account: &Account, is_large| {
        account
            .until_there_is_room(Unary, is_large)
            .now_or_never()
            .is_none()
    };
    assert!(
        must_wait(&hoarders[0], false) && must_wait(&reader, true) && !must_wait(&reader, false)
    );
    assert!(budget.open().ask(MIB).is_err() && budget.open().ask(MODEST_BYTES).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_shared_reply_counts_once_and_only_its_own_connection_waits_for_it() {
    let budget = Arc::new(Budget::default());
    let readers = [(); 50].map(|()| budget.open());
    let charges = readers
        .each_ref()
        .map(|reader| reader.take_for_reply(Unary, 20 * MIB, Some(1)));
    assert_eq!(budget.ledger().total, 20 * MIB);
    assert!(readers[0].ask(61 * MIB).is_err());
    let mut waiting = Box::pin(readers[0].until_there_is_room(Unary, false));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(
        budget
            .open()
            .until_there_is_room(Unary, false)
            .now_or_never()
            .is_some()
    );
    assert!(
        readers[0]
            .until_there_is_room(Batch, true)
            .now_or_never()
            .is_some()
    );
    drop(charges);
    waiting.await;
    assert!(budget.ledger().total == 0 && budget.ledger().shared.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_old_connection_with_a_hundred_streams_outlasts_a_new_hoarder() {
    let budget = Arc::new(Budget::default());
    let [old, hoarder, another] = [(); 3].map(|()| budget.open());
    let _streams = old.ask(MIB);
    tokio::time::advance(Duration::from_secs(3600)).await;
    let _hoard = hoarder.ask(SHARE_BYTES);
    tokio::time::advance(Duration::from_secs(1)).await;
    let _reply = old.take_for_reply(Unary, 10 * MIB, None);
    assert!(another.ask(TOTAL_BYTES - SHARE_BYTES).is_ok());
    assert!(hoarder.hang_up.is_cancelled() && !old.hang_up.is_cancelled());
}

#[test]
fn an_address_that_is_used_again_leaves_nothing_behind() {
    let budget = Arc::new(Budget::default());
    let account = budget.open();
    drop([2 * MIB, MIB].map(|bytes| account.take_for_reply(Unary, bytes, Some(1))));
    assert_eq!(budget.ledger().total, 0);
}

#[tokio::test(start_paused = true)]
async fn an_executor_that_polls_without_a_pause_outlasts_thousands_of_small_hoarders() {
    let budget = Arc::new(Budget::default());
    let hoarders = [(); 2048].map(|()| budget.open());
    let _hoards = hoarders
        .each_ref()
        .map(|hoarder| hoarder.take(TOTAL_BYTES / hoarders.len()));
    let executor = budget.open();
    for _ in 0..100 {
        let _reply = executor.take_for_reply(Unary, MIB, Some(1));
        tokio::time::advance(Duration::from_millis(100)).await;
    }
    let _reply = executor.take_for_reply(Unary, MIB, Some(1));
    let _first = budget.open().take(MIB);
    assert!(!executor.hang_up.is_cancelled());

    tokio::time::advance(PATIENCE).await;
    let _second = budget.open().take(2 * MIB);
    assert!(executor.hang_up.is_cancelled(), "it has stopped reading");
}
