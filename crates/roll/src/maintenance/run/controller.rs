//! The controller as the roll's loop sees it: an environment whose pictures have work in them.
//!
//! It takes the cluster's lock only for a write, and holds it only while a node is out and may still come back. So a
//! person can roll the cluster while maintenance waits for a window or a gate, or for a node that has died.
//!
//! It stores only the targets that have begun to leave. The others are found again by the next survey.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::lease::Owner;
use tokio::sync::RwLock;
use tokio::time::Instant;

use super::Environment;
use super::housekeeping::Housekeeping;
use super::notices::{self, Troubles};
use crate::Error;
use crate::maintenance::Reason as Own;
use crate::maintenance::api::settings::Settings;
use crate::maintenance::inventory::Rolls;
use crate::maintenance::plan::{self, Input, PutBack, Survey};
use crate::picture::{Picture, TaskState};
use crate::plan::Stop;
use crate::reason::Reason;
use crate::record::{Record, Stage};
use crate::run;
use crate::step::Step;

/// If taking the lock takes longer, the plan that needed it is made again.
const LONGEST_LOCKING: Duration = Duration::from_secs(2);
const REASONS_SHOWN: usize = 3;

pub struct Controller<'a, E> {
    environment: RwLock<E>,
    pub(super) settings: &'a Settings,
    /// Those of the planner's latest plan.
    pub(super) waits: Rc<RefCell<Vec<Reason>>>,
    may_hold_lock: Cell<bool>,
    /// With the targets that are not stored.
    record: Record,
    rolls: Rolls,
    /// Whether only a person can help the nodes in the record.
    is_stuck: bool,
    /// Why the roll's loop last stopped, until a node gets further.
    stop: Option<Reason>,
    put_back: BTreeMap<String, PutBack>,
    /// As of the latest survey: its time, and the nodes that are out with no task running.
    surveyed: (Timestamp, Vec<String>),
    housekeeping: Housekeeping,
    troubles: Troubles,
}

impl<'a, E: Environment> Controller<'a, E> {
    pub fn new(environment: E, settings: &'a Settings) -> Self {
        Self {
            environment: RwLock::new(environment),
            settings,
            waits: Rc::default(),
            may_hold_lock: Cell::new(false),
            record: Record::default(),
            rolls: Rolls::default(),
            is_stuck: false,
            stop: None,
            put_back: BTreeMap::new(),
            surveyed: Default::default(),
            housekeeping: Housekeeping::default(),
            troubles: Troubles::default(),
        }
    }

    /// `None` if the cluster cannot be read.
    pub(super) async fn has_work(&mut self) -> Option<bool> {
        self.peek().await.ok()?;
        let record = self.record.clone();
        let (_, needs_planner) = self.survey(&record, false).await.ok()?;
        Some(needs_planner)
    }

    /// The nodes whose drain has failed go back into service for a while.
    pub(super) fn stopped(&mut self, Stop { timeout, reasons }: Stop) {
        if matches!(reasons[..], [Reason::Locked { .. }]) {
            self.waits.replace(reasons);
            return;
        }
        let shown: Vec<_> = reasons.iter().take(REASONS_SHOWN).map(Reason::to_string).collect();
        let why = timeout.map(|limit| format!("{limit} has passed: ")).unwrap_or_default() + &shown.join("; ");
        let (now, draining) = std::mem::take(&mut self.surveyed);
        self.stop = draining.is_empty().then(|| Own::Stopped { why: why.clone() }.into());
        let until = now.saturating_add(self.settings.node_timeout()).unwrap_or(now);
        self.put_back.extend(draining.into_iter().map(|node| (node, PutBack { until, why: why.clone() })));
    }

    pub(super) fn finished(&mut self) {
        self.stop = None;
        self.waits.take();
    }

    async fn peek(&mut self) -> Result<(), Error> {
        let peeked = self.environment.get_mut().peek().await;
        let (stored, rolls) = self.noting_failure(peeked).await?;
        self.rolls = rolls;
        self.adopt(stored);
        Ok(())
    }

    fn adopt(&mut self, stored: Record) {
        if stored != stored_part(&self.record) {
            self.record = stored;
        }
    }

