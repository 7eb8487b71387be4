//! The election against a failing store, on Tokio's paused clock.

use std::time::Duration;

use stanchion_control::lease::{
    Continuity, Error, Lock, Owner, Record, StoreError, Timing, watch_owner, watch_owner_or_standby,
};
use tokio::time::{Instant, advance, sleep};

use crate::memory::{Link, Memory};

const TIMING: Timing = Timing::TEN_SECONDS;
const TIMEOUT: Duration = Duration::from_secs(60);

const fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

async fn acquire(store: &Memory, identity: &str) -> Result<Lock<Memory>, Error> {
    Lock::acquire(store.clone(), identity, TIMING, TIMEOUT).await
}

fn is_held_by<T>(result: &Result<T, Error>, expected: &str) -> bool {
    matches!(result, Err(Error::Held { holder, .. }) if holder == expected)
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_is_named_and_keeps_the_lock() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    let first = store.record();
    sleep(seconds(600)).await;

    let started = Instant::now();
    assert!(is_held_by(&acquire(&store, "b").await, "a"));
    assert!(started.elapsed() < seconds(5));
    assert!(a.is_held());
    assert_eq!(Record { renewed: first.renewed, ..store.record() }, first);
}

#[tokio::test(start_paused = true)]
async fn a_dead_holder_is_replaced_after_its_duration_and_leaves_its_payload() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    a.save(&"targets".to_owned(), TIMEOUT).await.unwrap();
    sleep(seconds(5)).await;
    drop(a);

    let died = Instant::now();
    let b = acquire(&store, "b").await.unwrap();
    assert!((seconds(10)..seconds(11)).contains(&died.elapsed()), "{:?}", died.elapsed());
    assert_eq!((b.payload().as_str(), store.record().transitions), ("targets", 1));
}

