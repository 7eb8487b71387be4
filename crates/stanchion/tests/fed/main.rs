//! `stanchion fed` on a real host and three real members, the third at Kubernetes 1.21.
//!
//! The clusters are slow to start, so all scenarios share them. Those of one stage run side by side, each in a
//! namespace of its own.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod admission;
mod commands;
mod deletion;
mod dns;
mod fields;
mod fixture;
mod isolation;
mod lifecycle;
mod offline;
mod process;
mod rollouts;
mod samples;
mod scheduling;
mod takeover;

use anyhow::Result;
use fixture::Fixture;
use stanchion_lab::tools::{self, Tool};

stanchion_lab::scenarios! {
    mod main_lane;
    install tools::path(Tool::OldKubeApiserver);
    install tools::path(Tool::Kubectl);
    async |lab| {
        let fixture = Fixture::start(&lab).await?;
        // It leaves the controller running for the others.
        required through with_log(&fixture) [takeover::from_kubefed];
        together through with_log(&fixture) [
            admission::the_api_server_has_kubefeds_rules,
            commands::types_are_enabled_and_disabled_while_running,
            commands::federate_takes_an_object_or_a_whole_namespace,
            fields::what_members_own_survives,
            fields::annotations_and_secret_keys_are_withdrawn,
            fields::replicas_are_retained,
            fields::a_bound_claim_grows,
            fields::what_cannot_be_applied_is_merged,
            fields::damage_is_repaired_but_a_fight_is_limited,
        ];
        together through with_log(&fixture) [
            dns::records_follow_addresses,
            lifecycle::every_default_type_comes_and_goes,
            lifecycle::placement_meets_its_namespace,
            lifecycle::a_bad_override_fails_in_its_cluster_only,
            lifecycle::objects_are_adopted_orphaned_and_left_alone,
            lifecycle::statuses_are_collected,
            lifecycle::a_job_that_the_member_cleans_up_runs_once,
            isolation::a_member_without_the_type_catches_up,
            scheduling::replicas_follow_the_preference,
            deletion::a_namespace_goes_only_with_nothing_of_the_members_in_it,
            deletion::deleting_a_federated_crd_releases_the_copies,
        ];
        together through with_log(&fixture) [
            deletion::a_mass_removal_waits_for_confirmation,
            scheduling::replicas_leave_a_full_cluster_and_return,
            rollouts::ready_follows_the_pods_and_names_their_cause,
            // It counts what is not ready, so no type may be enabled beside it.
            fields::a_refused_update_is_shown_and_reruns_nothing,
        ];
        together through with_log(&fixture) [
            scheduling::real_pods_fail_over_return_and_drain,
            isolation::a_troubled_member_affects_only_itself,
        ];
        in_turn through with_log(&fixture) [
            process::a_restart_writes_nothing,
            process::a_standby_finishes_what_a_killed_leader_began,
            rollouts::bad_releases_are_taken_back_and_a_good_one_goes_through,
            commands::a_token_is_rotated,
        ];
        together through with_log(&fixture) [samples::all_of_them_run, samples::our_example_runs];
        in_turn through with_log(&fixture) [
            commands::the_host_joins_and_leaves,
            process::a_namespaced_installation_keeps_to_its_namespace,
        ];
    }
}

/// Prints the controller's log if the scenario fails.
async fn with_log(fixture: &Fixture, scenario: impl AsyncFnOnce(&Fixture) -> Result<()>) -> Result<()> {
    scenario(fixture).await.inspect_err(|_| eprintln!("{}", fixture.log()))
}
