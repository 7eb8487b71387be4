//! The fast way to read the YAML that most templates are written in.
//!
//! It gives up, with `None`, at anything else: anchors, directives, tabs, scalars that are wrapped over lines, and every
//! mistake. The general reader then reads the file, so this one has no errors of its own, and must agree with it.

use super::builder::Builder;
use super::yaml::{long_name, plain_text, takes_name};
use crate::value::{Text, Value};

/// YAML allows 1,024 characters for a key and its colon.
const LONGEST_KEY: usize = 1_000;

struct Reader<'a> {
    source: &'a str,
    at: usize,
    line_start: usize,
    builder: Builder,
}

/// The list or map that a value belongs to.
#[derive(Clone, Copy)]
struct Parent {
    /// The least column that the value's own lines can have.
    inside: usize,
    is_map: bool,
    /// Whether the value is a name, so that `On` is no boolean.
    takes_name: bool,
}

enum Scalar<'a> {
    Plain(&'a str),
    Quoted(Text),
}

pub fn parse(source: &str) -> Option<Value> {
    let is_odd_byte = |byte: &u8| (*byte < b' ' && *byte != b'\n' && *byte != b'\t') | (*byte == 0x7f);
    let is_odd =
        |c: char| !c.is_ascii() && (c.is_control() || c.is_whitespace() || ('\u{feff}'..='\u{ffff}').contains(&c));
    // Without an early exit, the compiler tests many bytes at once.
    if source.as_bytes().iter().fold(false, |found, byte| found | is_odd_byte(byte))
        || (!source.is_ascii() && source.contains(is_odd))
    {
        return None;
    }
    let mut reader = Reader { source, at: 0, line_start: 0, builder: Builder::default() };
    reader.next_content();
    if reader.column() == Some(0) && reader.rest().starts_with(b"---\n") {
        reader.at += "---".len();
        reader.next_content();
    }
    let root = reader.block(Parent { inside: 0, is_map: false, takes_name: false })?;
    (reader.column().is_none() && matches!(root, Value::Map(_))).then_some(root)
}

/// Moving through the text.
impl<'a> Reader<'a> {
    fn rest(&self) -> &'a [u8] {
        self.source.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// The end reads as a line break.
    fn peek(&self, ahead: usize) -> u8 {
        self.source.as_bytes().get(self.at + ahead).copied().unwrap_or(b'\n')
    }

    /// None at the end.
    fn column(&self) -> Option<usize> {
        (self.at < self.source.len()).then(|| self.at - self.line_start)
    }

    fn is_at_indicator(&self, indicator: u8) -> bool {
        self.peek(0) == indicator && matches!(self.peek(1), b' ' | b'\n')
    }

    fn skip_spaces(&mut self) {
        self.at += self.rest().iter().take_while(|byte| **byte == b' ').count();
    }

    fn rest_of_line(&self) -> &'a str {
        self.source.get(self.at..).and_then(|rest| rest.split('\n').next()).unwrap_or_default()
    }

    /// Skips spaces and a comment, and says whether the line ends there.
    fn ends_line(&mut self) -> bool {
        self.skip_spaces();
        let follows_space = || self.at == self.line_start || self.source.as_bytes().get(self.at - 1) == Some(&b' ');
        if self.peek(0) == b'#' && follows_space() {
            self.at += self.rest_of_line().len();
        }
        self.peek(0) == b'\n'
    }

    fn next_content(&mut self) {
        while self.ends_line() && self.at < self.source.len() {
            self.at += 1;
            self.line_start = self.at;
        }
    }
}

