//! For after the controller is uninstalled: the roll's `--abort`, on the controller's record.

use tokio::sync::watch;

use super::Environment;
use super::live::Live;
use super::log::Log;
use crate::Error;
use crate::api::options::Options;
use crate::maintenance::api::settings::Settings;
use crate::maintenance::change::Change;
use crate::picture::Labels;
use crate::run::{self, Outcome};

/// Returns the nodes that were out of service.
pub async fn run(mut live: Live<'_>, is_dry_run: bool) -> Result<Vec<String>, Error> {
    let (record, _) = live.peek().await?;
    let nodes: Vec<_> = record.targets().map(|(node, _)| node.to_string()).collect();
    if is_dry_run || record.is_empty() {
        return Ok(nodes);
    }
    let options = Options { abort: true, ..Settings::default().options };
    let (_sender, never_interrupted) = watch::channel(false);
    // These go first, since without the record a second run would find nothing to do.
    let cluster = live.roll.picture(&record).await?.cluster.unwrap_or_default();
    for node in cluster.nodes.values().filter(|node| node.has_reboot_marks) {
        let (node, uid) = (node.name.clone(), node.uid.clone());
        live.apply(&Change::MarkReboot { node, uid, is_rebooting: false, labels: Labels::new(), annotates: false })
            .await?;
    }
    match run::run(&mut live.roll, &mut Log::new(Default::default()), &options, never_interrupted).await {
        Outcome::Stopped(stop) => stop.reasons.into_iter().next().map_or(Ok(nodes), |reason| Err(Error::Fatal(reason))),
        Outcome::Done | Outcome::Interrupted | Outcome::Declined => Ok(nodes),
    }
}
