//! etcd's members: their names, which follow from the version, their number and their settings.

use super::nodes::set_volume;
use super::{Projection, child, copy_entries, edit, remove_entries, retag, set_literal, tag};
use crate::Stack;
use crate::kube_aws::release::{KNOWN, upgrade_group};
use crate::kube_aws::{MIGRATION_FILE, Role};
use crate::report::Gap;
use crate::value::Value;

const VERSION_TAG: &str = "kube-aws:etcd_version";
const GROUP_TAG: &str = "kube-aws:etcd_upgrade_group";
const NAME_TAG: &str = "kube-aws:etcd:name";
const FILES: [&str; 4] = ["Metadata", "AWS::CloudFormation::Init", "etcd-server-env", "files"];
const ETCDADM_FILE: &str = "/var/run/coreos/etcdadm-environment";

/// The members are called `stem` and an index, and their other resources that and a suffix.
struct Members {
    stem: String,
    count: usize,
}

impl Members {
    fn in_template(template: &Value) -> Option<Self> {
        let resources = template.get("Resources");
        let mut groups =
            resources.entries().iter().filter(|(_, it)| it.get("Type").is("AWS::AutoScaling::AutoScalingGroup"));
        let stem = groups.find_map(|(id, _)| id.strip_suffix('0').filter(|stem| stem.starts_with("Etcd")))?.to_owned();
        let count = (0..).take_while(|index| !resources.get(&format!("{stem}{index}")).is_null()).count();
        Some(Self { stem, count })
    }

    fn id(&self, index: usize) -> String {
        format!("{}{index}", self.stem)
    }

    /// Whose resource, output or parameter this is.
    fn owner(&self, id: &str) -> Option<usize> {
        id.strip_prefix(&self.stem)?.trim_end_matches(|c: char| c.is_ascii_alphabetic()).parse().ok()
    }
}

