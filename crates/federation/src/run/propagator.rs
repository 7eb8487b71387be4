//! One type: its federated objects, their finalizers, and telling its lanes what to look at.

use std::sync::Arc;

use parking_lot::Mutex;
use stanchion_control::queue::{Action, Priority, Queue, WorkItem};
use stanchion_control::task::Task;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::fleet::{ByMember, Link, Member};
use super::lane::Lane;
use super::reporter::Reporter;
use super::world::World;
use super::{CRD_CHECK, RETRY};
use crate::api::config::Switch;
use crate::api::crd::Crd;
use crate::api::federated::Federated;
use crate::api::status::{Code, Fault, Reason};
use crate::api::type_config::TypeSpec;
use crate::api::{Key, SYNC_FINALIZER, Scope};
use crate::install::{self, Existing};
use crate::observe::{Cache, Change, Trust};
use crate::plan::report::{Memo, Sight};
use crate::server::{CONFLICT, NOT_FOUND};

pub struct Propagator {
    pub spec: TypeSpec,
    /// If not, its objects are only watched, since FederatedNamespaces still place other objects.
    pub is_active: bool,
    pub objects: Cache<Federated>,
    pub lanes: ByMember<Lane>,
    pub reporter: Reporter,
    /// Told when the host has dropped part of a status.
    pub doubts_crd: Notify,
    pub crd_obstacle: Mutex<Option<String>>,
    /// Objects that lack our finalizer. It is the record that copies may exist, and so comes before any.
    pub intake: Queue<Key>,
}

impl Propagator {
    pub fn start(world: &Arc<World>, spec: TypeSpec) -> (Arc<Self>, Task) {
        let is_in_scope = world.settings.scope == Scope::Cluster || spec.target.is_namespaced();
        let propagator = Arc::new(Self {
            is_active: spec.propagation == Switch::Enabled && world.settings.propagates && is_in_scope,
            objects: Cache::new(Federated::parse),
            lanes: ByMember::default(),
            reporter: Reporter::new(world, &spec),
            doubts_crd: Notify::new(),
            crd_obstacle: Mutex::default(),
            intake: Queue::default(),
            spec,
        });
        let (own, world) = (Arc::clone(&propagator), Arc::clone(world));
        (propagator, Task::spawn(async move { own.run(&world).await }))
    }

    async fn run(&self, world: &World) {
        let mut is_installed = self.install_crds(world).await;
        let keep_crds = async {
            loop {
                sleep(RETRY / 2).await;
                let _ = timeout(if is_installed { CRD_CHECK } else { RETRY * 5 }, self.doubts_crd.notified()).await;
                is_installed = self.install_crds(world).await;
            }
        };
        let (query, name) =
            (world.in_scope(&self.spec.federated), format!("fed/{}/finalizers", self.spec.target.qualified()));
        tokio::join!(
            keep_crds,
            self.objects.follow(&world.host, &query, |change| self.notice(world, change)),
            self.intake.serve(&name, world.settings.workers, &world.telemetry, |turn| self.guard(world, turn)),
            self.reporter.run(world, self),
        );
    }

    async fn install_crds(&self, world: &World) -> bool {
        let obstacle = install::crds(&world.host, &Crd::of_type(&self.spec), Existing::Upgrade).await.err();
        self.crd_obstacle.lock().clone_from(&obstacle);
        world.type_statuses.push(self.spec.key(&world.options.namespace), Priority::Resync);
        obstacle.is_none()
    }