/// Block style. Each of these ends at the first thing on a later line.
impl Reader<'_> {
    /// What follows a key's colon or an item's dash.
    fn value(&mut self, parent: Parent) -> Option<Value> {
        self.skip_spaces();
        let tag = if self.peek(0) == b'!' { Some(self.tag()?) } else { None };
        let parent = Parent { takes_name: tag.as_deref().map_or(parent.takes_name, takes_name), ..parent };
        let value = if self.ends_line() {
            self.next_content();
            match self.column() {
                Some(column) if column >= parent.inside && self.peek(0) == b'!' && tag.is_none() => {
                    self.value(Parent { is_map: true, ..parent }).filter(|_| parent.is_map)?
                }
                Some(column) if column >= parent.inside => self.block(parent)?,
                Some(column) if column + 1 == parent.inside && parent.is_map && self.is_at_indicator(b'-') => {
                    self.list(column)?
                }
                _ => self.builder.null(),
            }
        } else if parent.is_map || tag.is_some() {
            self.inline(parent)?
        } else {
            self.block(parent)?
        };
        Some(tagged(tag, value))
    }

    /// A value that may be a list or a map which starts here.
    fn block(&mut self, parent: Parent) -> Option<Value> {
        let (start, column) = (self.at, self.column()?);
        if self.is_at_indicator(b'-') {
            return self.list(column);
        } else if matches!(self.peek(0), b'[' | b'{' | b'|' | b'>') {
            return self.inline(parent);
        }
        let scalar = self.scalar(false)?;
        if self.is_at_indicator(b':') {
            let key = self.key(scalar, start)?;
            return self.map(column, key);
        }
        let value = self.scalar_value(scalar, parent.takes_name);
        self.finish_line(value)
    }

    fn inline(&mut self, parent: Parent) -> Option<Value> {
        let value = match self.peek(0) {
            b'|' | b'>' => return self.block_scalar(parent.inside),
            b'[' | b'{' => self.flow(parent)?,
            _ => self.scalar(false).map(|scalar| self.scalar_value(scalar, parent.takes_name))?,
        };
        self.finish_line(value)
    }

    fn finish_line(&mut self, value: Value) -> Option<Value> {
        self.ends_line().then_some(())?;
        self.next_content();
        Some(value)
    }

    fn list(&mut self, column: usize) -> Option<Value> {
        let start = self.builder.open_list()?;
        while self.column() == Some(column) && self.is_at_indicator(b'-') {
            self.at += 1;
            let item = self.value(Parent { inside: column + 1, is_map: false, takes_name: false })?;
            self.builder.items.push(item);
        }
        self.builder.close_list(start).filter(|_| self.column() <= Some(column))
    }

    /// Starts at the colon of its first key.
    fn map(&mut self, column: usize, mut key: Text) -> Option<Value> {
        let start = self.builder.open_map()?;
        loop {
            self.at += 1;
            let value = self.value(Parent { inside: column + 1, is_map: true, takes_name: takes_name(&key) })?;
            self.builder.entries.push((key, value));
            if self.column() != Some(column) {
                return self.builder.close_map(start).filter(|_| self.column() < Some(column));
            }
            let key_start = self.at;
            let scalar = self.scalar(false).filter(|_| self.is_at_indicator(b':'))?;
            key = self.key(scalar, key_start)?;
        }
    }

    /// `|` keeps line breaks, and `>` joins lines with spaces. After either, `-` drops the final line break and `+` keeps
    /// the empty lines after it.
    fn block_scalar(&mut self, inside: usize) -> Option<Value> {
        let (is_folded, chomping) = (self.peek(0) == b'>', self.peek(1));
        self.at += 1 + usize::from(matches!(chomping, b'-' | b'+'));
        self.ends_line().then_some(())?;
        self.at += 1;
        let empty_lines = self.rest().iter().take_while(|byte| **byte == b'\n').count();
        self.at += empty_lines;
        let indent = self.rest().iter().take_while(|byte| **byte == b' ').count();
        let is_only_empty_lines = chomping == b'+' && self.peek(indent) != b'#';
        (inside > 0 && !matches!(self.peek(indent), b'\n' | b'\t') && (indent >= inside || is_only_empty_lines))
            .then_some(())?;
        let (indent, mut text, mut breaks) = (indent.max(inside), "\n".repeat(empty_lines), 0);
        while self.at < self.source.len() {
            let line = self.rest_of_line();
            let (margin, content) = line.split_at_checked(indent.min(line.len())).unwrap_or((line, ""));
            if margin.bytes().any(|byte| byte != b' ') {
                break;
            }
            if !content.is_empty() {
                if content.trim_ascii().is_empty() || (is_folded && content.starts_with([' ', '\t'])) {
                    return None;
                }
                match breaks {
                    1 if is_folded => text.push(' '),
                    _ => text.extend(std::iter::repeat_n('\n', breaks - usize::from(is_folded && breaks > 0))),
                }
                text.push_str(content);
                breaks = 0;
            }
            breaks += 1;
            self.at += line.len() + 1;
        }
        // The last line has no line break.
        (self.at <= self.source.len()).then_some(())?;
        let kept = match chomping {
            b'-' => 0,
            b'+' => breaks,
            _ => 1,
        };
        text.extend(std::iter::repeat_n('\n', kept));
        self.line_start = self.at;
        self.next_content();
        Some(Value::Text(self.builder.text(&text)))
    }
}

/// Flow style, and scalars. Each of these ends right after what it reads.
impl<'a> Reader<'a> {
    fn flow(&mut self, parent: Parent) -> Option<Value> {
        let (is_map, inside) = (self.peek(0) == b'{', parent.inside);
        let (start, end) = if is_map { (self.builder.open_map()?, b'}') } else { (self.builder.open_list()?, b']') };
        self.at += 1;
        while self.next_in_flow(inside)? != end {
            if is_map {
                let key_start = self.at;
                let scalar = self.scalar(true)?;
                (self.peek(0) == b':' && (self.peek(1) == b' ' || matches!(scalar, Scalar::Quoted(_)))).then_some(())?;
                let key = self.key(scalar, key_start)?;
                self.at += 1;
                let value = self.flow_value(Parent { takes_name: takes_name(&key), ..parent })?;
                self.builder.entries.push((key, value));
            } else {
                let item = self.flow_value(Parent { takes_name: false, ..parent })?;
                self.builder.items.push(item);
            }
            match self.next_in_flow(inside)? {
                b',' => self.at += 1,
                next => (next == end).then_some(())?,
            }
        }
        self.at += 1;
        if is_map { self.builder.close_map(start) } else { self.builder.close_list(start) }
    }

