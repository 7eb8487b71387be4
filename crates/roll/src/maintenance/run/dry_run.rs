//! One survey that changes nothing, for `--dry-run` and for `status` where no controller runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Environment;
use super::live::Live;
use crate::Error;
use crate::maintenance::api::settings::Settings;
use crate::maintenance::change::Change;
use crate::maintenance::plan::{self, Input};
use crate::maintenance::report::Report;
use crate::plan::Preview;

pub struct DryRun {
    pub report: Report,
    /// The nodes that would be taken out now, in order.
    pub preview: Preview,
    /// What would be written first.
    pub changes: Vec<Change>,
}

pub async fn survey(live: &mut Live<'_>, settings: &Settings) -> Result<DryRun, Error> {
    let (record, rolls) = live.peek().await?;
    let mut picture = live.roll.picture(&record).await?;
    live.roll.add_policies(&mut picture, true).await?;
    live.roll.add_probes(&mut picture).await?;
    let (mut inventory, put_back) = (live.inventory(&record).await?, BTreeMap::new());
    let (record, rolls, put_back) = (&record, &rolls, &put_back);

    // A Plan's first node is begun once its status says so, so this goes on as if that had been written.
    let mut changes =
        plan::survey(&mut picture.clone(), Input { inventory: &inventory, record, rolls, settings, put_back }).changes;
    changes.retain(|change| matches!(change, Change::SetPlanStatus { .. }));
    for change in &changes {
        let Change::SetPlanStatus { plan: name, status, .. } = change else { continue };
        for resolved in inventory.plans.iter_mut().filter(|resolved| resolved.plan.name == *name) {
            Arc::make_mut(&mut resolved.plan).status.clone_from(status);
        }
    }
    let mut survey = plan::survey(&mut picture, Input { inventory: &inventory, record, rolls, settings, put_back });
    changes.append(&mut survey.changes);
    let preview = Preview::of(&picture, record, &settings.options).map_err(Error::Fatal)?;
    Ok(DryRun { report: survey.report(&picture, record, &preview.blockers), preview, changes })
}