    fn notice(&self, world: &World, change: Change<Federated>) {
        let Change::Object { key, old, new } = change else {
            world.type_statuses.push(self.spec.key(&world.options.namespace), Priority::Resync);
            world.changed.notify_one();
            if self.spec.is_namespace() {
                world.sweep(None);
            }
            self.objects.keys().iter().for_each(|key| self.touch(key, Priority::Resync));
            self.lanes.read().values().for_each(|lane| lane.sweep_copies(self));
            return world.scheduler.sweep(None);
        };
        let priority = match (old, new) {
            (Some(old), Some(new)) if is_same_request(old, new) => {
                if old.is_guarded() != new.is_guarded() {
                    self.touch(key, Priority::Resync);
                } else if old.meta.resource_version != new.meta.resource_version && self.is_active {
                    self.reporter.push(key);
                }
                return;
            }
            (None, _) => Priority::New,
            (Some(_), _) => Priority::Edited,
        };
        if self.is_active {
            self.reporter.hurry(key, priority);
        }
        self.touch(key, priority);
        world.scheduler.touch(key);
        if self.spec.is_namespace() {
            world.sweep(Some(key.namespace()));
        }
    }

    pub fn touch(&self, key: &Key, priority: Priority) {
        if !self.is_active {
            return;
        }
        if self.objects.get(key).is_some_and(|object| self.lacks_finalizer(&object)) {
            self.intake.push(key.clone(), priority);
        } else {
            self.dispatch(key, priority);
        }
    }

    fn dispatch(&self, key: &Key, priority: Priority) {
        self.lanes.read().values().for_each(|lane| lane.queue.push(key.clone(), priority));
        self.reporter.push(key);
    }

    pub fn lacks_finalizer(&self, object: &Federated) -> bool {
        let is_valid = object.spec.is_ok() && self.spec.target_key(&object.meta.key()).is_some();
        is_valid && !object.is_guarded() && !object.meta.is_deleting()
    }

    async fn guard(&self, world: &World, WorkItem { key, priority, .. }: WorkItem<Key>) -> Action {
        let mut written = Ok(None);
        if let Some(object) = self.objects.get(&key).filter(|object| self.lacks_finalizer(object)) {
            written = world.host.set_finalizer(&self.spec.federated, &object.meta, SYNC_FINALIZER, true).await;
        }
        let refusal = written.as_ref().err().filter(|error| ![CONFLICT, NOT_FOUND].contains(&error.code()));
        let message = refusal.map(|error| format!("cannot add the finalizer, which comes before any copy: {error}"));
        self.reporter.set_hindrance(&key, message.map(|message| Fault::new(Reason::FinalizerFailed, message)));
        let Ok(reply) = written else {
            self.reporter.push(&key);
            return Action::RETRY;
        };
        if reply.is_some() {
            world.pace.note_write();
        }
        self.objects.offer_reply(reply);
        self.dispatch(&key, priority);
        Action::AwaitChange
    }

    pub fn lane(&self, cluster: &str) -> Option<Arc<Lane>> {
        self.lanes.read().get(cluster).cloned()
    }

    /// What is known of the object's copy in that member.
    pub fn look(&self, member: &Member, object: &Federated) -> (Sight, Memo) {
        let lane = self.lane(&member.name);
        let sight = match (&member.reading.link, lane.as_ref().map(|lane| (lane.copies.trust(), lane))) {
            (Link::Down(trouble), _) => Sight::Blind(Fault::new(Code::ClusterNotReady, trouble.message())),
            (Link::Up(_), Some((Trust::Live, lane))) => {
                Sight::Clear(self.spec.target_key(&object.meta.key()).and_then(|key| lane.copies.get(&key)))
            }
            (Link::Up(_), Some((Trust::Failed(error), _))) => {
                let (kind, version) = (self.spec.target.qualified(), &self.spec.target.version);
                let message = match error.code() {
                    NOT_FOUND => format!("{kind} is not served there at {version}: {error}"),
                    _ => format!("cannot watch {kind}: {error}"),
                };
                Sight::Blind(Fault::new(Code::CachedRetrievalFailed, message))
            }
            _ => Sight::Starting,
        };
        (sight, lane.map(|lane| lane.memo(object)).unwrap_or_default())
    }
}

/// Whether the user asks for the same. Beginning a deletion raises the generation too.
fn is_same_request(old: &Federated, new: &Federated) -> bool {
    let (old, new) = (&old.meta, &new.meta);
    (&old.uid, old.generation, &old.annotations) == (&new.uid, new.generation, &new.annotations)
}
