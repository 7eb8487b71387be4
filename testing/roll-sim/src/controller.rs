//! Connects the real maintenance controller to the simulated cluster.

use std::time::Duration;

use stanchion_control::lease::Owner;
use stanchion_roll::Error;
use stanchion_roll::maintenance::api::settings::Settings;
use stanchion_roll::maintenance::change::Change;
use stanchion_roll::maintenance::inventory::{Inventory, Rolls};
use stanchion_roll::maintenance::report::{Notice, Report};
use stanchion_roll::maintenance::run::{Controller, Environment};
use stanchion_roll::picture::{Picture, PolicyState};
use stanchion_roll::record::Record;
use stanchion_roll::run;
use stanchion_roll::step::Step;

use crate::cluster::Cluster;
use crate::simulation::{Simulation, lost};

impl Simulation {
    /// Runs the controller, and a new one after each kill, until `is_over`.
    pub async fn maintain(&self, settings: &Settings, is_over: impl Fn(&Cluster) -> bool) {
        let over = async {
            while !is_over(&self.cluster()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let controller = self.injector.supervise(async || {
            self.cluster().maintenance.is_locked = false;
            Controller::new(Process { simulation: self, settings }, settings).run().await;
        });
        tokio::select! {
            biased;
            () = over => {}
            () = controller => {}
        }
    }
}

/// One process of the controller, until it is killed.
struct Process<'a> {
    simulation: &'a Simulation,
    settings: &'a Settings,
}

impl Process<'_> {
    async fn write_under_lock<T>(&self, write: impl FnOnce(&mut Cluster) -> T) -> Result<T, Error> {
        let checked = || {
            let mut cluster = self.simulation.cluster();
            if !cluster.maintenance.is_locked {
                cluster.harm.insert("a node was changed without the lock".to_owned());
            }
            write(&mut cluster)
        };
        self.simulation.injector.write(checked).await.map_err(lost)
    }
}

impl Environment for Process<'_> {
    async fn peek(&mut self) -> Result<(Record, Rolls), Error> {
        let cluster = self.simulation.cluster();
        Ok((cluster.maintenance.record.clone(), cluster.maintenance.rolls.clone()))
    }

    async fn inventory(&mut self, _: &Record) -> Result<Inventory, Error> {
        Ok(self.simulation.cluster().maintenance.inventory())
    }

    async fn apply(&self, change: &Change) -> Result<(), Error> {
        self.simulation.injector.write(|| self.simulation.cluster().make(change)).await.map_err(lost)
    }

    async fn publish(&mut self, report: &Report, _: bool) {
        self.simulation.cluster().maintenance.report = report.clone();
    }

    async fn notify(&self, notice: Notice) {
        self.simulation.cluster().maintenance.notices.push(notice);
    }

    async fn set_failure(&mut self, _: Option<&Error>) {}
}

impl run::Environment for Process<'_> {
    async fn lock(&mut self) -> Result<Record, Error> {
        let mut cluster = self.simulation.cluster();
        cluster.maintenance.is_locked = true;
        Ok(cluster.maintenance.record.clone())
    }

    async fn observe(&mut self, _: &Record, probes: bool) -> Result<Picture, Error> {
        let mut picture = self.simulation.observe(probes).await?;
        picture.policies.extend(self.settings.policies().into_iter().map(PolicyState::from));
        Ok(picture)
    }

    async fn save(&mut self, record: &Record) -> Result<(), Error> {
        let stored = Record::decode(record.encode()?.as_deref()).map_err(Error::transient)?;
        self.write_under_lock(|cluster| cluster.maintenance.record = stored).await
    }

    async fn act(&self, step: &Step) -> Result<(), Error> {
        self.write_under_lock(|cluster| cluster.apply(step)).await?
    }

    /// As if a watch ended the wait.
    async fn idle(&mut self, at_most: Duration) {
        tokio::time::sleep(at_most.clamp(Duration::from_millis(900), Duration::from_secs(3))).await;
    }

    async fn owner(&self, _: &str) -> Owner {
        Owner::Nobody
    }

    async fn unlock(&mut self) {
        self.simulation.cluster().maintenance.is_locked = false;
    }
}
