//! Scenarios that share one lab, each of which is a `#[test]` of its own. See [`scenarios!`](crate::scenarios).
//!
//! The first of these tests to start asks the test binary which of the others were selected, runs them all in one lab,
//! and keeps the results. Every test then reports its own result.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::{Lab, process, requirements, sandbox};

/// Carries the [`Runner`] into the lab.
const RUNNER_VARIABLE: &str = "STANCHION_LAB_RUNNER";

tokio::task_local! {
    /// The test name of the scenario that is being polled.
    pub(crate) static CURRENT: String;
}

/// Declares scenarios that share a lab. Each becomes a `#[test]` in a new module, under its function's name.
///
/// ```text
/// stanchion_lab::scenarios! {
///     mod on_one_cluster;
///     install tools::path(Tool::Kubectl);
///     async |lab| {
///         let cluster = Cluster::start(&lab, "main").await?;
///         required [setup::the_chart_installs(&cluster)];
///         in_turn [nodes::one_joins(&cluster), nodes::one_leaves(&cluster)];
///         together [pods::one_starts(&cluster), pods::one_stops(&cluster)];
///         at_most(2) through in_own_namespace(&cluster) [jobs::one_ends, jobs::one_fails, jobs::one_hangs];
///     }
/// }
/// ```
///
/// Each `install` runs before the lab is entered, while there is a network. The body is ordinary statements and stages:
///
/// | Stage | Runs |
/// |---|---|
/// | `in_turn` | The selected scenarios, one after another |
/// | `together` | The selected scenarios, all at once |
/// | `at_most(n)` | The selected scenarios, `n` at a time |
/// | `required` | Scenarios that later ones build on: in turn, selected or not. A failure ends the run |
///
/// A scenario's arguments are evaluated even if it is not selected. With `through f(a)`, the stage lists bare functions,
/// and calls `f(a, function)` for each. Name the module `main_lane` to put the scenarios in that lane.
#[macro_export]
macro_rules! scenarios {
    (mod $module:ident; $(install $install:expr;)* async |$lab:ident| { $($body:tt)* }) => {
        /// Reports the result of one scenario.
        fn $module(name: &str) -> ::anyhow::Result<()> {
            static SUITE: $crate::scenarios::Suite =
                $crate::scenarios::Suite::new(concat!(module_path!(), "::", stringify!($module)));
            let install = || {
                $($install?;)*
                Ok(())
            };
            SUITE.report(name, install, async |$lab, runner| {
                $crate::scenarios!(@each run runner; $($body)*);
                Ok(())
            })
        }

        mod $module {
            use super::$module as report;

            $crate::scenarios!(@each declare runner; $($body)*);
        }
    };

    // Goes through the body, once to `run` it and once to `declare` its tests.
    (@each $pass:ident $runner:ident;) => {};
    (@each $pass:ident $runner:ident;
        $mode:ident $(($limit:expr))? [$($($path:ident)::+ ($($argument:expr),* $(,)?)),+ $(,)?]; $($rest:tt)*
    ) => {
        $crate::scenarios!(@$pass $runner $mode $(($limit))? $([$($path)+] $($path)::+($($argument),*);)+);
        $crate::scenarios!(@each $pass $runner; $($rest)*);
    };
    (@each $pass:ident $runner:ident;
        $mode:ident $(($limit:expr))? through $wrapper:ident $arguments:tt [$($($path:ident)::+),+ $(,)?]; $($rest:tt)*
    ) => {
        $crate::scenarios!(
            @$pass $runner $mode $(($limit))?
            $([$($path)+] $crate::scenarios!(@call $wrapper $arguments $($path)::+);)+
        );
        $crate::scenarios!(@each $pass $runner; $($rest)*);
    };
    (@each run $runner:ident; $statement:stmt; $($rest:tt)*) => {
        $statement
        $crate::scenarios!(@each run $runner; $($rest)*);
    };
    (@each declare $runner:ident; $statement:stmt; $($rest:tt)*) => {
        $crate::scenarios!(@each declare $runner; $($rest)*);
    };

    (@run $runner:ident required $($path:tt $call:expr;)+) => {
        $($runner.required($crate::scenarios!(@name $path), Box::pin($call)).await?;)+
    };
    (@run $runner:ident in_turn $($path:tt $call:expr;)+) => {
        $($crate::scenarios!(@run $runner at_most(1) $path $call;);)+
    };
    (@run $runner:ident together $($scenarios:tt)+) => {
        $crate::scenarios!(@run $runner at_most(usize::MAX) $($scenarios)+);
    };
    (@run $runner:ident at_most($limit:expr) $($path:tt $call:expr;)+) => {
        $runner.at_most($limit, vec![$(($crate::scenarios!(@name $path), Box::pin($call))),+]).await?;
    };
    (@declare $runner:ident $mode:ident $(($limit:expr))? $([$($path:ident)+] $call:expr;)+) => {
        $($crate::scenarios!(@test $($path)+);)+
    };

    (@call $wrapper:ident ($($argument:expr),*) $scenario:path) => { $wrapper($($argument,)* $scenario) };
    (@name [$name:ident]) => { stringify!($name) };
    (@name [$module:ident $($path:ident)+]) => { $crate::scenarios!(@name [$($path)+]) };
    (@test $name:ident) => {
        #[test]
        fn $name() -> ::anyhow::Result<()> {
            report(stringify!($name))
        }
    };
    (@test $module:ident $($path:ident)+) => { $crate::scenarios!(@test $($path)+); };
}

