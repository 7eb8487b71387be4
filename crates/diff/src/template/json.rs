//! The fast way to read a template that is plain JSON. What needs a position or a spelling is left to the YAML reader.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::builder::Builder;
use crate::value::Value;

pub enum Declined {
    Syntax {
        line: usize,
        cause: String,
    },
    /// Not JSON at all, or JSON with a fraction, a repeated key or too much in it.
    Unusual,
}

pub fn parse(text: &str) -> Result<Value, Declined> {
    if !text.trim_start().starts_with('{') {
        return Err(Declined::Unusual);
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let root = Builder::default().deserialize(&mut json).and_then(|root| json.end().map(|()| root));
    root.map_err(|error| {
        let cause = error.to_string().replace(&format!(" at line {} column", error.line()), " at column");
        if error.is_data() { Declined::Unusual } else { Declined::Syntax { line: error.line(), cause } }
    })
}

fn unusual<E: de::Error>() -> E {
    E::custom("left to the YAML reader")
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        json.deserialize_any(self)
    }
}

/// There is no `visit_f64`: a float has lost its spelling.
impl<'de> Visitor<'de> for &mut Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON without fractions")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(self.null())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.visit_str(if value { "true" } else { "false" })
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(self.text(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let start = self.open_list().ok_or_else(unusual)?;
        while let Some(item) = list.next_element_seed(&mut *self)? {
            self.items.push(item);
        }
        self.close_list(start).ok_or_else(unusual)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let start = self.open_map().ok_or_else(unusual)?;
        while let Some(Value::Text(key)) = map.next_key_seed(&mut *self)? {
            let value = map.next_value_seed(&mut *self)?;
            self.entries.push((key, value));
        }
        self.close_map(start).ok_or_else(unusual)
    }
}
