//! Runs the program, and writes the files to give it.

use std::path::Path;

use serde_json::Value;
use stanchion_lab::program;
use tempfile::TempDir;

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");

/// The exit code, and all that was printed.
pub fn run(folder: &Path, arguments: &[&str], input: &[u8]) -> (i32, String) {
    let ended = program::run_blocking(program::command(STANCHION, "check", folder).args(arguments), input).unwrap();
    (ended.code.unwrap(), ended.stdout + &ended.stderr)
}

pub fn report_on(folder: &Path, path: &str, input: &[u8]) -> Value {
    let (code, printed) = run(folder, &["-o", "json", path], input);
    let report: Value = serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"));
    assert_eq!(code, i32::from(report["errors"] != 0));
    report
}

pub fn report(input: impl AsRef<[u8]>) -> Value {
    report_on(Path::new("."), "-", input.as_ref())
}

/// Each as `LINE SEVERITY FIELD: MESSAGE`.
pub fn findings(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let text = |name: &str| it[name].as_str().unwrap_or_default();
        format!("{} {} {}: {}", it["line"], text("severity"), text("field"), text("message"))
    };
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

/// The findings are these and no others, by their beginnings.
#[track_caller]
pub fn expect(input: &str, beginnings: &[&str]) {
    let found = findings(&report(input));
    let agree = found.iter().zip(beginnings).all(|(found, beginning)| found.starts_with(beginning));
    assert!(agree && found.len() == beginnings.len(), "{input}\ngave {found:#?}");
}

/// An object whose `rest` begins on line 4.
pub fn object(api_version: &str, kind: &str, rest: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a, namespace: a}}\n{rest}\n")
}

pub fn etcd(kind: &str, rest: &str) -> String {
    object("etcd.database.coreos.com/v1beta2", kind, rest)
}

pub fn federated(target: &str, rest: &str) -> String {
    object("types.kubefed.io/v1beta1", &format!("Federated{target}"), rest)
}

pub fn kops(kind: &str, rest: &str) -> String {
    object("kops.k8s.io/v1alpha2", kind, rest)
}

pub fn preference(rest: &str) -> String {
    object("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", rest)
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    program::folder_with(files).unwrap()
}
