//! A roll's events: as a live view on a terminal, as plain lines elsewhere, or as JSON.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stanchion_roll::api::options::Options;
use stanchion_roll::plan::{Preview, Wait};
use stanchion_roll::run::{Event, GroupProgress, Outcome, ProgressSink};

use super::live_view::{self, Pace, Size, printable, seconds};
use crate::footer;
use crate::terminal::{self, Format};

pub struct Console {
    format: Format,
    has_live_view: bool,
    /// A log keeps every step. A person at a terminal sees the bookkeeping only with `-v`.
    shows_bookkeeping: bool,
    started: Instant,
    /// The time spent at the question of `--interactive`.
    paused: Duration,
    replaced: usize,
    /// [`Self::at_work`], as it was at the latest replacement.
    last_replaced: Duration,
    always_yes: bool,
}

impl Console {
    pub fn new(format: Format, verbosity: u8) -> Self {
        Self {
            format,
            has_live_view: format == Format::Table && terminal::is_interactive(),
            shows_bookkeeping: verbosity > 0 || !std::io::stderr().is_terminal(),
            started: Instant::now(),
            paused: Duration::ZERO,
            replaced: 0,
            last_replaced: Duration::ZERO,
            always_yes: false,
        }
    }

    fn at_work(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.paused)
    }

    pub fn preview(&self, preview: &Preview) {
        emit("preview", [json!(preview)]);
    }

    pub fn finish(&mut self, outcome: &Outcome, options: &Options) {
        footer::erase();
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
            _ => note(&headline),
        }
    }

    fn line(&self, group: &str, event: &Event) {
        let text = match event {
            Event::Waiting { .. } if self.has_live_view => return,
            Event::Step(step) if step.is_bookkeeping() && !self.shows_bookkeeping => return,
            Event::Waiting { reason, time_left } => format!("waiting: {reason}{}", left(*time_left)),
            Event::Step(step) => step.to_string(),
            Event::Warning(reason) => format!("warning: {reason}"),
            Event::Deferred { instance, reason } => {
                format!("{instance} goes back into service until the others are done: {reason}")
            }
            Event::Replaced { instance } => format!("replaced {instance}"),
        };
        let (time, group) = (jiff::Zoned::now().strftime("%T"), if group.is_empty() { "cluster" } else { group });
        // This erases the live view, which stays away while a command runs and may write or ask.
        note(&printable(&format!("{time} {group}: {text}")));
    }
}

impl ProgressSink for Console {
    fn event(&mut self, group: &str, event: Event) {
        if matches!(event, Event::Replaced { .. }) {
            (self.replaced, self.last_replaced) = (self.replaced + 1, self.at_work());
        }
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
        if self.has_live_view {
            let pace = Pace { elapsed: self.at_work(), last_replaced: self.last_replaced };
            footer::draw(&live_view::render(groups, waits, pace, Size::of(std::io::stderr()).unwrap_or_default()));
        }
    }

    /// kops's question. With nobody there to answer, the answer is no.
    async fn confirm(&mut self) -> bool {
        footer::erase();
        while !self.always_yes {
            let _ = write!(std::io::stderr(), "Continue? (Y)es, (N)o, (A)lwaysYes: [Y] ");
            let asked = Instant::now();
            let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
            self.paused += asked.elapsed();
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

fn note(text: &str) {
    let _ = writeln!(footer::stderr(), "{}", live_view::wrapped_for(std::io::stderr(), text));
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

fn left(time_left: Option<Duration>) -> String {
    time_left.map(|time| format!(" (at most {})", seconds(time))).unwrap_or_default()
}
