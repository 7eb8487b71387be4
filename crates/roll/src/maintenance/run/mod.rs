//! The controller's loop. It surveys the cluster, and runs the roll's loop whenever a node is to be taken out or put
//! back. Where a roll would stop, the controller puts the nodes back that it can, says why, and starts over.

mod controller;
pub mod dry_run;
mod environment;
mod housekeeping;
pub mod live;
mod log;
mod notices;
mod publish;
pub mod release;

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

pub use controller::Controller;
pub use environment::Environment;

use crate::run::{self, Environment as _, Outcome};
use log::Log;

/// However busy the cluster, a controller with nothing to do looks at it no more often than this.
const SHORTEST_IDLE: Duration = Duration::from_millis(500);
const LONGEST_IDLE: Duration = Duration::from_secs(5);
const AFTER_STOP: Duration = Duration::from_secs(5);

impl<E: Environment> Controller<'_, E> {
    /// Never returns. It may be dropped at any point, and [`Self::release`] then frees the lock.
    pub async fn run(&mut self) {
        let (_sender, never_interrupted) = watch::channel(false);
        loop {
            match self.has_work().await {
                Some(true) => {
                    let (mut log, options) = (Log::new(self.waits.clone()), &self.settings.options);
                    match run::run(self, &mut log, options, never_interrupted.clone()).await {
                        Outcome::Stopped(stop) => {
                            self.stopped(stop);
                            sleep(AFTER_STOP).await;
                        }
                        Outcome::Done | Outcome::Interrupted | Outcome::Declined => self.finished(),
                    }
                }
                Some(false) => {
                    self.finished();
                    self.idle(LONGEST_IDLE).await;
                }
                None => sleep(AFTER_STOP).await,
            }
            sleep(SHORTEST_IDLE).await;
        }
    }

    pub async fn release(&mut self) {
        self.unlock().await;
    }
}
