//! The loop of a roll: lock, observe, plan, store the intent, act, wait.
//!
//! It may be killed between any two lines, because nothing it knows is needed by the next run. Every failure is
//! retried until `--validation-timeout`, so an API server that restarts or credentials that expire cost only time.

mod attempts;
mod environment;
pub mod live;
mod report;
mod setup;

use std::time::Duration;

use futures::{StreamExt, stream};
use stanchion_control::lease::Owner;
use tokio::sync::watch;
use tokio::time::Instant;

use attempts::Attempts;
pub use environment::Environment;
use report::Reporter;
pub use report::{Event, GroupProgress, ProgressSink};

use crate::Error;
use crate::api::options::Options;
use crate::plan::{self, Deadline, InGroup, Plan, RunState, Stop, Verdict, Wait};
use crate::reason::Reason;
use crate::record::Record;
use crate::step::Step;

const CONCURRENT_STEPS: usize = 32;
/// The cloud has no watch. It is polled at a tenth of the time for which nothing has changed, within these bounds.
const FASTEST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(5);
const DETACH_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Interrupted,
    /// The answer to `--interactive` was no.
    Declined,
    Stopped(Stop),
}

/// Rolls until nothing is left to do. Once `interrupt` turns true it finishes the writes under way and returns.
pub async fn run(
    environment: &mut impl Environment,
    sink: &mut impl ProgressSink,
    options: &Options,
    interrupt: watch::Receiver<bool>,
) -> Outcome {
    let now = Instant::now();
    let mut run = Run {
        environment,
        reporter: Reporter::new(sink),
        options,
        interrupt,
        started: now,
        run_state: RunState::default(),
        attempts: Attempts::default(),
        wants_probes: false,
        last_change: now,
        failing_since: None,
        finished: None,
    };
    let outcome = loop {
        if let Err(outcome) = run.iterate().await {
            break outcome;
        }
    };
    environment.unlock().await;
    outcome
}

struct Run<'r, W, O> {
    environment: &'r mut W,
    reporter: Reporter<'r, O>,
    options: &'r Options,
    interrupt: watch::Receiver<bool>,
    started: Instant,
    run_state: RunState,
    attempts: Attempts,
    wants_probes: bool,
    last_change: Instant,
    failing_since: Option<Instant>,
    /// The groups that are finished, once only their removal from the record is left.
    finished: Option<Vec<String>>,
}