impl Projection<'_> {
    /// Returns whether the members are renamed.
    pub(super) fn etcd(&mut self, root: &mut Stack, release_is_given: bool) -> bool {
        let found = child(root, Role::Etcd)
            .and_then(|stack| Some((Members::in_template(&stack.template.root)?, stack.clone())));
        let Some((mut members, deployed)) = found else {
            self.leave_out(
                "key:etcd",
                "The etcd settings are not compared: no deployed stack has kube-aws's etcd members.".to_owned(),
            );
            return false;
        };
        let first = deployed.template.root.at(&["Resources", &members.id(0)]);
        let deployed_version = tag(first, VERSION_TAG).text();
        let version = self
            .settings
            .etcd
            .version
            .as_deref()
            .or(self.defaults().map(|defaults| defaults.etcd))
            .or(deployed_version);
        let stem =
            self.release().zip(version).map_or(members.stem.clone(), |(release, version)| release.member_stem(version));
        let is_renamed = stem != members.stem;
        if is_renamed {
            rename(root, &mut members, stem);
        } else if !first.at(&FILES).get(MIGRATION_FILE).is_null() {
            self.notes.push("The deployed etcd stack still carries a migration. Once that has run, kube-aws renders it no more, which rolls etcd.".to_owned());
        }
        if !release_is_given && self.is_deployed {
            self.warn_of_upgrade(&members);
        }
        resize(root, &mut members, self.settings.etcd.count.map_or(1, |count| count as usize));

        let mut renewals = self.automation_changes(&deployed);
        let new_version =
            version.filter(|version| deployed_version.is_some_and(|deployed| deployed != *version) || is_renamed);
        renewals.extend(new_version.map(|version| format!("etcd becomes {version}")));
        if let Some(stack) = child(root, Role::Etcd) {
            for index in 0..members.count {
                self.member(&mut stack.template.root, &members.id(index), index, &renewals);
                if let Some(version) = new_version {
                    edit(&mut stack.template.root, &members.id(index), |group| set_version(group, version, is_renamed));
                }
            }
        }
        is_renamed
    }

    fn warn_of_upgrade(&mut self, members: &Members) {
        let later = KNOWN.iter().filter(|known| self.deployed_release.is_none_or(|deployed| known.release > deployed));
        let stems = later.map(|known| {
            (known.release, known.release.member_stem(self.settings.etcd.version.as_deref().unwrap_or(known.etcd)))
        });
        let deployed = self.deployed_release.map_or("the deployed release".to_owned(), |release| release.to_string());
        let mut renaming = stems.filter(|(release, stem)| *stem != members.stem && release.names_members_by_version());
        if let Some((release, stem)) = renaming.next() {
            let first = members.id(0);
            self.gaps.push(Gap::of_detail(format!(
                "This assumes that kube-aws is still {deployed}. An upgrade to {release} renames the etcd members, {first} to {stem}0, which deletes their data volumes. See it with --kube-aws-version {release}."
            )));
        }
    }

    /// These settings only show in the S3 part, each as a timer.
    fn automation_changes(&mut self, deployed: &Stack) -> Vec<String> {
        let Some(part) = deployed.parts.values().next().map(|part| String::from_utf8_lossy(part)) else {
            let gap = "etcd.snapshot and etcd.disasterRecovery are not compared: the deployed user data is not in S3.";
            let is_set = self.settings.etcd.snapshot.automated || self.settings.etcd.disaster_recovery.automated;
            let causes = Vec::from_iter(is_set.then(|| "key:etcd.snapshot".to_owned()));
            self.gaps.extend(self.is_deployed.then(|| Gap { causes, ..Gap::of_detail(gap.to_owned()) }));
            return Vec::new();
        };
        let etcd = &self.settings.etcd;
        let settings = [
            ("snapshot", &etcd.snapshot, "etcdadm-save.timer"),
            ("disasterRecovery", &etcd.disaster_recovery, "etcdadm-check.timer"),
        ];
        let changed = settings
            .into_iter()
            .filter(|(_, setting, timer)| setting.automated != part.contains(&format!("name: {timer}")));
        changed.map(|(key, setting, _)| format!("etcd.{key}.automated becomes {}", setting.automated)).collect()
    }

    fn member(&self, template: &mut Value, id: &str, index: usize, renewals: &[String]) {
        let etcd = &self.settings.etcd;
        let subnet = self.settings.subnets_of(etcd).into_iter().cycle().nth(index);
        self.group(template, id, etcd, subnet.as_slice(), self.settings.ami_id.as_deref(), renewals);
        edit(template, &format!("{id}EBS"), |volume| {
            let mut properties = volume.get("Properties").clone();
            set_volume(&mut properties, "Size", &etcd.data_volume);
            set_literal(&mut properties, &["Encrypted"], etcd.data_volume.encrypted.then_some(true));
            if let Some(zone) = subnet.and_then(|subnet| subnet.availability_zone.as_ref()) {
                set_literal(&mut properties, &["AvailabilityZone"], Some(zone));
            }
            volume.set(&["Properties"], properties);
        });
        if let Some(subnet) = subnet {
            edit(template, &format!("{id}ENI"), |interface| {
                interface.set(&["Properties", "SubnetId"], super::nodes::reference(subnet))
            });
        }
    }
}

/// Applies `change` to each template that names members: the root, etcd and the control plane.
fn in_each_template(root: &mut Stack, change: impl Fn(&mut Value)) {
    change(&mut root.template.root);
    for role in [Role::Etcd, Role::ControlPlane] {
        child(root, role).into_iter().for_each(|stack| change(&mut stack.template.root));
    }
}

fn rename(root: &mut Stack, members: &mut Members, stem: String) {
    let replace_text = |text: &str| {
        // Until 0.14 a member's own name is etcd0; from then on it is its logical ID.
        match text.strip_prefix("etcd").filter(|index| index.parse::<usize>().is_ok()) {
            Some(index) => format!("{stem}{index}"),
            None => {
                (0..10).fold(text.to_owned(), |text, digit| text.replace(&members.id(digit), &format!("{stem}{digit}")))
            }
        }
    };
    in_each_template(root, |template| {
        // 0.15 no longer exports the members' addresses.
        remove_entries(template, &["Outputs"], |output| members.owner(output).is_some() && output.ends_with("EIP"));
        *template = template.with_texts_replaced(&replace_text);
    });
    members.stem = stem;
}

