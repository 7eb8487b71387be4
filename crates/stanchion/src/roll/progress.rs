//! A roll's events: as a live view on a terminal, as plain lines elsewhere, or as JSON.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use stanchion_input::go::format_duration;
use stanchion_roll::api::options::Options;
use stanchion_roll::plan::{Preview, Wait};
use stanchion_roll::run::{Event, GroupProgress, Outcome, ProgressSink};
use stanchion_roll::step::Step;

use crate::terminal::{self, Format};

/// More would scroll off a small terminal. Finished groups make room first.
const MOST_BARS: usize = 12;

pub struct Console {
    format: Format,
    bars: Option<Bars>,
    started: Instant,
    replaced: usize,
    always_yes: bool,
    verbose: bool,
}

impl Console {
    pub fn new(format: Format, verbosity: u8) -> Self {
        let bars = (format == Format::Table && terminal::is_interactive()).then(Bars::default);
        Self { format, bars, started: Instant::now(), replaced: 0, always_yes: false, verbose: verbosity > 0 }
    }

    pub fn preview(&self, preview: &Preview) {
        emit("preview", [json!(preview)]);
    }

    pub fn finish(&mut self, outcome: &Outcome, options: &Options) {
        self.bars.iter_mut().for_each(Bars::clear);
        let (replaced, elapsed) = (self.replaced, self.started.elapsed());
        let (name, headline) = match outcome {
            Outcome::Done if options.abort => ("aborted", "The roll is aborted, and its marks are removed.".to_owned()),
            Outcome::Done => {
                ("done", format!("Rolling update completed: {replaced} replaced in {}.", seconds(elapsed)))
            }
            Outcome::Interrupted => ("interrupted", "Interrupted at a safe point.".to_owned()),
            Outcome::Declined => ("declined", "Stopped as you asked.".to_owned()),
            Outcome::Stopped(stop) => {
                let cause = stop.timeout.map(|flag| format!(" when {flag} ran out")).unwrap_or_default();
                let reasons: String = stop.reasons.iter().map(|reason| format!("\n  {reason}")).collect();
                ("stopped", format!("Error: the roll stopped{cause}:{reasons}"))
            }
        };
        if self.format == Format::Json {
            let reasons = if let Outcome::Stopped(stop) = outcome {
                stop.reasons.iter().map(|reason| json!(reason.explained())).collect()
            } else {
                Vec::new()
            };
            emit(
                "finished",
                [json!({"outcome": name, "replaced": replaced, "seconds": elapsed.as_secs(), "reasons": reasons})],
            );
        }
        match (outcome, self.format) {
            (Outcome::Done, Format::Table) => terminal::result(headline),
            (Outcome::Done, Format::Json) => {}
            _ => terminal::note(headline),
        }
    }

    fn line(&mut self, group: &str, event: &Event) {
        let text = match event {
            Event::Step(step) if step.is_bookkeeping() && self.bars.is_some() && !self.verbose => return,
            // The bars show these.
            Event::Waiting { .. } if self.bars.is_some() => return,
            Event::Waiting { reason, time_left } => format!("waiting: {reason}{}", left(*time_left)),
            Event::Step(step) => step.to_string(),
            Event::Warning(reason) => format!("warning: {reason}"),
            Event::Deferred { instance, reason } => {
                format!("{instance} goes back into service until the others are done: {reason}")
            }
            Event::Replaced { instance } => format!("replaced {instance}"),
        };
        let line = format!(
            "{} {}: {text}",
            jiff::Zoned::now().strftime("%T"),
            if group.is_empty() { "cluster" } else { group }
        );
        match &mut self.bars {
            // The command writes to the same terminal, so the bars give way until it is done.
            Some(bars) if matches!(event, Event::Step(Step::RunCommand { .. })) => {
                bars.clear();
                terminal::note(line);
            }
            Some(bars) => bars.frame.suspend(|| terminal::note(line)),
            None => terminal::note(line),
        }
    }
}

