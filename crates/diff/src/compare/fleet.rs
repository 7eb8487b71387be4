//! Whether a change to a group replaces its instances.

use super::impact::Verdict;
use super::rating::{Difference, summary};
use crate::report::Action;
use crate::resolve::Resource;
use crate::value::Value;

const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
const NODE_GROUP: &str = "AWS::EKS::Nodegroup";
const OTHER_FLEETS: [&str; 2] = ["AWS::EC2::SpotFleet", "AWS::EC2::EC2Fleet"];

const REFRESH: &str = "AutoScalingInstanceRefresh";
const ROLLING_UPDATE: &str = "AutoScalingRollingUpdate";

/// The properties whose change rolls the instances.
const GROUP_TRIGGERS: &str =
    "LaunchConfigurationName LaunchTemplate MixedInstancesPolicy/LaunchTemplate PlacementGroup VPCZoneIdentifier";
const REFRESH_TRIGGERS: &str = "AvailabilityZoneIds AvailabilityZones LaunchConfigurationName LaunchTemplate \
                                MixedInstancesPolicy PlacementGroup VPCZoneIdentifier";
const NODE_GROUP_TRIGGERS: &str = "LaunchTemplate ReleaseVersion Version";

const OUTDATED: &str = "any update replaces the instances that were launched from an earlier configuration";

pub fn judge(old: &Resource, new: &Resource, differences: &[Difference<'_>], verdict: &mut Verdict) {
    let policy = new.body.get("UpdatePolicy");
    let properties = match &*new.kind {
        GROUP if has(policy, REFRESH) => REFRESH_TRIGGERS,
        GROUP => GROUP_TRIGGERS,
        NODE_GROUP => NODE_GROUP_TRIGGERS,
        kind if OTHER_FLEETS.contains(&kind) => "",
        _ => return,
    };
    let is_trigger = |it: &&Difference<'_>| properties.split_ascii_whitespace().any(|property| it.reaches(property));
    let triggers: Vec<_> = differences.iter().filter(is_trigger).collect();
    let is_certain = triggers.iter().any(|trigger| trigger.is_certain);
    if !triggers.is_empty() && verdict.action < Action::Replace && may_replace(policy) {
        let surely = is_certain && policy.at(&["AutoScalingReplacingUpdate", "WillReplace"]).is("true");
        verdict.raise(
            if surely { Action::Replace } else { Action::MayReplace },
            summary(triggers.iter().copied(), false),
            "its UpdatePolicy replaces the whole group".to_owned(),
        );
    }
    let renews = |policy: &Value| has(policy, ROLLING_UPDATE) || may_replace(policy);
    verdict.roll = match verdict.action {
        Action::Replace => Some(format!("the group is replaced because {}", verdict.cause)),
        Action::MayReplace => Some(format!("the group may be replaced because {}", verdict.cause)),
        _ if triggers.is_empty() && (verdict.touched.is_none() || !renews(policy)) => None,
        // Only a group that had no such policy is likely to have kept outdated instances.
        _ if triggers.is_empty() && !renews(old.body.get("UpdatePolicy")) => {
            Some(format!("possibly: under its new UpdatePolicy, {OUTDATED}"))
        }
        _ if triggers.is_empty() => {
            verdict.remarks.push(format!("under its UpdatePolicy, {OUTDATED}, if it has any"));
            None
        }
        _ if *new.kind == *NODE_GROUP || has(policy, ROLLING_UPDATE) || has(policy, REFRESH) => {
            let why = summary(triggers.iter().copied(), true);
            Some(if is_certain { why } else { format!("possibly: {why}") })
        }
        _ => {
            verdict
                .remarks
                .push("running instances stay as they are: the group has no rolling UpdatePolicy".to_owned());
            None
        }
    };
}

/// In any branch of the policy.
fn has(policy: &Value, key: &str) -> bool {
    policy.any(&|value| !value.get(key).is_null())
}

fn may_replace(policy: &Value) -> bool {
    policy.any(&|value| !value.get("WillReplace").is_null() && !value.get("WillReplace").is("false"))
}
