//! What the two fast readers share: one copy of each short text, and no list or map that grows by itself.

use rustc_hash::FxHashSet;
use stanchion_input::{MAX_DEPTH, MAX_NODES};

use crate::value::{Text, Value};

/// Keys and short values repeat from one resource to the next.
const LONGEST_SHARED_TEXT: usize = 64;

#[derive(Default)]
pub struct Builder {
    depth: usize,
    nodes: usize,
    texts: FxHashSet<Text>,
    /// The items and entries of all open lists and maps, innermost last.
    pub items: Vec<Value>,
    pub entries: Vec<(Text, Value)>,
}

impl Builder {
    pub fn text(&mut self, text: &str) -> Text {
        self.nodes += 1;
        if text.len() > LONGEST_SHARED_TEXT {
            return text.into();
        }
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn null(&mut self) -> Value {
        self.nodes += 1;
        Value::Null
    }

    /// Returns where its items start.
    pub fn open_list(&mut self) -> Option<usize> {
        self.open().then_some(self.items.len())
    }

    pub fn open_map(&mut self) -> Option<usize> {
        self.open().then_some(self.entries.len())
    }

    /// False at a limit, which the general reader then reports.
    fn open(&mut self) -> bool {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + 1);
        self.depth < MAX_DEPTH && self.nodes <= MAX_NODES
    }

    pub fn close_list(&mut self, start: usize) -> Option<Value> {
        self.depth -= 1;
        (self.nodes <= MAX_NODES).then(|| Value::List(self.items.drain(start..).collect()))
    }

    /// None if a key is repeated.
    pub fn close_map(&mut self, start: usize) -> Option<Value> {
        self.depth -= 1;
        let entries = self.entries.get_mut(start..)?;
        let is_in_order = |entries: &[(Text, Value)]| entries.is_sorted_by(|a, b| a.0 < b.0);
        if !is_in_order(entries) {
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            is_in_order(entries).then_some(())?;
        }
        (self.nodes <= MAX_NODES).then(|| Value::Map(self.entries.drain(start..).collect()))
    }
}
