//! What spans the jobs: `stanchion run`, `stanchion status`, and secrets.
//!
//! The scenarios take turns on one real API server, which has no kubelet and is the only member of its own federation.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod canary_secrets;
mod fixture;
mod run;
mod secrets;
mod secrets_offline;
mod status;
mod support;

use fixture::Fixture;
use stanchion_lab::Cluster;
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::{self, Tool};

stanchion_lab::scenarios! {
    mod on_one_api_server;
    install tools::path(Tool::SeaweedFs);
    async |lab| {
        let (cluster, s3) = tokio::try_join!(Cluster::start(&lab, "host"), S3Server::start())?;
        in_turn [status::jobs_that_are_not_installed_are_left_out(&cluster)];
        let fixture = Fixture::start(lab, cluster, s3).await?;
        in_turn [
            run::three_jobs_share_a_listener_and_a_node_watch_and_sigterm_frees_each_lease(&fixture),
            run::the_two_forms_compete_for_the_same_leases(&fixture),
            run::a_job_with_bad_settings_stops_no_other_and_starts_once_they_are_mended(&fixture),
            run::a_job_without_permission_stops_no_other_and_starts_once_it_is_granted(&fixture),
            status::a_cluster_is_followed_from_health_through_holds_a_drain_and_a_roll_to_no_leader(&fixture),
            status::a_job_that_cannot_be_read_is_unknown_and_hides_no_other(&fixture),
            status::a_holders_life_is_told_by_its_renewals_whatever_its_clock_says(&fixture),
            secrets::none_shows_in_logs_dry_runs_events_conditions_metrics_or_status(&fixture),
        ];
    }
}