/// The scenarios of one [`scenarios!`](crate::scenarios), as the test process sees them.
pub struct Suite {
    module_path: &'static str,
    run: OnceLock<Result<Option<LabRun>>>,
}

/// What came of the one run in the lab.
struct LabRun {
    /// For each scenario that ended, its error if it had one.
    results: BTreeMap<String, Option<String>>,
    /// The failure of the run as a whole, as in its set-up.
    error: Option<anyhow::Error>,
    output: String,
    /// The test that started the lab. The test runner has captured the output as that test's.
    starter: String,
    output_is_shown: AtomicBool,
}

impl Suite {
    pub const fn new(module_path: &'static str) -> Self {
        Self { module_path, run: OnceLock::new() }
    }

    /// The result of one scenario. The first call runs all that are selected.
    pub fn report(
        &self,
        name: &str,
        install: impl FnOnce() -> Result<()>,
        body: impl AsyncFnOnce(Lab, &Runner) -> Result<()>,
    ) -> Result<()> {
        if sandbox::is_inside() {
            let runner: Runner = serde_json::from_str(&env::var(RUNNER_VARIABLE)?)?;
            return crate::test(async |lab| body(lab, &runner).await);
        }
        if !requirements::lab_is_usable()? {
            return Ok(());
        }
        match self.run.get_or_init(|| install().and_then(|()| self.run_selected(name))) {
            Ok(run) => run.as_ref().map_or(Ok(()), |run| run.report(name)),
            Err(error) => bail!("the lab did not start: {error:#}"),
        }
    }

    fn run_selected(&self, starter: &str) -> Result<Option<LabRun>> {
        let Some(_lock) = requirements::lab()? else { return Ok(None) };
        let (_crate, module) = self.module_path.split_once("::").context("the scenarios are in no module")?;
        let results = tempfile::NamedTempFile::new()?;
        let runner = Runner { module: module.to_owned(), selected: selected_tests()?, results: results.path().into() };
        let (outcome, output) = sandbox::run_this_test_again(&[(RUNNER_VARIABLE, serde_json::to_string(&runner)?)])?;
        let results = fs::read_to_string(results.path())?;
        Ok(Some(LabRun {
            results: results.lines().map(serde_json::from_str::<(String, Option<String>)>).collect::<Result<_, _>>()?,
            error: outcome.err(),
            output,
            starter: starter.to_owned(),
            output_is_shown: AtomicBool::new(false),
        }))
    }
}

