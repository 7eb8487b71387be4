//! A [`Report`] as text, Markdown or JSON.

mod markdown;
mod outline;
mod text;

use serde::Serialize;

pub use markdown::markdown;
pub use text::{printable, text};

use crate::Report;
use crate::gate::Gate;
use crate::report::{Counts, StackReport};

pub fn json(report: &Report) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Document<'a> {
        stacks: &'a [StackReport],
        counts: Counts,
        complete: bool,
        gaps: Vec<&'a str>,
        notes: &'a [String],
        #[serde(skip_serializing_if = "Option::is_none")]
        gate: &'a Option<Gate>,
    }
    let Report { stacks, gaps, notes, gate } = report;
    let gaps: Vec<&str> = gaps.iter().map(|gap| &*gap.text).collect();
    let document = Document { stacks, counts: report.counts(), complete: gaps.is_empty(), gaps, notes, gate };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}
