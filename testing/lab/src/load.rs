//! HTTP load in which every failure shows: a fixed rate, one connection a request, and no retries.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{interval, sleep};

use crate::service::plain_http;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const FAILURES_KEPT: usize = 10;

/// Requests on their way. Dropping it stops them.
pub struct Load {
    report: Arc<Mutex<Report>>,
    stop: oneshot::Sender<()>,
    sender: JoinHandle<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Requests answered in full, with status 2xx, within five seconds.
    pub served: u64,
    pub failed: u64,
    pub first_failures: Vec<Failure>,
    /// The load reached its time limit, so it did not cover all that happened before it was stopped.
    pub ran_out: bool,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub sent_at: Timestamp,
    pub failed_at: Timestamp,
    pub cause: String,
}

impl Load {
    /// Sends `GET path` `per_second` times a second, however slow the answers, until stopped or for `at_most`.
    pub fn start(address: SocketAddr, path: &str, per_second: u32, at_most: Duration) -> Result<Self> {
        let period = Duration::from_secs(1).checked_div(per_second).filter(|period| !period.is_zero());
        let period = period.with_context(|| format!("cannot send {per_second} requests a second"))?;
        let client = plain_http(REQUEST_TIMEOUT)?;
        let url = format!("http://{address}{path}");
        let report = Arc::default();
        let (stop, stopped) = oneshot::channel();
        let sender = tokio::spawn(send(client, url, period, at_most, stopped, Arc::clone(&report)));
        Ok(Self { report, stop, sender })
    }

    pub fn so_far(&self) -> Report {
        lock(&self.report).clone()
    }

    /// Stops sending, and waits for the requests in flight.
    pub async fn stop(self) -> Result<Report> {
        drop(self.stop);
        self.sender.await?;
        Ok(lock(&self.report).clone())
    }
}

async fn send(
    client: reqwest::Client,
    url: String,
    period: Duration,
    at_most: Duration,
    mut stopped: oneshot::Receiver<()>,
    report: Arc<Mutex<Report>>,
) {
    let mut ticks = interval(period);
    let mut limit = std::pin::pin!(sleep(at_most));
    let mut in_flight = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            () = &mut limit => break lock(&report).ran_out = true,
            Some(_) = in_flight.join_next() => {}
            _ = ticks.tick() => drop(in_flight.spawn(count(client.get(&url), report.clone()))),
        }
    }
    in_flight.join_all().await;
}

async fn count(request: reqwest::RequestBuilder, report: Arc<Mutex<Report>>) {
    let sent_at = Timestamp::now();
    let outcome = fetch(request).await;
    let mut report = lock(&report);
    match outcome {
        Ok(()) => report.served += 1,
        Err(error) => {
            report.failed += 1;
            if report.first_failures.len() < FAILURES_KEPT {
                report.first_failures.push(Failure {
                    sent_at,
                    failed_at: Timestamp::now(),
                    cause: error.root_cause().to_string(),
                });
            }
        }
    }
}

async fn fetch(request: reqwest::RequestBuilder) -> Result<()> {
    let response = request.send().await?;
    ensure!(response.status().is_success(), "status {}", response.status());
    response.bytes().await?;
    Ok(())
}

fn lock(report: &Mutex<Report>) -> MutexGuard<'_, Report> {
    report.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Report {
    /// How many of the failures were connections that were open when their route changed, and so were reset. Each
    /// change lies between a pair of times.
    pub fn reset_by(&self, reroutes: &[(Timestamp, Timestamp)]) -> u64 {
        let was_open =
            |failure: &Failure| reroutes.iter().any(|(from, to)| failure.sent_at <= *to && *from <= failure.failed_at);
        self.first_failures.iter().filter(|failure| failure.cause.contains("reset") && was_open(failure)).count() as u64
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} requests served, {} failed", self.served, self.failed)?;
        if self.ran_out {
            write!(f, " before the load reached its time limit")?;
        }
        self.first_failures.iter().try_for_each(|failure| write!(f, "\n  {:.3}  {}", failure.sent_at, failure.cause))
    }
}
