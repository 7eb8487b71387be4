//! What an edit costs as the members grow in number. `cargo xtask bench fed` runs `measure`.

use stanchion_fault_injection::{FaultInjector, run};

use crate::fixture::*;
use crate::release::*;
use crate::world::HOST;

/// For one edit that goes through two stages.
#[derive(Debug, Default)]
struct Cost {
    writes: usize,
    bytes_to_host: usize,
    reconciles: usize,
}

/// `around` is called before and after the edits.
fn cost_of_an_edit(members: usize, edits: usize, mut around: impl FnMut()) -> Cost {
    let others = (1..members).map(|index| &*format!("member-{index:03}").leak());
    let (names, mut cost) = (Vec::from_iter(["east"].into_iter().chain(others)), Cost::default());
    let reconciles = |fixture: &Fixture| {
        let metrics = fixture.telemetry.metrics();
        let counts = metrics.lines().filter(|line| line.contains("reconcile") && line.contains("_count{"));
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
    };
    let scenario = with_release(&names, FaultInjector::default(), &[], async |fixture| {
        fixture.create_policy(policy("Halt")).await;
        let writes = fixture.world().attempts;
        let (changes, reconciled) = (fixture.cluster(HOST).changes.len(), reconciles(fixture));
        around();
        for revision in (2..).take(edits) {
            fixture.set_image(&format!("v{revision}"));
            fixture.reach(&format!("{revision} Complete")).await;
        }
        around();
        assert!(names.iter().all(|name| fixture.field(name, WEB_COPY, IMAGE) == format!("v{}", edits + 1)));
        let bytes: usize = fixture.cluster(HOST).changes[changes..].iter().map(|it| it.new.to_string().len()).sum();
        cost = Cost {
            writes: (fixture.world().attempts - writes) / edits,
            bytes_to_host: bytes / edits,
            reconciles: (reconciles(fixture) - reconciled) / edits,
        };
    });
    run("many members", scenario);
    cost
}

#[test]
fn the_work_for_an_edit_grows_no_faster_than_the_members() {
    let (few, many) = (cost_of_an_edit(20, 1, || {}), cost_of_an_edit(200, 1, || {}));
    assert!(many.writes > 200 && many.reconciles > 200, "{many:?}");
    let pairs = [(few.writes, many.writes), (few.bytes_to_host, many.bytes_to_host), (few.reconciles, many.reconciles)];
    assert!(pairs.iter().all(|(few, many)| *many <= few * 10), "{few:?} {many:?}");
}

/// Prints figures for `MEMBERS` members. Time and memory include the simulated servers.
#[test]
#[ignore = "a benchmark"]
fn measure() {
    const EDITS: usize = 5;
    let field = |file, skipped| {
        let text = std::fs::read_to_string(file).unwrap();
        text.split(skipped).last().unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    let (members, mut nanoseconds) = (std::env::var("MEMBERS").map_or(200, |it| it.parse().unwrap()), Vec::new());
    let cost = cost_of_an_edit(members, EDITS, || nanoseconds.push(field("/proc/thread-self/schedstat", "\0")));
    let figures = serde_json::json!({
        "writes": cost.writes,
        "bytes": cost.bytes_to_host,
        "reconciles": cost.reconciles,
        "milliseconds": (nanoseconds[1] - nanoseconds[0]) / 1e6 / EDITS as f64,
        "mebibytes": field("/proc/self/status", "VmHWM:") / 1024.0,
    });
    println!("\nfigures: {figures}");
}
