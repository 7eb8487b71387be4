//! What a terminal shows of a roll under way: a bar for each unfinished group, what it waits for, and an estimate.

use std::os::fd::AsFd;
use std::time::Duration;

use stanchion_input::go::format_duration;
use stanchion_roll::plan::Wait;
use stanchion_roll::reason::Reason;
use stanchion_roll::run::GroupProgress;
use textwrap::{Options, WordSplitter};

/// A taller view would push the roll's latest lines off the screen.
const MOST_ROWS: usize = 18;
const BAR_WIDTH: usize = 12;

#[derive(Clone, Copy)]
pub struct Size {
    columns: usize,
    rows: usize,
}

impl Size {
    /// `None` unless the stream is a terminal that knows its size.
    pub fn of(stream: impl AsFd) -> Option<Self> {
        let (columns, rows) = terminal_size::terminal_size_of(stream)?;
        Some(Self { columns: columns.0.into(), rows: rows.0.into() })
    }

    fn wrapping<'i>(self) -> Options<'i> {
        Options::new(self.columns).word_splitter(WordSplitter::NoHyphenation)
    }

    fn rows_of(self, text: &str, indent: &'static str) -> Vec<String> {
        let options = self.wrapping().initial_indent(indent).subsequent_indent("    ");
        textwrap::wrap(text, options).into_iter().map(String::from).collect()
    }
}

impl Default for Size {
    fn default() -> Self {
        Self { columns: 80, rows: 24 }
    }
}

/// For a terminal, breaks each line between words. Tables, and words that are longer than a row, stay as they are.
pub fn wrapped_for(stream: impl AsFd, text: &str) -> String {
    let Some(size) = Size::of(stream) else { return text.to_owned() };
    let wrap = |line: &str| {
        let indent = " ".repeat(line.len() - line.trim_start().len() + 4);
        let options = size.wrapping().break_words(false).subsequent_indent(&indent);
        if line.contains('\t') { line.to_owned() } else { textwrap::fill(line, options) }
    };
    text.split('\n').map(wrap).collect::<Vec<_>>().join("\n")
}

/// How long this run has taken. The time at the prompt of `--interactive` is left out.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub elapsed: Duration,
    /// `elapsed`, as it was at the latest replacement.
    pub last_replaced: Duration,
}

/// Groups that wait come first. What does not fit is counted, and never cut.
pub fn render(groups: &[GroupProgress], waits: &[Wait], pace: Pace, size: Size) -> Vec<String> {
    let of_group = |name: &str| waits.iter().filter(|wait| wait.group == name).collect::<Vec<_>>();
    let reason = |wait: &Wait| size.rows_of(&printable(&format!("{}{}", wait.reason, time_limit(wait))), "  ");
    let mut shown: Vec<_> = groups.iter().map(|group| (group, of_group(&group.name))).collect();
    shown.retain(|(group, waits)| group.remaining > 0 || !waits.is_empty());
    shown.sort_by_key(|(_, waits)| waits.is_empty());

    let of_no_group = waits.iter().filter(|wait| groups.iter().all(|group| group.name != wait.group));
    let mut items = vec![size.rows_of(&summary(groups, pace), "")];
    items.extend(of_no_group.map(reason));
    for (group, waits) in shown {
        items.push(size.rows_of(&bar(group), ""));
        items.extend(waits.into_iter().map(reason));
    }

    // One row is the cursor's, and one counts the rest.
    let room = size.rows.min(MOST_ROWS).saturating_sub(2);
    let (mut rows, mut items) = (Vec::new(), items.into_iter().peekable());
    while let Some(item) = items.next_if(|item| rows.len() + item.len() <= room) {
        rows.extend(item);
    }
    rows.extend((items.len() > 0).then(|| format!("and {} more", items.len())));
    rows
}

