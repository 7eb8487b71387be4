//! `cargo xtask bench fed`. The method is in `docs/federation.md`.

mod fixture;
mod large_objects;
mod rollouts;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fixture::{Backlog, Disturbance, Fixture};
use serde_json::json;

use super::{Scorecard, median, peak_memory};

const OBJECTS: usize = 1000;
const MANY: usize = 10_000;
const SAMPLES: usize = 40;
/// Between samples, so that the status write that follows one is over before the next.
const REST: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Arguments {
    /// Run one part alone
    #[arg(long, value_enum)]
    only: Option<Part>,
    /// How often each backlog of 1,000 is measured. The median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Thousand,
    Isolation,
    TenThousand,
    LargeObjects,
    Stages,
    Members,
}

pub fn run(binary: &Path, Arguments { only, rounds }: Arguments) -> Result<()> {
    if only == Some(Part::Members) {
        return rollouts::with_many_members();
    }
    // This program is the floor's client. Unoptimised, it would raise the floor and flatter the controller.
    // Memory and stages are compared with no floor.
    if cfg!(debug_assertions) && !matches!(only, Some(Part::LargeObjects | Part::Stages)) {
        return super::run_again_optimised();
    }
    let in_lab = stanchion_lab::run(async |lab| {
        println!("Starting a host and three members");
        let (fixture, mut scorecard) = (Fixture::start(&lab, binary).await?, Scorecard::default());
        let runs = |part| only.is_none_or(|only| only == part);
        if only == Some(Part::LargeObjects) {
            large_objects::measure(&fixture, &mut scorecard).await?;
            return scorecard.finish();
        }
        if only == Some(Part::Stages) {
            rollouts::between_stages(&fixture, &mut scorecard).await?;
            return scorecard.finish();
        }
        let (mut floors, mut healthy, mut disturbed, mut memories) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut with_finalizers = Vec::new();
        // Each kind of run takes turns with the others, so that a drift in the machine's speed hits all alike.
        for round in 1..=rounds {
            floors.push(fixture.floor(OBJECTS).await?);
            if runs(Part::Thousand) {
                with_finalizers.push(fixture.floor_with_finalizers(OBJECTS).await?);
            }
            if runs(Part::Isolation) {
                let backlog = fixture.backlog(OBJECTS, Disturbance::InvalidObjectsAndBlackHole).await?;
                disturbed.push(backlog.took);
                fixture.clear(backlog).await?;
            }
            let mut backlog = fixture.backlog(OBJECTS, Disturbance::None).await?;
            healthy.push(backlog.took);
            fixture.wait_for_statuses(&backlog).await?;
            memories.push(peak_memory(backlog.controller.child.id().context("it has ended")?)?);
            if round == rounds && runs(Part::Thousand) {
                single_writes(&fixture, &backlog, &mut scorecard).await?;
                memories.push(peak_memory(backlog.controller.child.id().context("it has ended")?)?);
                let writes = fixture.writes_after_restart(&mut backlog).await?;
                scorecard.check("Writes after a restart", writes, "0", writes == 0.0);
            }
            fixture.clear(backlog).await?;
        }

        let memory = memories.into_iter().fold(0.0, f64::max);
        scorecard.check("Peak memory", format_args!("{memory:.1} MiB"), "under 48 MiB", memory < 48.0);
        scorecard.note("Floor for 1,000 objects", seconds(&floors));
        scorecard.note("Backlog of 1,000 objects", seconds(&healthy));
        let (floor, healthy) = (median(floors), median(healthy));
        ratio(&mut scorecard, "Backlog over floor", healthy / floor, 1.75);
        if runs(Part::Thousand) {
            scorecard.note("The floor's client with finalizers", seconds(&with_finalizers));
            scorecard.note("  over the floor", format_args!("{:.2}×", median(with_finalizers) / floor));
        }
        if runs(Part::Isolation) {
            scorecard.note("With 100 invalid objects and a black hole", seconds(&disturbed));
            ratio(&mut scorecard, "That over the plain backlog", median(disturbed) / healthy, 1.1);
        }
        if runs(Part::TenThousand) {
            ten_thousand(&fixture, (healthy, memory), &mut scorecard).await?;
        }
        if runs(Part::Stages) {
            rollouts::between_stages(&fixture, &mut scorecard).await?;
        }
        if runs(Part::LargeObjects) {
            large_objects::measure(&fixture, &mut scorecard).await?;
        }
        scorecard.finish()
    });
    let simulated = if only.is_none() && !stanchion_lab::is_inside() { rollouts::with_many_members() } else { Ok(()) };
    in_lab.and(simulated)
}

