//! What one run remembers between plans: timers and counts. Losing it only makes the next run wait longer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::picture::{InstanceId, Uid, Workload};
use crate::reason::Reason;

/// Validation passes count only this far apart, so that `--validate-count` spans real time.
const VALIDATION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct RunState {
    now: Duration,
    /// Plans made in this run before the present one.
    plans: u64,
    running: BTreeMap<Timer, Duration>,
    read: BTreeMap<Timer, Duration>,
    passes: u32,
    last_pass: Option<Duration>,
    /// By this run.
    pub(super) replaced: usize,
    /// Instances that this run has put back once; they go last.
    pub(super) deferred: BTreeSet<InstanceId>,
    /// The pods, by UID, that were on each node when its evictions began.
    pub(super) initial_pods: BTreeMap<String, BTreeSet<Uid>>,
    /// Nodes for which the user's command has succeeded.
    pub commanded: BTreeSet<String>,
    /// Nodes for which it has lost its connection, with its failure in case they do not reboot.
    pub disconnected: BTreeMap<String, Reason>,
    /// The heartbeat that each node must renew to show that it is still up.
    pub(super) heartbeats: BTreeMap<InstanceId, Timestamp>,
    /// The workloads whose successors got no node, by the instance that was draining.
    pub(super) without_room: BTreeSet<(InstanceId, Workload)>,
    /// Instances whose termination the cloud has accepted, though its reads may not show it yet.
    pub terminated: BTreeSet<InstanceId>,
    /// Instances that the cloud keeps refusing to detach.
    pub undetachable: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Stalled,
    /// A policy whose gates pass, with the number of instances that were replaced before.
    Gates(String, usize),
    Cordoned(InstanceId),
    Hold(InstanceId),
    Deregistration(InstanceId),
    NodeBalancers(InstanceId),
    Work,
    Postponed(InstanceId),
    /// With the number of pods that are left.
    Drain(InstanceId, usize),
    Room(InstanceId, Workload),
    /// A surged pod whose successor is ready.
    Spare(Uid),
    StaysUp(InstanceId),
    Blocked(InstanceId),
    Volumes(InstanceId),
    Drained(InstanceId),
    ControlPlane(InstanceId),
    Restart(InstanceId),
    Gone(InstanceId),
    Down(InstanceId),
    OutdatedAtLaunch(InstanceId),
    /// A pod that is being deleted.
    Deleting(Uid),
    /// A replacement, and something that it may never get.
    Missing(InstanceId, String),
}

impl RunState {
    pub(super) fn begin_plan(&mut self, now: Duration) {
        self.now = now;
        self.running = std::mem::take(&mut self.read);
    }

    pub(super) fn end_plan(&mut self) {
        self.plans += 1;
    }

    pub(super) fn is_first_plan(&self) -> bool {
        self.plans == 0
    }

    /// A timer starts when it is first read, and is forgotten when a whole plan is made without reading it.
    pub(super) fn elapsed(&mut self, timer: Timer) -> Duration {
        let started = self.running.get(&timer).copied().unwrap_or(self.now);
        self.read.insert(timer, started);
        self.now.saturating_sub(started)
    }

    pub(super) fn restart(&mut self, timer: &Timer) {
        self.read.remove(timer);
    }

    /// Counts a passed validation, and returns how many have passed in a row.
    pub(super) fn pass(&mut self) -> u32 {
        if self.last_pass.is_none_or(|last| self.now.saturating_sub(last) >= VALIDATION_INTERVAL) {
            self.passes = self.passes.saturating_add(1);
            self.last_pass = Some(self.now);
        }
        self.passes
    }

    pub(super) fn until_next_check(&self) -> Duration {
        self.last_pass.map_or(Duration::ZERO, |last| (last + VALIDATION_INTERVAL).saturating_sub(self.now))
    }

    /// For after the prompt of `--interactive`, whose time counts against no deadline.
    pub fn reset_timers(&mut self) {
        self.read.clear();
        self.reset_passes();
    }

    /// For when the cluster was disturbed, failed a check or could not be seen.
    pub fn reset_passes(&mut self) {
        self.passes = 0;
        self.last_pass = None;
    }
}
