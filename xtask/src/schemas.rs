//! `cargo xtask schemas`: the diff's table of resource types, from the schemas in the pinned cfn-lint.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use stanchion_lab::process::output;
use stanchion_lab::tools::{self, Tool};

/// Its schema of a type wins. The other regions add the types that it lacks.
const MAIN_REGION: &str = "us-east-1.json";

pub fn run() -> Result<()> {
    let python = tools::path(Tool::CfnLint)?.with_file_name("python");
    let packages = output(Command::new(python).args(["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]))?;
    let packages = PathBuf::from(packages.trim());
    let data = packages.join("cfnlint/data");
    let stateful = read_json(&data.join("AdditionalSpecs/StatefulResources.json"))?;
    let version = Tool::CfnLint.version();

    let mut table = format!(
        "# Written by `cargo xtask schemas` from cfn-lint {version}; see NOTICE.\n\
         # Columns: type, whether cfn-lint calls it stateful, create-only paths, conditionally create-only paths, \
         unordered lists, its unique name.\n"
    );
    let mut properties = format!(
        "# Written by `cargo xtask schemas` from cfn-lint {version}; see NOTICE.\n# Columns: type, its properties.\n"
    );
    let types = schema_files(&data.join("schemas/providers"))?;
    for (kind, hash) in &types {
        let schema = read_json(&data.join(format!("schemas/resources/{hash}.json")))?;
        let holds_data = stateful.get("ResourceTypes").and_then(|types| types.get(kind)).map_or("-", |_| "data");
        let (always, conditional) =
            (paths(&schema, "createOnlyProperties"), paths(&schema, "conditionalCreateOnlyProperties"));
        let (unordered, name) = (unordered_lists(&schema), unique_name(&schema));
        table += format!("{kind}\t{holds_data}\t{always}\t{conditional}\t{unordered}\t{name}").trim_end();
        table.push('\n');
        properties += &format!("{kind}\t{}\n", writable_properties(&schema));
    }
    let licence = fs::read_to_string(packages.join(format!("cfn_lint-{version}.dist-info/licenses/LICENSE")))?;
    let notice = format!(
        "schemas.tsv and properties.tsv are derived from AWS's resource provider schemas and the list of stateful types, as\n\
         cfn-lint {version} ships them.\n\nCopyright Amazon.com, Inc. or its affiliates. All Rights Reserved.\n\n{licence}"
    );
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/diff/data");
    fs::write(folder.join("schemas.tsv"), &table)?;
    fs::write(folder.join("properties.tsv"), properties)?;
    fs::write(folder.join("NOTICE"), notice)?;
    println!("Wrote {} types in {} KB to crates/diff/data.", types.len(), table.len() / 1000);
    Ok(())
}

/// By type, the name of the file with its schema.
fn schema_files(providers: &Path) -> Result<BTreeMap<String, String>> {
    let mut regions = providers.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    // SAM's types are macros: their schemas say nothing of replacement.
    regions.retain(|file| file.extension().is_some_and(|it| it == "json") && !file.ends_with("sam.json"));
    regions.sort_by_key(|file| (file.ends_with(MAIN_REGION), file.clone()));
    let mut files = BTreeMap::new();
    for region in regions {
        files.extend(serde_json::from_value::<BTreeMap<String, String>>(read_json(&region)?)?);
    }
    files.retain(|kind, _| kind.contains("::") && !kind.starts_with("AWS::Serverless::"));
    Ok(files)
}

fn paths(schema: &Value, list: &str) -> String {
    let pointers = schema.get(list).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let paths: BTreeSet<&str> = pointers.filter_map(|pointer| pointer.strip_prefix("/properties/")).collect();
    Vec::from_iter(paths).join(" ")
}

/// The property that the user sets and that alone identifies the resource, if there is one.
fn unique_name(schema: &Value) -> String {
    let identifier = paths(schema, "primaryIdentifier");
    let is_in = |list| paths(schema, list).split(' ').any(|path| path == identifier);
    let is_name = identifier.ends_with("Name") || identifier.ends_with("Identifier");
    if is_name && is_in("createOnlyProperties") && !is_in("readOnlyProperties") { identifier } else { String::new() }
}

fn writable_properties(schema: &Value) -> String {
    let read_only = paths(schema, "readOnlyProperties");
    let names = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|all| all.keys());
    let writable = names.map(String::as_str).filter(|name| read_only.split(' ').all(|path| path != *name));
    Vec::from_iter(writable.collect::<BTreeSet<_>>()).join(" ")
}

/// Names, not paths, which recursive definitions make endless. A name counts if every list called so is unordered.
fn unordered_lists(schema: &Value) -> String {
    let mut lists = BTreeMap::new();
    let mut pending = vec![schema];
    while let Some(node) = pending.pop() {
        for (name, property) in node.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let defined =
                property.get("$ref").and_then(Value::as_str).and_then(|it| schema.pointer(it.strip_prefix('#')?));
            let says = |key| property.get(key).or(defined.and_then(|defined| defined.get(key)));
            if says("items").is_some() {
                *lists.entry(name.as_str()).or_insert(true) &= says("insertionOrder") == Some(&Value::Bool(false));
            }
        }
        pending.extend(
            node.as_object().into_iter().flat_map(|map| map.values()).chain(node.as_array().into_iter().flatten()),
        );
    }
    let names = lists.into_iter().filter(|(name, is_unordered)| *is_unordered && *name != "Tags");
    names.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn read_json(file: &Path) -> Result<Value> {
    let text = fs::read_to_string(file).with_context(|| format!("reading {}", file.display()))?;
    serde_json::from_str(&text).with_context(|| format!("parsing {}", file.display()))
}
