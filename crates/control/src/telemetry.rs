//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

/// Not `job`, which Prometheus sets on all that it scrapes.
const JOB_LABEL: &str = "controller";

pub type Labels = Vec<(&'static str, String)>;

/// What one process tells its monitors. Clones share it.
#[derive(Clone)]
pub struct Telemetry {
    shared: Arc<Shared>,
    /// Whose [`JobState`] this handle writes. Empty in a process with one job.
    job: &'static str,
}

struct Shared {
    state: Mutex<ProcessState>,
    reconciles: Family<Labels, Histogram, fn() -> Histogram>,
    panics: Family<Labels, Counter>,
    writes: Family<Labels, Counter>,
}

#[derive(Default)]
struct ProcessState {
    registry: Registry,
    gauges: BTreeMap<&'static str, Family<Labels, Gauge>>,
    starting: BTreeSet<String>,
    jobs: BTreeMap<&'static str, JobState>,
}

/// What one job has reported. No other job can overwrite it.
#[derive(Default)]
struct JobState {
    not_ready_reasons: BTreeMap<&'static str, String>,
    /// Why it last ended, until it has started again.
    failure: Option<String>,
    failures: u64,
    registry: Registry,
    /// Its series in each of the shared gauges.
    series: BTreeMap<&'static str, Vec<Labels>>,
}

impl Default for Telemetry {
    fn default() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (reconciles, panics, writes) =
            (Family::new_with_constructor(buckets), Family::default(), Family::default());
        let mut registry = Registry::default();
        registry.register("stanchion_reconcile_seconds", "Time spent on one object", reconciles.clone());
        registry.register("stanchion_panics", "Panics caught while working on one object", panics.clone());
        registry.register("stanchion_writes", "Writes sent, apart from Lease renewals", writes.clone());
        let state = Mutex::new(ProcessState { registry, ..ProcessState::default() });
        Self { shared: Arc::new(Shared { state, reconciles, panics, writes }), job: "" }
    }
}

impl Telemetry {
    /// A handle for one of several jobs in a process. The job counts as starting.
    #[must_use]
    pub fn for_job(&self, job: &'static str) -> Self {
        let telemetry = Self { shared: Arc::clone(&self.shared), job };
        telemetry.set_starting(job, true);
        telemetry
    }

    /// Records why `part` cannot work, which fails `/readyz`, or that it can again. Each new reason is logged once.
    pub fn set_not_ready(&self, part: &'static str, reason: Option<String>) {
        let mut state = self.shared.state.lock();
        let not_ready_reasons = &mut state.jobs.entry(self.job).or_default().not_ready_reasons;
        match reason {
            None => drop(not_ready_reasons.remove(part)),
            Some(reason) if not_ready_reasons.get(part) == Some(&reason) => {}
            Some(reason) => {
                tracing::warn!("{reason}");
                not_ready_reasons.insert(part, reason);
            }
        }
    }

    /// Fails `/readyz` without a warning. The election ends it for a replica that stands by.
    pub fn set_starting(&self, job: &str, is_starting: bool) {
        let ProcessState { starting, jobs, .. } = &mut *self.shared.state.lock();
        let job_state = jobs.entry(self.job).or_default();
        if is_starting {
            starting.insert(job.to_owned());
        } else {
            starting.remove(job);
            job_state.failure = None;
        }
    }

    /// Withdraws all that the job has reported, since it has ended. `/readyz` says why until it has started again.
    pub fn set_failed(&self, why: String) {
        let ProcessState { gauges, starting, jobs, .. } = &mut *self.shared.state.lock();
        let job_state = jobs.entry(self.job).or_default();
        let ended = std::mem::replace(
            job_state,
            JobState { failure: Some(why), failures: job_state.failures + 1, ..JobState::default() },
        );
        for (name, series) in &ended.series {
            gauges.get(name).into_iter().for_each(|family| withdraw(family, series));
        }
        starting.insert(self.job.to_owned());
    }

    pub fn set_leading(&self, job: &str, is_leading: bool) {
        self.set_gauge(
            "leader",
            "1 in the replica that acts",
            [(vec![(JOB_LABEL, job.to_owned())], is_leading.into())],
        );
    }

