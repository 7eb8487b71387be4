//! A template with its children, or a folder of them.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use stanchion_input::{Error, MAX_BYTES, read_bytes, to_text};

use super::folder::{Contents, Found};
use super::{MAX_NESTING, MAX_STACKS, export_folder, local_path, url_tail};
use crate::stack::Skipped;
use crate::template::parse_yaml;
use crate::value::Value;
use crate::{Side, Stack, Template};

const EXTENSIONS: [&str; 5] = [".json", ".yaml", ".yml", ".template", ".cfn"];
const STANDARD_INPUT: &str = "<stdin>";

/// The deployed and the desired side.
pub fn both(deployed: &Path, desired: &Path) -> Result<(Side, Side), Error> {
    let bytes = deployed.metadata().map_or(0, |it| if it.is_dir() { usize::MAX } else { it.len() as usize });
    let (deployed, desired) = crate::parallel::both(bytes, || from_path(deployed), || from_path(desired));
    Ok((deployed?, desired?))
}

/// `-` is standard input. An empty file gives a side without stacks.
pub fn from_path(path: &Path) -> Result<Side, Error> {
    if path.is_dir() {
        return from_folder(path);
    }
    let (path, bytes) =
        if path == Path::new("-") { (Path::new(STANDARD_INPUT), standard_input()?) } else { (path, read_bytes(path)?) };
    if bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start().is_empty() {
        let note = format!("{} is empty, so that side has no stack.", path.display());
        return Ok(Side { notes: vec![note], is_blank: path != Path::new("/dev/null"), ..Side::default() });
    }
    Ok(Side::of(Reader::default().stack_in(&stack_name(path), path, &bytes)?))
}

fn standard_input() -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::in_file(STANDARD_INPUT, format!("cannot read it: {error}")))?;
    Ok(bytes)
}

fn from_folder(path: &Path) -> Result<Side, Error> {
    let (mut reader, Contents { stacks, is_export, skipped, .. }) = (Reader::default(), Contents::of(path)?);
    let read = |Found { name, file, settings }| Ok((Stack { settings, ..reader.stack(&name, &file)? }, file));
    let stacks = stacks.into_iter().map(read).collect::<Result<Vec<_>, Error>>()?;
    let outermost = stacks.into_iter().filter(|(_, file)| !reader.nested.contains(&identity(file)));
    let skipped = skipped.into_iter().filter(|(file, _)| !reader.nested.contains(&identity(file)));
    let by_name = |(file, digest): (PathBuf, u64)| {
        let name = file.strip_prefix(path).unwrap_or(&file).display().to_string();
        (name, Skipped { file: identity(&file), digest, is_read: false })
    };
    let mut side = Side {
        stacks: outermost.map(|(stack, _)| stack).collect(),
        is_folder: true,
        skipped: skipped.map(by_name).collect(),
        ..Side::default()
    };
    if is_export && side.stacks.iter().any(|stack| !stack.children.is_empty()) {
        // kube-aws leaves the folder of a removed pool behind.
        let stale = side.stacks.extract_if(.., |stack| stack.children.is_empty());
        side.notes.extend(
            stale.map(|stack| format!("The folder {} is ignored: the root stack does not use it.", stack.name)),
        );
    }
    if side.stacks.is_empty() {
        return Err(in_file(path, "no stack is in this folder: give exported/, cdk.out or a folder of templates"));
    }
    Ok(side)
}

#[derive(Default)]
struct Reader {
    open: Vec<PathBuf>,
    /// The files that were read as part of another.
    nested: BTreeSet<PathBuf>,
    stacks: usize,
}

impl Reader {
    fn stack(&mut self, name: &str, file: &Path) -> Result<Stack, Error> {
        self.stack_in(name, file, &read_bytes(file)?)
    }

