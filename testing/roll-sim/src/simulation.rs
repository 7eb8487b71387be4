//! Connects the real loop to the simulated cluster, and keeps its record where a real one would be kept.

use std::cell::{RefCell, RefMut};
use std::time::Duration;

use stanchion_control::lease::Owner;
use stanchion_fault_injection::{FaultInjector, Lost};
use stanchion_roll::Error;
use stanchion_roll::api::options::{Action, Options};
use stanchion_roll::picture::{Picture, Source};
use stanchion_roll::plan::Preview;
use stanchion_roll::reason::Reason;
use stanchion_roll::record::{FragmentWrite, Fragments, Layout, Record};
use stanchion_roll::run::{self, Environment, Event, Outcome, ProgressSink};
use stanchion_roll::step::Step;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::Cluster;

/// Returns whether it has been made.
type ScheduledChange = Box<dyn FnMut(&mut Cluster) -> bool>;

pub struct Simulation {
    cluster: RefCell<Cluster>,
    /// The clock's reading when the cluster's own was last brought up to it.
    synced: RefCell<Instant>,
    scheduled: RefCell<Vec<ScheduledChange>>,
    /// With a state store, the whole record is the notes.
    stored: RefCell<Fragments>,
    pub(crate) injector: FaultInjector,
}

/// What a roll said and how it ended, over all its restarts.
#[derive(Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub events: Vec<Event>,
    pub restarts: usize,
}

impl Simulation {
    pub fn new(cluster: Cluster, injector: FaultInjector) -> Self {
        let (cluster, synced) = (RefCell::new(cluster), RefCell::new(Instant::now()));
        Self { cluster, synced, scheduled: RefCell::default(), stored: RefCell::default(), injector }
    }

    /// The cluster as it is now.
    pub fn cluster(&self) -> RefMut<'_, Cluster> {
        let (mut cluster, mut synced) = (self.cluster.borrow_mut(), self.synced.borrow_mut());
        while synced.elapsed() >= Duration::from_secs(1) {
            *synced += Duration::from_secs(1);
            cluster.tick();
            self.scheduled.borrow_mut().retain_mut(|change| !change(&mut cluster));
        }
        cluster
    }

    /// Makes `effect` happen in the first second in which `condition` holds.
    pub fn when(&self, condition: impl Fn(&Cluster) -> bool + 'static, effect: impl Fn(&mut Cluster) + 'static) {
        let change = move |cluster: &mut Cluster| condition(cluster).then(|| effect(cluster)).is_some();
        self.scheduled.borrow_mut().push(Box::new(change));
    }

    pub fn has_record(&self) -> bool {
        *self.stored.borrow() != Fragments::default()
    }

    pub fn preview(&self, options: &Options) -> Result<Preview, Error> {
        let (_, record) = self.load()?;
        let options = self.with_action(options);
        Preview::of(&self.cluster().picture(true), &record, &options).map_err(Error::Fatal)
    }

    /// Rolls, and after each kill runs the same command again. The answer to `--interactive` is no.
    pub async fn roll(&self, options: &Options) -> Report {
        self.roll_until(options, |_| false).await
    }

    /// The same, with a Ctrl-C at the first event that `interrupts`.
    pub async fn roll_until(&self, options: &Options, interrupts: impl Fn(&Event) -> bool) -> Report {
        let (interrupt, interrupted) = watch::channel(false);
        let mut listener = Listener { events: Vec::new(), interrupts, interrupt };
        let (options, mut starts) = (&self.with_action(options), 0);
        let outcome = self.injector.supervise(async || {
            starts += 1;
            // Killed with nothing left but to say so. The same command would begin a new roll, as it should.
            let chooses_afresh = options.force || self.cluster().source == Source::Nodes;
            if chooses_afresh && self.cluster().survivors().is_empty() && self.load().is_ok_and(|(_, it)| it.is_empty())
            {
                self.stored.take();
                return Outcome::Done;
            }
            run::run(&mut Process { simulation: self, known: None }, &mut listener, options, interrupted.clone()).await
        });
        Report { outcome: outcome.await, events: listener.events, restarts: starts - 1 }
    }

    /// Reads take time, so that a loop which never idles still sees the cluster change.
    pub(crate) async fn observe(&self, probes: bool) -> Result<Picture, Error> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let cluster = self.cluster();
        if cluster.now < cluster.unreadable_until || !(cluster.cloud_only || cluster.api_answers()) {
            return Err(Error::transient("connection refused"));
        }
        Ok(cluster.picture(probes))
    }

    /// Without a cloud, there is only the command.
    fn with_action(&self, options: &Options) -> Options {
        let action = if self.cluster().source == Source::Nodes { Action::RunCommand } else { Action::Terminate };
        Options { action, ..options.clone() }
    }

    fn layout(&self) -> Option<Layout> {
        match self.cluster().source {
            Source::Kops => None,
            Source::Tags => Some(Layout::Tags),
            Source::Nodes => Some(Layout::Nodes),
        }
    }

    fn load(&self) -> Result<(Fragments, Record), Error> {
        let mut fragments = self.stored.borrow_mut();
        let layout = self.layout();
        let cluster = self.cluster();
        let by_command = layout == Some(Layout::Nodes);
        fragments.marks.retain(|id, _| {
            if by_command { cluster.nodes.contains_key(id.as_str()) } else { cluster.machine(id.as_str()).is_some() }
        });
        let mut visible = fragments.clone();
        visible.notes = visible.notes.filter(|_| layout.is_none() || !cluster.cloud_only);
        let record = layout.map_or_else(|| Record::decode(visible.notes.as_deref()), |layout| visible.assemble(layout));
        let unreadable = |error: String| Error::Fatal(Reason::Failed { what: "read the record".to_owned(), error });
        Ok((visible, record.map_err(|error| unreadable(error.to_string()))?))
    }
}

