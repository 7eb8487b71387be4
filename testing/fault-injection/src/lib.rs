//! The crash-test driver: runs a scenario once for every write that it makes and every way that write can go wrong.
//!
//! A scenario builds a simulated world, passes each of the world's writes through [`FaultInjector::write`], runs the job under
//! [`FaultInjector::supervise`], and asserts what must hold. Time is tokio's paused clock, so waiting costs nothing.
//!
//! ```
//! use std::cell::Cell;
//!
//! let runs = stanchion_fault_injection::sweep(async |injector| {
//!     let replicas = Cell::new(0);
//!     let job = async || {
//!         while replicas.get() < 3 {
//!             let _ = injector.write(|| replicas.set(replicas.get() + 1)).await;
//!         }
//!     };
//!     injector.supervise(job).await;
//!     assert_eq!(replicas.get(), 3);
//! });
//! assert_eq!(runs, 1 + 3 * 4);
//! ```

#![expect(clippy::unwrap_used, clippy::expect_used, clippy::print_stderr, reason = "it fails tests by panicking")]

pub mod mutation;
pub mod seed;

use std::future::pending;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;

/// From a kill to the next start: about as long as a dead holder's lock lasts.
pub const RESTART_DELAY: Duration = Duration::from_secs(10);
/// Of simulated time. A job that needs more is stuck in a loop.
const TIME_LIMIT: Duration = Duration::from_hours(12);
/// In a run with random faults, one write in this many goes wrong.
const RANDOM_FAULT_ODDS: u32 = 5;

/// What can happen to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFault {
    KilledBefore,
    KilledAfter,
    /// It fails without effect.
    RequestLost,
    /// It takes effect, and is reported as failed.
    ReplyLost,
}

const WRITE_FAULTS: [WriteFault; 4] =
    [WriteFault::KilledBefore, WriteFault::KilledAfter, WriteFault::RequestLost, WriteFault::ReplyLost];

/// The write got no answer, and may have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost;

/// Decides which writes of one run go wrong. The default lets all of them through.
#[derive(Clone, Default)]
pub struct FaultInjector {
    state: Arc<Mutex<State>>,
    killed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    script: Script,
    writes: usize,
    dead: bool,
}

#[derive(Default)]
enum Script {
    #[default]
    None,
    Once(usize, WriteFault),
    Random(fastrand::Rng),
}

impl FaultInjector {
    /// Kills the job just after its write with this number, counted from 0.
    pub fn killing_after(write: usize) -> Self {
        Self::with(Script::Once(write, WriteFault::KilledAfter))
    }

    fn with(script: Script) -> Self {
        Self { state: Arc::new(Mutex::new(State { script, ..State::default() })), killed: Arc::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes one write by calling `apply`, or not. If the job is killed, this never returns.
    pub async fn write<T>(&self, apply: impl FnOnce() -> T) -> Result<T, Lost> {
        let fault = self.state().next_fault();
        let reply = matches!(fault, None | Some(WriteFault::KilledAfter | WriteFault::ReplyLost)).then(apply);
        match fault {
            None => reply.ok_or(Lost),
            Some(WriteFault::RequestLost | WriteFault::ReplyLost) => Err(Lost),
            Some(WriteFault::KilledBefore | WriteFault::KilledAfter) => {
                self.state().dead = true;
                self.killed.notify_waiters();
                pending().await
            }
        }
    }

    /// Runs `job` to its end, dropping it with all that it remembers and calling it again whenever it is killed.
    pub async fn supervise<T>(&self, mut job: impl AsyncFnMut() -> T) -> T {
        loop {
            self.state().dead = false;
            tokio::select! {
                biased;
                () = self.killed.notified() => {}
                outcome = job() => return outcome,
            }
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }
}

impl State {
    fn next_fault(&mut self) -> Option<WriteFault> {
        // Writes that were about to go out beside the fatal one die with the process.
        if self.dead {
            return Some(WriteFault::KilledBefore);
        }
        self.writes += 1;
        match &mut self.script {
            Script::None => None,
            Script::Once(write, fault) => (*write + 1 == self.writes).then_some(*fault),
            Script::Random(rng) => rng.choice(WRITE_FAULTS).filter(|_| rng.u32(..RANDOM_FAULT_ODDS) == 0),
        }
    }
}

/// Runs `scenario` undisturbed, and then once for each of its writes and each [`WriteFault`]. Returns the number of runs.
pub fn sweep(scenario: impl AsyncFn(FaultInjector)) -> usize {
    let without_faults = FaultInjector::default();
    run("the undisturbed run", scenario(without_faults.clone()));
    let writes = without_faults.state().writes;
    assert!(writes > 0, "the scenario makes no write through FaultInjector::write");
    for write in 0..writes {
        for fault in WRITE_FAULTS {
            run(
                &format!("{fault:?} at write {write} of {writes}"),
                scenario(FaultInjector::with(Script::Once(write, fault))),
            );
        }
    }
    1 + writes * WRITE_FAULTS.len()
}

/// Runs `scenario` once for each seed, with many writes going wrong. It gets the seed too, to vary its world by.
pub fn random_faults(seeds: Range<u64>, scenario: impl AsyncFn(FaultInjector, u64)) {
    for seed in seeds {
        run(
            &format!("seed {seed}"),
            scenario(FaultInjector::with(Script::Random(fastrand::Rng::with_seed(seed))), seed),
        );
    }
}

/// Follows a panic with these words.
struct PanicNote(String);

impl Drop for PanicNote {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

/// Runs `work` on a paused clock. A panic is followed by `label`.
pub fn run<T>(label: &str, work: impl Future<Output = T>) -> T {
    let _note = PanicNote(format!("in the simulation of {label}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, work).await.expect("the scenario never ended") })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Counts in memory what it should read from the world.
    async fn forgetful(injector: FaultInjector) {
        let replicas = Cell::new(0);
        let job = async || {
            for _ in 0..3 {
                while injector.write(|| replicas.set(replicas.get() + 1)).await.is_err() {}
            }
        };
        injector.supervise(job).await;
        assert_eq!(replicas.get(), 3, "too many replicas");
    }

    #[test]
    fn a_forgetful_job_passes_undisturbed() {
        run("a run without faults", forgetful(FaultInjector::default()));
    }

    #[test]
    #[should_panic(expected = "too many replicas")]
    fn a_sweep_catches_it() {
        sweep(forgetful);
    }

    #[test]
    #[should_panic(expected = "too many replicas")]
    fn random_faults_catch_it() {
        random_faults(0..20, async |injector, _| forgetful(injector).await);
    }

    #[test]
    #[should_panic(expected = "never ended")]
    fn a_job_that_waits_for_ever_fails() {
        run("a hang", pending::<()>());
    }
}