/// The test binary applies the filters itself, so that they mean what they mean for any other test.
fn selected_tests() -> Result<Vec<String>> {
    let list = process::output(Command::new(env::current_exe()?).arg("--list").args(env::args_os().skip(1)))?;
    let mut names: Vec<_> = list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    names.extend(thread::current().name().map(str::to_owned));
    Ok(names)
}

impl LabRun {
    #[expect(clippy::print_stderr, reason = "the test runner captures only what the macros print")]
    fn report(&self, name: &str) -> Result<()> {
        let result = self.result_of(name);
        let starter_shows_output = self.result_of(&self.starter).is_err();
        if result.is_err() && !starter_shows_output && !self.output_is_shown.swap(true, Ordering::Relaxed) {
            eprintln!("{}", self.output);
        }
        result
    }

    fn result_of(&self, name: &str) -> Result<()> {
        match (self.results.get(name), &self.error) {
            (Some(Some(error)), _) => bail!("{error}"),
            (None, Some(error)) => bail!("the lab ended before this scenario did: {error:#}"),
            (None, None) => bail!("the lab's body returned before this scenario"),
            // Some test has to report an error that came after the scenarios.
            (Some(None), Some(error)) if name == self.starter => bail!("it passed, but later {error:#}"),
            (Some(None), _) => Ok(()),
        }
    }
}

/// Runs the stages inside the lab, and records each result as soon as it is known.
#[derive(Serialize, Deserialize)]
pub struct Runner {
    module: String,
    selected: Vec<String>,
    results: PathBuf,
}

type Scenario<'a> = LocalBoxFuture<'a, Result<()>>;

impl Runner {
    pub async fn required(&self, name: &str, scenario: Scenario<'_>) -> Result<()> {
        ensure!(self.run(name, scenario).await?, "{name} failed, and the scenarios after it need it");
        Ok(())
    }

    pub async fn at_most(&self, limit: usize, scenarios: Vec<(&str, Scenario<'_>)>) -> Result<()> {
        let selected = scenarios.into_iter().filter(|(name, _)| self.selected.contains(&self.test_name(name)));
        let running = futures::stream::iter(selected).map(|(name, scenario)| self.run(name, scenario));
        running.buffer_unordered(limit).map_ok(drop).try_collect().await
    }

    fn test_name(&self, name: &str) -> String {
        format!("{}::{name}", self.module)
    }

    /// Whether it passed. An error means that the result could not be recorded.
    #[expect(clippy::print_stderr, reason = "the test runner captures only what the macros print")]
    async fn run(&self, name: &str, scenario: Scenario<'_>) -> Result<bool> {
        let started = Instant::now();
        let outcome = AssertUnwindSafe(CURRENT.scope(self.test_name(name), scenario)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(anyhow!("it panicked: {}", message.unwrap_or("with no message")))
        });
        let error = outcome.err().map(|error| format!("{error:?}"));
        eprintln!("{name} after {:.1?}: {}", started.elapsed(), error.as_deref().unwrap_or("ok"));
        writeln!(File::options().append(true).open(&self.results)?, "{}", serde_json::to_string(&(name, &error))?)?;
        Ok(error.is_none())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn scenarios_overlap_up_to_the_limit() -> Result<()> {
        let (results, names) = (tempfile::NamedTempFile::new()?, ["a", "b", "c", "d"]);
        let selected = names.map(|name| format!("module::{name}")).into();
        let runner = Runner { module: "module".into(), selected, results: results.path().into() };
        for (limit, seconds) in [(1, 4), (2, 2), (usize::MAX, 1)] {
            let started = tokio::time::Instant::now();
            let sleep = || async { tokio::time::sleep(Duration::from_secs(1)).map(Ok).await }.boxed_local();
            runner.at_most(limit, names.map(|name| (name, sleep())).into()).await?;
            assert_eq!(started.elapsed().as_secs(), seconds, "at most {limit}");
        }
        Ok(())
    }
}