    fn next_in_flow(&mut self, inside: usize) -> Option<u8> {
        self.next_content();
        (self.column()? >= inside).then(|| self.peek(0))
    }

    fn flow_value(&mut self, parent: Parent) -> Option<Value> {
        let tag = if self.next_in_flow(parent.inside)? == b'!' { Some(self.tag()?) } else { None };
        let value = match self.next_in_flow(parent.inside)? {
            b'[' | b'{' => self.flow(parent)?,
            _ => {
                let scalar = self.scalar(true)?;
                self.scalar_value(scalar, tag.as_deref().map_or(parent.takes_name, takes_name))
            }
        };
        Some(tagged(tag, value))
    }

    /// The key that it stands for.
    fn tag(&mut self) -> Option<Text> {
        let length = self.rest().iter().skip(1).take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let name = long_name(self.source.get(self.at + 1..self.at + 1 + length)?)?;
        self.at += 1 + length;
        matches!(self.peek(0), b' ' | b'\n').then(|| self.builder.text(&name))
    }

    fn scalar(&mut self, in_flow: bool) -> Option<Scalar<'a>> {
        match self.rest() {
            [b'"' | b'\'', ..] => self.quoted().map(Scalar::Quoted),
            [b'-', b'-', b'-', ..] | [b'.', b'.', b'.', ..] if self.column() == Some(0) => None,
            [b'-', next, ..] if next.is_ascii_alphanumeric() || *next == b'-' => self.plain(in_flow),
            [first, ..] if !b"-?:,[]{}#&*!|>%@`\t\n".contains(first) => self.plain(in_flow),
            _ => None,
        }
    }

    fn plain(&mut self, in_flow: bool) -> Option<Scalar<'a>> {
        let start = self.at;
        loop {
            let is_special = |byte: &u8| {
                matches!(byte, b'\n' | b'\t' | b':' | b'#')
                    || (in_flow && matches!(byte, b',' | b'[' | b']' | b'{' | b'}'))
            };
            self.at += self.rest().iter().position(is_special).unwrap_or(self.rest().len());
            match (self.peek(0), self.peek(1)) {
                (b'\t', _) => return None,
                (b':', b',' | b'[' | b']' | b'{' | b'}') if in_flow => return None,
                (b':', b' ' | b'\n') => break,
                (b'#', _) if self.source.as_bytes().get(self.at - 1) == Some(&b' ') => break,
                (b':' | b'#', _) => self.at += 1,
                _ => break,
            }
        }
        let text = self.source.get(start..self.at)?.trim_ascii_end();
        // The general reader has its own view of a dash before a bracket.
        (!(in_flow && text.ends_with('-'))).then_some(Scalar::Plain(text))
    }

    fn quoted(&mut self) -> Option<Text> {
        let (quote, mut text) = (self.peek(0), String::new());
        let escape = if quote == b'"' { b'\\' } else { quote };
        self.at += 1;
        loop {
            let length = self.rest().iter().position(|byte| [quote, escape, b'\n'].contains(byte))?;
            let piece = self.source.get(self.at..self.at + length)?;
            self.at += length;
            let (character, length) = match (self.peek(0), self.peek(1)) {
                (b'\'', b'\'') => ('\'', 2),
                (b'\\', same @ (b'"' | b'\\' | b'/')) => (char::from(same), 2),
                (b'\\', b'n') => ('\n', 2),
                (b'\\', b't') => ('\t', 2),
                (b'\\', b'r') => ('\r', 2),
                (b'\\' | b'\n', _) => return None,
                _ => {
                    self.at += 1;
                    return Some(if text.is_empty() {
                        self.builder.text(piece)
                    } else {
                        self.builder.text(&(text + piece))
                    });
                }
            };
            text.push_str(piece);
            text.push(character);
            self.at += length;
        }
    }

    fn key(&mut self, scalar: Scalar<'_>, start: usize) -> Option<Text> {
        match scalar {
            _ if self.at - start > LONGEST_KEY => None,
            Scalar::Quoted(text) => Some(text),
            Scalar::Plain(text) if is_null(text) || text == "<<" || text.starts_with("// ") => None,
            Scalar::Plain(text) => Some(self.builder.text(text)),
        }
    }

    fn scalar_value(&mut self, scalar: Scalar<'_>, is_name: bool) -> Value {
        match scalar {
            Scalar::Quoted(text) => Value::Text(text),
            Scalar::Plain(text) if is_null(text) => self.builder.null(),
            Scalar::Plain(text) => Value::Text(self.builder.text(if is_name { text } else { plain_text(text) })),
        }
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "~" | "null" | "Null" | "NULL")
}

fn tagged(tag: Option<Text>, value: Value) -> Value {
    match tag {
        Some(key) => Value::Map([(key, value)].into()),
        None => value,
    }
}