    /// Replaces all the job's series of a gauge at once, so that those of vanished objects go.
    pub fn set_gauge(&self, name: &'static str, help: &str, series: impl IntoIterator<Item = (Labels, usize)>) {
        let ProcessState { registry, gauges, jobs, .. } = &mut *self.shared.state.lock();
        let family = gauges.entry(name).or_insert_with(|| {
            let family = Family::default();
            registry.register(format!("stanchion_{name}"), help, family.clone());
            family
        });
        let own = jobs.entry(self.job).or_default().series.entry(name).or_default();
        withdraw(family, &std::mem::take(own));
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(i64::try_from(value).unwrap_or(i64::MAX));
            own.push(labels);
        }
    }

    /// Adds a metric under exactly this name, as an old tool's dashboards know it.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.shared.state.lock().jobs.entry(self.job).or_default().registry.register(name, help, metric);
    }

    pub(crate) fn count_reconcile(&self, queue: &str, took: Duration, panicked: bool) {
        let labels = vec![("queue", queue.to_owned())];
        self.shared.reconciles.get_or_create(&labels).observe(took.as_secs_f64());
        self.shared.panics.get_or_create(&labels).inc_by(panicked.into());
    }

    pub(crate) fn count_write(&self, target: &str, verb: &str, succeeded: bool) {
        let result = if succeeded { "ok" } else { "failed" };
        let labels = vec![("target", target.to_owned()), ("verb", verb.to_owned()), ("result", result.to_owned())];
        self.shared.writes.get_or_create(&labels).inc();
    }

    /// The body of `/metrics`.
    pub fn metrics(&self) -> String {
        let (state, mut text) = (self.shared.state.lock(), String::new());
        let jobs = state.job_metrics();
        // Writing to a String cannot fail.
        for registry in
            [&state.registry, &jobs].into_iter().chain(state.jobs.values().map(|job_state| &job_state.registry))
        {
            let _ = encode_registry(&mut text, registry);
        }
        let _ = encode_eof(&mut text);
        text
    }

    /// The lines of a failing `/readyz`.
    pub fn not_ready_reasons(&self) -> Vec<String> {
        let (state, mut lines) = (self.shared.state.lock(), Vec::new());
        for (job, job_state) in &state.jobs {
            let owner = if job.is_empty() { String::new() } else { format!("{job}: ") };
            lines.extend(
                job_state.failure.iter().chain(job_state.not_ready_reasons.values()).map(|why| format!("{owner}{why}")),
            );
        }
        let has_failed = |job: &str| state.jobs.get(job).is_some_and(|job_state| job_state.failure.is_some());
        lines.extend(state.starting.iter().filter(|job| !has_failed(job)).map(|job| format!("{job} is starting")));
        lines
    }

    /// Answers on `listener` until dropped.
    pub async fn serve(self, listener: TcpListener) {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self);
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!("cannot serve /healthz, /readyz and /metrics: {error}");
        }
    }
}

impl ProcessState {
    fn job_metrics(&self) -> Registry {
        let (ready, failures) = (Family::<Labels, Gauge>::default(), Family::<Labels, Counter>::default());
        let mut registry = Registry::default();
        for (job, job_state) in self.jobs.iter().filter(|(job, _)| !job.is_empty()) {
            let labels = vec![(JOB_LABEL, (*job).to_owned())];
            ready
                .get_or_create(&labels)
                .set((job_state.not_ready_reasons.is_empty() && !self.starting.contains(*job)).into());
            failures.get_or_create(&labels).inc_by(job_state.failures);
        }
        if self.jobs.keys().any(|job| !job.is_empty()) {
            registry.register("stanchion_job_ready", "1 for a job of which /readyz has nothing to say", ready);
            registry.register("stanchion_job_failures", "Times that a job ended in an error or a panic", failures);
        }
        registry
    }
}

fn withdraw(family: &Family<Labels, Gauge>, series: &[Labels]) {
    for labels in series {
        family.remove(labels);
    }
}

async fn readiness(State(telemetry): State<Telemetry>) -> impl IntoResponse {
    match telemetry.not_ready_reasons().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        lines => (StatusCode::SERVICE_UNAVAILABLE, lines.join("\n") + "\n"),
    }
}

async fn metrics(State(telemetry): State<Telemetry>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], telemetry.metrics())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(process: &Telemetry, job: &'static str) -> Telemetry {
        let telemetry = process.for_job(job);
        telemetry.set_starting(job, false);
        telemetry.set_leading(job, true);
        telemetry
    }

    #[test]
    fn no_job_overwrites_what_another_has_said() {
        let process = Telemetry::default();
        let [etcd, fip] = ["etcd", "fip"].map(|job| started(&process, job));
        etcd.set_not_ready("lease", Some("forbidden".into()));
        fip.set_not_ready("lease", None);
        assert_eq!(process.not_ready_reasons(), ["etcd: forbidden"]);
        let metrics = process.metrics();
        for series in
            [r#"leader{controller="etcd"} 1"#, r#"leader{controller="fip"} 1"#, r#"job_ready{controller="etcd"} 0"#]
        {
            assert!(metrics.contains(series), "{series} in {metrics}");
        }
    }

    #[test]
    fn a_failure_withdraws_the_jobs_metrics_and_shows_until_it_has_started_again() {
        let process = Telemetry::default();
        let [_, fip] = ["etcd", "fip"].map(|job| started(&process, job));
        fip.register("old_name", "", Gauge::<i64>::default());
        fip.set_not_ready("cloud", Some("denied".into()));
        fip.set_failed("no token".into());
        assert_eq!(process.not_ready_reasons(), ["fip: no token"]);
        let metrics = process.metrics();
        assert!(
            metrics.contains(r#"failures_total{controller="fip"} 1"#)
                && metrics.contains(r#"leader{controller="etcd"} 1"#)
        );
        assert!(!metrics.contains("old_name") && !metrics.contains(r#"leader{controller="fip"}"#), "{metrics}");
        assert_eq!(metrics.matches("# EOF").count(), 1);

        fip.set_starting("fip", false);
        assert!(
            process.not_ready_reasons().is_empty() && process.metrics().contains(r#"job_ready{controller="fip"} 1"#)
        );
    }
}
