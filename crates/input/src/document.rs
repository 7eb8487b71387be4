//! A file's documents.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::tree::{Builder, Dialect, Node, TagKeys, Value};
use crate::{Error, MAX_BYTES, encoding, kubectl};

/// One YAML or JSON document, or one item of a `kind: List`. It has no `Debug`, since it may hold secrets.
#[derive(Clone)]
pub struct Document {
    file: Arc<str>,
    root: Node,
}

impl Document {
    pub fn kind(&self) -> Option<&str> {
        self.root.field("kind")?.text()
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let resolved = self.is_kubernetes_object().then(|| self.as_kubectl_reads_it()).transpose()?;
        T::deserialize(&resolved.as_ref().unwrap_or(self).root)
            .map_err(|error| error.locate(&self.file, self.root.line))
    }

    pub fn is_kubernetes_object(&self) -> bool {
        ["kind", "apiVersion"].iter().any(|name| self.root.field(name).is_some())
    }

    /// The document with its keys and values as kubectl reads them. [`Self::decode`] does this for a Kubernetes object.
    pub fn as_kubectl_reads_it(&self) -> Result<Self, Error> {
        let root = kubectl::resolve(&self.root).map_err(|error| error.locate(&self.file, self.root.line))?;
        Ok(Self { file: Arc::clone(&self.file), root })
    }

    /// An error about a dotted `field`, such as `spec.role`, on its line or that of the nearest parent present.
    pub fn error(&self, field: &str, message: impl Into<String>) -> Error {
        let nearest = field.split('.').try_fold(&self.root, |node, name| node.field(name).ok_or(node));
        let (Ok(node) | Err(node)) = nearest;
        Error { field: field.to_owned(), ..Error::on_line(&self.file, node.line, message) }
    }
}

/// The documents in `bytes`, without the empty ones. `file` is only for messages.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let text = encoding::to_text(file, bytes)?;
    let mut builder = Builder::new(file, Dialect::Go);
    let mut lines_before = 0;
    for piece in json_objects(&text).unwrap_or_else(|| vec![&text]) {
        builder.read(piece, lines_before)?;
        lines_before += piece.matches('\n').count();
    }
    let mut roots = Vec::new();
    flatten_lists(&builder.documents, &mut roots);
    let file = Arc::from(file);
    Ok(roots.into_iter().map(|root| Document { file: Arc::clone(&file), root }).collect())
}

/// The documents in `text` as trees, for a format with local tags. Empty ones are left out.
pub fn parse_tagged(file: &str, text: &str, tag_keys: TagKeys) -> Result<Vec<Node>, Error> {
    let mut builder = Builder::new(file, Dialect::Tagged(tag_keys));
    builder.read(text, 0)?;
    builder.documents.retain(|document| !document.is_null());
    Ok(builder.documents)
}

pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    parse(&path.display().to_string(), &read_bytes(path)?)
}

/// Stops one byte past [`MAX_BYTES`], which is enough for the next step to refuse the file.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::in_file(&file, format!("cannot read it: {error}")))?;
    Ok(bytes)
}

/// JSON objects one after another, as `jq` prints them, are not a YAML stream. Each on its own is YAML.
fn json_objects(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut pieces, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        pieces.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    Some(pieces)
}

fn flatten_lists(nodes: &[Node], roots: &mut Vec<Node>) {
    for node in nodes.iter().filter(|node| !node.is_null()) {
        let kind = node.field("kind").and_then(Node::text).unwrap_or_default();
        match node.field("items").map(|items| &items.value) {
            // The API server's own lists are named after their items, as in `EtcdClusterList`.
            Some(Value::List(items)) if kind.ends_with("List") => flatten_lists(items, roots),
            None if kind == "List" => {}
            _ => roots.push(node.clone()),
        }
    }
}
