//! Results go to stdout and everything else to stderr. A reader that has gone away is no reason to stop a roll, so
//! failed writes are ignored.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

/// What most commands take for `-o`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn result(line: impl Display) {
    try_result(line);
}

/// Returns false if stdout has been closed.
pub fn try_result(line: impl Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

/// As [`try_result`], but on a terminal it replaces what was there.
pub fn screen(text: impl Display) -> bool {
    let clear = if std::io::stdout().is_terminal() && allows_colour() { "\x1b[H\x1b[2J" } else { "" };
    try_result(format_args!("{clear}{text}"))
}

pub fn note(line: impl Display) {
    let _ = writeln!(crate::footer::stderr(), "{line}");
}

/// Whether stderr may be redrawn and coloured.
pub fn is_interactive() -> bool {
    std::io::stderr().is_terminal() && allows_colour()
}

pub fn allows_colour() -> bool {
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    !plain && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Columns padded with tabs to stops of 8, as kops prints them. Without a final newline.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    const TAB: usize = 8;
    let lines =
        || std::iter::once(header.to_vec()).chain(rows.iter().map(|row| row.iter().map(String::as_str).collect()));
    let widest =
        |column: usize| lines().filter_map(|cells| Some(cells.get(column)?.chars().count())).max().unwrap_or(0);
    let stops: Vec<_> = (0..header.len()).map(|column| widest(column) / TAB + 1).collect();
    let render = |cells: Vec<&str>| {
        let padded = cells
            .iter()
            .zip(&stops)
            .map(|(cell, stops)| format!("{cell}{}", "\t".repeat(stops - cell.chars().count() / TAB)));
        padded.collect::<String>().trim_end_matches('\t').to_owned()
    };
    lines().map(render).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_column_ends_at_the_tab_stop_after_its_widest_cell() {
        let rows = [["1234567", "12345678", "x"], ["1", "1", "y"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::table(&["A", "B", "C"], &rows), "A\tB\t\tC\n1234567\t12345678\tx\n1\t1\t\ty");
    }
}
