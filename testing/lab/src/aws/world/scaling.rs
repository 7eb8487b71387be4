//! What a group does by itself: launching, scaling in, and replacing members that it has lost.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::groups::{Activity, GROUP_TAG};
use super::instances::Power;
use super::{Event, Instance, Lifecycle, State, Step, World, resource_id};
use crate::aws::{GroupSpec, Launch, Origin, Source};

const SERVING: [Lifecycle; 2] = [Lifecycle::Pending, Lifecycle::InService];
const WARM: [Lifecycle; 2] = [Lifecycle::WarmedPending, Lifecycle::WarmedStopped];

impl World {
    pub(super) fn scale_after(&mut self, delay: Duration, name: &str) {
        if let Some(group) = self.groups.get_mut(name).filter(|group| !group.scaling_scheduled) {
            group.scaling_scheduled = true;
            self.after(delay, Step::Scale { group: name.to_owned() });
        }
    }

    pub(super) fn scale(&mut self, name: &str) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.scaling_scheduled = false;
        let spec = group.spec.clone();
        if !spec.suspends("Launch")
            && let Err(error) = self.grow(&spec)
        {
            self.note_failed_launch(name, error.to_string());
            self.scale_after(self.delays.relaunch, name);
        }
        if !spec.suspends("Terminate") {
            while let Some(id) = self.surplus_member(&spec) {
                self.scale_in(&id);
            }
        }
    }

    fn members_in(&self, group: &str, states: [Lifecycle; 2]) -> impl Iterator<Item = &Instance> + use<'_> {
        self.members(group).filter(move |(_, lifecycle)| states.contains(lifecycle)).map(|(instance, _)| instance)
    }

    fn capacity(&self, group: &str) -> u32 {
        self.members_in(group, SERVING).map(|instance| instance.weight.unwrap_or(1)).sum()
    }

    fn zone_sizes<'a>(&self, spec: &'a GroupSpec, states: [Lifecycle; 2]) -> BTreeMap<&'a str, usize> {
        let size = |zone| self.members_in(&spec.name, states).filter(|it| it.launch.zone == zone).count();
        spec.zones.iter().map(|zone| (zone.as_str(), size(zone.as_str()))).collect()
    }

    fn grow(&mut self, spec: &GroupSpec) -> Result<()> {
        while self.capacity(&spec.name) < spec.desired {
            let warm = self.members_in(&spec.name, WARM).find(|instance| instance.state == State::Stopped);
            match warm.map(|instance| instance.id().to_owned()) {
                // It comes into service as it was launched, however old that is.
                Some(id) => {
                    self.set_lifecycle(&id, Lifecycle::Pending);
                    self.change(&id, |instance| instance.state = State::Pending);
                    self.after(self.delays.launch, Step::Boot(id));
                }
                None => self.launch(spec, SERVING)?,
            }
        }
        while self.members_in(&spec.name, WARM).count() < spec.warm_pool.unwrap_or(0) as usize {
            self.launch(spec, WARM)?;
        }
        Ok(())
    }

    fn launch(&mut self, spec: &GroupSpec, pool: [Lifecycle; 2]) -> Result<()> {
        let emptiest = self.zone_sizes(spec, pool).into_iter().min_by_key(|(_, size)| *size);
        let (zone, _) = emptiest.context("the group has no zone")?;
        let group = self.group(&spec.name)?;
        let turn = match &spec.source {
            Source::Mixed(_, overrides) => overrides.iter().cycle().nth(group.launches),
            _ => None,
        };
        let instance_type = turn.map_or(&spec.instance_type, |entry| &entry.instance_type).clone();
        ensure!(
            !group.no_capacity,
            "We currently do not have sufficient {instance_type} capacity in the Availability Zone you requested \
             ({zone}). Launching EC2 instance failed."
        );
        let (origin, user_data) = self.catalog.resolve(&spec.source, turn.and_then(|entry| entry.template.as_ref()))?;
        let mut tags = BTreeMap::new();
        if let Origin::Template { id, version, .. } = &origin {
            tags.insert("aws:ec2launchtemplate:id".to_owned(), id.clone());
            tags.insert("aws:ec2launchtemplate:version".to_owned(), version.to_string());
        }
        let serial = self.instances.len();
        let id = resource_id("i", serial);
        let (group, zone) = (spec.name.clone(), zone.to_owned());
        let instance = Instance {
            image_id: spec.images.get(&instance_type).map_or("ami-template", String::as_str).to_owned(),
            launch: Launch { instance_id: id.clone(), group, zone, instance_type, origin, user_data },
            launched_at: Timestamp::now(),
            state: State::Pending,
            address: None,
            tags,
            membership: None,
            serial,
            weight: turn.and_then(|entry| entry.weight),
            unhealthy: false,
            attached: false,
            power: Power::Off,
        };
        self.instances.insert(id.clone(), instance);
        self.group_mut(&spec.name)?.launches += 1;
        let [pending, _] = pool;
        self.join(&id, &spec.name, pending);
        self.record(&id, Event::Launched);
        self.note(&spec.name, format!("Launching a new EC2 instance: {id}"), None);
        self.after(self.delays.launch, Step::Boot(id));
        Ok(())
    }

    /// The oldest member of the fullest zone, or of a warm pool that is too large.
    fn surplus_member(&self, spec: &GroupSpec) -> Option<String> {
        if self.members_in(&spec.name, WARM).count() > spec.warm_pool.unwrap_or(0) as usize {
            return self.members_in(&spec.name, WARM).next().map(|instance| instance.id().to_owned());
        }
        let surplus = self.capacity(&spec.name).saturating_sub(spec.desired);
        let sizes = self.zone_sizes(spec, SERVING);
        self.members_in(&spec.name, SERVING)
            .filter(|it| it.lifecycle() == Some(Lifecycle::InService))
            .filter(|it| it.weight.unwrap_or(1) <= surplus)
            .min_by_key(|it| (std::cmp::Reverse(sizes.get(it.launch.zone.as_str())), it.serial))
            .map(|instance| instance.id().to_owned())
    }

    pub(super) fn enter_service(&mut self, id: &str) {
        let Some((group, Lifecycle::Pending)) = self.membership(id) else { return };
        let Ok(spec) = self.group(&group).map(|group| group.spec.clone()) else { return };
        self.set_lifecycle(id, Lifecycle::InService);
        self.record(id, Event::InService);
        for balancer in spec.balancers.iter().filter(|_| !spec.suspends("AddToLoadBalancer")) {
            self.register(balancer, id);
        }
        // The desired capacity may have dropped while it was pending.
        self.scale_after(self.delays.reaction, &group);
    }

    pub(super) fn scale_in(&mut self, id: &str) {
        self.record(id, Event::ScaledIn);
        self.expel(id);
    }

    pub(super) fn notice_loss(&mut self, id: &str) {
        use Lifecycle::{Detaching, Terminating, WarmedTerminating};
        let Some(instance) = self.instances.get_mut(id) else { return };
        if !matches!(instance.lifecycle(), None | Some(Detaching | Terminating | WarmedTerminating)) {
            instance.unhealthy = true;
            self.expel(id);
        }
    }

    fn expel(&mut self, id: &str) {
        let Some((group, lifecycle)) = self.membership(id) else { return };
        self.note(&group, format!("Terminating EC2 instance: {id}"), None);
        self.start_leaving(id, if lifecycle.is_warm() { Lifecycle::WarmedTerminating } else { Lifecycle::Terminating });
    }

    pub(super) fn start_leaving(&mut self, id: &str, lifecycle: Lifecycle) {
        let Some((group, _)) = self.membership(id) else { return };
        self.set_lifecycle(id, lifecycle);
        for balancer in self.balancers_of(&group) {
            self.deregister(&balancer, id);
        }
        self.after(self.delays.leave, Step::FinishLeaving(id.to_owned()));
        self.scale_after(self.delays.reaction, &group);
    }

    /// Tried again whenever the member finishes draining or terminating, since it has to wait for both.
    pub(super) fn finish_leaving(&mut self, id: &str) {
        let Some((group, lifecycle)) = self.membership(id) else { return };
        let Ok(state) = self.instance(id).map(|instance| instance.state) else { return };
        if self.balancers_of(&group).iter().any(|balancer| self.is_draining(balancer, id)) {
            return;
        }
        match (lifecycle, state) {
            (Lifecycle::Detaching, _) => {
                self.change(id, |instance| drop(instance.tags.remove(GROUP_TAG)));
                self.record(id, Event::Detached);
                self.drop_member(&group, id);
            }
            (Lifecycle::Terminating | Lifecycle::WarmedTerminating, state) => match state {
                State::Terminated => self.drop_member(&group, id),
                State::ShuttingDown => {}
                _ => self.shut_down(id, self.delays.shutdown),
            },
            _ => {}
        }
    }

    fn drop_member(&mut self, group: &str, id: &str) {
        if let Some((group, instance)) = self.groups.get_mut(group).zip(self.instances.get_mut(id)) {
            group.members.retain(|member| member != id);
            instance.membership = None;
        }
    }

    fn membership(&self, id: &str) -> Option<(String, Lifecycle)> {
        self.instances.get(id)?.membership.clone()
    }

    fn balancers_of(&self, group: &str) -> Vec<String> {
        self.groups.get(group).map(|group| group.spec.balancers.clone()).unwrap_or_default()
    }

    pub(super) fn note_failed_launch(&mut self, group: &str, cause: String) {
        self.note(group, format!("Launching a new EC2 instance.  Status Reason: {cause}"), Some(cause));
    }

    fn note(&mut self, group: &str, description: String, failure: Option<String>) {
        if let Some(group) = self.groups.get_mut(group) {
            group.activities.push(Activity { at: Timestamp::now(), description, failure });
        }
    }
}
