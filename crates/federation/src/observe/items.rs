//! Takes the items out of a list as its bytes arrive. `serde_json` can do that only from a blocking reader.

/// The nesting of `{"items": [`.
const IN_ITEMS: usize = 2;

#[derive(Default)]
pub struct ItemSplitter {
    /// The list without its items.
    rest: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl ItemSplitter {
    /// Reads `bytes` up to the end of the next item. Returns how many it read, and the item if it is complete.
    pub fn push(&mut self, bytes: &[u8]) -> (usize, Option<&[u8]>) {
        if !self.is_in_item() {
            self.item.clear();
        }
        // Where the current item's part of `bytes` begins.
        let mut start = 0;
        for (index, &byte) in bytes.iter().enumerate() {
            if self.is_in_string
                && !self.is_escaped
                && byte != b'"'
                && byte != b'\\'
                && self.depth > IN_ITEMS
                && self.is_in_array
            {
                continue;
            }
            let was_in_item = self.is_in_item();
            self.scan(byte);
            match (was_in_item, self.is_in_item()) {
                (false, true) => start = index,
                (true, false) => {
                    self.item.extend_from_slice(bytes.get(start..=index).unwrap_or_default());
                    self.rest.push(b'0');
                    return (index + 1, Some(&self.item));
                }
                (false, false) => self.rest.push(byte),
                (true, true) => {}
            }
        }
        if self.is_in_item() {
            self.item.extend_from_slice(bytes.get(start..).unwrap_or_default());
        }
        (bytes.len(), None)
    }

    /// The list with a `0` for each item. If the list was cut short, this is no valid JSON.
    pub fn finish(self) -> Option<String> {
        String::from_utf8(self.rest).ok()
    }

    fn is_in_item(&self) -> bool {
        self.is_in_array && self.depth > IN_ITEMS
    }

    fn scan(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == IN_ITEMS {
                    self.is_in_array = byte == b'[';
                }
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn split(text: &[u8], chunk_size: usize) -> (Vec<Value>, Option<Value>) {
        let (mut splitter, mut items) = (ItemSplitter::default(), Vec::new());
        for mut chunk in text.chunks(chunk_size) {
            while !chunk.is_empty() {
                let (used, item) = splitter.push(chunk);
                items.extend(item.map(|item| serde_json::from_slice::<Value>(item).unwrap()));
                chunk = &chunk[used..];
            }
        }
        (items, splitter.finish().and_then(|rest| serde_json::from_str(&rest).ok()))
    }

    #[test]
    fn items_are_whole_wherever_a_chunk_ends_and_a_cut_list_is_not() {
        let items = [json!({"a": "}]\"\\", "b": [{"é": "\\\"{"}]}), json!({}), json!({"items": [{"c": 1}]})];
        let metadata = json!({"continue": "[{\"", "shard": {"of": [1]}});
        let text = serde_json::to_vec_pretty(&json!({"items": items, "metadata": metadata})).unwrap();
        for size in 1..=text.len() {
            assert_eq!(split(&text, size), (items.to_vec(), Some(json!({"items": [0, 0, 0], "metadata": metadata}))));
            assert_eq!(split(&text[..size - 1], 7).1, None);
        }
    }
}
