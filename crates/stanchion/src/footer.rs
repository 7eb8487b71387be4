//! Rows that are redrawn in place, below the last line on stderr.
//!
//! The cursor waits on an empty row above them. So erasing needs no count of rows, and works whatever the terminal has
//! done since: a resize, or the echo of Enter or Ctrl-C.

use std::io::{self, Stderr, Write};
use std::sync::atomic::{AtomicBool, Ordering};

const ERASE_BELOW: &str = "\r\x1b[J";

static IS_DRAWN: AtomicBool = AtomicBool::new(false);

/// The rows must fit the terminal, with one to spare.
pub fn draw(rows: &[String]) {
    let text: String = rows.iter().map(|row| format!("\r\n{row}")).collect();
    let back_up = "\x1b[A".repeat(rows.len());
    let mut stderr = io::stderr().lock();
    IS_DRAWN.store(true, Ordering::Relaxed);
    let _ = stderr.write_all(format!("{ERASE_BELOW}{text}\r{back_up}").as_bytes());
}

pub fn erase() {
    let mut stderr = io::stderr().lock();
    if IS_DRAWN.swap(false, Ordering::Relaxed) {
        let _ = stderr.write_all(ERASE_BELOW.as_bytes());
    }
}

/// Stderr with no footer on it, for lines that are to stay.
pub fn stderr() -> Stderr {
    erase();
    io::stderr()
}
