//! Decodes a file's bytes as text.

use crate::{Error, MAX_BYTES};

const HAS_NUL: &str =
    "this has NUL characters, so it is binary, UTF-32, or UTF-16 without a byte order mark: save the file as UTF-8";
const UNDECODABLE: &str = "this is not UTF-8 or UTF-16 text: save the file as UTF-8";

/// A byte order mark decides between UTF-8 and UTF-16, and a file without one is UTF-8. The text has no mark, and LF
/// for every line ending.
pub fn to_text(file: &str, bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::in_file(file, format!("larger than {} MiB: split the file", MAX_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let error_at = |character: char, message| {
        let line = 1 + text.chars().take_while(|it| *it != character).filter(|it| *it == '\n').count();
        Err(Error::on_line(file, line, message))
    };
    // A parser would take a NUL for the end, and silently drop the rest.
    if text.contains('\0') {
        return error_at('\0', HAS_NUL);
    }
    if is_malformed {
        return error_at(char::REPLACEMENT_CHARACTER, UNDECODABLE);
    }
    if !text.contains('\r') && !text.contains('\u{feff}') {
        return Ok(text.into_owned());
    }
    // Files joined with `cat` keep their marks at the start of a line.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}
