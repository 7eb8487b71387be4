//! Auto Scaling groups, and the requests that change who is in them.

use anyhow::ensure;
use jiff::Timestamp;

use super::{Event, Instance, Lifecycle, Outcome, Refusal, State, Step, World};
use crate::aws::{GroupSpec, Source};

pub(super) const GROUP_TAG: &str = "aws:autoscaling:groupName";

pub(in crate::aws) struct Group {
    pub spec: GroupSpec,
    /// Set through the API, and unlike the spec's not passed on to instances.
    pub own_tags: std::collections::BTreeMap<String, String>,
    pub no_capacity: bool,
    /// Oldest first.
    pub activities: Vec<Activity>,
    pub(super) members: Vec<String>,
    pub(super) launches: usize,
    pub(super) scaling_scheduled: bool,
}

pub(in crate::aws) struct Activity {
    pub at: Timestamp,
    pub description: String,
    pub failure: Option<String>,
}

impl World {
    pub fn group(&self, name: &str) -> Outcome<&Group> {
        self.groups.get(name).ok_or_else(|| unknown_group(name))
    }

    pub fn group_mut(&mut self, name: &str) -> Outcome<&mut Group> {
        self.groups.get_mut(name).ok_or_else(|| unknown_group(name))
    }

    pub fn members(&self, group: &str) -> impl Iterator<Item = (&Instance, Lifecycle)> + use<'_> {
        let ids = self.groups.get(group).into_iter().flat_map(|group| &group.members);
        ids.filter_map(|id| self.instances.get(id)).filter_map(|instance| Some((instance, instance.lifecycle()?)))
    }

    pub fn create_group(&mut self, mut spec: GroupSpec) -> anyhow::Result<()> {
        ensure!(!self.groups.contains_key(&spec.name), "group {} exists already", spec.name);
        if spec.zones.is_empty() {
            spec.zones.push(format!("{}a", self.region));
        }
        self.check_spec(&spec)?;
        let name = spec.name.clone();
        let (own_tags, activities, members) = Default::default();
        let group =
            Group { spec, own_tags, no_capacity: false, activities, members, launches: 0, scaling_scheduled: false };
        self.groups.insert(name.clone(), group);
        self.scale_after(self.delays.reaction, &name);
        Ok(())
    }

    pub fn update_group(&mut self, name: &str, change: impl FnOnce(&mut GroupSpec)) -> anyhow::Result<()> {
        let mut spec = self.group(name)?.spec.clone();
        change(&mut spec);
        ensure!(spec.name == name, "a group cannot be renamed");
        self.check_spec(&spec)?;
        self.group_mut(name)?.spec = spec;
        self.scale_after(self.delays.reaction, name);
        Ok(())
    }

    fn check_spec(&self, spec: &GroupSpec) -> anyhow::Result<()> {
        check_size(spec, spec.desired.into())?;
        ensure!(!spec.zones.is_empty(), "group {} has no zone", spec.name);
        self.catalog.resolve(&spec.source, None)?;
        if let Source::Mixed(_, overrides) = &spec.source {
            for entry in overrides {
                ensure!(entry.weight != Some(0), "{} weighs nothing", entry.instance_type);
                self.catalog.resolve(&spec.source, entry.template.as_ref())?;
            }
        }
        Ok(spec.balancers.iter().try_for_each(|name| self.balancer(name).map(drop))?)
    }

    pub fn set_desired(&mut self, group: &str, desired: i64) -> Outcome {
        let spec = &mut self.group_mut(group)?.spec;
        spec.desired = check_size(spec, desired)?;
        self.scale_after(self.delays.reaction, group);
        Ok(())
    }

    pub fn detach(&mut self, group: &str, ids: &[&str], decrement: bool) -> Outcome {
        self.require_members(group, ids, &[Lifecycle::InService, Lifecycle::Standby])?;
        self.resize(group, if decrement { -self.weight_of(ids) } else { 0 })?;
        for id in ids {
            self.record(id, Event::Detaching);
            self.start_leaving(id, Lifecycle::Detaching);
        }
        Ok(())
    }

    pub fn attach(&mut self, group: &str, ids: &[&str]) -> Outcome {
        for id in ids {
            let instance =
                self.instance(id).map_err(|_| Refusal::invalid(format!("Invalid Instance ID(s): [{id}]")))?;
            if let Some((other, _)) = &instance.membership {
                return Err(Refusal::invalid(format!(
                    "The instance {id} is already part of AutoScalingGroup {other}."
                )));
            }
            if instance.state != State::Running {
                return Err(Refusal::invalid(format!("Instance {id} is not in correct state: it must be running.")));
            }
        }
        self.resize(group, self.weight_of(ids))?;
        for id in ids {
            self.join(id, group, Lifecycle::Pending);
            self.change(id, |instance| instance.attached = true);
            self.record(id, Event::Attached);
            self.after(self.delays.enter_service, Step::EnterService((*id).to_owned()));
        }
        Ok(())
    }

    pub fn scale_down(&mut self, id: &str) -> Outcome {
        let group = self.group_serving(id)?;
        self.resize(&group, -self.weight_of(&[id]))?;
        self.scale_in(id);
        Ok(())
    }

    pub fn enter_standby(&mut self, id: &str) -> Outcome {
        self.group_serving(id)?;
        self.start_leaving(id, Lifecycle::Standby);
        Ok(())
    }

    pub(super) fn join(&mut self, id: &str, name: &str, lifecycle: Lifecycle) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.members.push(id.to_owned());
        let tags = group.spec.tags.clone();
        self.change(id, |instance| {
            instance.tags.extend(tags);
            instance.tags.insert(GROUP_TAG.to_owned(), name.to_owned());
            instance.membership = Some((name.to_owned(), lifecycle));
        });
    }

    pub(super) fn set_lifecycle(&mut self, id: &str, lifecycle: Lifecycle) {
        if let Some((_, present)) = self.instances.get_mut(id).and_then(|instance| instance.membership.as_mut()) {
            *present = lifecycle;
        }
    }

    fn resize(&mut self, group: &str, by: i64) -> Outcome {
        self.set_desired(group, i64::from(self.group(group)?.spec.desired) + by)
    }

    fn weight_of(&self, ids: &[&str]) -> i64 {
        ids.iter().filter_map(|id| self.instances.get(*id)).map(|it| i64::from(it.weight.unwrap_or(1))).sum()
    }

    fn group_serving(&self, id: &str) -> Outcome<String> {
        match &self.instance(id)?.membership {
            Some((group, Lifecycle::InService)) => Ok(group.clone()),
            _ => Err(Refusal::invalid(format!("The instance {id} is not in InService."))),
        }
    }

    fn require_members(&self, group: &str, ids: &[&str], allowed: &[Lifecycle]) -> Outcome {
        self.group(group)?;
        for id in ids {
            let membership = self.instances.get(*id).and_then(|instance| instance.membership.as_ref());
            let problem = match membership.filter(|(name, _)| name == group) {
                None => format!("is not part of Auto Scaling group {group}"),
                Some((_, lifecycle)) if !allowed.contains(lifecycle) => "is not in InService or Standby".to_owned(),
                Some(_) => continue,
            };
            return Err(Refusal::invalid(format!("The instance {id} {problem}.")));
        }
        Ok(())
    }
}

fn check_size(spec: &GroupSpec, desired: i64) -> Outcome<u32> {
    let (min, max) = (spec.min, spec.max);
    u32::try_from(desired).ok().filter(|desired| (min..=max).contains(desired)).ok_or_else(|| {
        Refusal::invalid(format!(
            "Desired capacity:{desired} must be between the specified min size:{min} and max size:{max}"
        ))
    })
}

fn unknown_group(name: &str) -> Refusal {
    Refusal::invalid(format!("AutoScalingGroup name not found - AutoScalingGroup '{name}' not found"))
}
