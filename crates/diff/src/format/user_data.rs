//! Decodes user data into its files, through Base64, gzip, MIME, cloud-config and kube-aws's S3 part.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use stanchion_input::MAX_BYTES;

use super::secrets::{is_secret_document, is_secret_file};
use super::{Presenter, spelled_out};
use crate::report::{Detail, FileDiff};
use crate::stack::part_addresses;
use crate::template::parse_yaml;
use crate::value::{Symbol, Value};

pub type Parts = BTreeMap<String, Arc<[u8]>>;

/// For one comparison. Each resource may take [`MAX_BYTES`] of it.
pub const MAX_TOTAL_BYTES: usize = 128 << 20;

const S3_PART: &str = "S3 part";
const SCRIPT: &str = "user data";
const GZIP: [u8; 2] = [0x1f, 0x8b];
const MAX_ENCODING_DEPTH: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("decompresses to more than {} MiB, or to more than {} MiB with the rest", MAX_BYTES >> 20, MAX_TOTAL_BYTES >> 20)]
pub struct TooLarge;

/// The files of one side, by whether they come from S3 and by name.
struct Files {
    contents: BTreeMap<(bool, String), Vec<u8>>,
    is_from_s3: bool,
    /// How many more bytes may be decompressed.
    allowance: usize,
}

pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    STANDARD_NO_PAD.decode(digits).ok()
}

pub fn compare(
    presenter: &Presenter<'_>,
    (old, new): (&Value, &Value),
    parts: (&Parts, &Parts),
) -> Result<Detail, TooLarge> {
    let is_secret =
        |value: &Value| matches!(value.argument_of("Fn::Base64").unwrap_or(value).symbol(), Some(Symbol::Secret(_)));
    if is_secret(old) || is_secret(new) {
        return Ok(Detail { summary: Some("changed".to_owned()), ..Detail::default() });
    }
    let addresses = (part_addresses(old), part_addresses(new));
    let fetched = |addresses: &[String], parts: &Parts| {
        addresses.iter().map(|address| parts.get(address).cloned()).collect::<Option<Vec<_>>>()
    };
    // With one side's part missing, the other's would look all new.
    let both = fetched(&addresses.0, parts.0).zip(fetched(&addresses.1, parts.1));
    let is_part_unseen = both.is_none() && addresses.0 != addresses.1;
    let (old_parts, new_parts) = both.unwrap_or_default();
    let old = Files::of(old, &old_parts, &presenter.allowance)?.contents;
    let new = Files::of(new, &new_parts, &presenter.allowance)?.contents;

    let names: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
    let files: Vec<FileDiff> = changed
        .map(|key @ (is_from_s3, name)| {
            let texts = [&old, &new].map(|files| str::from_utf8(files.get(key).map_or(&[][..], Vec::as_slice)).ok());
            let lines = match texts {
                [Some(old), Some(new)]
                    if !is_secret_file(name) && !is_secret_document(old) && !is_secret_document(new) =>
                {
                    Some(presenter.line_diff(old, new))
                }
                _ => None,
            };
            FileDiff { name: presenter.inline(&name.as_str().into()), lines, is_from_s3: *is_from_s3 }
        })
        .collect();
    let summary = match files.is_empty() {
        _ if is_part_unseen => Some("its S3 part changes too, but is not available"),
        true => Some("changed, though it decodes to the same text"),
        false => None,
    };
    Ok(Detail { files, summary: summary.map(str::to_owned), ..Detail::default() })
}

impl Files {
    fn of(user_data: &Value, parts: &[Arc<[u8]>], shared: &Cell<usize>) -> Result<Self, TooLarge> {
        let allowance = shared.get().min(MAX_BYTES);
        let mut files = Self { contents: BTreeMap::new(), is_from_s3: false, allowance };
        let bytes = match user_data.argument_of("Fn::Base64") {
            Some(plain) => spelled_out(plain).into_bytes(),
            None => user_data.text().and_then(decode_base64).unwrap_or_else(|| spelled_out(user_data).into_bytes()),
        };
        files.unpack(SCRIPT, bytes, 0)?;
        files.is_from_s3 = true;
        parts.iter().try_for_each(|part| files.unpack(S3_PART, part.to_vec(), 0))?;
        shared.set(shared.get() - (allowance - files.allowance));
        Ok(files)
    }

