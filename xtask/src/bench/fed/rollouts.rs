//! How soon a stage follows the one before, and what an edit costs with many simulated members.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};
use stanchion_lab::wait;
use tokio::time::{sleep, timeout};

use super::fixture::{Fixture, MEMBERS, federated};
use super::{milliseconds, ratio};
use crate::bench::{Scorecard, median};
use crate::cargo::cargo;

const EDITS: usize = 5;
const LONGEST_GAP: f64 = 0.2;
/// For the statuses of one stage to be written before it ends.
const REST: Duration = Duration::from_millis(500);
const FEWEST: usize = 2;
const FEW: usize = 20;
const MANY: usize = 200;

/// The object is a Service that waits for a load balancer, so this program decides when a stage ends.
pub async fn between_stages(fixture: &Fixture, scorecard: &mut Scorecard) -> Result<()> {
    let mut controller = fixture.federation.start("rollouts", "")?;
    let namespace = fixture.new_namespace().await?;
    let federated = |kind, name: &str, template: Value| {
        federated(kind, &namespace, name, json!({"placement": {"clusterSelector": {}}, "template": template}))
    };
    let until_complete = async |revision: usize| {
        let is_complete = || async {
            let policy = fixture.host.get(&format!("rolloutpolicies/{namespace}/staged")).await?;
            ensure!(policy.pointer("/status/stableRevision") == Some(&json!(revision)), "{policy}");
            Ok(())
        };
        wait::until("the rollout", is_complete).await
    };
    fixture.host.create(&federated("FederatedNamespace", &namespace, json!({}))).await?;
    let is_placed = || async {
        let stored = fixture.host.get(&format!("federatednamespaces/{namespace}/{namespace}")).await?;
        stored.pointer("/status/receipts/2").map(drop).context("it is not in every member")
    };
    wait::until("the namespace", is_placed).await?;
    let stages = MEMBERS.map(|name| json!({"clusters": [{"name": name}]}));
    let spec = json!({"selector": {}, "stages": stages});
    let metadata = json!({"namespace": namespace, "name": "staged"});
    let policy =
        json!({"apiVersion": "stanchion.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": metadata, "spec": spec});
    fixture.host.create(&policy).await?;
    until_complete(1).await?;

    let (services, mut gaps) = (format!("services/{namespace}"), Vec::new());
    for edit in 0..EDITS {
        let (name, mut watches) = (format!("web-{edit}"), Vec::new());
        for member in &fixture.members {
            watches.push(Box::pin(member.watch(&services).await?));
        }
        let template = json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
        fixture.host.create(&federated("FederatedService", &name, template)).await?;
        let mut ended: Option<Instant> = None;
        for (member, mut events) in fixture.members.iter().zip(watches) {
            while !timeout(wait::DEFAULT_TIMEOUT, events.try_next()).await??.context("the watch ended")?.contains(&name)
            {
            }
            gaps.extend(ended.map(|ended| ended.elapsed().as_secs_f64()));
            sleep(REST).await;
            ended = Some(Instant::now());
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
            member.merge(&format!("{services}/{name}/status"), &status).await?;
        }
        until_complete(edit + 2).await?;
    }
    let longest = gaps.iter().copied().fold(0.0, f64::max);
    scorecard.note("From one stage's end to the next's copy", milliseconds(median(gaps)));
    scorecard.check("  at the longest", milliseconds(longest), "at most 200 ms", longest <= LONGEST_GAP);
    controller.stop().await
}

/// The simulator is a test of the federation's crate. Each size gets a process, so that its peak memory is its own.
pub fn with_many_members() -> Result<()> {
    let simulate = |members: usize| -> Result<Value> {
        let test = [
            "test",
            "--workspace",
            "--locked",
            "--test",
            "simulation",
            "scale::measure",
            "--",
            "--ignored",
            "--nocapture",
        ];
        let output = cargo().args(test).env("MEMBERS", members.to_string()).output()?;
        let (printed, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let figures = printed.lines().find_map(|line| line.strip_prefix("figures: "));
        Ok(serde_json::from_str(figures.with_context(|| format!("the simulation failed: {printed}{errors}"))?)?)
    };
    println!("Simulating {FEW} and {MANY} members");
    let (few, many, mut scorecard) = (simulate(FEW)?, simulate(MANY)?, Scorecard::default());
    let figure = |figures: &Value, key: &str| figures.get(key).and_then(Value::as_f64).context("a figure is missing");
    for (key, name) in [
        ("writes", "Writes for an edit"),
        ("bytes", "Bytes that it stores on the host"),
        ("reconciles", "Reconciles for an edit"),
        ("milliseconds", "Processor time for an edit, in ms"),
    ] {
        let (few, many) = (figure(&few, key)?, figure(&many, key)?);
        scorecard.note(name, format_args!("{few:.0} and {many:.0}"));
        ratio(&mut scorecard, "  with ten times the members", many / few, (MANY / FEW) as f64);
    }
    // Most of a small process is its code, which would hide any growth.
    let base = figure(&simulate(FEWEST)?, "mebibytes")?;
    let (few, many) = (figure(&few, "mebibytes")? - base, figure(&many, "mebibytes")? - base);
    scorecard.note(&format!("Peak memory beyond that with {FEWEST}, in MiB"), format_args!("{few:.1} and {many:.1}"));
    ratio(
        &mut scorecard,
        "  with eleven times the further members",
        many / few,
        ((MANY - FEWEST) / (FEW - FEWEST)) as f64,
    );
    scorecard.finish()
}