impl<W: Environment, O: ProgressSink> Run<'_, W, O> {
    async fn iterate(&mut self) -> Result<(), Outcome> {
        let stored = match until_interrupted(&mut self.interrupt, self.environment.lock()).await? {
            Ok(record) => record,
            Err(error) => return self.retry("take the lock", error).await,
        };
        if let Some(finished) = &self.finished {
            let mut rest = stored;
            rest.groups.retain(|name, _| !finished.contains(name));
            return self.close(&rest).await;
        }
        let picture =
            match until_interrupted(&mut self.interrupt, self.environment.observe(&stored, self.wants_probes)).await? {
                Ok(picture) => picture,
                Err(error) => return self.retry("read the cluster", error).await,
            };
        let mut plan = plan::plan(&picture, &stored, self.options, &mut self.run_state, self.started.elapsed());
        if let Verdict::Stop(stop) = plan.verdict {
            return Err(Outcome::Stopped(self.explain(stop).await?));
        }

        if plan.verdict == Verdict::Done {
            self.reporter.plan(&picture, &plan);
            self.finished =
                Some(stored.groups.into_keys().filter(|name| !plan.record.groups.contains_key(name)).collect());
            return self.close(&plan.record).await;
        }

        let changed = plan.record != stored;
        if changed && let Err(error) = self.environment.save(&plan.record).await {
            return self.retry("record the roll", error).await;
        }
        self.failing_since = None;
        self.reporter.plan(&picture, &plan);

        let acted = self.act(&mut plan).await?;
        if self.reporter.waits(&plan.waits) || acted || changed {
            self.last_change = Instant::now();
        }
        self.ask_to_continue(&plan).await?;
        let lacks_probes = plan.wants_probes && !self.wants_probes;
        self.wants_probes = plan.wants_probes;
        if acted || changed || lacks_probes {
            return Ok(());
        }
        let soonest =
            [plan.look_again_in, self.attempts.next_retry()].into_iter().flatten().filter(|time| !time.is_zero()).min();
        self.idle(soonest.unwrap_or(SLOWEST_POLL)).await
    }

    /// Even an unchanged record is saved, which removes the fragments of one that was never completed. After a failure
    /// nothing is planned again: if only the reply was lost, `--force` would find no record and start over.
    async fn close(&mut self, rest: &Record) -> Result<(), Outcome> {
        match self.environment.save(rest).await {
            Ok(()) => Err(Outcome::Done),
            Err(error) => self.retry("record the end of the roll", error).await,
        }
    }

    /// Takes the plan's steps, except those tried a moment ago, and adds a wait for each that is not getting through.
    async fn act(&mut self, plan: &mut Plan) -> Result<bool, Outcome> {
        self.attempts.keep_only(plan.steps.iter().map(|step| &step.what));
        let due: Vec<_> = plan.steps.iter().filter(|step| self.attempts.is_due(&step.what)).collect();
        due.iter().for_each(|step| self.reporter.step(step));

        let (environment, interrupt) = (&*self.environment, &self.interrupt);
        let unstarted = stream::iter(due).take_while(|_| std::future::ready(!*interrupt.borrow()));
        let results = unstarted.map(|step| async move { (&step.what, environment.act(&step.what).await) });
        let results: Vec<_> = results.buffer_unordered(CONCURRENT_STEPS).collect().await;
        let acted = !results.is_empty();
        let fatal: Vec<_> = results.into_iter().filter_map(|(step, result)| self.note(step, result)).collect();
        if !fatal.is_empty() {
            return Err(Outcome::Stopped(Stop { timeout: None, reasons: fatal }));
        }

        for InGroup { group, what: step } in &plan.steps {
            let Some((reason, elapsed)) = self.attempts.why_stuck(step) else { continue };
            let deadline = Deadline::validation(self.options, elapsed);
            // An eviction is bounded by its drain.
            let of_drain = matches!(step, Step::Evict { .. });
            if deadline.has_passed() && !of_drain {
                return Err(Outcome::Stopped(Stop { timeout: Some(deadline.flag), reasons: vec![reason] }));
            }
            plan.waits.push(Wait {
                group: group.clone(),
                reason,
                time_left: deadline.time_left().filter(|_| !of_drain),
            });
        }
        Ok(acted)
    }

    /// Remembers how a step went, and returns the reason if that ends the roll.
    fn note(&mut self, step: &Step, result: Result<(), Error>) -> Option<Reason> {
        if step.disturbs() {
            self.run_state.reset_passes();
        }
        let error = match result {
            Ok(()) => None,
            Err(Error::Transient(error)) => Some(error.to_string()),
            Err(Error::Fatal(reason)) => return Some(reason),
            Err(Error::Disconnected(reason)) => {
                let Step::RunCommand { node, .. } = step else { return Some(reason) };
                self.run_state.disconnected.insert(node.clone(), reason);
                return None;
            }
        };
        let failed = error.is_some();
        let tries = self.attempts.note(step, error);
        match step {
            Step::RunCommand { node, .. } if !failed => _ = self.run_state.commanded.insert(node.clone()),
            Step::Terminate { instance } if !failed => _ = self.run_state.terminated.insert(instance.clone()),
            Step::Detach { instance, .. } if failed && tries >= DETACH_ATTEMPTS => {
                self.run_state.undetachable.insert(instance.clone());
            }
            _ => {}
        }
        None
    }

    async fn ask_to_continue(&mut self, plan: &Plan) -> Result<(), Outcome> {
        let pause = self.options.interactive && !plan.replaced.is_empty() && plan.record.targets().next().is_some();
        if pause {
            if !until_interrupted(&mut self.interrupt, self.reporter.confirm()).await? {
                return Err(Outcome::Declined);
            }
            // The answer may have taken an hour.
            self.run_state.reset_timers();
        }
        Ok(())
    }

    async fn retry(&mut self, what: &str, error: Error) -> Result<(), Outcome> {
        let reason = match error {
            Error::Transient(cause) => Reason::Failed { what: what.to_owned(), error: cause.to_string() },
            Error::Fatal(reason) | Error::Disconnected(reason) => return Err(Outcome::Stopped(Stop::at_once(reason))),
        };
        self.run_state.reset_passes();
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let deadline = Deadline::validation(self.options, failing_for);
        if deadline.has_passed() {
            return Err(Outcome::Stopped(Stop { timeout: Some(deadline.flag), reasons: vec![reason] }));
        }
        self.reporter.waits(&[Wait { group: String::new(), reason, time_left: deadline.time_left() }]);
        until_interrupted(
            &mut self.interrupt,
            tokio::time::sleep((failing_for / 10).clamp(2 * FASTEST_POLL, SLOWEST_POLL)),
        )
        .await
    }

    async fn idle(&mut self, at_most: Duration) -> Result<(), Outcome> {
        let poll = (self.last_change.elapsed() / 10).clamp(FASTEST_POLL, SLOWEST_POLL);
        until_interrupted(&mut self.interrupt, self.environment.idle(poll.min(at_most))).await
    }

    /// Adds what the planner cannot know: why evictions failed, and whether each hold's owner is running.
    async fn explain(&mut self, mut stop: Stop) -> Result<Stop, Outcome> {
        let mut more: Vec<_> = self.attempts.errors().collect();
        for reason in &stop.reasons {
            let Reason::Hold { hold, lease, .. } = reason else { continue };
            let owner = match lease {
                None => "is a person, as it names no Lease".to_owned(),
                Some(lease) => match until_interrupted(&mut self.interrupt, self.environment.owner(lease)).await? {
                    Owner::Alive(holder) => format!("is running ({holder} renews Lease {lease})"),
                    Owner::Dead(holder) => format!("is not running ({holder} has stopped renewing Lease {lease})"),
                    Owner::Nobody => format!("is not running (nobody holds Lease {lease})"),
                    Owner::Unknown(why) => format!("may or may not be running ({why})"),
                },
            };
            more.push(Reason::HoldOwner { hold: hold.clone(), owner });
        }
        stop.reasons.append(&mut more);
        Ok(stop)
    }
}

/// For what is safe to abandon: reads and waits.
async fn until_interrupted<T>(
    interrupt: &mut watch::Receiver<bool>,
    work: impl Future<Output = T>,
) -> Result<T, Outcome> {
    tokio::select! {
        biased;
        true = async { interrupt.wait_for(|interrupted| *interrupted).await.is_ok() } => Err(Outcome::Interrupted),
        result = work => Ok(result),
    }
}
