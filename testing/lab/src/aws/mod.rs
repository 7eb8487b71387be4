//! A stand-in for Auto Scaling, EC2 and load balancers, as awkward as the real ones. See `docs/stand-in-aws.md`.
//!
//! ```text
//! HTTP ──> server (signature, throttle, faults) ──> api ──┐
//! a test ──> FakeAws ─────────────────────────────────────┼──> world (state, and an agenda of delayed steps)
//! traffic ──> proxy (forwarding, health checks) ──────────┘       └──> driver ──> Machines
//! ```
//!
//! It runs on the Tokio runtime that starts it, so a test must not block that runtime's only thread.

mod api;
mod bucket;
mod driver;
mod elastic_ip;
mod faults;
mod machines;
mod proxy;
mod replacements;
mod server;
mod signature;
mod spec;
mod stacks;
mod sts;
mod world;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use stanchion_aws::{Balancer, Client, Settings};
use tokio::task::JoinSet;

pub use bucket::{BucketSpec, Conditions, FakeBucket};
pub use elastic_ip::ElasticIp;
pub use faults::Fault;
pub use machines::{Address, Launch, Machines, NoMachines, Origin};
pub use replacements::Replacements;
pub use spec::*;
pub use stacks::StackSpec;
pub use sts::FakeSts;
pub use world::{Entry, Event, Instance, Lifecycle, State, TargetState};

use faults::Gate;
use world::World;

pub const ACCESS_KEY_ID: &str = "AKIASTANDIN000000000";
pub const SECRET_ACCESS_KEY: &str = "stand-in-secret";

/// Clones are handles to one cloud, which stops when the last is dropped. Machines are left as they are.
#[derive(Clone)]
pub struct FakeAws {
    cloud: Arc<Cloud>,
    address: SocketAddr,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

/// What the stand-in's tasks share.
struct Cloud {
    region: String,
    world: Mutex<World>,
    gate: Mutex<Gate>,
    machines: Arc<dyn Machines>,
}

impl Cloud {
    fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    fn gate(&self) -> MutexGuard<'_, Gate> {
        lock(&self.gate)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn asynchronous(listener: TcpListener) -> Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    Ok(tokio::net::TcpListener::from_std(listener)?)
}

/// Starting it, and reaching it.
impl FakeAws {
    /// Serves on a free loopback port.
    pub fn start(machines: Arc<dyn Machines>, options: Options) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let cloud = Arc::new(Cloud {
            region: options.region.clone(),
            gate: Mutex::new(Gate::new(options.throttle)),
            world: Mutex::new(World::new(options)),
            machines,
        });
        let stand_in = Self { cloud, address: listener.local_addr()?, tasks: Arc::default() };
        stand_in.spawn(driver::run(stand_in.cloud.clone()));
        stand_in.serve_api_on(listener)?;
        Ok(stand_in)
    }

    /// Serves on a further socket, such as one from another network namespace.
    pub fn serve_api_on(&self, listener: TcpListener) -> Result<()> {
        self.spawn(server::serve(self.cloud.clone(), asynchronous(listener)?));
        Ok(())
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn settings(&self) -> Settings {
        Settings::fixed(&self.endpoint(), &self.cloud.region, ACCESS_KEY_ID, SECRET_ACCESS_KEY)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.settings())?)
    }

    /// The variables that point another process at the stand-in, and away from any real account.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_REGION", self.cloud.region.clone()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY.to_owned()),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
            ("NO_PROXY", "127.0.0.0/8".to_owned()),
            ("AWS_CONFIG_FILE", "/dev/null".to_owned()),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null".to_owned()),
        ]
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        lock(&self.tasks).spawn(task);
    }
}

/// Building the account. None of this counts as a call or is throttled.
impl FakeAws {
    /// Creates version 1 and returns the template's id.
    pub fn create_template(&self, name: &str, user_data: &str) -> Result<String> {
        self.cloud.world().catalog.create_template(name, user_data)
    }

    /// Adds a version, leaves the default where it is, and returns the new number.
    pub fn create_template_version(&self, name: &str, user_data: &str) -> Result<u64> {
        self.cloud.world().catalog.create_version(name, user_data)
    }

    pub fn set_default_version(&self, name: &str, version: u64) -> Result<()> {
        self.cloud.world().catalog.set_default(name, version)
    }

    pub fn create_launch_configuration(&self, name: &str, user_data: &str) {
        self.cloud.world().catalog.create_configuration(name, user_data);
    }

