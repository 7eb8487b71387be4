//! The page, the alert rules and the dashboard, against the metrics that the code registers and the real `promtool`.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;

use crate::breaks;
use crate::release::Release;
use crate::source::{self, literals_after};

const PAGE: &str = "docs/monitoring.md";
const ALERTS: &str = "deploy/monitoring/alerts.yaml";
const ALERT_TESTS: [&str; 2] = ["alerts.test.yaml", "long-alerts.test.yaml"];
const DASHBOARD: &str = "deploy/monitoring/dashboard.json";

/// Without the endings of counters and histograms. The `jobs` tests compare a live `/metrics` with the page.
pub fn registered() -> BTreeSet<String> {
    let code = source::shipped();
    let ways = [
        (".register(", ""),
        (".register(&old(", "fip_controller_"),
        (".set_gauge(", "stanchion_"),
        (": (&str, &str) =(", "stanchion_"),
    ];
    let code = code.replace(" =\n    (", " =(").replace(" = (", " =(");
    ways.iter().flat_map(|(call, prefix)| literals_after(&code, call).map(move |it| format!("{prefix}{it}"))).collect()
}

fn named_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words
        .filter(|word| ["stanchion_", "fip_controller_", "kured_"].iter().any(|it| word.starts_with(it) && word != it));
    let stem = |name: &str| {
        let stem = ["_total", "_bucket", "_count", "_sum"].iter().find_map(|ending| name.strip_suffix(ending));
        stem.unwrap_or(name).to_owned()
    };
    names.map(stem).collect()
}

#[test]
fn the_page_has_a_row_for_every_metric_and_nothing_names_another() {
    let (registered, page) = (registered(), source::read(PAGE));
    let first_cells: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next()).collect();
    assert_eq!(named_in(&first_cells.join(" ")), registered);
    for file in [PAGE, ALERTS, DASHBOARD] {
        let named = named_in(&source::read(file));
        assert!(!named.is_empty() && named.is_subset(&registered), "{file}: {:?}", named.difference(&registered));
    }
    for release in Release::all() {
        let recorded = release.text("metrics.txt");
        let gone = recorded.lines().filter(|name| !registered.contains(*name)).map(str::to_owned);
        breaks::assert_recorded(&release.0.join("metrics.txt"), gone.collect());
    }
}

#[test]
fn every_alert_is_on_the_page_and_fires_in_a_unit_test() -> Result<()> {
    let rules: Value = serde_saphyr::from_str(&source::read(ALERTS))?;
    let files = ALERT_TESTS.map(|file| source::read(&format!("deploy/monitoring/{file}")));
    let files: Vec<Value> = files.iter().map(|text| serde_saphyr::from_str(text)).collect::<Result<_, _>>()?;
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let cases = files.iter().flat_map(|file| items(&file["tests"])).flat_map(|test| items(&test["alert_rule_test"]));
    let fired: Vec<_> = cases.filter(|case| !items(&case["exp_alerts"]).is_empty()).collect();
    for rule in items(&rules["groups"]).iter().flat_map(|group| items(&group["rules"])) {
        let name = rule["alert"].as_str().unwrap();
        assert!(source::read(PAGE).contains(&format!("| `{name}` |")), "{name} is not on the page");
        assert!(fired.iter().any(|case| case["alertname"] == name), "{name} never fires");
    }
    Ok(())
}

#[test]
fn promtool_passes_the_rules_their_tests_and_the_dashboards_queries() -> Result<()> {
    let Some(promtool) = requirements::tool(Tool::Promtool)? else { return Ok(()) };
    let dashboard: Value = serde_json::from_str(&source::read(DASHBOARD))?;
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).enumerate().map(|(number, target)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m").replace("$__range", "1h");
        json!({"record": format!("query_{number}"), "expr": query})
    });
    let as_rules = tempfile::NamedTempFile::new()?;
    std::fs::write(&as_rules, json!({"groups": [{"name": "it", "rules": queries.collect::<Value>()}]}).to_string())?;

    for arguments in [
        ["check", "rules", "alerts.yaml"],
        ["test", "rules", ALERT_TESTS[0]],
        ["test", "rules", ALERT_TESTS[1]],
        ["check", "rules", as_rules.path().to_str().unwrap()],
    ] {
        let output = Command::new(&promtool).args(arguments).current_dir(source::path("deploy/monitoring")).output()?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success() && !printed.contains(" 0 rules"), "{arguments:?}: {printed}");
    }
    Ok(())
}
