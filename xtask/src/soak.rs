//! `cargo xtask soak`: the demo's story again and again, under seeded faults and kills.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use stanchion_e2e::{Fixture, Maintenance};

use crate::cargo::{self, Profile};

/// How much the controllers' memory may grow from the first round in which they are spared to the last.
const MAX_GROWTH: f64 = 1.2;

#[derive(clap::Args)]
pub struct Arguments {
    /// No round starts after this
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// The seed of the faults and the kills. Default: a random one
    #[arg(long, env = "STANCHION_SEED")]
    seed: Option<u64>,
    /// Run this program instead of a fresh debug build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(Arguments { minutes, seed, binary }: Arguments) -> Result<()> {
    let binary = binary.map_or_else(|| cargo::stanchion(Profile::Debug), |path| Ok(path.canonicalize()?))?;
    stanchion_e2e::install()?;
    stanchion_lab::run(async |lab| {
        let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        println!("Seed {seed}");
        let fixture = Fixture::start(&lab, &binary).await?;
        soak(&fixture, seed, Duration::from_mins(minutes)).await.with_context(|| format!("with --seed {seed}"))
    })
}

async fn soak(fixture: &Fixture, seed: u64, length: Duration) -> Result<()> {
    let (mut rng, started, mut memories) = (fastrand::Rng::with_seed(seed), Instant::now(), Vec::new());
    fixture.inject_faults(&mut rng).await;
    for round in 1.. {
        // A kill would hide a leak, so the controllers are spared after the first two fifths.
        let is_late = round > 1 && started.elapsed() > length * 2 / 5;
        let maintenance = Maintenance::new(fixture, |_| {}).with_random_kills(rng.u64(..));
        let measured = maintenance.sparing_controllers(is_late).perform().await?;
        let memory = fixture.controllers_memory().await?;
        println!("\n==> Round {round}\n{measured}\nmemory      {memory:.1} MiB in the controllers");
        measured.require_clean()?;
        memories.extend((is_late).then_some(memory));
        if started.elapsed() >= length {
            break;
        }
    }

    println!("\n==> Clean for {:.0?} with seed {seed}. Faults: {:?}", started.elapsed(), fixture.fault_counts().await);
    match memories.as_slice() {
        [first, .., last] => {
            println!("Memory of one controller process, by round: {memories:.1?} MiB");
            ensure!(*last <= first * MAX_GROWTH, "it grew more than {MAX_GROWTH} times");
        }
        _ => println!("The run was too short to tell whether memory stays flat."),
    }
    Ok(())
}