    pub fn create_balancer(&self, spec: BalancerSpec) -> Result<Balancer> {
        let name = spec.name.clone();
        let balancer = self.cloud.world().create_balancer(spec)?;
        self.spawn(proxy::check_health(self.cloud.clone(), name));
        Ok(balancer)
    }

    /// Forwards connections on `listener` to the balancer's targets. A balancer may have any number of listeners.
    pub fn serve_balancer_on(&self, name: &str, listener: TcpListener) -> Result<()> {
        self.cloud.world().balancer(name)?;
        self.spawn(proxy::forward(self.cloud.clone(), name.to_owned(), asynchronous(listener)?));
        Ok(())
    }

    /// The same on a free loopback port.
    pub fn serve_balancer(&self, name: &str) -> Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        self.serve_balancer_on(name, listener).map(|()| address)
    }

    /// Its instances are launched in their own time; see [`Self::settle`].
    pub fn create_group(&self, spec: GroupSpec) -> Result<()> {
        self.cloud.world().create_group(spec)
    }

    /// Changes sizes, source or anything else but the name, as an autoscaler or `kops update cluster` would.
    pub fn update_group(&self, name: &str, change: impl FnOnce(&mut GroupSpec)) -> Result<()> {
        self.cloud.world().update_group(name, change)
    }

    /// Waits until nothing is in transition and reads are current. Targets may still be unhealthy.
    pub async fn settle(&self, time_limit: Duration) -> Result<()> {
        let deadline = Instant::now() + time_limit;
        loop {
            let Some(pending) = self.cloud.world().unsettled() else { return Ok(()) };
            if Instant::now() > deadline {
                bail!("the stand-in has not settled after {time_limit:?}: {pending}");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Faults, and changes that others make to the account.
impl FakeAws {
    /// Applies `fault` to the next `times` calls of an action such as `DetachInstances`, after earlier faults.
    pub fn inject(&self, action: &str, times: u32, fault: Fault) {
        self.cloud.gate().inject(action, times, fault);
    }

    pub fn clear_faults(&self) {
        self.cloud.gate().clear_faults();
    }

    /// While set, each of the group's launches ends as a failed scaling activity.
    pub fn set_no_capacity(&self, group: &str, exhausted: bool) -> Result<()> {
        self.cloud.world().group_mut(group)?.no_capacity = exhausted;
        Ok(())
    }

    /// Takes a spot instance away, with no warning and no draining.
    pub fn reclaim(&self, instance_id: &str) -> Result<()> {
        Ok(self.cloud.world().reclaim(instance_id)?)
    }

    /// While set, the instance does not finish draining from any balancer.
    pub fn set_stuck_draining(&self, instance_id: &str, stuck: bool) {
        self.cloud.world().set_stuck_draining(instance_id, stuck);
    }

    /// Removes one chosen member and lowers the desired capacity, as cluster-autoscaler does.
    pub fn scale_down(&self, instance_id: &str) -> Result<()> {
        Ok(self.cloud.world().scale_down(instance_id)?)
    }

    /// Puts a member in `Standby`; the group launches another.
    pub fn enter_standby(&self, instance_id: &str) -> Result<()> {
        Ok(self.cloud.world().enter_standby(instance_id)?)
    }
}

/// The truth, without the lag of EC2's reads.
impl FakeAws {
    /// Every instance ever launched, oldest first.
    pub fn instances(&self) -> Vec<Instance> {
        let mut instances: Vec<_> = self.cloud.world().instances.values().cloned().collect();
        instances.sort_by_key(|instance| instance.serial);
        instances
    }

    pub fn instance(&self, id: &str) -> Result<Instance> {
        Ok(self.cloud.world().instance(id)?.clone())
    }

    pub fn group(&self, name: &str) -> Result<GroupSpec> {
        Ok(self.cloud.world().group(name)?.spec.clone())
    }

    /// The group's members in every lifecycle state, warm ones included, oldest first.
    pub fn members(&self, group: &str) -> Vec<Instance> {
        self.cloud.world().members(group).map(|(instance, _)| instance.clone()).collect()
    }

    /// The state of each target, by instance id.
    pub fn targets(&self, balancer: &str) -> Result<BTreeMap<String, TargetState>> {
        let world = self.cloud.world();
        Ok(world.balancer(balancer)?.targets.iter().map(|(id, target)| (id.clone(), target.state)).collect())
    }

    /// Signed requests by action, throttled and failed ones included.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.cloud.gate().calls.clone()
    }

    pub fn calls_of(&self, action: &str) -> u64 {
        self.cloud.gate().calls.get(action).copied().unwrap_or(0)
    }

    pub fn journal(&self) -> Vec<Entry> {
        self.cloud.world().journal.clone()
    }
}