    async fn noting_failure<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error) = &result {
            self.environment.get_mut().set_failure(Some(error)).await;
        }
        result
    }

    /// Also returns whether the planner has anything to do.
    async fn survey(&mut self, record: &Record, probes: bool) -> Result<(Picture, bool), Error> {
        let environment = self.environment.get_mut();
        let read =
            async { Ok((environment.observe(record, probes).await?, environment.inventory(record).await?)) }.await;
        let (mut picture, inventory) = self.noting_failure(read).await?;
        let input = Input {
            inventory: &inventory,
            record,
            rolls: &self.rolls,
            settings: self.settings,
            put_back: &self.put_back,
        };
        let mut survey = plan::survey(&mut picture, input);
        let needs_planner = plan::needs_planner(&picture, input);
        self.remember(&picture, &survey, record);

        let environment = self.environment.get_mut();
        environment.set_failure(None).await;
        survey.troubles.extend(self.stop.clone());
        survey.troubles.extend(self.housekeeping.apply(environment, std::mem::take(&mut survey.changes)).await);
        let report = survey.report(&picture, record, &self.waits.borrow());
        for notice in self.troubles.news(&report.troubles) {
            environment.notify(notice).await;
        }
        environment.publish(&report, survey.needs_gates || self.rolls.holder.is_some()).await;
        Ok((picture, needs_planner))
    }

    fn remember(&mut self, picture: &Picture, survey: &Survey, record: &Record) {
        let begun = || record.targets().filter(|(_, target)| target.stage != Stage::Queued);
        let is_overdue = |node: &str| survey.overdue.iter().any(|overdue| overdue == node);
        self.is_stuck = begun().all(|(node, it)| is_overdue(node.as_str()) || it.finished && self.stop.is_some());
        self.put_back.retain(|node, _| survey.due.contains_key(node));
        let has_no_running_task = |node: &String| {
            let work = picture.work.get(node);
            work.is_some_and(|work| !work.tasks.iter().any(|task| matches!(task.state, TaskState::Running(_))))
        };
        let out = begun().filter(|(_, target)| target.is_in_progress() && !target.finished);
        let draining = out.map(|(node, _)| node.to_string()).filter(has_no_running_task).collect();
        self.surveyed = (picture.cluster.as_ref().map(|cluster| cluster.time).unwrap_or_default(), draining);
    }

    /// For a write that was planned without the lock.
    async fn take_lock(&self) -> Result<(), Error> {
        if self.may_hold_lock.get() {
            return Ok(());
        }
        let mut environment = self.environment.write().await;
        if self.may_hold_lock.replace(true) {
            return Ok(());
        }
        let started = Instant::now();
        let stored = environment.lock().await?;
        if stored != stored_part(&self.record) || started.elapsed() > LONGEST_LOCKING {
            return Err(Error::transient("the lock has just been taken, and the cluster is read again first"));
        }
        Ok(())
    }
}

impl<E: Environment> run::Environment for Controller<'_, E> {
    async fn lock(&mut self) -> Result<Record, Error> {
        if !self.may_hold_lock.get() {
            self.peek().await?;
            self.may_hold_lock.set(!self.is_stuck && !stored_part(&self.record).is_empty());
        }
        if self.may_hold_lock.get() {
            let stored = self.environment.get_mut().lock().await?;
            self.rolls.holder = None;
            self.adopt(stored);
        }
        Ok(self.record.clone())
    }

    async fn observe(&mut self, record: &Record, probes: bool) -> Result<Picture, Error> {
        Ok(self.survey(record, probes).await?.0)
    }

    async fn save(&mut self, record: &Record) -> Result<(), Error> {
        let (before, after) = (stored_part(&self.record), stored_part(record));
        if before != after {
            self.take_lock().await?;
            self.environment.get_mut().save(&after).await?;
            (self.stop, self.is_stuck) = (None, false);
            for notice in notices::of_records(&before, &after, &self.settings.templates) {
                self.environment.get_mut().notify(notice).await;
            }
        }
        self.record = record.clone();
        Ok(())
    }

    async fn act(&self, step: &Step) -> Result<(), Error> {
        self.take_lock().await?;
        let environment = self.environment.read().await;
        environment.act(step).await?;
        if let Some(notice) = notices::of_step(step, &self.settings.templates) {
            environment.notify(notice).await;
        }
        Ok(())
    }

    async fn idle(&mut self, at_most: Duration) {
        if self.is_stuck {
            self.unlock().await;
        }
        self.environment.get_mut().idle(at_most).await;
    }

    async fn owner(&self, lease: &str) -> Owner {
        self.environment.read().await.owner(lease).await
    }

    async fn unlock(&mut self) {
        if self.may_hold_lock.replace(false) {
            self.environment.get_mut().unlock().await;
        }
    }
}

fn stored_part(record: &Record) -> Record {
    let mut stored = record.clone();
    stored.groups.retain(|_, group| {
        group.targets.retain(|_, target| target.stage != Stage::Queued);
        !group.targets.is_empty()
    });
    stored
}
