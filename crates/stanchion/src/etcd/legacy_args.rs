//! The ways in which the Deployments of coreos/etcd-operator start its three programs.

use std::ffi::OsString;
use std::path::Path;

use super::run::GO_FLAGS;
use crate::controller::is_in_pod;

/// The old programs that ran beside `etcd-operator`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LegacyOperator {
    #[value(name = "etcd-backup-operator")]
    Backup,
    #[value(name = "etcd-restore-operator")]
    Restore,
}

/// Makes `etcd run` of a call that was meant for one of them, and takes Go's flags with one dash.
pub fn as_the_old_operator(arguments: Vec<OsString>) -> Vec<OsString> {
    let has_variables = ["MY_POD_NAMESPACE", "MY_POD_NAME"].iter().all(|name| std::env::var_os(name).is_some());
    rewrite(arguments, is_in_pod() && has_variables)
}

fn rewrite(mut arguments: Vec<OsString>, is_in_its_pod: bool) -> Vec<OsString> {
    let words_for = |at: usize| {
        let name = Path::new(arguments.get(at)?).file_name()?.to_str()?;
        let in_place_of =
            <LegacyOperator as clap::ValueEnum>::from_str(name, false).ok().map(|_| format!("--in-place-of={name}"));
        (name == "etcd-operator" || in_place_of.is_some())
            .then(|| ["etcd".into(), "run".into()].into_iter().chain(in_place_of))
    };
    // The old image has no entry point, so the name is in a container's `command` or `args`, or the image's default.
    if let Some(words) = words_for(0) {
        arguments.splice(1..1, words.map(OsString::from));
    } else if let Some(words) = words_for(1) {
        arguments.splice(1..2, words.map(OsString::from));
    } else if is_in_its_pod && arguments.len() == 1 {
        arguments.extend(["etcd", "run"].map(OsString::from));
    }
    if let [_, job, command, flags @ ..] = arguments.as_mut_slice()
        && (*job == "etcd" && *command == "run")
    {
        for flag in flags {
            let name = flag.to_str().and_then(|flag| flag.strip_prefix('-')?.split('=').next());
            if name.is_some_and(|name| GO_FLAGS.contains(&name)) {
                *flag = format!("-{}", flag.display()).into();
            }
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_ways_of_starting_lead_to_etcd_run() {
        for (line, is_in_its_pod, expected) in [
            ("/bin/etcd-operator -cluster-wide", false, "/bin/etcd-operator etcd run --cluster-wide"),
            ("s etcd-backup-operator", false, "s etcd run --in-place-of=etcd-backup-operator"),
            ("s", true, "s etcd run"),
            ("s", false, "s"),
            ("s etcd seed x", true, "s etcd seed x"),
        ] {
            let rewritten = rewrite(line.split(' ').map(OsString::from).collect(), is_in_its_pod);
            assert_eq!(rewritten.join(" ".as_ref()), expected);
        }
    }
}