impl ProgressSink for Console {
    fn event(&mut self, group: &str, event: Event) {
        self.replaced += usize::from(matches!(event, Event::Replaced { .. }));
        if self.format == Format::Table {
            return self.line(group, &event);
        }
        let (name, fields) = match &event {
            Event::Step(step) => ("step", [json!(step), json!({"message": step.to_string()})]),
            Event::Waiting { reason, time_left } => {
                ("waiting", [json!(reason.explained()), json!({"secondsLeft": time_left.map(|time| time.as_secs())})])
            }
            Event::Warning(reason) => ("warning", [json!(reason.explained()), Value::Null]),
            Event::Deferred { instance, reason } => {
                ("deferred", [json!(reason.explained()), json!({"instance": instance})])
            }
            Event::Replaced { instance } => ("replaced", [json!({"instance": instance}), Value::Null]),
        };
        emit(name, fields.into_iter().chain((!group.is_empty()).then(|| json!({"group": group}))));
    }

    fn progress(&mut self, groups: &[GroupProgress], waits: &[Wait]) {
        self.bars.iter_mut().for_each(|bars| bars.draw(groups, waits));
    }

    /// kops's question. With nobody there to answer, the answer is no.
    async fn confirm(&mut self) -> bool {
        self.bars.iter_mut().for_each(Bars::clear);
        while !self.always_yes {
            let _ = write!(std::io::stderr(), "Continue? (Y)es, (N)o, (A)lwaysYes: [Y] ");
            let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
            let Ok(Some(Ok(line))) = line else { return false };
            match line.trim().to_lowercase().as_str() {
                "" | "y" | "yes" => return true,
                "n" | "no" => return false,
                "a" | "always" | "alwaysyes" => self.always_yes = true,
                _ => {}
            }
        }
        true
    }
}

#[derive(Default)]
struct Bars {
    frame: MultiProgress,
    rows: Vec<ProgressBar>,
}

impl Bars {
    fn draw(&mut self, groups: &[GroupProgress], waits: &[Wait]) {
        let finished = groups.iter().take_while(|group| group.remaining == 0).count();
        let shown = groups.iter().skip(groups.len().saturating_sub(MOST_BARS).min(finished)).take(MOST_BARS);
        let (replaced, remaining) =
            groups.iter().fold((0, 0), |sum, group| (sum.0 + group.replaced, sum.1 + group.remaining));
        let whole = GroupProgress { name: String::new(), replaced, remaining };
        let rows: Vec<_> = shown.chain([&whole]).collect();
        if rows.len() != self.rows.len() {
            self.clear();
            let style = ProgressStyle::with_template("{prefix:.bold} {bar:12.green/dim} {pos:>3}/{len:3} {wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─");
            self.rows = rows.iter().map(|_| self.frame.add(ProgressBar::new(0).with_style(style.clone()))).collect();
        }

        let width = rows.iter().map(|group| group.name.len()).max().unwrap_or(0).max("cluster".len());
        for (bar, group) in self.rows.iter().zip(rows) {
            let mut waits = waits.iter().filter(|wait| wait.group == group.name);
            let message = match (waits.next(), waits.count()) {
                (None, _) => String::new(),
                (Some(wait), more) => {
                    let time_left = wait.time_left.map(|time| format!("[{} left] ", seconds(time))).unwrap_or_default();
                    format!(
                        "{time_left}{}{}",
                        wait.reason,
                        if more > 0 { format!(", and {more} more") } else { String::new() }
                    )
                }
            };
            bar.set_prefix(format!("{:width$}", if group.name.is_empty() { "cluster" } else { &group.name }));
            bar.set_length((group.replaced + group.remaining) as u64);
            bar.set_position(group.replaced as u64);
            bar.set_message(message);
        }
        self.rows.iter().take(1).for_each(ProgressBar::force_draw);
    }

    fn clear(&mut self) {
        self.rows.drain(..).for_each(|bar| self.frame.remove(&bar));
        let _ = self.frame.clear();
    }
}

/// One line, with the fields of all `parts`.
fn emit(event: &str, parts: impl IntoIterator<Item = Value>) {
    let head = json!({"time": jiff::Timestamp::now(), "event": event});
    let objects = parts
        .into_iter()
        .chain([head])
        .filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None });
    terminal::result(Value::Object(objects.flatten().collect()));
}

fn seconds(time: Duration) -> String {
    format_duration(Duration::from_secs(time.as_secs()))
}

fn left(time_left: Option<Duration>) -> String {
    time_left.map(|time| format!(" (at most {})", seconds(time))).unwrap_or_default()
}
