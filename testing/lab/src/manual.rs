//! The commands in `docs/`, for tests that run them as they are written.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The text of a page, from the heading that begins with these words to the next.
pub fn section(page: &str, heading: &str) -> Result<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../docs/{page}.md"));
    let text = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    let found = text.split("\n##").find(|section| section.trim_start_matches(['#', ' ']).starts_with(heading));
    Ok(found.with_context(|| format!("{page} has no section {heading:?}"))?.to_owned())
}

/// The lines of that section's `sh` blocks. A line that is continued counts as one.
pub fn lines(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = section(page, heading)?.replace("\\\n", "");
    let blocks = text.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
    let lines: Vec<_> = blocks.flat_map(str::lines).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    ensure!(!lines.is_empty(), "{page} has no commands under {heading:?}");
    Ok(lines)
}