#[tokio::test(start_paused = true)]
async fn a_released_lock_is_free_at_once() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    store.set_link(Link::LosingOneReply);
    a.release().await.unwrap();
    sleep(seconds(30)).await;
    assert_eq!((store.record().holder.as_str(), store.record().duration_seconds), ("", 1));

    let started = Instant::now();
    acquire(&store, "b").await.unwrap();
    assert!(started.elapsed() < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn of_candidates_that_start_together_exactly_one_wins() {
    let dead = Record { holder: "dead".into(), duration_seconds: 10, ..Record::default() };
    for before in [None, Some(Record::default()), Some(dead)] {
        let store = Memory::default();
        store.overwrite(before);
        let (a, b, c) = tokio::join!(acquire(&store, "a"), acquire(&store, "b"), acquire(&store, "c"));
        let (results, winner) = ([a, b, c], store.record().holder);
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
        assert_eq!(results.iter().filter(|result| is_held_by(result, &winner)).count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn lost_replies_cost_neither_the_lock_nor_the_payload() {
    let store = Memory::default();
    store.set_link(Link::LosingOneReply);
    let a = acquire(&store, "a").await.unwrap();

    store.set_link(Link::LosingOneReply);
    a.save(&"targets".to_owned(), TIMEOUT).await.unwrap();
    for _ in 0..30 {
        sleep(seconds(1)).await;
        assert!(a.is_held());
    }
    store.set_link(Link::LosingOneReply);
    sleep(seconds(30)).await;
    assert_eq!(a.ensure(TIMEOUT).await, Ok(Continuity::Unbroken));
    assert_eq!((a.payload().as_str(), store.record().transitions), ("targets", 0));
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_leader_stops_before_its_successor_starts() {
    for fault in [Link::Down, Link::Hanging, Link::Forbidden] {
        let store = Memory::default();
        let a = acquire(&store, "a").await.unwrap();
        store.set_link(fault);
        let elsewhere = store.with_own_link();
        let a_stopped = async {
            sleep(TIMING.renew_deadline()).await;
            (a.is_held(), store.record().holder)
        };
        let (b, at_deadline) = tokio::join!(acquire(&elsewhere, "b"), a_stopped);
        assert_eq!(at_deadline, (false, "a".to_owned()), "{fault:?}");

        store.set_link(Link::Up);
        assert_eq!(a.save(&"stale".to_owned(), TIMEOUT).await, Err(Error::Lost));
        assert!(is_held_by(&a.ensure(TIMEOUT).await, "b"));
        assert!(!a.is_held());
        a.release().await.unwrap();
        assert_eq!((store.record().holder.as_str(), b.unwrap().payload().as_str()), ("b", ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_process_knows_before_any_request_that_its_time_is_up() {
    let a = acquire(&Memory::default(), "a").await.unwrap();
    advance(TIMING.renew_deadline()).await;
    assert!(!a.is_held());
    assert_eq!(a.ensure(TIMEOUT).await, Ok(Continuity::Unbroken));
    assert!(a.is_held());
}

#[tokio::test(start_paused = true)]
async fn the_deadline_counts_from_when_a_write_was_sent() {
    let store = Memory::default();
    store.set_link(Link::SlowToReply(seconds(3)));
    let a = acquire(&store, "a").await.unwrap();
    store.set_link(Link::Down);
    assert!(a.is_held());
    sleep(TIMING.renew_deadline() - seconds(3)).await;
    assert!(!a.is_held());
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_nobody_used_leaves_the_tenure_unbroken() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    store.set_link(Link::Down);
    sleep(seconds(300)).await;
    assert_eq!(a.ensure(seconds(5)).await, Err(StoreError::Transient("connection refused".into()).into()));

    let recovery = async {
        sleep(seconds(20)).await;
        store.set_link(Link::Up);
    };
    assert_eq!(tokio::join!(a.ensure(TIMEOUT), recovery).0, Ok(Continuity::Unbroken));
}

#[tokio::test(start_paused = true)]
async fn a_holder_in_between_is_reported_once() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    store.set_link(Link::Down);
    let b = acquire(&store.with_own_link(), "b").await.unwrap();
    b.save(&"from b".to_owned(), TIMEOUT).await.unwrap();
    b.release().await.unwrap();

    store.set_link(Link::Up);
    sleep(seconds(30)).await;
    assert!(!a.is_held(), "renewals must not take back a lock that was lost");
    store.set_link(Link::LosingOneReply);
    assert_eq!(a.ensure(TIMEOUT).await, Ok(Continuity::Interrupted));
    assert_eq!(a.payload(), "from b");
    sleep(seconds(30)).await;
    assert!(a.is_held());
    assert_eq!(a.ensure(TIMEOUT).await, Ok(Continuity::Unbroken));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_record_interrupts_the_tenure() {
    let store = Memory::default();
    let a = acquire(&store, "a").await.unwrap();
    store.overwrite(None);
    sleep(TIMING.retry() + seconds(1)).await;
    assert!(!a.is_held());
    assert_eq!(a.ensure(TIMEOUT).await, Ok(Continuity::Interrupted));
}

#[tokio::test(start_paused = true)]
async fn acquiring_is_bounded_and_says_what_stood_in_the_way() {
    let store = Memory::default();
    store.overwrite(Some(Record { holder: "slow".into(), duration_seconds: u32::MAX, ..Record::default() }));
    for (link, waits, reason) in [
        (Link::Up, true, "held by slow, and lapses in"),
        (Link::Hanging, true, "no answer within 3.5s"),
        (Link::Forbidden, false, "forbidden"),
    ] {
        store.set_link(link);
        let started = Instant::now();
        let error = acquire(&store, "a").await.err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
        assert_eq!(started.elapsed() == TIMEOUT, waits, "{link:?}");
    }
    assert_eq!(acquire(&store, "").await.err(), Some(Error::EmptyIdentity));
}

#[tokio::test(start_paused = true)]
async fn watching_tells_a_live_owner_from_a_dead_one() {
    let store = Memory::default();
    assert_eq!(watch_owner(&store, TIMEOUT).await, Owner::Nobody);
    let a = acquire(&store, "a").await.unwrap();
    assert_eq!(watch_owner(&store, TIMEOUT).await, Owner::Alive("a".into()));
    drop(a);
    assert!(matches!(watch_owner(&store, seconds(9)).await, Owner::Unknown(_)));
    assert_eq!(watch_owner(&store, seconds(11)).await, Owner::Dead("a".into()));
    store.set_link(Link::Down);
    assert_eq!(watch_owner(&store, TIMEOUT).await, Owner::Unknown("connection refused".into()));
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_a_standby_is_about_to_take_is_not_free() {
    let store = Memory::default();
    assert_eq!(watch_owner_or_standby(&store, TIMEOUT).await, Owner::Nobody);
    let standby = async {
        sleep(seconds(2)).await;
        acquire(&store, "b").await.unwrap()
    };
    let (owner, b) = tokio::join!(watch_owner_or_standby(&store, TIMEOUT), standby);
    assert_eq!(owner, Owner::Alive("b".into()));

    drop(b);
    assert_eq!(watch_owner_or_standby(&store, TIMEOUT).await, Owner::Dead("b".into()));
    let successor = async {
        sleep(seconds(1)).await;
        acquire(&store, "c").await.unwrap()
    };
    let (owner, _c) = tokio::join!(watch_owner_or_standby(&store, TIMEOUT), successor);
    assert_eq!(owner, Owner::Alive("c".into()));
}