async fn single_writes(fixture: &Fixture, backlog: &Backlog, scorecard: &mut Scorecard) -> Result<()> {
    let (namespace, member) = (&backlog.namespace, fixture.members.first().context("no member")?);
    member.create(&fixture::config_map(namespace, "direct")).await?;
    let mut events = fixture.events(namespace).await?;
    let [mut direct, mut updates, mut changes, mut deletions] = [const { Vec::new() }; 4];
    for sample in 0..SAMPLES {
        let (mark, name) = (format!("mark-{sample}-"), |offset| fixture::name(sample + offset * SAMPLES));
        let edit = json!({"data": {"revision": mark}});
        direct.push(timed(member.merge(&format!("configmaps/{namespace}/direct"), &edit)).await?);
        tokio::time::sleep(REST).await;
        updates.push(fixture.update(namespace, &name(0), &mut events).await?);
        tokio::time::sleep(REST).await;

        // A repair is timed from the reply to the write that did the damage.
        member.merge(&format!("configmaps/{namespace}/{}", name(1)), &edit).await?;
        changes.push(timed(events.until(1, &[&name(1), "MODIFIED", fixture::FIRST_REVISION])).await?);
        tokio::time::sleep(REST).await;
        member.delete(&format!("configmaps/{namespace}/{}", name(2))).await?;
        deletions.push(timed(events.until(1, &[&name(2), "ADDED"])).await?);
        tokio::time::sleep(REST).await;
    }
    let [direct, update, change, deletion] = [direct, updates, changes, deletions].map(median);
    scorecard.note("One direct write", milliseconds(direct));
    let rows = [
        ("One update reaching all members", update, 3.5),
        ("Repairing a changed copy", change, 4.0),
        ("Repairing a deleted copy", deletion, 4.0),
    ];
    for (name, took, most) in rows {
        scorecard.note(name, milliseconds(took));
        ratio(scorecard, "  over one direct write", took / direct, most);
    }
    Ok(())
}

async fn ten_thousand(fixture: &Fixture, (time, memory): (f64, f64), scorecard: &mut Scorecard) -> Result<()> {
    let backlog = fixture.backlog(MANY, Disturbance::UpdateMidway).await?;
    fixture.wait_for_statuses(&backlog).await?;
    let peak = peak_memory(backlog.controller.child.id().context("it has ended")?)?;
    scorecard.note("Backlog of 10,000 objects", seconds(&[backlog.took]));
    ratio(scorecard, "  over that of 1,000", backlog.took / time, 10.0);
    scorecard.note("Peak memory with 10,000 objects", format_args!("{peak:.1} MiB"));
    ratio(scorecard, "  over that with 1,000", peak / memory, 10.0);
    let (took, left) = backlog.overtaking.context("no update was made")?;
    scorecard.note("An update during that backlog", milliseconds(took));
    scorecard.check("  backlog still to go when it arrived", seconds(&[left]), "longer than the update", left > took);
    fixture.clear(backlog).await
}

fn ratio(scorecard: &mut Scorecard, name: &str, ratio: f64, most: f64) {
    scorecard.check(name, format_args!("{ratio:.2}×"), &format!("at most {most}×"), ratio <= most);
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = std::time::Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64())
}

fn seconds(samples: &[f64]) -> String {
    samples.iter().map(|sample| format!("{sample:.2} s")).collect::<Vec<_>>().join(", ")
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1000.0)
}
