//! Remembers each address's last move, and slows an address that flaps.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use stanchion_control::Backoff;

use crate::reason::Reason;
use crate::record::{AddressStatus, LastMove};

/// Two failures in a row can be bad luck.
const UNDAMPED_FLAPS: u32 = 2;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(30), Duration::from_mins(4));
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// A rollout may move an address many times. Endpoints that never settle must not spend the whole project's quota, so
/// after this many moves an address follows them only once in each period.
const ENDPOINT_MOVES_AT_ONCE: u32 = 20;
const ENDPOINT_MOVE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

/// A move is detected by comparing two records, so it is recorded even if the leader that made it was killed.
pub fn last_move(before: Option<&AddressStatus>, after: &AddressStatus, now: Timestamp) -> Option<LastMove> {
    let before = before?;
    if before.server == after.server {
        return before.last_move.clone();
    }
    let ours = before.moving.as_ref().filter(|intent| Some(&intent.to) == after.node.as_ref());
    // An alias IP is on no server in the middle of its move.
    if after.server.is_none() && before.moving.is_some() {
        return before.last_move.clone();
    }
    let reason = ours.map_or(Reason::MovedByOthers, |intent| intent.reason);
    let recent = before.last_move.as_ref().filter(|last| age(last, now) < FORGOTTEN_AFTER);
    let flaps = recent.map_or(0, |last| last.flaps).saturating_add(reason.is_from_probe().into());
    let earlier = before.last_move.as_ref().map_or(0, |last| recent_endpoint_moves(last, now));
    let endpoint_moves = earlier.saturating_add((reason == Reason::EndpointGone).into());
    Some(LastMove { at: now, from: before.node.clone(), reason, flaps, endpoint_moves })
}

fn recent_endpoint_moves(last: &LastMove, now: Timestamp) -> u32 {
    let periods = age(last, now).as_secs() / ENDPOINT_MOVE_PERIOD.as_secs();
    last.endpoint_moves.saturating_sub(u32::try_from(periods).unwrap_or(u32::MAX))
}

/// Why the move must wait. A node that is leaving or not Ready is left at once.
pub fn damping(last: Option<&LastMove>, reason: Reason, now: Timestamp) -> Option<String> {
    if reason == Reason::EndpointGone && recent_endpoint_moves(last?, now) >= ENDPOINT_MOVES_AT_ONCE {
        return Some(format!("its endpoints keep changing nodes, so it follows them every {ENDPOINT_MOVE_PERIOD:#}"));
    }
    let last = last.filter(|last| reason.is_from_probe() && last.reason.is_from_probe())?;
    let delay = SignedDuration::try_from(BACKOFF.pause(last.flaps.checked_sub(UNDAMPED_FLAPS)?)).ok()?;
    (age(last, now) < delay).then(|| {
        format!("it has failed over {} times in a row, so the next failover is delayed by {delay:#}", last.flaps)
    })
}

/// A time from a previous leader's fast clock must not block moves until ours catches up.
fn age(last: &LastMove, now: Timestamp) -> SignedDuration {
    now.duration_since(last.at).abs()
}
