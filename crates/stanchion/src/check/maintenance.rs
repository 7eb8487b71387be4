//! MaintenancePolicies, and system-upgrade-controller's Plans.

use stanchion_input::Document;
use stanchion_roll::api::object::Invalid;
use stanchion_roll::api::policy::{self, Policy};
use stanchion_roll::maintenance::api::crds;
use stanchion_roll::maintenance::api::upgrade::{self, PlanSpec, UpgradePlan};
use stanchion_roll::picture::Depth;

use super::Problem;
use super::manifest;
use super::schema::{SpecCase, validate};

pub fn check(document: &Document) -> Option<Vec<Problem>> {
    let (group, written) = (manifest::group(document), document.kind().unwrap_or_default());
    let is = |api_version: &str, kind: &str| {
        api_version.split('/').next() == Some(&group) && written.eq_ignore_ascii_case(kind)
    };
    let object = || manifest::to_json(document.root());
    let (api_version, kind, problems) =
        if is(policy::API_VERSION, policy::KIND) || group.is_empty() && written == policy::KIND {
            (policy::API_VERSION, policy::KIND, Policy::read(&object()).invalid.map(refused).unwrap_or_default())
        } else if is(upgrade::API_VERSION, upgrade::KIND) {
            (
                upgrade::API_VERSION,
                upgrade::KIND,
                UpgradePlan::read(&object()).spec.map_or_else(refused, |spec| warnings(&spec)),
            )
        } else {
            return None;
        };
    let mut problems = validate(&crds::of_kind(kind)?, &object(), SpecCase::Exact, problems);
    problems.extend(manifest::check_type(document, api_version, kind));
    Some(problems)
}

fn refused(Invalid { field, message }: Invalid) -> Vec<Problem> {
    vec![Problem::error(field, message)]
}

fn warnings(spec: &PlanSpec) -> Vec<Problem> {
    let bypasses_budgets = spec.drain.depth == Depth::Drained && spec.drain.eviction.ignores_budgets;
    let warnings = [
        (spec.selector.is_none(), "spec.nodeSelector", "without one the Plan selects no node: write {} for all"),
        (spec.concurrency == 0, "spec.concurrency", "the Plan upgrades no node: set it to 1 or more"),
        (
            bypasses_budgets,
            "spec.drain.disableEviction",
            "pods are deleted whatever their PodDisruptionBudgets allow: remove this",
        ),
    ];
    warnings
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, field, message)| Problem::warning(field, message))
        .collect()
}
