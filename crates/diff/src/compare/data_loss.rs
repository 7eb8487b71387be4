//! What happens to the data of a stateful resource that is deleted or replaced.

use super::impact::may_vanish;
use super::resource_pair::ResourcePair;
use crate::report::Action;
use crate::resolve::Resource;
use crate::schema::keeps;
use crate::schema::stateful::Stateful;
use crate::value::Value;

/// With the explanation for the report.
pub enum DataOutcome {
    Kept(String),
    Lost { why: String, is_certain: bool },
}

/// None if the resource holds no data, or stays in place.
pub fn outcome(resource_pair: &ResourcePair, action: Action, is_retained_with_stack: bool) -> Option<DataOutcome> {
    let old = resource_pair.old.as_ref()?;
    let stateful = Stateful::of(&old.kind)?;
    // A nested stack's resources are reported one by one, unless it is not known whether the stack stays.
    let is_in_doubt = resource_pair.new.as_ref().is_some_and(|new| may_vanish(old, new));
    if resource_pair.is_followed && !is_in_doubt {
        return None;
    }
    // A resource that leaves the template goes by the policy that it was deployed with.
    let mut events = Vec::new();
    match &resource_pair.new {
        None => events.push(("DeletionPolicy", old, true, "it is deleted with its data".to_owned())),
        Some(_) if resource_pair.renamed_from.is_some() => {
            let loss = format!("it is deleted with its data, and {} is created in its place", resource_pair.address.id);
            events.push(("DeletionPolicy", old, true, loss));
        }
        Some(new) => {
            if matches!(action, Action::Replace | Action::MayReplace) {
                let (cause, is_certain) = (&resource_pair.verdict.as_ref()?.cause, action == Action::Replace);
                let is = if is_certain { "is" } else { "may be" };
                let loss = format!("it {is} replaced, and its data deleted, because {cause}");
                events.push(("UpdateReplacePolicy", new, is_certain, loss));
            }
            if is_in_doubt {
                events.push((
                    "DeletionPolicy",
                    old,
                    false,
                    "it may be deleted with its data, by its new condition".to_owned(),
                ));
            }
        }
    }
    let outcomes = events.into_iter().map(|(policy, holder, is_certain, loss)| {
        let setting = holder.body.get(policy);
        let is_certain = is_certain && stateful.always_holds_data && old.body.get("Condition").is_null();
        let doubt = if stateful.always_holds_data { "" } else { "; it may be empty, or hold only a copy" };
        let lost =
            |why: String| DataOutcome::Lost { why: why + doubt, is_certain: is_certain && setting.symbol().is_none() };
        let kept = |how: &str| DataOutcome::Kept(format!("its data stays{how}"));
        match setting {
            _ if is_retained_with_stack => kept(": the stack that it is in is retained"),
            _ if is_cluster_member(old, &stateful) => kept(": the cluster holds it"),
            _ if always(setting, &keeps) => kept(&format!(": {policy} retains the old resource, outside the stack")),
            _ if takes_snapshots(old, &stateful) && always(setting, &|it| keeps(it) || it.is("Snapshot")) => {
                kept(&format!(" in a snapshot, which {policy} takes"))
            }
            _ if setting.is("Snapshot") => {
                lost(format!("{loss}; its {policy} asks for a snapshot, which this type cannot take"))
            }
            Value::Symbol(_) => lost(format!("{loss}, unless its {policy}, which is not known, retains it")),
            Value::Null
                if policy == "DeletionPolicy"
                    && matches!(&*old.kind, "AWS::RDS::DBCluster" | "AWS::RDS::DBInstance") =>
            {
                lost(format!("{loss}; only RDS's default final snapshot remains"))
            }
            _ => lost(loss),
        }
    });
    outcomes.min_by_key(|outcome| matches!(outcome, DataOutcome::Kept(_)))
}

fn is_cluster_member(resource: &Resource, stateful: &Stateful) -> bool {
    let cluster = |name| resource.body.at(&["Properties", name]);
    stateful.cluster_property.is_some_and(|name| always(cluster(name), &|it| !it.is_null() && !it.is("")))
}

fn takes_snapshots(resource: &Resource, stateful: &Stateful) -> bool {
    stateful.takes_snapshots && !resource.body.at(&["Properties", "Engine"]).is("memcached")
}

/// Whether the test holds in every branch.
fn always(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    match value.choice() {
        Some([_, yes, no]) => always(yes, test) && always(no, test),
        None => test(value),
    }
}
