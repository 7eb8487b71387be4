//! Logs what the roll's loop does, and keeps its waits for the report.

use std::cell::RefCell;
use std::rc::Rc;

use crate::plan::Wait;
use crate::reason::Reason;
use crate::run::{Event, GroupProgress, ProgressSink};

pub struct Log {
    waits: Rc<RefCell<Vec<Reason>>>,
}

impl Log {
    pub fn new(waits: Rc<RefCell<Vec<Reason>>>) -> Self {
        Self { waits }
    }
}

impl ProgressSink for Log {
    fn event(&mut self, _group: &str, event: Event) {
        match event {
            Event::Step(step) if step.is_bookkeeping() => tracing::debug!("{step}"),
            Event::Step(step) => tracing::info!("{step}"),
            Event::Waiting { reason, .. } => tracing::info!("waiting: {reason}"),
            Event::Warning(reason) => tracing::warn!("{reason}"),
            Event::Deferred { instance, reason } => tracing::warn!("node {instance} goes later: {reason}"),
            Event::Replaced { .. } => {}
        }
    }

    fn progress(&mut self, _groups: &[GroupProgress], waits: &[Wait]) {
        self.waits.replace(waits.iter().map(|wait| wait.reason.clone()).collect());
    }

    async fn confirm(&mut self) -> bool {
        true
    }
}