fn bar(GroupProgress { name, replaced, remaining }: &GroupProgress) -> String {
    let total = replaced + remaining;
    let filled = (BAR_WIDTH * replaced).checked_div(total).unwrap_or(0);
    let (done, left) = ("━".repeat(filled), "─".repeat(BAR_WIDTH - filled));
    format!("\x1b[32m{done}\x1b[0m{left} {replaced}/{total} {}", printable(name))
}

fn summary(groups: &[GroupProgress], pace: Pace) -> String {
    let replaced: usize = groups.iter().map(|group| group.replaced).sum();
    let remaining: usize = groups.iter().map(|group| group.remaining).sum();
    let so_far = format!("{replaced} of {} replaced in {}", replaced + remaining, seconds(pace.elapsed));
    if replaced == 0 || remaining == 0 {
        return format!("{so_far}.");
    }
    let each = pace.last_replaced.div_f64(replaced as f64);
    // An instance that is late does not make those after it any faster.
    let spent_on_next = pace.elapsed.saturating_sub(pace.last_replaced).min(each);
    match each.mul_f64(remaining as f64).saturating_sub(spent_on_next).as_secs() {
        0 => format!("{so_far}. The last one is taking longer than the others."),
        1..60 => format!("{so_far}. Estimate: under a minute to go."),
        left => format!("{so_far}. Estimate: about {} min to go.", (left + 30) / 60),
    }
}

/// A pause ends by itself. Any other wait has a deadline, which says nothing of how long it is likely to take.
fn time_limit(wait: &Wait) -> String {
    let is_pause =
        matches!(wait.reason, Reason::Interval { .. } | Reason::PostDrainDelay { .. } | Reason::ServiceBalancer { .. });
    let verb = if is_pause { "goes on" } else { "times out" };
    wait.time_left.map(|time| format!(" ({verb} in {})", seconds(time))).unwrap_or_default()
}

/// Reasons quote annotations and servers' errors, which must not move the cursor.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn seconds(time: Duration) -> String {
    format_duration(Duration::from_secs(time.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(name: &str, replaced: usize, remaining: usize) -> GroupProgress {
        GroupProgress { name: name.into(), replaced, remaining }
    }

    #[test]
    fn the_estimate_follows_the_pace_so_far() {
        let after = |elapsed, remaining| {
            let pace = Pace { elapsed: Duration::from_secs(elapsed), last_replaced: Duration::from_secs(240) };
            summary(&[group("nodes", 2, remaining)], pace)
        };
        assert_eq!(after(240, 3), "2 of 5 replaced in 4m0s. Estimate: about 6 min to go.");
        assert_eq!(after(300, 3), "2 of 5 replaced in 5m0s. Estimate: about 5 min to go.");
        assert_eq!(after(900, 3), "2 of 5 replaced in 15m0s. Estimate: about 4 min to go.");
        assert_eq!(after(330, 1), "2 of 3 replaced in 5m30s. Estimate: under a minute to go.");
        assert_eq!(after(900, 1), "2 of 3 replaced in 15m0s. The last one is taking longer than the others.");
    }

    #[test]
    fn on_a_small_terminal_reasons_go_before_idle_groups_and_finished_groups_are_left_out() {
        let groups = [group("done", 1, 0), group("idle", 0, 1), group("busy", 0, 1), group("later", 0, 1)];
        let reason = Reason::PostDrainDelay { node: "a\nb".into() };
        let waits = [Wait { group: "busy".into(), reason, time_left: Some(Duration::from_secs(5)) }];
        let expected = [
            "1 of 4 replaced in 1m0s. Estimate: about 3 min to go.",
            "\x1b[32m\x1b[0m──────────── 0/1 busy",
            "  the post-drain delay of node a b has not passed (goes on",
            "    in 5s)",
            "and 2 more",
        ];
        let pace = Pace { elapsed: Duration::from_mins(1), last_replaced: Duration::from_mins(1) };
        assert_eq!(render(&groups, &waits, pace, Size { columns: 60, rows: 6 }), expected);
    }
}
