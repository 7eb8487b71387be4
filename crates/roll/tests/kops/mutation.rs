//! Mutated Clusters and InstanceGroups, through decoding and the planner.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::mutation::{documents_in, every_field, every_field_briefly, mutated, pointers};
use stanchion_lab::requirements;
use stanchion_roll::api::options::Options;
use stanchion_roll::api::{Role, RollingUpdate};
use stanchion_roll::kops::{Cluster, Error, InstanceGroup, Object};
use stanchion_roll::picture::{Group, Instance, InstanceId, InstanceState, Picture};
use stanchion_roll::plan::{RunState, plan};
use stanchion_roll::record::Record;

use crate::fixture::{self, from_objects};

/// Begins a forced roll of three instances in such a group.
fn roll(role: Role, settings: RollingUpdate) {
    let instance = |id: &str| Instance {
        id: InstanceId::new(id),
        state: InstanceState::InService,
        weight: 1,
        drift: None,
        detach_tag: false,
        node: None,
    };
    let instances = ["a", "b", "c"].map(instance).into();
    let group = Group { settings, desired: 3, max: 3, instances, ..Group::new("a", role) };
    let picture = Picture { groups: vec![group], ..Picture::default() };
    let (options, mut run_state) = (Options { force: true, ..Options::default() }, RunState::default());
    let turn =
        |record: Record, second| plan(&picture, &record, &options, &mut run_state, Duration::from_secs(second)).record;
    let record = (0..3).fold(Record::default(), turn);
    assert!(!role.hosts_etcd() || record.targets().filter(|(_, target)| target.is_in_progress()).count() <= 1);
}

fn assert_located(error: &Error) {
    match error {
        Error::Invalid(error) => assert!(error.line.is_some() && !error.field.is_empty(), "{error}"),
        other => assert!(matches!(other, Error::UnsupportedCloud { .. }), "{other}"),
    }
}

fn own_cluster() -> Value {
    json!([fixture::cluster(), fixture::group("brain", "Master"), fixture::group("web", "Node")])
}

fn load(objects: &Value) -> Result<Cluster, Error> {
    from_objects(objects.as_array().unwrap())
}

#[test]
fn damage_to_any_field_of_our_own_cluster_is_planned_or_located_and_loses_no_group() {
    let roles = |groups: &[InstanceGroup]| groups.iter().map(|group| group.role).collect::<HashSet<_>>();
    let intact = roles(&load(&own_cluster()).unwrap().groups);
    for index in 0..3 {
        every_field(&own_cluster()[index], |damaged| {
            match load(&mutated(&own_cluster(), &format!("/{index}"), Some(damaged.value.clone()))) {
                Ok(Cluster { groups, rolling_update, .. }) => {
                    assert_eq!(roles(&groups), intact);
                    groups.iter().for_each(|group| roll(group.role, group.rolling_update.or(rolling_update)));
                }
                Err(error) => assert_located(&error),
            }
        });
    }
}

#[test]
fn a_null_is_an_absent_field() {
    let intact = own_cluster();
    for pointer in pointers(&intact) {
        let [nulled, deleted] =
            [Some(Value::Null), None].map(|mutation| load(&mutated(&intact, &pointer, mutation)).ok());
        assert_eq!(nulled, deleted, "{pointer}");
    }
}

#[test]
fn damage_to_any_field_of_a_sample_is_planned_or_located() {
    let Some(samples) = requirements::samples("roll") else { return };
    let read = |object: &Value| Object::read(&stanchion_input::parse("a", object.to_string().as_bytes())?[0]);
    for object in documents_in(&samples) {
        let intact = read(&object);
        every_field_briefly(&object, |damaged| match (read(&damaged.value), &intact) {
            (Ok(Object::Cluster(settings)), _) => roll(Role::ControlPlane, settings),
            (Ok(Object::Group(group)), Ok(Object::Group(intact))) => {
                assert_eq!(group.role, intact.role);
                roll(group.role, group.rolling_update);
            }
            (Ok(_), intact) => assert!(matches!(intact, Ok(Object::Other))),
            (Err(error), _) => assert_located(&error),
        });
    }
}
