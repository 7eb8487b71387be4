//! JSON that a template keeps in a string, such as a dashboard, a policy or a state machine.

use crate::value::{Symbol, Value};

/// From Unicode's private use area. Two of them enclose the index of a value that is not known.
const MARK: char = '\u{e002}';

pub struct Parsed {
    pub old: Value,
    pub new: Value,
    /// Whether they are equal as JSON, where `1` differs from `"1"`.
    pub are_equal: bool,
}

/// None unless both are a JSON object or list, in text that may have references in its strings.
pub fn parse(old: &Value, new: &Value) -> Option<Parsed> {
    let mut symbols = Vec::new();
    let (old, new) = (as_json(old, &mut symbols)?, as_json(new, &mut symbols)?);
    Some(Parsed { are_equal: old == new, old: to_value(&old, &symbols), new: to_value(&new, &symbols) })
}

fn as_json<'a>(value: &'a Value, symbols: &mut Vec<&'a Value>) -> Option<serde_json::Value> {
    let parts = match value.symbol() {
        Some(Symbol::Concat(parts)) => parts,
        _ => std::slice::from_ref(value),
    };
    parts.first()?.text().filter(|text| text.trim_start().starts_with(['{', '[']))?;
    let mut text = String::new();
    for part in parts {
        if let Some(literal) = part.text() {
            text.push_str(Some(literal).filter(|literal| !literal.contains(MARK))?);
            continue;
        }
        let index = symbols.iter().position(|known| *known == part).unwrap_or(symbols.len());
        symbols.extend((index == symbols.len()).then_some(part));
        text.push_str(&format!("{MARK}{index}{MARK}"));
    }
    serde_json::from_str(&text).ok().filter(|json| !has_mark_in_key(json))
}

fn has_mark_in_key(json: &serde_json::Value) -> bool {
    json.as_object().into_iter().flatten().any(|(key, value)| key.contains(MARK) || has_mark_in_key(value))
        || json.as_array().into_iter().flatten().any(has_mark_in_key)
}

fn to_value(json: &serde_json::Value, symbols: &[&Value]) -> Value {
    match json {
        serde_json::Value::Array(items) => Value::list(items.iter().map(|item| to_value(item, symbols))),
        serde_json::Value::Object(entries) => {
            Value::map(entries.iter().map(|(key, value)| (key.as_str(), to_value(value, symbols))))
        }
        serde_json::Value::String(text) if text.contains(MARK) => {
            let part = |(position, piece): (usize, &str)| {
                let symbol =
                    piece.parse().ok().filter(|_| position % 2 == 1).and_then(|index: usize| symbols.get(index));
                symbol.map_or_else(|| piece.into(), |symbol| (*symbol).clone())
            };
            let parts: Vec<Value> = text.split(MARK).enumerate().map(part).filter(|part| !part.is("")).collect();
            if let [only] = &*parts { only.clone() } else { Symbol::Concat(parts).into() }
        }
        serde_json::Value::String(text) => text.as_str().into(),
        scalar => scalar.to_string().into(),
    }
}
