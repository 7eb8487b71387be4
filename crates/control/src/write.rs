//! The one way by which a controller changes the world: only as the leader, within a deadline, and counted. In a dry
//! run each write is described instead.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::telemetry::Telemetry;

/// How long any one request may take.
pub const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The server's answer, with its HTTP status.
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("{0}")]
    Failed(String),
}

impl RequestError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::TimedOut(_) | Self::Failed(_) => None,
        }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message.trim().to_owned() },
            other => Self::Failed(crate::error_chain(&other)),
        }
    }
}

/// Bounds a request.
pub async fn with_timeout<T, E: Into<RequestError>>(
    deadline: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(deadline, request).await.map_err(|_| RequestError::TimedOut(deadline))?.map_err(Into::into)
}

#[derive(Clone)]
pub struct Writer {
    mode: Arc<Mode>,
    telemetry: Telemetry,
}

enum Mode {
    Live { permitted: Box<dyn Fn() -> bool + Send + Sync> },
    DryRun { print: Box<dyn Fn(&str) + Send + Sync>, printed: Mutex<HashSet<String>> },
}

impl Writer {
    /// Asks `permitted` before each write.
    pub fn live(telemetry: Telemetry, permitted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { mode: Arc::new(Mode::Live { permitted: Box::new(permitted) }), telemetry }
    }

    /// Since nothing changes, the same write comes up again and again. It is printed once.
    pub fn dry_run(print: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let mode = Mode::DryRun { print: Box::new(print), printed: Mutex::default() };
        Self { mode: Arc::new(mode), telemetry: Telemetry::default() }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(*self.mode, Mode::DryRun { .. })
    }

    /// Sends `request` and returns the reply, or `None` in a dry run. `what` is logged, so it must hold no secret.
    pub async fn write<T, E: Into<RequestError>>(
        &self,
        target: &str,
        verb: &str,
        what: impl Display,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, RequestError> {
        match &*self.mode {
            Mode::DryRun { print, printed } => {
                let line = format!("{target}: would {verb} {what}");
                if printed.lock().insert(line.clone()) {
                    print(&line);
                }
                Ok(None)
            }
            Mode::Live { permitted } if !permitted() => Err(RequestError::Failed("no longer the leader".into())),
            Mode::Live { .. } => {
                let reply = with_timeout(DEADLINE, request).await;
                self.telemetry.count_write(target, verb, reply.is_ok());
                tracing::debug!(succeeded = reply.is_ok(), "{target}: {verb} {what}");
                reply.map(Some)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn forbidden() -> Result<(), RequestError> {
        panic!("the request was sent")
    }

    #[tokio::test]
    async fn a_deposed_leader_sends_nothing() {
        let writer = Writer::live(Telemetry::default(), || false);
        assert!(writer.write("east", "delete", "Pod a", forbidden()).await.is_err());
    }

    #[tokio::test]
    async fn a_dry_run_prints_each_write_once_and_sends_nothing() {
        let (lines, printed) = std::sync::mpsc::channel();
        let writer = Writer::dry_run(move |line| lines.send(line.to_owned()).unwrap());
        for _ in 0..2 {
            assert_eq!(writer.write("east", "delete", "Pod a", forbidden()).await, Ok(None));
        }
        assert_eq!(printed.try_iter().collect::<Vec<_>>(), ["east: would delete Pod a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_request_ends() {
        let writer = Writer::live(Telemetry::default(), || true);
        let reply = writer.write("east", "delete", "Pod a", std::future::pending::<Result<(), RequestError>>()).await;
        assert_eq!(reply, Err(RequestError::TimedOut(DEADLINE)));
    }
}