/// One process of the roll, until it is killed.
struct Process<'a> {
    simulation: &'a Simulation,
    known: Option<(Fragments, Record)>,
}

impl Environment for Process<'_> {
    async fn lock(&mut self) -> Result<Record, Error> {
        if let Some((_, record)) = &self.known {
            return Ok(record.clone());
        }
        let (fragments, record) = self.simulation.load()?;
        self.known = Some((fragments, record.clone()));
        self.save(&record).await?;
        Ok(record)
    }

    async fn observe(&mut self, _: &Record, probes: bool) -> Result<Picture, Error> {
        self.simulation.observe(probes).await
    }

    async fn save(&mut self, record: &Record) -> Result<(), Error> {
        let (simulation, mut fragments) = (self.simulation, self.known.take().unwrap_or_default().0);
        let has_lease = !simulation.cluster().cloud_only;
        let writes = match simulation.layout() {
            Some(layout) => fragments.writes_for(record, layout)?,
            None => {
                Vec::from_iter(Some(record.encode()?).filter(|text| *text != fragments.notes).map(FragmentWrite::Notes))
            }
        };
        for write in writes {
            if has_lease || simulation.layout().is_none() || !matches!(write, FragmentWrite::Notes(_)) {
                simulation
                    .injector
                    .write(|| simulation.stored.borrow_mut().apply(write.clone()))
                    .await
                    .map_err(lost)?;
            }
            fragments.apply(write);
        }
        self.known = Some((fragments, record.clone()));
        Ok(())
    }

    async fn act(&self, step: &Step) -> Result<(), Error> {
        self.simulation.injector.write(|| self.simulation.cluster().apply(step)).await.map_err(lost)?
    }

    /// The cluster changes only once a second.
    async fn idle(&mut self, at_most: Duration) {
        tokio::time::sleep(at_most.max(Duration::from_millis(900))).await;
    }

    async fn owner(&self, _: &str) -> Owner {
        Owner::Nobody
    }

    async fn unlock(&mut self) {}
}

pub(crate) fn lost(_: Lost) -> Error {
    Error::transient("no answer")
}

struct Listener<F> {
    events: Vec<Event>,
    interrupts: F,
    interrupt: watch::Sender<bool>,
}

impl<F: Fn(&Event) -> bool> ProgressSink for Listener<F> {
    fn event(&mut self, _: &str, event: Event) {
        if (self.interrupts)(&event) {
            self.interrupt.send_replace(true);
        }
        self.events.push(event);
    }

    async fn confirm(&mut self) -> bool {
        false
    }
}
