//! Each command that a release recorded is run again on the same input, and must print at least what it did then,
//! apart from the breaks in `breaks.yaml`.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::breaks;
use crate::playback::Playback;
use crate::program::{Account, json_values, run, stanchion};
use crate::release::{Release, loss};

/// What the next recording holds, by the name of its file.
const COMMANDS: [(&str, &str); 11] = [
    ("check", "check faulty.yaml -o json"),
    ("diff", "diff deployed.yaml desired.yaml -o json"),
    ("etcd-status", "etcd status -A -o json"),
    ("fed-status", "fed status -o json"),
    ("fip-status", "fip status -o json"),
    ("log", "etcd run --log-format json --kubeconfig absent"),
    ("roll", "rolling-update cluster lab.example.com --cloudonly --node-interval 0s --yes -o json"),
    ("roll-preview", "rolling-update cluster lab.example.com --cloudonly -o json"),
    ("roll-preview-resumed", "rolling-update cluster --replace-with true -l os=old -o json"),
    ("status", "status -o json"),
    ("validate", "validate cluster --no-cloud -o json"),
];

/// Text for people, times, and the IDs that the stand-in makes up.
fn may_differ(key: &str, value: &Value) -> bool {
    let is_prose = ["message", "summary", "detail"].contains(&key);
    let is_failure = key == "health" && value.as_str().is_some_and(|text| text.contains(':'));
    let is_instance = value.as_str().is_some_and(|text| text.starts_with("i-"));
    is_prose || is_failure || is_instance || ["time", "seconds", "secondsLeft"].contains(&key)
}

async fn outcome(release: &Release, arguments: &str) -> Result<Value> {
    let output = if arguments.contains("--cloudonly") {
        run(&mut Account::start().await?.stanchion(arguments)).await?
    } else {
        let (playback, home) = (Playback::start(release).await?, tempfile::tempdir()?);
        let kubeconfig = home.path().join("kubeconfig");
        fs::write(&kubeconfig, playback.kubeconfig().to_string())?;
        run(stanchion(arguments, home.path()).env("KUBECONFIG", kubeconfig)).await?
    };
    let mut printed = json_values(if arguments.contains("--log-format") { &output.stderr } else { &output.stdout })?;
    // Which waits a roll meets depends on the machine's speed.
    printed.retain(|line| line["event"] != "waiting");
    ensure!(!printed.is_empty(), "{arguments} printed nothing: {}", output.stderr);
    Ok(json!({"arguments": arguments, "exit": output.code, "printed": printed}))
}

pub async fn record(release: &Release) -> Result<()> {
    for (name, arguments) in COMMANDS {
        release.add(&format!("outputs/{name}.json"), [format!("{:#}", outcome(release, arguments).await?)]);
    }
    Ok(())
}

#[tokio::test]
async fn every_json_output_keeps_its_fields_values_and_exit_code() -> Result<()> {
    for (name, _) in COMMANDS {
        ensure!(Release::current().has(&format!("outputs/{name}.json")), "record {name}: see CONTRIBUTING.md");
    }
    for release in &Release::all() {
        try_join_all(fs::read_dir(release.0.join("outputs"))?.map(async |entry| {
            let path = entry?.path();
            let mut old: Value = serde_json::from_slice(&fs::read(&path)?)?;
            breaks::amend(&path, &mut old);
            let new = outcome(release, old["arguments"].as_str().context("no arguments")?).await?;
            match loss(&old, &new, may_differ) {
                Some(loss) => bail!("{}: {loss}\n{new:#}", path.display()),
                None => Ok(()),
            }
        }))
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_controller_takes_the_log_format_from_a_flag_or_a_variable() -> Result<()> {
    let home = tempfile::tempdir()?;
    for controller in ["etcd run", "fip run", "fed run", "run etcd fed"] {
        let log = async |flag: &str, variable: &str| {
            let mut command = stanchion(&format!("{controller} --kubeconfig absent {flag}"), home.path());
            anyhow::Ok(run(command.env("STANCHION_LOG_FORMAT", variable)).await?.stderr)
        };
        let text = log("--log-format text", "json").await?;
        let error = text.strip_prefix("Error: ").context(text.clone())?.trim_end();
        for json in [log("", "json").await?, log("--log-format json", "text").await?] {
            let line: Value = serde_json::from_str(&json).context(json)?;
            assert_eq!((&line["level"], &line["message"]), (&json!("error"), &json!(error)));
            line["time"].as_str().unwrap().parse::<jiff::Timestamp>()?;
        }
        assert!(log("", "xml").await?.contains("possible values: text, json"));
    }
    Ok(())
}

#[tokio::test]
async fn under_run_a_json_line_names_its_controller() -> Result<()> {
    use tokio::io::{AsyncBufReadExt, BufReader};
    let (playback, home) = (Playback::start(&Release::current()).await?, tempfile::tempdir()?);
    let kubeconfig = home.path().join("kubeconfig");
    fs::write(&kubeconfig, playback.kubeconfig().to_string())?;
    let mut command = stanchion("run fip --log-format json", home.path());
    let mut child = command.env("KUBECONFIG", kubeconfig).stderr(std::process::Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let line =
        tokio::time::timeout(stanchion_lab::wait::DEFAULT_TIMEOUT, lines.next_line()).await??.context("no line")?;
    let line: Value = serde_json::from_str(&line)?;
    assert_eq!(line["controller"], "fip");
    assert!(line["message"].as_str().unwrap().starts_with("failed, and starts again"), "{line}");
    Ok(())
}
