//! What YAML means to kubectl, kops and Helm, which share one parser for YAML 1.1.
//!
//! They convert a file to JSON before they know any field's type. So an unquoted `yes` is true and `0400` is 256
//! wherever they stand, even as keys.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::Error as _;
use serde_json::Number;

use crate::decode::DecodeError;
use crate::scalar;
use crate::tree::{Entry, Node, Value};

enum Scalar {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text,
}

/// The same tree, with every key and unquoted value spelled as in the JSON that kubectl would send.
pub fn resolve(node: &Node) -> Result<Node, DecodeError> {
    let value = match &node.value {
        Value::Null | Value::Quoted(_) => node.value.clone(),
        Value::Plain(text) => resolve_value(text)?,
        Value::List(items) => {
            let item = |(index, item)| resolve(item).map_err(|error| error.within(&format!("[{index}]"), item));
            Value::List(items.iter().enumerate().map(item).collect::<Result<_, _>>()?)
        }
        Value::Mapping(entries) => {
            let mut keys = HashSet::new();
            let resolved = entries.iter().map(|entry| {
                resolve_entry(entry, &mut keys).map_err(|error| error.within(&format!(".{}", entry.key), &entry.node))
            });
            Value::Mapping(resolved.collect::<Result<_, _>>()?)
        }
    };
    Ok(Node { line: node.line, value })
}

fn resolve_value(text: &Arc<str>) -> Result<Value, DecodeError> {
    let json = match classify(text) {
        Scalar::Text => return Ok(Value::Quoted(Arc::clone(text))),
        Scalar::Boolean(boolean) => boolean.to_string(),
        Scalar::Integer(integer) => integer.to_string(),
        // Go writes a whole float without a fraction, and reads that back as an integer if it fits.
        Scalar::Float(float) => {
            let number = float.to_string().parse::<i64>().ok().map(Number::from).or(Number::from_f64(float));
            let not_finite = || DecodeError::custom("kubectl refuses .inf and .nan: write a number, or use quotes");
            number.ok_or_else(not_finite)?.to_string()
        }
    };
    Ok(Value::Plain(json.into()))
}

fn resolve_entry(entry: &Entry, keys: &mut HashSet<Arc<str>>) -> Result<Entry, DecodeError> {
    let key = match classify(&entry.key) {
        _ if entry.is_key_quoted => Arc::clone(&entry.key),
        Scalar::Text if scalar::is_null(&entry.key) => {
            return Err(DecodeError::custom("kubectl refuses null as a key: put it in quotes"));
        }
        Scalar::Text => Arc::clone(&entry.key),
        Scalar::Boolean(boolean) => boolean.to_string().into(),
        Scalar::Integer(integer) => integer.to_string().into(),
        Scalar::Float(float) => float_key(float).into(),
    };
    if !keys.insert(Arc::clone(&key)) {
        return Err(DecodeError::custom(format_args!("kubectl reads two keys here as {key:?}: put them in quotes")));
    }
    Ok(Entry { key, is_key_quoted: true, node: resolve(&entry.node)? })
}

fn classify(text: &str) -> Scalar {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Scalar::Boolean(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Scalar::Boolean(false),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
        _ => number(text).unwrap_or(Scalar::Text),
    }
}

fn number(text: &str) -> Option<Scalar> {
    let is_between_digits = |(index, _): (usize, &str)| {
        [index.wrapping_sub(1), index + 1].iter().all(|at| text.as_bytes().get(*at).is_some_and(u8::is_ascii_digit))
    };
    // Underscores are ignored anywhere in a number, unless it begins with its point.
    match text.chars().next()? {
        '0'..='9' | '+' | '-' => {}
        '.' if text.match_indices('_').all(is_between_digits) => {}
        _ => return None,
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Scalar::Float))
}

fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let prefixed = |(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix));
    let bare = (unsigned.as_str(), if unsigned.starts_with('0') { 8 } else { 10 });
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(prefixed).unwrap_or(bare);
    // Only `0b` may have its sign after the prefix.
    if digits.starts_with(['+', '-']) {
        return i64::from_str_radix(text.strip_prefix("0b")?, 2).ok().map(Scalar::Integer);
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let signed = if text.starts_with('-') { -i128::from(magnitude) } else { i128::from(magnitude) };
    match i64::try_from(signed) {
        Ok(integer) => Some(Scalar::Integer(integer)),
        Err(_) if text.starts_with(['+', '-']) => None,
        Err(_) => magnitude.to_string().parse().ok().map(Scalar::Float),
    }
}

/// As Go's `%g` prints it at single precision.
#[allow(clippy::cast_possible_truncation, reason = "kubectl rounds in the same way")]
fn float_key(float: f64) -> String {
    let single = float as f32;
    let scientific = format!("{single:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..=5)) => single.to_string(),
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
    }
}
