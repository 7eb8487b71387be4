//! Tolerant reading of what people write: YAML, JSON and Go-style values.
//!
//! [`parse`] splits a file into [`Document`]s, and [`Document::decode`] turns one into a serde type.
//!
//! These read like a clean file: a byte order mark, UTF-16 with such a mark, CRLF, comments, empty documents, anchors
//! and merge keys, the items of a `kind: List`, JSON objects one after another, quoted numbers and booleans, and field
//! names in another letter case. A null is the same as an absent field, and unknown fields are ignored.
//!
//! A document with a `kind` or an `apiVersion` is a Kubernetes object, and its keys and values mean what they mean to
//! kubectl: an unquoted `yes` is true, and `0400` is 256. In any other document the target type decides, and `010` is
//! refused for a number.
//!
//! A repeated key and a tag such as `!Ref` are refused. An [`Error`] names the file, line and field.
//! It never quotes a value, which may be a secret, unless the target type's own message does.

mod decode;
mod document;
mod encoding;
mod error;
pub mod go;
mod kubectl;
mod scalar;
mod text;
pub mod tree;

pub use decode::Parsed;
pub use document::{Document, parse, parse_tagged, read_bytes, read_file};
pub use encoding::to_text;
pub use error::Error;
pub use text::{given, is_plain_name};

/// The largest file, and the most text that its aliases may expand to.
pub const MAX_BYTES: usize = 16 << 20;
/// The deepest nesting of lists and mappings, with aliases expanded.
pub const MAX_DEPTH: usize = 64;
/// The most keys and values in one file, with aliases expanded.
pub const MAX_NODES: usize = 1_000_000;
