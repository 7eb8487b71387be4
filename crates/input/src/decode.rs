//! Decodes the tree into serde types. The target type decides what a scalar is, so `"3"` can be a number and `1.10` text.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Expected, Unexpected, Visitor};

use crate::tree::{Entry, Node, Value};
use crate::{Error, scalar};

/// A field read through its `FromStr`, so that the type's own message comes with the file, line and field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> de::Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// An error that collects its line and field path as it is returned through the enclosing values.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DecodeError {
    message: String,
    line: Option<usize>,
    path: String,
}

impl DecodeError {
    pub fn within(mut self, step: &str, node: &Node) -> Self {
        self.line.get_or_insert(node.line);
        self.path.insert_str(0, step);
        self
    }

    pub fn locate(self, file: &str, document_line: usize) -> Error {
        let field = self.path.trim_start_matches('.').to_owned();
        Error { field, ..Error::on_line(file, self.line.unwrap_or(document_line), self.message) }
    }
}

impl de::Error for DecodeError {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), line: None, path: String::new() }
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }

    fn missing_field(name: &'static str) -> Self {
        Self { path: format!(".{name}"), ..Self::custom("this field is required: add it") }
    }
}

impl Node {
    fn mismatch(&self, expected: &str) -> DecodeError {
        let found = match self.value {
            Value::Null => "nothing",
            Value::Plain(_) | Value::Quoted(_) => "a single value",
            Value::List(_) => "a list",
            Value::Mapping(_) => "a mapping",
        };
        DecodeError::custom(format_args!("expected {expected}, found {found}"))
    }

    fn scalar<T>(&self, expected: &str, read: fn(&str) -> Result<T, &'static str>) -> Result<T, DecodeError> {
        read(self.text().ok_or_else(|| self.mismatch(expected))?).map_err(DecodeError::custom)
    }

    fn present_entries(&self) -> Result<impl Iterator<Item = &Entry> + Clone, DecodeError> {
        let entries: &[Entry] = match &self.value {
            Value::Mapping(entries) => entries,
            Value::Null => &[],
            _ => return Err(self.mismatch("a mapping of `name: value` lines")),
        };
        Ok(entries.iter().filter(|entry| !entry.node.is_null()))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
            let number = self.scalar("a whole number", scalar::integer)?;
            visitor.$visit(<$type>::try_from(number).map_err(|_| match number {
                ..0 => DecodeError::custom(format_args!("expected a whole number of at least {}", <$type>::MIN)),
                _ => DecodeError::custom(format_args!("expected a whole number of at most {}", <$type>::MAX)),
            })?)
        }
    )*};
}

macro_rules! same_as {
    ($other:ident: $($method:ident($($unused:ty),*)),*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, DecodeError> {
            self.$other(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = DecodeError;

    /// With no target type, nulls are kept, and only an unquoted value can be a number or a boolean.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Quoted(text) => visitor.visit_str(text),
            Value::Plain(text) => match (&**text, scalar::untyped_number(text)) {
                (_, Some(number)) => number.deserialize_any(visitor).map_err(DecodeError::custom),
                ("true" | "True" | "TRUE", _) => visitor.visit_bool(true),
                ("false" | "False" | "FALSE", _) => visitor.visit_bool(false),
                _ => visitor.visit_str(text),
            },
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Mapping(entries) => visitor.visit_map(Fields::new(entries.iter().map(|entry| (&*entry.key, entry)))),
        }
    }

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
    }

    same_as!(deserialize_f64: deserialize_f32());
    same_as!(deserialize_str: deserialize_string(), deserialize_char(), deserialize_identifier());
    same_as!(deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize));
    same_as!(deserialize_any: deserialize_bytes(), deserialize_byte_buf());
    same_as!(deserialize_any: deserialize_unit(), deserialize_unit_struct(&'static str));

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_bool(self.scalar("true or false", scalar::boolean)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_f64(self.scalar("a number", scalar::float)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_str(self.text().ok_or_else(|| self.mismatch("text"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let items: &[Node] = match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => return Err(self.mismatch("a list, such as [a, b]")),
        };
        visitor.visit_seq(Items(items.iter().enumerate().filter(|(_, item)| !item.is_null())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_map(Fields::new(self.present_entries()?.map(|entry| (&*entry.key, entry))))
    }

    /// Names match in any letter case, as they do in Go's JSON decoder.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_map(Fields::new(self.present_entries()?.map(|entry| (spelled_as(names, &entry.key), entry))))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if let Some(text) = self.text() {
            return visitor.visit_enum(StrDeserializer::new(spelled_as(variants, text)));
        }
        let entries = self.present_entries().ok().filter(|entries| entries.clone().count() == 1);
        let entries = entries.ok_or_else(|| self.mismatch(&format!("one of {}", variants.join(", "))))?;
        let fields = Fields::new(entries.map(|entry| (spelled_as(variants, &entry.key), entry)));
        visitor.visit_enum(MapAccessDeserializer::new(fields))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }
}

fn spelled_as<'a>(names: &[&'a str], written: &'a str) -> &'a str {
    if names.contains(&written) {
        return written;
    }
    names.iter().copied().find(|name| name.eq_ignore_ascii_case(written)).unwrap_or(written)
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = (usize, &'a Node)>> de::SeqAccess<'de> for Items<I> {
    type Error = DecodeError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, DecodeError> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item).map(Some).map_err(|error| error.within(&format!("[{index}]"), item))
    }
}

/// Entries, each with the name to give the visitor.
struct Fields<'a, I> {
    rest: I,
    current: Option<&'a Entry>,
}

impl<I> Fields<'_, I> {
    fn new(rest: I) -> Self {
        Self { rest, current: None }
    }
}

impl<'de, 'a, I: Iterator<Item = (&'a str, &'a Entry)>> de::MapAccess<'de> for Fields<'a, I> {
    type Error = DecodeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DecodeError> {
        let Some((name, entry)) = self.rest.next() else { return Ok(None) };
        self.current = Some(entry);
        let key = seed.deserialize(StrDeserializer::<DecodeError>::new(name));
        key.map(Some).map_err(|error| error.within(&format!(".{}", entry.key), &entry.node))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DecodeError> {
        let entry = self.current.take().ok_or_else(|| DecodeError::custom("a value was asked for before its key"))?;
        seed.deserialize(&entry.node).map_err(|error| error.within(&format!(".{}", entry.key), &entry.node))
    }
}
