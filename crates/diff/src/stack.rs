//! The plain data that reading produces and comparing takes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Template;
use crate::report::Gap;
use crate::value::{Text, Value};

/// The deployed stacks, or the desired ones.
#[derive(Clone, Default)]
pub struct Side {
    /// The stacks that are not nested in another.
    pub stacks: Vec<Stack>,
    /// A folder's stacks are matched by name. A lone stack is compared whatever it is called.
    pub is_folder: bool,
    pub notes: Vec<String>,
    /// What this side leaves unknown, so that no result is complete.
    pub gaps: Vec<Gap>,
    /// Whether it is an empty file or pipe, which is also what a failed command leaves.
    pub(crate) is_blank: bool,
    /// By path within the folder, each file that is no template but may bear on one.
    pub(crate) skipped: BTreeMap<String, Skipped>,
}

#[derive(Clone)]
pub(crate) struct Skipped {
    pub file: PathBuf,
    pub digest: u64,
    /// Whether it was given as a parameter file.
    pub is_read: bool,
}

#[derive(Clone)]
pub struct Stack {
    /// For a nested stack its logical ID, or the name of its folder if kube-aws made it.
    pub name: String,
    pub template: Template,
    /// The values of its parameters, if it was read from CloudFormation.
    pub live_parameters: Option<BTreeMap<String, String>>,
    /// The account, region, tags and termination protection, if it is from a cloud assembly.
    pub(crate) settings: Value,
    /// By logical ID. A nested stack that is not listed could not be followed.
    pub(crate) children: BTreeMap<Text, Child>,
    /// The nested stacks that are not followed because only one side has their template.
    pub(crate) one_sided: BTreeSet<Text>,
    /// For a nested stack that was read from a file, that file.
    pub(crate) file: Option<PathBuf>,
    /// What its user data downloads, by `s3://` address.
    pub(crate) parts: BTreeMap<String, Arc<[u8]>>,
}

/// None for a nested stack that is known not to exist.
pub(crate) type Child = Option<Stack>;

impl Side {
    pub fn of(stack: Stack) -> Self {
        Self { stacks: vec![stack], ..Self::default() }
    }

    /// Says that a file, which may be in this side's folder, was read for its parameters. `file` is canonical.
    pub fn count_as_read(&mut self, file: &Path) {
        self.skipped.values_mut().for_each(|skipped| skipped.is_read |= skipped.file == file);
    }
}

impl Stack {
    pub fn new(name: &str, template: Template) -> Self {
        Self {
            name: name.to_owned(),
            template,
            live_parameters: None,
            settings: Value::Null,
            file: None,
            children: BTreeMap::new(),
            one_sided: BTreeSet::new(),
            parts: BTreeMap::new(),
        }
    }

    /// The `s3://` addresses from which kube-aws's boot scripts take the real cloud-config.
    pub(crate) fn part_addresses(&self) -> Vec<String> {
        if self.template.mentions("userdata-") {
            part_addresses(self.template.root.get("Resources"))
        } else {
            Vec::new()
        }
    }
}

pub(crate) fn part_addresses(value: &Value) -> Vec<String> {
    let mut addresses = Vec::new();
    value.walk(&mut |value| {
        const PART: &str = "/userdata-";
        let Some(text) = value.text().filter(|text| text.len() > "s3://".len() + PART.len() && text.contains("s3://"))
        else {
            return;
        };
        let starts = text.match_indices("s3://").filter_map(|(start, _)| text.get(start..));
        let words = starts.filter_map(|rest| rest.split([' ', '\n', '"', '\'']).next());
        addresses.extend(words.filter(|word| word.contains(PART) && !word.contains('$')).map(str::to_owned));
    });
    addresses.sort();
    addresses.dedup();
    addresses
}
