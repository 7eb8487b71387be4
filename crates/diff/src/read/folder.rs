//! Finds the stacks of a folder: kube-aws's `exported/`, the CDK's `cdk.out`, or plain templates at any depth.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;
use stanchion_input::{Error, read_bytes, to_text};

use super::files::{identity, in_file, stack_name, without_extension};
use super::{MAX_NESTING, MAX_STACKS};
use crate::template::parse_yaml;
use crate::value::Value;

/// What tools put beside a project's own files. Hidden folders are left out too.
const GENERATED: [&str; 2] = ["node_modules", "__pycache__"];

pub struct Found {
    pub name: String,
    pub file: PathBuf,
    /// From a cloud assembly's manifest.
    pub settings: Value,
}

#[derive(Default)]
pub struct Contents {
    pub stacks: Vec<Found>,
    pub is_export: bool,
    /// Files that are no template but may bear on one, each with a digest of what is in it.
    pub skipped: BTreeMap<PathBuf, u64>,
    visited: BTreeSet<PathBuf>,
}

impl Contents {
    pub fn of(folder: &Path) -> Result<Self, Error> {
        let exports = ["exported/stacks", "stacks", ""].iter().map(|below| exported_stacks(&folder.join(below)));
        if let Some(stacks) = exports.into_iter().find(|stacks| stacks.iter().any(is_from_kube_aws)) {
            return Ok(Self { stacks, is_export: true, ..Self::default() });
        }
        let mut contents = Self::default();
        contents.add_folder(folder, "")?;
        Ok(contents)
    }

    /// `prefix` is the folder's path from the top, with a slash at its end.
    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<(), Error> {
        // A link may lead back to a folder above.
        if !self.visited.insert(identity(folder)) {
            return Ok(());
        }
        if is_assembly(folder) {
            return self.add_assembly(folder, prefix, 0);
        }
        for path in listing(folder).map_err(|error| in_file(folder, &format!("cannot list it: {error}")))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_dir() {
                if !name.starts_with('.') && !GENERATED.contains(&&*name) {
                    self.add_folder(&path, &format!("{prefix}{name}/"))?;
                }
            } else if path.is_file() || without_extension(&name) != name {
                self.add_file(&path, prefix, &name)?;
            }
        }
        Ok(())
    }

    /// A template that does not parse is an error: skipping it would report its stack as deleted.
    fn add_file(&mut self, path: &Path, prefix: &str, name: &str) -> Result<(), Error> {
        let (file, bytes) = (path.display().to_string(), read_bytes(path)?);
        let decoded = to_text(&file, &bytes);
        let text = decoded.as_deref().map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        let stem = without_extension(name);
        if stem != name && is_template(&file, &text) {
            let name = if path.ends_with("stack.json") && !prefix.is_empty() {
                prefix.trim_end_matches('/').to_owned()
            } else {
                format!("{prefix}{stem}")
            };
            return self.add_stack(Found { name, file: path.to_owned(), settings: Value::Null });
        }
        let has_parameters = ["ParameterKey", "parameter_overrides"].iter().any(|word| text.contains(word))
            || (stem != name && top_level_keys(&text).any(|key| key == "Parameters"));
        let has_resources = text.contains("AWS::") && text.contains("Type");
        if (has_parameters || has_resources) && !name.to_ascii_lowercase().ends_with(".md") {
            self.skipped.insert(path.to_owned(), FxBuildHasher.hash_one(&text));
        }
        Ok(())
    }

    /// The stacks of a cloud assembly, and of the assemblies of its stages.
    fn add_assembly(&mut self, folder: &Path, prefix: &str, depth: usize) -> Result<(), Error> {
        let file = folder.join("manifest.json");
        if depth > MAX_NESTING {
            return Err(in_file(&file, &format!("assemblies are nested more than {MAX_NESTING} deep")));
        }
        let shown = file.display().to_string();
        for (id, artifact) in parse_yaml(&shown, &to_text(&shown, &read_bytes(&file)?)?)?.get("artifacts").entries() {
            let property = |name| artifact.at(&["properties", name]).text();
            let required =
                |name| property(name).ok_or_else(|| in_file(&file, &format!("the artifact {id} has no {name}")));
            match artifact.get("type").text() {
                Some("aws:cloudformation:stack") => {
                    let name = format!("{prefix}{}", property("stackName").unwrap_or(id));
                    let file = folder.join(required("templateFile")?);
                    self.add_stack(Found { name, file, settings: settings(artifact) })?;
                }
                Some("cdk:cloud-assembly") => {
                    self.add_assembly(&folder.join(required("directoryName")?), prefix, depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_stack(&mut self, found: Found) -> Result<(), Error> {
        if self.stacks.len() >= MAX_STACKS {
            return Err(in_file(&found.file, &format!("more than {MAX_STACKS} stacks: compare fewer")));
        }
        self.stacks.push(found);
        Ok(())
    }
}

/// What the CDK sets on a stack besides its template.
fn settings(artifact: &Value) -> Value {
    let environment = artifact.get("environment").text().and_then(|text| text.strip_prefix("aws://")?.split_once('/'));
    let (account, region) = environment.unwrap_or_default();
    let known = |name: &str| if name.is_empty() || name.starts_with("unknown-") { Value::Null } else { name.into() };
    let is_protected = artifact.at(&["properties", "terminationProtection"]).is("true");
    let settings = Value::map([
        ("Account", known(account)),
        ("Region", known(region)),
        ("Tags", artifact.at(&["properties", "tags"]).filtered(|_, _| true)),
        ("TerminationProtection", is_protected.to_string().into()),
    ]);
    settings.filtered(|_, value| !value.is_null())
}

/// A file that does not parse counts if it has a template's key, so that reading it gives the error.
fn is_template(file: &str, text: &str) -> bool {
    const KEYS: [&str; 3] = ["AWSTemplateFormatVersion", "Resources", "TemplateBody"];
    if !KEYS.iter().any(|key| text.contains(key)) {
        return false;
    }
    match parse_yaml(file, text) {
        Ok(root) => root.entries().iter().any(|(key, _)| KEYS.contains(&&**key)),
        Err(_) => top_level_keys(text).any(|key| KEYS.contains(&key)),
    }
}

/// From the text alone. In JSON, any string is taken for one.
fn top_level_keys(text: &str) -> impl Iterator<Item = &str> {
    let is_json = text.trim_start().starts_with('{');
    let in_yaml = text.lines().filter_map(|line| Some(line.split_once(':')?.0.trim_end().trim_matches(['"', '\''])));
    in_yaml.chain(text.split('"').filter(move |_| is_json))
}

fn is_assembly(folder: &Path) -> bool {
    mentions(&folder.join("manifest.json"), "\"artifacts\"")
}

fn is_from_kube_aws(found: &Found) -> bool {
    mentions(&found.file, "kube-aws") || mentions(&found.file, "/exported/stacks/")
}

fn mentions(file: &Path, word: &str) -> bool {
    file.is_file() && read_bytes(file).and_then(|bytes| to_text("", &bytes)).is_ok_and(|text| text.contains(word))
}

fn exported_stacks(folder: &Path) -> Vec<Found> {
    let files = listing(folder).unwrap_or_default().into_iter().map(|stack| stack.join("stack.json"));
    let found = |file: PathBuf| Found { name: stack_name(&file), file, settings: Value::Null };
    files.filter(|file| file.is_file()).map(found).collect()
}

fn listing(folder: &Path) -> std::io::Result<BTreeSet<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}
