//! The tarball, the image and the chart, used as the manual says.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::print_stderr, reason = "tests")]

mod chart;
mod commands;
mod fixture;
mod jobs;
mod old_deployment;
#[path = "../../../../xtask/src/dist/packages/mod.rs"]
mod packages;
mod packaging;
mod pipelines;
mod quick_starts;
mod rollback;
mod upgrade;
mod user_machine;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use stanchion_lab::tools::{self, Tool};

use fixture::Fixture;

const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

// Each stage starts from the state that the one before has left, so this is one test.
mod main_lane {
    use super::*;

    #[test]
    fn the_packages_install_upgrade_and_roll_back() -> Result<()> {
        if stanchion_lab::unavailable().is_none() {
            [Tool::Helm, Tool::Kubectl, Tool::NewEtcd].into_iter().try_for_each(|tool| tools::path(tool).map(drop))?;
        }
        stanchion_lab::test(async |lab| {
            let began = Instant::now();
            let passed = |stage| eprintln!("{:>4}s {stage}", began.elapsed().as_secs());
            let fixture = Fixture::start(&lab).await?;
            passed("the packages are unpacked and loaded");
            packaging::the_tarball_is_whole(&fixture.machine.folder)?;
            let (running, ()) =
                tokio::try_join!(jobs::install_and_use(&fixture), commands::diff_and_roll(&fixture.machine))?;
            passed("each job does its work");
            upgrade::under_load(&fixture, &running).await?;
            passed("the releases are upgraded");
            rollback::follow_the_manual(&fixture, &running).await?;
            passed("all is uninstalled and released");
            old_deployment::needs_only_our_image(&fixture).await?;
            passed("the old Deployment runs our image");
            quick_starts::work_as_written(&fixture).await?;
            passed("the quick starts work");
            Ok(())
        })
    }
}

#[test]
fn an_image_needs_a_registry_and_a_tag() {
    assert!(packages::check_image_name("localhost:5000/team/stanchion:1").is_ok());
    for name in ["", "stanchion:1", "team/stanchion:1", "localhost:5000/stanchion", "a.b/c d:1"] {
        assert!(packages::check_image_name(name).is_err(), "{name}");
    }
}
