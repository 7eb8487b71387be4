//! `breaks.yaml`: the differences from a release's fixtures that CHANGELOG.md records with an upgrade step.
//!
//! `src/cli_snapshot.rs` includes this file too.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

const CHANGELOG: &str = include_str!("../../../../CHANGELOG.md");
const UPGRADE_STEP: &str = "To upgrade:";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Break {
    /// The title of its entry in CHANGELOG.md.
    changelog: String,
    /// Such as `0.1.0/metrics.txt`.
    fixture: String,
    /// For the command line and the metrics, what the test reports. For an output, a JSON pointer into the fixture.
    at: String,
    /// What an output has there now. Without it, that part is gone.
    now: Option<Value>,
}

fn all() -> Vec<Break> {
    serde_saphyr::from_str(include_str!("breaks.yaml")).unwrap()
}

fn of(fixture: &Path) -> impl Iterator<Item = Break> {
    all().into_iter().filter(move |it| fixture.ends_with(&it.fixture))
}

/// Fails on a difference that is not recorded, and on a recorded one that no longer exists.
#[track_caller]
pub fn assert_recorded(fixture: &Path, mut differences: Vec<String>) {
    let mut recorded: Vec<_> = of(fixture).map(|it| it.at).collect();
    recorded.sort();
    differences.sort();
    assert_eq!(differences, recorded, "{}: see CONTRIBUTING.md", fixture.display());
}

/// Changes a recorded output to what is expected of it today.
#[allow(dead_code, reason = "the command line's snapshot has no outputs")]
pub fn amend(fixture: &Path, output: &mut Value) {
    of(fixture).for_each(|it| it.apply(output));
}

impl Break {
    fn apply(self, output: &mut Value) {
        let old = output.pointer_mut(&self.at).unwrap_or_else(|| panic!("{} has no {}", self.fixture, self.at));
        if let Some(now) = self.now {
            assert_ne!(*old, now, "{} is no break", self.at);
            *old = now;
            return;
        }
        let (parent, last) = self.at.rsplit_once('/').unwrap();
        match output.pointer_mut(parent).unwrap() {
            Value::Array(items) => drop(items.remove(last.parse().unwrap())),
            parent => drop(parent.as_object_mut().unwrap().remove(last)),
        }
    }

    fn objection(&self, changelog: &str) -> Option<&'static str> {
        let file = self.fixture.split_once('/').map_or("", |(_, file)| file);
        let mut entries = changelog.split("\n#").flat_map(|section| section.split("\n- "));
        match entries.find(|entry| entry.starts_with(&format!("**{}", self.changelog))) {
            _ if !["command-line.txt", "metrics.txt"].contains(&file) && !file.starts_with("outputs/") => {
                Some("what a release stored must open whole")
            }
            Some(entry) if !self.changelog.is_empty() => {
                let entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
                (!entry.contains(UPGRADE_STEP)).then_some("its entry has no upgrade step")
            }
            _ => Some("CHANGELOG.md has no such entry"),
        }
    }
}

#[test]
fn every_break_has_an_entry_with_its_upgrade_step_in_the_changelog() {
    for it in all() {
        assert_eq!(it.objection(CHANGELOG), None, "{}", it.changelog);
        assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/contract/releases").join(&it.fixture).is_file());
    }
}

#[test]
fn a_break_needs_its_upgrade_step_and_cannot_excuse_a_loss_of_stored_data() {
    let changelog = "# Changes\n\n- **Bare.** It changed.\n- **Whole.** It changed. To\n  upgrade: add a flag.\n";
    let objection = |title: &str, fixture: &str| {
        Break { changelog: title.into(), fixture: fixture.into(), at: String::new(), now: None }.objection(changelog)
    };
    assert_eq!(objection("Whole", "0.1.0/outputs/status.json"), None);
    assert_eq!(objection("Bare", "0.1.0/metrics.txt"), Some("its entry has no upgrade step"));
    assert_eq!(objection("Absent", "0.1.0/metrics.txt"), Some("CHANGELOG.md has no such entry"));
    assert_eq!(objection("Whole", "0.1.0/names.txt"), Some("what a release stored must open whole"));
}

#[test]
fn a_break_changes_only_its_own_part_of_an_output() {
    let mut output = serde_json::json!({"exit": 0, "rows": [1, 2], "old": true, "kept": true});
    for (at, now) in [("/exit", Some(1.into())), ("/rows/0", None), ("/old", None)] {
        Break { changelog: String::new(), fixture: String::new(), at: at.into(), now }.apply(&mut output);
    }
    assert_eq!(output, serde_json::json!({"exit": 1, "rows": [2], "kept": true}));
}
