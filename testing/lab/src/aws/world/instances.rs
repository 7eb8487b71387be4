//! An instance's life in EC2: `pending`, `running`, `shutting-down`, `terminated`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Event, Outcome, Refusal, Step, Switch, World};
use crate::aws::{Address, Launch};

#[derive(Clone, Debug)]
pub struct Instance {
    pub launch: Launch,
    pub launched_at: Timestamp,
    pub state: State,
    /// Set once the machine has been powered on, and kept afterwards.
    pub address: Option<Address>,
    pub tags: BTreeMap<String, String>,
    /// Its group and its state there, while it has one.
    pub membership: Option<(String, Lifecycle)>,
    pub(in crate::aws) serial: usize,
    pub(in crate::aws) image_id: String,
    pub(in crate::aws) weight: Option<u32>,
    /// Its group has noticed that it is not running.
    pub(in crate::aws) unhealthy: bool,
    /// It joined by `AttachInstances`, so its group does not know what it was launched from.
    pub(in crate::aws) attached: bool,
    pub(super) power: Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Running,
    Stopped,
    ShuttingDown,
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Pending,
    InService,
    Standby,
    Detaching,
    Terminating,
    WarmedPending,
    WarmedStopped,
    WarmedTerminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Power {
    Off,
    Switching,
    On,
}

impl Instance {
    pub fn id(&self) -> &str {
        &self.launch.instance_id
    }

    pub fn lifecycle(&self) -> Option<Lifecycle> {
        self.membership.as_ref().map(|(_, lifecycle)| *lifecycle)
    }

    /// Neither terminated nor on its way there.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::ShuttingDown | State::Terminated)
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }
}

impl Lifecycle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::InService => "InService",
            Self::Standby => "Standby",
            Self::Detaching => "Detaching",
            Self::Terminating => "Terminating",
            Self::WarmedPending => "Warmed:Pending",
            Self::WarmedStopped => "Warmed:Stopped",
            Self::WarmedTerminating => "Warmed:Terminating",
        }
    }

    pub fn is_warm(self) -> bool {
        matches!(self, Self::WarmedPending | Self::WarmedStopped | Self::WarmedTerminating)
    }
}

impl World {
    pub fn instance(&self, id: &str) -> Outcome<&Instance> {
        self.instances.get(id).ok_or_else(|| unknown_instance(id))
    }

    /// EC2 refuses a whole request for one id that it does not know, or does not know yet.
    pub fn require_published(&self, ids: &[&str]) -> Outcome {
        ids.iter().find(|id| !self.published.contains_key(**id)).map_or(Ok(()), |id| Err(unknown_instance(id)))
    }

    /// Changes what EC2 reports; its reads catch up later.
    pub fn change(&mut self, id: &str, change: impl FnOnce(&mut Instance)) {
        if let Some(instance) = self.instances.get_mut(id) {
            change(instance);
            let step = Step::Publish(Box::new(instance.clone()));
            self.after(self.delays.consistency, step);
        }
    }

    pub fn terminate(&mut self, id: &str) {
        if self.instance(id).is_ok_and(Instance::is_alive) {
            self.record(id, Event::TerminationRequested);
            self.shut_down(id, self.delays.shutdown);
        }
    }

    pub fn reclaim(&mut self, id: &str) -> Outcome {
        if self.instance(id)?.is_alive() {
            self.record(id, Event::Reclaimed);
            self.shut_down(id, Duration::ZERO);
        }
        Ok(())
    }

    pub(super) fn shut_down(&mut self, id: &str, grace: Duration) {
        self.change(id, |instance| instance.state = State::ShuttingDown);
        self.after(grace, Step::Halt(id.to_owned()));
        self.after(self.delays.notice, Step::NoticeLoss(id.to_owned()));
    }

    pub(super) fn boot(&mut self, id: &str) -> Option<Switch> {
        let instance = self.instances.get_mut(id).filter(|instance| instance.state == State::Pending)?;
        if instance.lifecycle() == Some(Lifecycle::WarmedPending) {
            self.set_lifecycle(id, Lifecycle::WarmedStopped);
            self.change(id, |instance| instance.state = State::Stopped);
            return None;
        }
        instance.power = Power::Switching;
        Some(Switch::On(instance.launch.clone()))
    }

    pub fn powered_on(&mut self, id: &str, outcome: anyhow::Result<Address>) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        instance.power = if outcome.is_ok() { Power::On } else { Power::Off };
        let (alive, group) = (instance.is_alive(), instance.launch.group.clone());
        match outcome {
            Ok(address) => {
                instance.address = Some(address);
                self.record(id, Event::PoweredOn);
                if alive {
                    self.change(id, |instance| instance.state = State::Running);
                    self.after(self.delays.enter_service, Step::EnterService(id.to_owned()));
                }
            }
            Err(error) => {
                self.record(id, Event::MachineFailed(format!("{error:#}")));
                self.note_failed_launch(&group, format!("{error:#}"));
                if alive {
                    self.shut_down(id, Duration::ZERO);
                }
            }
        }
    }

    pub(super) fn halt(&mut self, id: &str) -> Option<Switch> {
        let instance = self.instances.get_mut(id)?;
        match instance.power {
            Power::On => {
                instance.power = Power::Switching;
                return Some(Switch::Off(id.to_owned()));
            }
            // Terminated while booting: look again when that may have ended.
            Power::Switching => self.after(Duration::from_millis(50), Step::Halt(id.to_owned())),
            Power::Off => self.after(self.delays.terminate, Step::FinishTermination(id.to_owned())),
        }
        None
    }

    pub fn powered_off(&mut self, id: &str, outcome: anyhow::Result<()>) {
        self.record(
            id,
            outcome.map_or_else(|error| Event::MachineFailed(format!("{error:#}")), |()| Event::PoweredOff),
        );
        self.after(self.delays.terminate, Step::FinishTermination(id.to_owned()));
    }

    pub(super) fn finish_termination(&mut self, id: &str) {
        self.change(id, |instance| (instance.state, instance.power) = (State::Terminated, Power::Off));
        self.record(id, Event::Terminated);
        self.mark_unused(id);
        self.after(self.delays.leave, Step::FinishLeaving(id.to_owned()));
    }
}

fn unknown_instance(id: &str) -> Refusal {
    Refusal::new("InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"))
}