    fn stack_in(&mut self, name: &str, file: &Path, bytes: &[u8]) -> Result<Stack, Error> {
        self.stacks += 1;
        if self.stacks > MAX_STACKS {
            return Err(in_file(file, &format!("more than {MAX_STACKS} stacks, with nested ones: compare fewer")));
        }
        let folder = file.parent().unwrap_or(Path::new(""));
        let mut template = Template::parse(&file.display().to_string(), bytes)?;
        let mut room = MAX_BYTES;
        template.include(|location| self.snippet(&folder.join(location), &mut room))?;
        let mut stack = Stack::new(name, template.clone());
        self.open.push(identity(file));
        for (id, resource) in template.nested_stacks() {
            let refuse = |message: String| template.error(&["Resources", id, "Properties", "TemplateURL"], message);
            let Some(child) = child_file(file, resource) else { continue };
            if !child.is_file() {
                return Err(refuse(format!("the nested stack's template {} is missing", child.display())));
            } else if self.open.contains(&identity(&child)) {
                return Err(refuse(format!("{} is nested inside itself", child.display())));
            } else if self.open.len() > MAX_NESTING {
                return Err(refuse(format!("stacks are nested more than {MAX_NESTING} deep")));
            }
            self.nested.insert(identity(&child));
            let read = self.stack(export_folder(resource).unwrap_or(id), &child)?;
            stack.children.insert(id.clone(), Some(Stack { file: Some(identity(&child)), ..read }));
        }
        self.open.pop();
        for address in stack.part_addresses() {
            let part = folder.join(address.rsplit('/').next().unwrap_or_default());
            if part.is_file() {
                let bytes = read_bytes(&part)?;
                if bytes.len() > MAX_BYTES {
                    return Err(in_file(&part, &format!("larger than {} MiB", MAX_BYTES >> 20)));
                }
                stack.parts.insert(address, bytes.into());
            }
        }
        Ok(stack)
    }

    /// None if it is not a file here. `room` is how many more bytes the template may include.
    fn snippet(&mut self, file: &Path, room: &mut usize) -> Result<Option<Value>, Error> {
        if !file.is_file() {
            return Ok(None);
        }
        let (name, bytes) = (file.display().to_string(), if *room > 0 { read_bytes(file)? } else { Vec::new() });
        *room = room.saturating_sub(bytes.len());
        if *room == 0 {
            return Err(in_file(file, &format!("one template includes more than {} MiB", MAX_BYTES >> 20)));
        }
        self.nested.insert(identity(file));
        parse_yaml(&name, &to_text(&name, &bytes)?).map(Some)
    }
}

/// Where a nested stack's template must be, or for one in S3 where a copy is. None if it is only in S3.
fn child_file(parent: &Path, resource: &Value) -> Option<PathBuf> {
    let folder = parent.parent()?;
    let asset = resource.at(&["Metadata", "aws:asset:path"]).text();
    if let Some(path) = asset.or(local_path(resource.at(&["Properties", "TemplateURL"]))) {
        return Some(folder.join(path));
    }
    if let Some(name) = export_folder(resource).filter(|_| parent.ends_with("stack.json")) {
        let stacks = if folder.file_name().is_some() { folder.parent()?.to_owned() } else { folder.join("..") };
        return Some(stacks.join(name).join("stack.json"));
    }
    let segments: Vec<&str> = url_tail(resource).split('/').filter(|segment| !segment.is_empty()).collect();
    let tails = (0..segments.len()).filter_map(|start| Some(PathBuf::from_iter(segments.get(start..)?)));
    let below = tails.filter(|tail| tail.components().all(|part| matches!(part, Component::Normal(_))));
    below.map(|tail| folder.join(tail)).find(|copy| copy.is_file() && identity(copy) != identity(parent))
}

pub(super) fn stack_name(file: &Path) -> String {
    let named_by = file.parent().filter(|_| file.ends_with("stack.json")).and_then(Path::file_name);
    without_extension(&named_by.or(file.file_name()).unwrap_or_default().to_string_lossy()).to_owned()
}

/// Without a template's extensions, in any letter case.
pub(super) fn without_extension(name: &str) -> &str {
    EXTENSIONS.iter().fold(name, |name, extension| {
        match name.split_at_checked(name.len().saturating_sub(extension.len())) {
            Some((stem, end)) if end.eq_ignore_ascii_case(extension) => stem,
            _ => name,
        }
    })
}

pub(super) fn identity(file: &Path) -> PathBuf {
    file.canonicalize().unwrap_or_else(|_| file.to_owned())
}

pub(super) fn in_file(path: &Path, message: &str) -> Error {
    Error::in_file(&path.display().to_string(), message)
}