fn resize(root: &mut Stack, members: &mut Members, count: usize) {
    if count == members.count {
        return;
    }
    let control_plane = root.children.iter().find(|(_, it)| it.as_ref().and_then(Role::of) == Some(Role::ControlPlane));
    let control_plane = control_plane.map(|(id, _)| id.clone()).unwrap_or_default();
    let places: [&[&str]; 4] =
        [&["Resources"], &["Outputs"], &["Parameters"], &["Resources", &control_plane, "Properties", "Parameters"]];
    in_each_template(root, |template| {
        let deployed = template.clone();
        for path in places {
            remove_entries(template, path, |id| members.owner(id).is_some_and(|index| index >= count));
            for index in members.count..count {
                let numbered = [&*members.stem, "-etcd-", "ETCD_INDEX=", "etcd node "];
                let replace_text = |text: &str| match text {
                    "etcd0" => format!("etcd{index}"),
                    _ => numbered.iter().fold(text.to_owned(), |text, start| {
                        text.replace(&format!("{start}0"), &format!("{start}{index}"))
                    }),
                };
                copy_entries(template, path, &deployed, |id| members.owner(id) == Some(0), &replace_text);
            }
        }
    });
    members.count = count;
    if let Some(stack) = child(root, Role::Etcd) {
        introduce(&mut stack.template.root, members);
    }
    if let Some(stack) = child(root, Role::ControlPlane) {
        let address = |index| Value::map([("Ref", format!("{}FQDN", members.id(index)).into())]);
        let endpoints = listed(count, |index| vec!["https://".into(), address(index), ":2379".into()]);
        edit(&mut stack.template.root, "Controllers", |group| set_variable(group, "ETCD_ENDPOINTS", &endpoints));
    }
}

/// Tells each member its index and its peers.
fn introduce(template: &mut Value, members: &Members) {
    let volumes = template.get("Resources").clone();
    let of_volume = |index, key| tag(volumes.get(&format!("{}EBS", members.id(index))), key).clone();
    let address = |index| of_volume(index, "kube-aws:etcd:advertised-hostname");
    let peers = listed(members.count, |index| {
        vec![of_volume(index, NAME_TAG), "=https://".into(), address(index), ":2380".into()]
    });
    let endpoints = listed(members.count, |index| vec!["https://".into(), address(index), ":2379".into()]);
    for index in 0..members.count {
        edit(template, &format!("{}EBS", members.id(index)), |volume| {
            retag(volume, "kube-aws:etcd:index", &index.to_string())
        });
        edit(template, &members.id(index), |group| {
            set_variable(group, "ETCD_INITIAL_CLUSTER", &peers);
            set_variable(group, "ETCD_ENDPOINTS", &endpoints);
            set_variable(group, "ETCDADM_MEMBER_COUNT", &[members.count.to_string().into()]);
            set_variable(group, "ETCDADM_MEMBER_INDEX", &[index.to_string().into()]);
        });
    }
}

fn set_version(group: &mut Value, version: &str, migrates: bool) {
    retag(group, VERSION_TAG, version);
    set_variable(group, "ETCD_VERSION", &[version.into()]);
    if !migrates {
        return;
    }
    let tags = group.at(&["Properties", "Tags"]).items().iter().filter(|tag| !tag.get("Key").is(GROUP_TAG)).cloned();
    let own = [("Key", GROUP_TAG), ("PropagateAtLaunch", "true"), ("Value", &upgrade_group(version))]
        .map(|(key, text)| (key, text.into()));
    let tags = Value::list(tags.chain([Value::map(own)]));
    group.set(&["Properties", "Tags"], tags);
    // kube-aws migrates whenever no running member is in the new upgrade group.
    let mut migration = group.at(&FILES).get(ETCDADM_FILE).clone();
    set_variable(&mut migration, "ETCD_ENDPOINTS", &["(the deployed members)".into()]);
    group.set(&[&FILES[..], &[MIGRATION_FILE]].concat(), migration);
}

fn listed(count: usize, entry: impl Fn(usize) -> Vec<Value>) -> Vec<Value> {
    (0..count).map(entry).collect::<Vec<_>>().join(&Value::from(","))
}

/// kube-aws joins its environment files from `NAME='`, the pieces of the value, and `'\n`.
fn set_variable(parent: &mut Value, name: &str, pieces: &[Value]) {
    let opening = format!("{name}='");
    *parent = parent.rewritten(&mut |list| {
        let (before, rest) = list.items().split_at(list.items().iter().position(|item| item.is(&opening))? + 1);
        let after = rest.iter().skip_while(|item| !item.is("'\n"));
        Some(Value::list(before.iter().chain(pieces).chain(after).cloned()))
    });
}