    fn unpack(&mut self, name: &str, bytes: Vec<u8>, depth: usize) -> Result<(), TooLarge> {
        let bytes = self.decompressed(bytes)?;
        let rest = match str::from_utf8(&bytes) {
            Ok(text)
                if depth < MAX_ENCODING_DEPTH
                    && let Some(boundary) = mime_boundary(text) =>
            {
                self.take_mime_parts(name, text, boundary, depth)?.into_bytes()
            }
            Ok(text) if text.contains("write_files:") => self.take_written_files(text)?.into_bytes(),
            _ => bytes,
        };
        self.add(name, &rest);
        Ok(())
    }

    /// A path may be written twice.
    fn add(&mut self, name: &str, content: &[u8]) {
        self.contents.entry((self.is_from_s3, name.to_owned())).or_default().extend(content);
    }

    /// Damaged gzip stays as it is, and so shows as changed.
    fn decompressed(&mut self, bytes: Vec<u8>) -> Result<Vec<u8>, TooLarge> {
        if !bytes.starts_with(&GZIP) {
            return Ok(bytes);
        }
        let mut plain = Vec::new();
        let outcome =
            flate2::read::MultiGzDecoder::new(&*bytes).take(self.allowance as u64 + 1).read_to_end(&mut plain);
        self.allowance = self.allowance.checked_sub(plain.len()).ok_or(TooLarge)?;
        Ok(if outcome.is_ok() { plain } else { bytes })
    }

    /// Returns what is left: the headers.
    fn take_mime_parts(&mut self, name: &str, text: &str, boundary: &str, depth: usize) -> Result<String, TooLarge> {
        let mut rest = String::new();
        for (index, part) in text.split(&format!("\n--{boundary}")).enumerate() {
            let (headers, body) =
                part.split_once("\r\n\r\n").or(part.split_once("\n\n")).filter(|_| index > 0).unwrap_or((part, ""));
            rest.extend([headers.trim(), "\n"]);
            let is_encoded = headers.to_ascii_lowercase().contains("content-transfer-encoding: base64");
            let decoded = is_encoded.then(|| decode_base64(body)).flatten();
            if !body.is_empty() {
                self.unpack(&format!("{name}, part {index}"), decoded.unwrap_or_else(|| body.into()), depth + 1)?;
            }
        }
        Ok(rest)
    }

    /// Returns the rest of a cloud-config, with its comments and layout, and each file's other settings.
    fn take_written_files(&mut self, text: &str) -> Result<String, TooLarge> {
        let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let (mut rest, mut in_list) = (String::new(), false);
        let mut lines = text.split_inclusive('\n').peekable();
        while let Some(line) = lines.next() {
            if !(in_list && line.trim_start().starts_with("- ")) {
                in_list = line.trim_end() == "write_files:" || (in_list && !is_content(line));
                rest.push_str(line);
                continue;
            }
            let mut item = line.to_owned();
            item.extend(std::iter::from_fn(|| {
                lines.next_if(|next| next.trim().is_empty() || indent(next) > indent(line))
            }));
            let parsed = parse_yaml("", &item).unwrap_or_default();
            let file = parsed.items().first().cloned().unwrap_or_default();
            let (Some(path), Some(content)) = (file.get("path").text(), file.get("content").text()) else {
                // What cannot be taken apart may still be a credential, and is then hidden as one.
                let named = item.lines().find_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("path:"));
                match named {
                    Some(path) => self.add(path.trim(), item.as_bytes()),
                    None => rest.push_str(&item),
                }
                continue;
            };
            let encoding = file.get("encoding").text().unwrap_or_default();
            let decoded =
                (encoding.contains("b64") || encoding.contains("base64")).then(|| decode_base64(content)).flatten();
            let content = self.decompressed(decoded.unwrap_or_else(|| content.into()))?;
            self.add(path, &content);
            rest.extend([
                &" ".repeat(indent(line)),
                "- ",
                &spelled_out(&file.filtered(|key, _| key != "content")),
                "\n",
            ]);
        }
        Ok(rest)
    }
}

fn mime_boundary(text: &str) -> Option<&str> {
    let headers =
        text.split("\n--").next().filter(|headers| headers.contains("multipart/") && !headers.starts_with('#'))?;
    let value = headers.split_once("boundary=")?.1.lines().next()?;
    Some(value.split(';').next()?.trim().trim_matches('"')).filter(|boundary| !boundary.is_empty())
}
