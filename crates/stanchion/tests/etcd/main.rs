//! `stanchion etcd`, run as a user runs it, with real etcd pods on real kubelets.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod access;
mod alarms;
mod backups;
mod direct;
mod faults;
mod fixture;
mod history;
mod history_in_cluster;
mod lifecycle;
mod objects;
mod quorum;
mod self_hosted;
mod takeover;
mod tenants;

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use stanchion_lab::etcd_fixture::{self, EtcdFixture, VERSIONS};
use stanchion_lab::{Cluster, Lab};

use fixture::{Bucket, Fixture, STANCHION};

// These leave the nodes alone. More than five at once would starve each other's members on two cores.
stanchion_lab::scenarios! {
    mod main_lane;
    install etcd_fixture::install();
    async |lab| {
        let (shared, bucket) = tokio::try_join!(start(&lab), Bucket::start())?;
        at_most(5) through in_own_namespace(&shared, &bucket) [
            lifecycle::members_return_on_their_volumes_and_upgrade_behind_gates,
            history_in_cluster::a_continuous_backup_is_verified_and_gives_back_keys_moments_and_a_lost_cluster,
            backups::a_restore_touches_nothing_until_it_is_verified_and_confirmed,
            quorum::automatic_recovery_reads_a_silent_survivors_volume,
            takeover::the_old_operators_cluster_is_adopted_under_its_role,
            lifecycle::a_cluster_is_created_paused_scaled_healed_and_deleted,
            lifecycle::etcd_without_learners_grows_restores_and_shrinks_over_tls,
            quorum::the_runbook_recovers_from_a_survivor_and_from_a_file,
            alarms::a_corrupt_member_is_replaced_and_a_full_database_is_cleared,
            lifecycle::issued_certificates_work_on_the_hosts_network_and_are_renewed,
            access::a_cluster_with_a_password_is_scaled_backed_up_and_restored,
            access::applications_get_a_certificate_of_their_own_and_are_never_locked_out,
            backups::periodic_backups_are_pruned_by_time_and_outlive_total_loss,
            lifecycle::a_spec_with_only_a_size_gets_a_volume_a_current_etcd_and_a_network_policy
        ];
    }
}

async fn start(lab: &Lab) -> Result<EtcdFixture> {
    let mut images = VERSIONS.iter().map(|&tool| etcd_fixture::etcd_image(lab, tool)).collect::<Result<Vec<_>>>()?;
    images.push(etcd_fixture::helper_image(lab, STANCHION.as_ref())?);
    EtcdFixture::start(lab, Cluster::start(lab, "main").await?, STANCHION.as_ref(), 3, &images).await
}

/// Each scenario has a namespace and an operator of its own.
async fn in_own_namespace(
    shared: &EtcdFixture,
    bucket: &Bucket,
    scenario: impl AsyncFnOnce(&Fixture<'_>) -> Result<()>,
) -> Result<()> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let fixture =
        Fixture::new(shared, Some(bucket), &format!("scenario-{}", COUNT.fetch_add(1, Ordering::Relaxed))).await?;
    fixture.guard(scenario(&fixture)).await.and(fixture.clear().await)
}
