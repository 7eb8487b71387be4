//! Differences between two sequences, and between two texts by line.

use std::hash::Hash;
use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Alignment is quadratic at worst. Beyond this many items between the first and the last difference, they are one edit.
const MAX_ITEMS_TO_ALIGN: usize = 20_000;

/// Each run of old items that is replaced by a run of new ones. One of the two may be empty.
pub fn edits<T: Hash + Ord>(old: &[T], new: &[T]) -> Vec<(Range<usize>, Range<usize>)> {
    let head = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (old.get(head..).unwrap_or_default(), new.get(head..).unwrap_or_default());
    let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let (old, new) = (old.get(..old.len() - tail).unwrap_or_default(), new.get(..new.len() - tail).unwrap_or_default());
    let placed = |range: Range<usize>| range.start + head..range.end + head;
    if old.len() + new.len() > MAX_ITEMS_TO_ALIGN {
        return vec![(placed(0..old.len()), placed(0..new.len()))];
    }
    // The positions are counted here, so that an empty run too lies where it belongs.
    let (mut edits, mut at) = (Vec::new(), (0, 0));
    for (tag, removed, added) in capture_diff_slices(Algorithm::Myers, old, new).iter().map(|op| op.as_tag_tuple()) {
        let end = (at.0 + removed.len(), at.1 + added.len());
        edits.extend((tag != DiffTag::Equal).then(|| (placed(at.0..end.0), placed(at.1..end.1))));
        at = end;
    }
    edits
}

/// Each side is a text, which is compared, and its lines as they may be shown.
pub fn diff(
    (old, old_shown): (&str, &[String]),
    (new, new_shown): (&str, &[String]),
    context: Option<usize>,
) -> Vec<String> {
    let (old, new): (Vec<_>, Vec<_>) = (old.split_inclusive('\n').collect(), new.split_inclusive('\n').collect());
    let mut lines = Vec::new();
    let mut next = 0;
    let context = context.unwrap_or(usize::MAX / 4);
    for (removed, added) in edits(&old, &new) {
        let after_last = if lines.is_empty() { 0 } else { context };
        push_unchanged(&mut lines, old_shown.get(next..removed.start).unwrap_or_default(), after_last, context);
        next = removed.end;
        let mut removed = old_shown.get(removed).unwrap_or_default().to_vec();
        let mut added = new_shown.get(added).unwrap_or_default().to_vec();
        removed.iter_mut().zip(&mut added).for_each(|(old, new)| super::invisible::tell_apart(old, new));
        lines.extend(removed.iter().map(|line| format!("- {line}")));
        lines.extend(added.iter().map(|line| format!("+ {line}")));
    }
    push_unchanged(&mut lines, old_shown.get(next..).unwrap_or_default(), context, 0);
    lines
}

/// Keeps `first` and `last` lines of a run. A context as long as the run keeps all of it.
fn push_unchanged(lines: &mut Vec<String>, run: &[String], first: usize, last: usize) {
    let shown = |line: &String| format!("  {line}");
    if run.len() <= first + last {
        return lines.extend(run.iter().map(shown));
    }
    lines.extend(run.iter().take(first).map(shown));
    lines.push("...".to_owned());
    lines.extend(run.iter().skip(run.len() - last).map(shown));
}
