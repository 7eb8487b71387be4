//! Connects the real roller to the simulated cluster, and keeps its record where a real one would be kept.

use std::cell::{RefCell, RefMut};
use std::time::Duration;

use stanchion_control::lease::Owner;
use stanchion_fault_injection::{FaultInjector, Lost};
use stanchion_roll::options::Options;
use stanchion_roll::picture::{Picture, Source};
use stanchion_roll::plan::Preview;
use stanchion_roll::reason::Reason;
use stanchion_roll::record::{Layout, PieceWrite, Pieces, Record};
use stanchion_roll::run::{self, Event, Fault, Operator, Outcome, World};
use stanchion_roll::step::Step;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::Cluster;

/// Says whether it has happened.
type Happening = Box<dyn FnMut(&mut Cluster) -> bool>;

pub struct Simulation {
    cluster: RefCell<Cluster>,
    /// The clock's reading when the cluster's own was last brought up to it.
    synced: RefCell<Instant>,
    happenings: RefCell<Vec<Happening>>,
    /// With a state store, the whole record is the notes.
    stored: RefCell<Pieces>,
    injector: FaultInjector,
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
        Self { cluster, synced, happenings: RefCell::default(), stored: RefCell::default(), injector }
    }

    /// The cluster as it is now.
    pub fn cluster(&self) -> RefMut<'_, Cluster> {
        let (mut cluster, mut synced) = (self.cluster.borrow_mut(), self.synced.borrow_mut());
        while synced.elapsed() >= Duration::from_secs(1) {
            *synced += Duration::from_secs(1);
            cluster.tick();
            self.happenings.borrow_mut().retain_mut(|happening| !happening(&mut cluster));
        }
        cluster
    }

    /// Makes `effect` happen in the first second in which `condition` holds.
    pub fn when(&self, condition: impl Fn(&Cluster) -> bool + 'static, effect: impl Fn(&mut Cluster) + 'static) {
        let happening = move |cluster: &mut Cluster| condition(cluster).then(|| effect(cluster)).is_some();
        self.happenings.borrow_mut().push(Box::new(happening));
    }

    pub fn has_record(&self) -> bool {
        *self.stored.borrow() != Pieces::default()
    }

    pub fn preview(&self, options: &Options) -> Result<Preview, Fault> {
        let (_, record) = self.load()?;
        Preview::of(&self.cluster().picture(true), &record, options).map_err(Fault::Final)
    }

    /// Rolls, and after each kill runs the same command again. The answer to `--interactive` is no.
    pub async fn roll(&self, options: &Options) -> Report {
        self.roll_until(options, |_| false).await
    }

    /// The same, with a Ctrl-C at the first event that `interrupts`.
    pub async fn roll_until(&self, options: &Options, interrupts: impl Fn(&Event) -> bool) -> Report {
        let (interrupt, interrupted) = watch::channel(false);
        let mut listener = Listener { events: Vec::new(), interrupts, interrupt };
        let mut starts = 0;
        let outcome = self.injector.supervise(async || {
            starts += 1;
            // Killed with nothing left but to say so. The same command would begin a new roll, as it should.
            let chooses_afresh = options.force || self.cluster().source == Source::Command;
            if chooses_afresh && self.cluster().survivors().is_empty() && self.load().is_ok_and(|(_, it)| it.is_empty())
            {
                self.stored.take();
                return Outcome::Done;
            }
            run::run(&mut Process { simulation: self, known: None }, &mut listener, options, interrupted.clone()).await
        });
        Report { outcome: outcome.await, events: listener.events, restarts: starts - 1 }
    }

    fn layout(&self) -> Option<Layout> {
        match self.cluster().source {
            Source::Kops => None,
            Source::Tags => Some(Layout::Tags),
            Source::Command => Some(Layout::Nodes),
        }
    }

    fn load(&self) -> Result<(Pieces, Record), Fault> {
        let mut pieces = self.stored.borrow_mut();
        let layout = self.layout();
        let cluster = self.cluster();
        let by_command = layout == Some(Layout::Nodes);
        pieces
            .marks
            .retain(|id, _| if by_command { cluster.nodes.contains_key(id) } else { cluster.machine(id).is_some() });
        let mut visible = pieces.clone();
        visible.notes = visible.notes.filter(|_| layout.is_none() || !cluster.cloud_only);
        let record = layout.map_or_else(|| Record::decode(visible.notes.as_deref()), |layout| visible.assemble(layout));
        let unreadable = |error: String| Fault::Final(Reason::Failed { what: "read the record".to_owned(), error });
        Ok((visible, record.map_err(|error| unreadable(error.to_string()))?))
    }
}

/// One life of the roller.
struct Process<'a> {
    simulation: &'a Simulation,
    known: Option<(Pieces, Record)>,
}

impl World for Process<'_> {
    async fn lock(&mut self) -> Result<Record, Fault> {
        if let Some((_, record)) = &self.known {
            return Ok(record.clone());
        }
        let (pieces, record) = self.simulation.load()?;
        self.known = Some((pieces, record.clone()));
        self.save(&record).await?;
        Ok(record)
    }

    async fn observe(&mut self, _: &Record, probes: bool) -> Result<Picture, Fault> {
        // Reads take time, so that a roller which never idles still sees the world move.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let cluster = self.simulation.cluster();
        if cluster.now < cluster.unreadable_until || !(cluster.cloud_only || cluster.api_answers()) {
            return Err(Fault::Passing("connection refused".to_owned()));
        }
        Ok(cluster.picture(probes))
    }

    async fn save(&mut self, record: &Record) -> Result<(), Fault> {
        let (simulation, mut pieces) = (self.simulation, self.known.take().unwrap_or_default().0);
        let has_lease = !simulation.cluster().cloud_only;
        let writes = match simulation.layout() {
            Some(layout) => pieces.writes_for(record, layout)?,
            None => Vec::from_iter(Some(record.encode()?).filter(|text| *text != pieces.notes).map(PieceWrite::Notes)),
        };
        for write in writes {
            if has_lease || simulation.layout().is_none() || !matches!(write, PieceWrite::Notes(_)) {
                simulation
                    .injector
                    .write(|| simulation.stored.borrow_mut().apply(write.clone()))
                    .await
                    .map_err(lost)?;
            }
            pieces.apply(write);
        }
        self.known = Some((pieces, record.clone()));
        Ok(())
    }

    async fn act(&self, step: &Step) -> Result<(), Fault> {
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

fn lost(_: Lost) -> Fault {
    Fault::Passing("no answer".to_owned())
}

struct Listener<F> {
    events: Vec<Event>,
    interrupts: F,
    interrupt: watch::Sender<bool>,
}

impl<F: Fn(&Event) -> bool> Operator for Listener<F> {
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
