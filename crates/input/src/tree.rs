//! Builds a tree from YAML events, which keeps each value's line and spelling.
//!
//! The spelling matters because only the target type knows whether `1.10` is a number or a version. An alias shares its
//! anchor's subtree, so the limits are checked on what it would expand to without ever expanding it.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

use crate::{Error, MAX_BYTES, MAX_DEPTH, MAX_NODES, scalar};

const NO_BREAK_SPACE: char = '\u{a0}';
const REPLACE_NO_BREAK_SPACE: &str = "this line has a no-break space (U+00A0): replace it with an ordinary one";
const REPLACE_SLASHES: &str = "a comment cannot begin with //: use #, or remove it";

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    /// Without quotes, so possibly a number or a boolean.
    Plain(Arc<str>),
    Quoted(Arc<str>),
    List(Arc<[Node]>),
    Mapping(Arc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Arc<str>,
    pub(crate) is_key_quoted: bool,
    /// Its line is the key's, where a reader would look for the field.
    pub node: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// The field of that name, in any letter case, unless it is null.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Value::Mapping(entries) = &self.value else { return None };
        let exact = entries.iter().find(|entry| *entry.key == *name);
        let entry = exact.or_else(|| entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(name)));
        entry.map(|entry| &entry.node).filter(|node| !node.is_null())
    }

    fn under(self, key: Option<Arc<str>>) -> Self {
        match key {
            Some(key) => Self {
                line: self.line,
                value: Value::Mapping(Arc::new([Entry { key, is_key_quoted: true, node: self }])),
            },
            None => self,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

#[derive(Clone)]
struct Subtree {
    node: Node,
    size: Size,
    height: usize,
}

/// A list or mapping whose end is still to come. A mapping's keys and values alternate in `children`.
struct Open {
    line: usize,
    anchor: usize,
    tag_key: Option<Arc<str>>,
    total_before: Size,
    tallest_child: usize,
    children: Vec<Node>,
}

/// The key that a local tag stands for: with `Ref` for `Ref`, `!Ref x` reads as `{Ref: x}`. None refuses the tag.
pub type TagKeys = fn(&str) -> Option<String>;

#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    /// As the Go library under kubectl, kops, Helm and kube-aws reads it.
    Go,
    /// A format with local tags, such as CloudFormation's.
    Tagged(TagKeys),
}

/// Collects the documents of one file.
pub(crate) struct Builder<'a> {
    file: &'a str,
    dialect: Dialect,
    line: usize,
    total: Size,
    open: Vec<Open>,
    anchors: HashMap<usize, Subtree>,
    pub documents: Vec<Node>,
}

impl<'a> Builder<'a> {
    pub fn new(file: &'a str, dialect: Dialect) -> Self {
        let (total, anchors) = (Size::default(), HashMap::new());
        Self { file, dialect, line: 1, total, open: vec![], anchors, documents: vec![] }
    }

    /// Reads `text`, which starts after `lines_before` line breaks of the file.
    pub fn read(&mut self, text: &str, lines_before: usize) -> Result<(), Error> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| self.syntax_error(&error, text, lines_before))?;
            self.line = lines_before + span.start.line();
            self.accept(event)?;
        }
        Ok(())
    }

    /// The parser reports a pasted fence, comment or no-break space a line or more after it, so this looks back for one.
    fn syntax_error(&self, error: &ScanError, text: &str, lines_before: usize) -> Error {
        let line = error.marker().line();
        let is_filled =
            |(_, text): &(usize, &str)| !text.trim_ascii().is_empty() && !text.trim_start().starts_with('#');
        let filled = (1..=line).zip(text.lines()).filter(is_filled);
        let mut suspects = filled.clone().take(1).chain(filled.clone().skip(filled.count().saturating_sub(2)));
        let pasted = suspects.find_map(|(number, text)| Some((number, remedy_for_pasted(text)?)));
        let (line, remedy) = pasted.unwrap_or((line, "check the indentation and quotes here"));
        Error::on_line(self.file, lines_before + line, format!("not valid YAML or JSON: {}; {remedy}", error.info()))
    }

    fn accept(&mut self, event: Event<'_>) -> Result<(), Error> {
        let is_local = |tag: &&Tag| tag.is_custom() && !(matches!(self.dialect, Dialect::Go) && is_binary(tag));
        let tag_key = event.tag().filter(is_local).map(|tag| self.key_for(tag)).transpose()?;
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let size = Size { nodes: 1, bytes: value.len() };
                self.count(size, 0)?;
                let node = Node { line: self.line, value: self.scalar(&value, style, tag.as_deref())? }.under(tag_key);
                self.attach(Subtree { node, size, height: 0 }, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let subtree = anchored.ok_or_else(|| self.error("this alias is inside its own anchor: remove it"))?;
                self.count(subtree.size, subtree.height)?;
                self.attach(subtree, 0);
            }
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                let total_before = self.total;
                self.count(Size { nodes: 1, bytes: 0 }, 1)?;
                let line = self.line;
                self.open.push(Open { line, anchor, tag_key, total_before, tallest_child: 0, children: vec![] });
            }
            Event::SequenceEnd { .. } => self.close(|_, _, children| Ok(Value::List(children.into())))?,
            Event::MappingEnd { .. } => self.close(mapping)?,
            _ => {}
        }
        Ok(())
    }

    fn key_for(&self, tag: &Tag) -> Result<Arc<str>, Error> {
        // It is not quoted, since it may be a password that begins with `!`.
        let refuse = || self.error("the tag after ! means nothing here: correct it, or quote the value");
        let Dialect::Tagged(tag_keys) = self.dialect else { return Err(refuse()) };
        tag_keys(tag.suffix()).map(Arc::from).ok_or_else(refuse)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Error> {
        let is_tagged = |name: &str| tag.is_some_and(|tag| tag.is_yaml_core_schema_tag(name));
        let is_plain = matches!(style, ScalarStyle::Plain { .. });
        let is_text = match self.dialect {
            Dialect::Go if tag.is_some_and(is_binary) => {
                let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).ok();
                let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
                let refuse = || self.error("this !!binary value is not text in base64: remove the tag");
                return decoded.map(|text| Value::Quoted(text.into())).ok_or_else(refuse);
            }
            Dialect::Go if tag.is_some() => !["bool", "float", "int", "null"].into_iter().any(is_tagged),
            _ => !is_plain || is_tagged("str"),
        };
        Ok(match text {
            _ if is_text => Value::Quoted(text.into()),
            _ if scalar::is_null(text) => Value::Null,
            _ => Value::Plain(text.into()),
        })
    }

    fn count(&mut self, size: Size, height: usize) -> Result<(), Error> {
        self.total.nodes += size.nodes;
        self.total.bytes += size.bytes;
        if self.open.len() + height > MAX_DEPTH {
            Err(self.error(format!("nested more than {MAX_DEPTH} levels deep: flatten it")))
        } else if self.total.nodes > MAX_NODES {
            Err(self.error(format!("more than {MAX_NODES} values, with aliases expanded: split the file")))
        } else if self.total.bytes > MAX_BYTES {
            Err(self.error(format!("more than {} MiB of text, with aliases expanded: split the file", MAX_BYTES >> 20)))
        } else {
            Ok(())
        }
    }

    fn close(&mut self, build: fn(&str, Dialect, Vec<Node>) -> Result<Value, Error>) -> Result<(), Error> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let node = Node { line: open.line, value: build(self.file, self.dialect, open.children)? }.under(open.tag_key);
        let size = Size {
            nodes: self.total.nodes - open.total_before.nodes,
            bytes: self.total.bytes - open.total_before.bytes,
        };
        self.attach(Subtree { node, size, height: open.tallest_child + 1 }, open.anchor);
        Ok(())
    }

    /// The parser numbers anchors from 1, and gives 0 for none.
    fn attach(&mut self, subtree: Subtree, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, subtree.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.tallest_child = parent.tallest_child.max(subtree.height);
                parent.children.push(subtree.node);
            }
            None => self.documents.push(subtree.node),
        }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::on_line(self.file, self.line, message)
    }
}

