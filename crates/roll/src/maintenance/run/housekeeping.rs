//! Makes the changes that need no lock. One is planned again until its effect shows, so repeats are spaced out.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::Environment;
use crate::maintenance::change::Change;
use crate::reason::Reason;

const CONCURRENT_CHANGES: usize = 16;
const PAUSE: Duration = Duration::from_secs(5);

/// When each change was last tried, and its error.
#[derive(Default)]
pub struct Housekeeping(BTreeMap<Change, (Instant, Option<String>)>);

impl Housekeeping {
    /// Returns the failures.
    pub async fn apply(&mut self, environment: &impl Environment, changes: Vec<Change>) -> Vec<Reason> {
        let mut before = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for change in changes {
            match before.remove(&change).filter(|(tried, _)| tried.elapsed() < PAUSE) {
                Some(recent) => drop(self.0.insert(change, recent)),
                None => due.push(change),
            }
        }
        let attempts = stream::iter(due).map(async |change| {
            let error = environment.apply(&change).await.err().map(|error| error.to_string());
            (change, (Instant::now(), error))
        });
        self.0.extend(attempts.buffer_unordered(CONCURRENT_CHANGES).collect::<Vec<_>>().await);
        let failure = |(change, (_, error)): (&Change, &(Instant, Option<String>))| {
            Some(Reason::Failed { what: change.to_string(), error: error.clone()? })
        };
        self.0.iter().filter_map(failure).collect()
    }
}
