//! Logs, on stderr.

use std::fmt;
use std::sync::OnceLock;

use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::terminal;

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, clap::Args)]
#[group(id = "log")]
pub struct Flags {
    /// How the log is written; json is one object a line
    #[arg(long, env = "STANCHION_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Flags {
    /// Takes an old tool's setting, unless JSON is asked for already.
    #[must_use]
    pub fn or(self, other: Option<Format>) -> Self {
        other.filter(|_| self.log_format == Format::Text).map_or(self, |log_format| Self { log_format })
    }

    /// Call this before anything that can log or fail. The level may not be known yet.
    pub fn apply(self) {
        let _ = FORMAT.set(self.log_format);
    }
}

fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// Logs the error that ends the process.
pub fn fatal(error: &str) {
    if is_json() {
        init(0);
        tracing::error!("{error}");
    } else {
        terminal::note(format_args!("Error: {error}"));
    }
}

/// `verbosity` is klog's `-v`. Libraries stay silent at every level, since theirs may quote requests.
pub fn init(verbosity: u8) {
    init_at(match verbosity {
        0 | 1 => Level::INFO,
        2.. => Level::DEBUG,
    });
}

/// The first call in a process decides the level.
pub fn init_at(level: Level) {
    install(Targets::new().with_target("stanchion", level));
}

/// One crate at a level of its own, and the others at the usual one.
pub fn init_with(crate_name: &str, level: Level) {
    install(Targets::new().with_target("stanchion", Level::INFO).with_target(crate_name, level));
}

fn install(levels: Targets) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(crate::footer::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if is_json() {
        // Rust's own report of a panic is several lines of plain text.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        lines.event_format(JsonLine).boxed()
    } else {
        lines.boxed()
    };
    let _ = tracing_subscriber::registry().with(lines).with(levels).try_init();
}

struct JsonLine;

impl<S, N> FormatEvent<S, N> for JsonLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Map::new();
        let mut put = |key: &str, text: String| drop(line.insert(key.to_owned(), text.into()));
        put("time", format!("{:.6}", jiff::Timestamp::now()));
        put("level", event.metadata().level().as_str().to_lowercase());
        // The only spans are those of `stanchion run`, which are named after their jobs.
        if let Some(job) = context.event_scope().and_then(|scope| scope.from_root().next()) {
            put("controller", job.name().to_owned());
        }
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| put(field.name(), format!("{value:?}")));
        writeln!(writer, "{}", Value::Object(line))
    }
}
