//! What a test can ask the stand-in to be.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub region: String,
    pub delays: Delays,
    /// One bucket for each service.
    pub throttle: Throttle,
    /// Cuts every page to this many entries, whatever the request asks for.
    pub page_limit: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            region: "us-east-1".to_owned(),
            delays: Delays::default(),
            throttle: Throttle { burst: 100, per_second: 20 },
            page_limit: usize::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    pub burst: u32,
    pub per_second: u32,
}

/// The defaults are published in `docs/stand-in-aws.md`.
#[derive(Clone, Copy, Debug)]
pub struct Delays {
    /// From a change in a group to the launches or terminations that answer it.
    pub reaction: Duration,
    /// From a launch to powering the machine on.
    pub launch: Duration,
    /// From `running` to `InService`.
    pub enter_service: Duration,
    /// From `shutting-down` to powering the machine off.
    pub shutdown: Duration,
    /// From power off to `terminated`.
    pub terminate: Duration,
    /// From a member's `shutting-down` to its group noticing.
    pub notice: Duration,
    /// The least time that a member is `Detaching` or `Terminating`.
    pub leave: Duration,
    /// From a failed launch to the next try.
    pub relaunch: Duration,
    /// How far EC2's reads trail its writes.
    pub consistency: Duration,
    /// Between health checks; two alike in a row decide.
    pub health_check: Duration,
    /// How long a deregistered target still gets new connections.
    pub deregistration_lag: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        let ms = Duration::from_millis;
        Self {
            reaction: ms(100),
            launch: ms(200),
            enter_service: ms(100),
            shutdown: ms(100),
            terminate: ms(200),
            notice: ms(500),
            leave: ms(200),
            relaunch: ms(1000),
            consistency: ms(200),
            health_check: ms(250),
            deregistration_lag: ms(300),
        }
    }
}

#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub name: String,
    pub min: u32,
    pub desired: u32,
    pub max: u32,
    /// Empty means the region's zone `a`.
    pub zones: Vec<String>,
    pub instance_type: String,
    pub source: Source,
    /// All are propagated at launch.
    pub tags: BTreeMap<String, String>,
    /// Names of classic balancers and target groups.
    pub balancers: Vec<String>,
    /// Reported as `HealthCheckType`, and not obeyed.
    pub health_check_type: String,
    /// The `ImageId` of its overrides, by instance type.
    pub images: BTreeMap<String, String>,
    /// How many stopped instances to keep ready, if there is a warm pool.
    pub warm_pool: Option<u32>,
    /// `Launch`, `Terminate` and `AddToLoadBalancer` are obeyed; others are only reported.
    pub suspended: Vec<String>,
    /// Reported as `Status`, which AWS sets while it deletes a group.
    pub status: Option<String>,
}

impl GroupSpec {
    /// A group of fixed size.
    pub fn new(name: &str, size: u32, source: Source) -> Self {
        Self {
            name: name.to_owned(),
            min: size,
            desired: size,
            max: size,
            zones: Vec::new(),
            instance_type: "t3.medium".to_owned(),
            source,
            tags: BTreeMap::new(),
            balancers: Vec::new(),
            health_check_type: "EC2".to_owned(),
            images: BTreeMap::new(),
            warm_pool: None,
            suspended: Vec::new(),
            status: None,
        }
    }

    pub fn tagged(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(super) fn suspends(&self, process: &str) -> bool {
        self.suspended.iter().any(|suspended| suspended == process)
    }
}

/// What a group launches from.
#[derive(Clone, Debug)]
pub enum Source {
    Configuration(String),
    Template(TemplateSpec),
    /// The overrides take turns.
    Mixed(TemplateSpec, Vec<Override>),
}

impl Source {
    /// The latest version of a template, as kops sets groups up.
    pub fn latest(template: &str) -> Self {
        Self::Template(TemplateSpec::new(template, "$Latest"))
    }
}

#[derive(Clone, Debug)]
pub struct TemplateSpec {
    pub name: String,
    /// A number, `$Latest`, `$Default`, or empty for the default.
    pub version: String,
}

impl TemplateSpec {
    pub fn new(name: &str, version: &str) -> Self {
        Self { name: name.to_owned(), version: version.to_owned() }
    }
}

#[derive(Clone, Debug)]
pub struct Override {
    pub instance_type: String,
    pub template: Option<TemplateSpec>,
    pub weight: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct BalancerSpec {
    pub name: String,
    pub kind: BalancerKind,
    /// Each target group has a load balancer of its own, with its name and this DNS name.
    pub dns_name: String,
    /// The port on the instances.
    pub port: u16,
    pub health_check: HealthCheck,
    /// How long a deregistered target is `draining`. Its connections are closed at the end.
    pub deregistration_delay: Duration,
}

impl BalancerSpec {
    pub fn new(name: &str, kind: BalancerKind, port: u16, health_check: HealthCheck) -> Self {
        let dns_name = format!("{name}.elb.invalid");
        Self { name: name.to_owned(), dns_name, kind, port, health_check, deregistration_delay: Duration::from_secs(1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BalancerKind {
    Classic,
    TargetGroup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthCheck {
    /// Passes while the instance runs, for instances with no machine behind them.
    Running,
    Tcp,
    /// A GET of this path must answer 200.
    Http(String),
}
