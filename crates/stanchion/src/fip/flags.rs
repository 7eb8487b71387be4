//! A flag for every setting, and the ways in which hcloud-fip-controller is started.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use stanchion_fip::api::config::{KEYS, Key, LISTS};

use super::{CONFIG_IN_POD, is_absent};
use crate::controller::is_in_pod;

const OLD_NAMES: [&str; 2] = ["fip-controller", "hcloud-fip-controller"];

/// Each value with its key's name.
pub struct Settings(pub Vec<(&'static str, String)>);

fn long_names(key: &Key) -> impl Iterator<Item = String> + use<> {
    key.spellings().map(|spelling| spelling.replace('_', "-"))
}

fn flag(key: &Key) -> Arg {
    // clap wants names that live for ever.
    let mut names = long_names(key).map(|name| &*name.leak());
    let action = if LISTS.contains(&key.name) { ArgAction::Append } else { ArgAction::Set };
    let flag = Arg::new(key.name).long(names.next()).aliases(names).action(action);
    flag.value_name("VALUE").help(key.help).help_heading("Settings")
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(KEYS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |key: &Key| {
            let name = key.name;
            matches.get_many::<String>(name).into_iter().flatten().map(move |value| (name, value.clone()))
        };
        Ok(Self(KEYS.iter().flat_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|settings| *self = settings)
    }
}

/// Makes `fip run` of a call that was meant for hcloud-fip-controller, and takes Go's flags with one dash.
///
/// Its pods name no command, so in a pod a call without one is taken for such a call if its token or file is there.
pub fn as_the_old_tool(arguments: Vec<OsString>) -> Vec<OsString> {
    let has_token = ["HCLOUD_API_TOKEN", "HETZNER_CLOUD_API_TOKEN"].iter().any(|name| std::env::var_os(name).is_some());
    rewrite(arguments, is_in_pod() && (has_token || !is_absent(Path::new(CONFIG_IN_POD))))
}

fn rewrite(mut arguments: Vec<OsString>, is_in_its_pod: bool) -> Vec<OsString> {
    let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let has_old_name = program.is_some_and(|name| OLD_NAMES.contains(&name));
    let is_for_us = arguments.get(1).is_none_or(|first| setting_in(first).is_some());
    if has_old_name || (is_in_its_pod && is_for_us && !arguments.is_empty()) {
        arguments.splice(1..1, ["fip", "run"].map(OsString::from));
    }
    if arguments.get(1).is_some_and(|command| command == "fip") {
        for argument in &mut arguments {
            if let Some(setting) = setting_in(argument) {
                *argument = format!("--{setting}").into();
            }
        }
    }
    arguments
}

/// The flag without its dashes, if it is a setting's.
fn setting_in(argument: &OsString) -> Option<&str> {
    let flag = argument.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    let name = flag.split('=').next()?;
    KEYS.iter().flat_map(long_names).any(|known| known == name).then_some(flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str, is_in_its_pod: bool) -> String {
        rewrite(line.split(' ').map(OsString::from).collect(), is_in_its_pod).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_old_ways_of_starting_lead_to_fip_run() {
        assert_eq!(rewritten("stanchion", true), "stanchion fip run");
        assert_eq!(rewritten("stanchion -lease-name=a -v 2", true), "stanchion fip run --lease-name=a -v 2");
        assert_eq!(rewritten("./fip-controller -namespace b", false), "./fip-controller fip run --namespace b");
        assert_eq!(rewritten("s fip run -hcloud-floating-ip ::1", false), "s fip run --hcloud-floating-ip ::1");
    }

    #[test]
    fn other_calls_are_left_alone() {
        assert_eq!(rewritten("stanchion", false), "stanchion");
        for line in ["stanchion --help", "stanchion fip status -n a", "stanchion etcd run -namespace a"] {
            assert_eq!(rewritten(line, true), line);
        }
    }
}