fn remedy_for_pasted(line: &str) -> Option<&'static str> {
    match line.trim_start() {
        text if text.starts_with("```") => Some("remove Markdown's ``` lines"),
        text if text.starts_with("//") => Some(REPLACE_SLASHES),
        _ => line.contains(NO_BREAK_SPACE).then_some(REPLACE_NO_BREAK_SPACE),
    }
}

fn is_binary(tag: &Tag) -> bool {
    tag.handle() == "tag:yaml.org,2002:" && tag.suffix() == "binary"
}

/// In YAML, a mapping's own keys win over merged ones, and the first of several merged mappings wins. Go's library
/// differs in one point: `<<` overrides every key that is written before it.
fn mapping(file: &str, dialect: Dialect, children: Vec<Node>) -> Result<Value, Error> {
    // Of the entries with one key, the first of the highest rank is kept.
    let (mut entries, mut merged, mut keys, mut rank) = (Vec::new(), Vec::new(), HashSet::new(), 0);
    for [key, node] in children.as_chunks::<2>().0 {
        let refuse = |message: String| Error::on_line(file, key.line, message);
        let name = match &key.value {
            Value::Plain(name) if &**name == "<<" => {
                let sources = merge_sources(node).ok_or_else(|| refuse("<< must be followed by mappings".into()))?;
                rank += usize::from(matches!(dialect, Dialect::Go));
                merged.extend(sources.into_iter().flatten().map(|entry| (rank, entry.clone())));
                continue;
            }
            // These would pass for an unknown field, and be ignored.
            Value::Plain(name) if name.contains(NO_BREAK_SPACE) => return Err(refuse(REPLACE_NO_BREAK_SPACE.into())),
            Value::Plain(name) if name.starts_with("// ") => return Err(refuse(REPLACE_SLASHES.into())),
            Value::Plain(name) | Value::Quoted(name) => Arc::clone(name),
            Value::Null => Arc::from("null"),
            _ => return Err(refuse("a key must be text: if this is a template, render it first".into())),
        };
        if !keys.insert(Arc::clone(&name)) {
            return Err(refuse(format!("the key {name:?} is repeated: remove one, or separate documents with ---")));
        }
        let (is_key_quoted, node) = (matches!(key.value, Value::Quoted(_)), Node { line: key.line, ..node.clone() });
        entries.push((rank, Entry { key: name, is_key_quoted, node }));
    }
    if !merged.is_empty() {
        entries.append(&mut merged);
        entries.sort_by_key(|(rank, _)| Reverse(*rank));
        keys.clear();
        entries.retain(|(_, entry)| keys.insert(Arc::clone(&entry.key)));
    }
    Ok(Value::Mapping(entries.into_iter().map(|(_, entry)| entry).collect()))
}

fn merge_sources(node: &Node) -> Option<Vec<&[Entry]>> {
    let sources = match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    };
    sources
        .iter()
        .map(|source| if let Value::Mapping(entries) = &source.value { Some(&**entries) } else { None })
        .collect()
}
