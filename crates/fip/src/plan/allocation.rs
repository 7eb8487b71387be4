//! Gives addresses to Services. A Service keeps what it has for as long as it may, whoever else asks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use stanchion_control::condition::Condition;

use super::input::PlanConfig;
use super::view::ClusterView;
use crate::api::annotations::{InvalidAnnotation, parse_request};
use crate::api::keys::{ALLOCATED_CONDITION, SHARE_ANNOTATION};
use crate::service::{Family, Port, Service};

const ALLOCATED: &str = "AddressAllocated";
/// The message of a condition ends with this and the Lease, which tells one deployment's Services from another's.
const SIGNATURE: &str = " (controller ";
/// Each Service of an address is compared with every other in every plan.
const MOST_SHARERS: usize = 16;

/// One write to the status of one Service.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceUpdate {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The write fails if the Service has changed since.
    pub resource_version: String,
    pub addresses: Vec<IpAddr>,
    pub ports: BTreeSet<Port>,
    /// `None` removes ours, and changes nothing else.
    pub condition: Option<Condition>,
    /// The condition says something new, which is worth an Event.
    pub is_news: bool,
}

impl fmt::Display for ServiceUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = self.condition.as_ref().map_or("remove the condition", |condition| &condition.message);
        write!(f, "Service {}/{}: {change}", self.namespace, self.name)
    }
}

/// Why a Service does not get an address that it needs.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the setting service_addresses is empty: list the addresses that Services may get")]
    NoAddresses,
    #[error("the setting service_namespaces does not list the namespace {0}")]
    Namespace(String),
    #[error("{0}")]
    Invalid(InvalidAnnotation),
    #[error("it asks for {0}, but its spec.ipFamilies lacks {family}", family = Family::of(*.0))]
    OtherFamily(IpAddr),
    #[error("it asks for {0}, which the setting service_addresses does not list")]
    NotListed(IpAddr),
    #[error("it asks for {0}, which service_addresses lists but the controller does not manage")]
    NotManaged(IpAddr),
    #[error(
        "{ip} belongs to {other}: ask for another address of service_addresses, or have each Service name the other \
         in {SHARE_ANNOTATION}"
    )]
    Taken { ip: IpAddr, other: String },
    #[error(
        "{other} has the port {}/{} of {ip}: use another port, or another address of service_addresses",
        port.number, port.protocol
    )]
    PortTaken { ip: IpAddr, port: Port, other: String },
    #[error("{MOST_SHARERS} Services share {0}, and no more may: ask for another address of service_addresses")]
    Full(IpAddr),
    #[error("no {0} address of the setting service_addresses is free: add one, or share one with {SHARE_ANNOTATION}")]
    Exhausted(Family),
}

/// The reasons that say only that the Service is not for this deployment. Another deployment may know better.
const NOT_OURS_TO_SERVE: [&str; 3] = ["NoServiceAddresses", "NamespaceNotAllowed", "AddressNotListed"];

impl Refusal {
    fn reason(&self) -> &'static str {
        let [no_addresses, namespace, not_listed] = NOT_OURS_TO_SERVE;
        match self {
            Self::NoAddresses => no_addresses,
            Self::Namespace(_) => namespace,
            Self::NotListed(_) => not_listed,
            Self::Invalid(_) | Self::OtherFamily(_) => "InvalidRequest",
            Self::NotManaged(_) => "AddressNotManaged",
            Self::Taken { .. } | Self::PortTaken { .. } | Self::Full(_) => "AddressConflict",
            Self::Exhausted(_) => "NoFreeAddress",
        }
    }
}

/// Whether this deployment decides on the Service's addresses. One that has an address from another deployment is
/// left alone. So are all that have one while `service_addresses` is empty: a lost setting must not end their traffic.
pub fn is_served(config: &PlanConfig, service: &Service) -> bool {
    let has_ours = service.addresses.iter().any(|ip| config.service_addresses.contains(ip));
    let may_withdraw = !config.service_addresses.is_empty() && !is_signed_by_another(config, service);
    service.has_class && (service.addresses.is_empty() || has_ours || may_withdraw)
}

fn is_signed_by_another(config: &PlanConfig, service: &Service) -> bool {
    service.condition.as_ref().is_some_and(|condition| !condition.message.ends_with(&signature(config)))
}

fn signature(config: &PlanConfig) -> String {
    format!("{SIGNATURE}{})", config.lease)
}

/// The condition's message without the name of the controller.
pub fn unsigned(condition: &Condition) -> &str {
    condition.message.rsplit_once(SIGNATURE).map_or(&condition.message, |(message, _)| message)
}

/// The writes that bring every Service's status up to date.
pub fn reconcile(view: &ClusterView<'_>) -> Vec<ServiceUpdate> {
    let (config, all) = (view.picture.config, view.picture.services.unwrap_or_default());
    let (mut served, others): (Vec<_>, Vec<_>) = all.iter().partition(|service| is_served(config, service));
    let mut pool = Pool::new(view, all);
    // Where two cannot both keep an address, one that has taken a sharer's port gives way, or else the later one.
    served.sort_by_cached_key(|service| {
        let since = service.condition.as_ref().and_then(|it| it.last_transition_time).unwrap_or(Timestamp::MAX);
        (service.addresses.is_empty(), pool.takes_port_of_sharer(service), since, service.created)
    });
    served.iter().for_each(|service| pool.keep(service));
    // Those that ask for an address go first, so that it is not given to one that would take any.
    served.sort_by_key(|service| (service.requested.trim().is_empty(), service.created));

    let mut updates: Vec<_> = served.into_iter().filter_map(|service| pool.serve(service)).collect();
    let has_left = |it: &&Service| !it.has_class && it.condition.is_some() && !is_signed_by_another(config, it);
    updates.extend(others.into_iter().filter(has_left).map(|service| update(service, Vec::new(), None)));
    updates
}

/// By address, and then by the Service's UID.
#[derive(Default)]
struct Users<'a>(BTreeMap<IpAddr, BTreeMap<&'a str, &'a Service>>);

impl<'a> Users<'a> {
    fn add(&mut self, ip: IpAddr, service: &'a Service) {
        self.0.entry(ip).or_default().insert(&service.uid, service);
    }

    fn besides(&self, service: &Service, ip: IpAddr) -> impl Iterator<Item = &'a Service> {
        self.0.get(&ip).into_iter().flat_map(BTreeMap::values).copied().filter(|other| other.uid != service.uid)
    }
}

struct Pool<'a> {
    view: &'a ClusterView<'a>,
    /// Who may keep which address.
    kept: Users<'a>,
    /// Who has which address, or may be about to. An address is free only once it has left a Service's status.
    used: Users<'a>,
}

impl<'a> Pool<'a> {
    fn new(view: &'a ClusterView<'a>, services: &'a [Service]) -> Self {
        let mut used = Users::default();
        for service in services {
            let offered = view.picture.offered.get(&service.uid).into_iter().flatten();
            let all = service.addresses.iter().chain(&service.external_ips).chain(offered);
            all.filter(|ip| view.picture.config.service_addresses.contains(ip)).for_each(|&ip| used.add(ip, service));
        }
        Self { view, kept: Users::default(), used }
    }

    /// Whether it has added a port that belongs to a Service with which it still agrees to share its address.
    fn takes_port_of_sharer(&self, service: &Service) -> bool {
        let added: Vec<_> = service.ports.difference(&service.allocated_ports).collect();
        let has_one =
            |other: &Service| added.iter().any(|&it| other.ports.contains(it) && other.allocated_ports.contains(it));
        let is_taken_at = |ip: &IpAddr| {
            let mut sharers = self.used.besides(service, *ip).filter(|other| other.addresses.contains(ip));
            sharers.any(|other| agree(service, other) && has_one(other))
        };
        !added.is_empty() && service.addresses.iter().any(is_taken_at)
    }

    fn keep(&mut self, service: &'a Service) {
        let config = self.view.picture.config;
        let addresses = self.view.picture.offered.get(&service.uid).unwrap_or(&service.addresses);
        for &ip in addresses.iter().filter(|_| config.allows_namespace(&service.namespace)) {
            let is_usable = config.service_addresses.contains(&ip) && service.families.contains(&Family::of(ip));
            if is_usable && check_sharing(service, ip, &self.kept).is_ok() {
                self.kept.add(ip, service);
            }
        }
    }

    fn kept_by(&self, service: &Service, family: Family) -> Option<IpAddr> {
        let mut own = self.kept.0.iter().filter(|(_, users)| users.contains_key(service.uid.as_str()));
        own.find_map(|(&ip, _)| (Family::of(ip) == family).then_some(ip))
    }

    /// A request that cannot be met leaves the Service the address that it has.
    fn serve(&mut self, service: &'a Service) -> Option<ServiceUpdate> {
        let (mut addresses, mut refusals) = (Vec::new(), Vec::new());
        for &family in &service.families {
            let chosen = self.choose(service, family).map_err(|refusal| refusals.push(refusal)).ok();
            addresses.extend(chosen.or(self.kept_by(service, family)));
        }
        addresses.iter().for_each(|&ip| self.used.add(ip, service));
        if service.prefers_dual_stack && !addresses.is_empty() {
            refusals.retain(|refusal| !matches!(refusal, Refusal::Exhausted(_)));
        }

        let config = self.view.picture.config;
        let listed = addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and ");
        let (reason, message) = match refusals.first() {
            None => (ALLOCATED, format!("it has {listed}")),
            Some(refusal) if addresses.is_empty() => (refusal.reason(), refusal.to_string()),
            Some(refusal) => (refusal.reason(), format!("it has {listed}, but {refusal}")),
        };
        let mut condition =
            Condition::new(ALLOCATED_CONDITION, refusals.is_empty(), reason, message + &signature(config));
        let (before, has_same_addresses) = (service.condition.as_ref(), addresses == service.addresses);
        // The time says who has had an address longest. One that joins others must not go before them.
        let joins = |ip: &IpAddr| !service.addresses.contains(ip) && self.used.besides(service, *ip).next().is_some();
        let keeps_all = !service.addresses.is_empty() && service.addresses.iter().all(|ip| addresses.contains(ip));
        let since = before.filter(|_| has_same_addresses || (keeps_all && !addresses.iter().any(joins)));
        condition.last_transition_time = since.and_then(|it| it.last_transition_time).or(Some(self.view.picture.now));

        // Two deployments that both refuse a Service must not take turns in saying why.
        let knows_better = |theirs: &Condition| {
            let rank = |reason: &str| NOT_OURS_TO_SERVE.iter().position(|it| *it == reason).unwrap_or(usize::MAX);
            rank(reason) > rank(&theirs.reason)
        };
        // Nor must two that list the same address take turns in signing for it.
        let has_same_ports = addresses.is_empty() || service.ports == service.allocated_ports;
        let has_nothing_to_add = match addresses.is_empty() {
            true => !before.is_some_and(knows_better),
            false => has_same_ports && before.is_some_and(|theirs| unsigned(theirs) == unsigned(&condition)),
        };
        let defers = has_same_addresses && is_signed_by_another(config, service) && has_nothing_to_add;
        let update = update(service, addresses, Some(condition));
        (!defers && (update.is_news || !has_same_addresses || !has_same_ports)).then_some(update)
    }

    fn choose(&self, service: &Service, family: Family) -> Result<IpAddr, Refusal> {
        let config = self.view.picture.config;
        if config.service_addresses.is_empty() {
            return Err(Refusal::NoAddresses);
        }
        if !config.allows_namespace(&service.namespace) {
            return Err(Refusal::Namespace(service.namespace.clone()));
        }
        let is_managed = |ip: &IpAddr| self.view.addresses.iter().any(|address| address.network.contains(ip));
        if let Some(error) = &service.shares_with.error {
            return Err(Refusal::Invalid(error.clone()));
        }
        let requested = requested(service)?.into_iter().find(|&ip| Family::of(ip) == family);
        match (requested, self.kept_by(service, family)) {
            (None, Some(kept)) => Ok(kept),
            (Some(ip), kept) if kept == Some(ip) => Ok(ip),
            (Some(ip), _) if !config.service_addresses.contains(&ip) => Err(Refusal::NotListed(ip)),
            (Some(ip), _) if !is_managed(&ip) => Err(Refusal::NotManaged(ip)),
            (Some(ip), _) => check_sharing(service, ip, &self.used).map(|()| ip),
            (None, None) => {
                let pool = config.service_addresses.iter().copied().filter(|&ip| Family::of(ip) == family);
                let free = pool.filter(is_managed).filter(|&ip| check_sharing(service, ip, &self.used).is_ok());
                // One that is in use and free for this Service is that of a Service with which it wants to share.
                free.min_by_key(|ip| !self.used.0.contains_key(ip)).ok_or(Refusal::Exhausted(family))
            }
        }
    }
}

fn update(service: &Service, addresses: Vec<IpAddr>, condition: Option<Condition>) -> ServiceUpdate {
    let words = |condition: &Condition| (condition.reason.clone(), condition.message.clone());
    ServiceUpdate {
        namespace: service.namespace.clone(),
        name: service.name.clone(),
        uid: service.uid.clone(),
        resource_version: service.resource_version.clone(),
        addresses,
        ports: service.ports.clone(),
        is_news: condition.as_ref().map(words) != service.condition.as_ref().map(words),
        condition,
    }
}

fn requested(service: &Service) -> Result<Vec<IpAddr>, Refusal> {
    let addresses = parse_request(&service.requested).map_err(Refusal::Invalid)?;
    match addresses.iter().find(|&&ip| !service.families.contains(&Family::of(ip))) {
        Some(&ip) => Err(Refusal::OtherFamily(ip)),
        None => Ok(addresses),
    }
}

fn check_sharing(service: &Service, ip: IpAddr, users: &Users<'_>) -> Result<(), Refusal> {
    for (other, count) in users.besides(service, ip).zip(1..) {
        // A tenant learns nothing of other namespaces.
        let name = || match other.namespace == service.namespace {
            true => format!("the Service {}", other.name),
            false => "a Service of another namespace".to_owned(),
        };
        if !agree(service, other) {
            return Err(Refusal::Taken { ip, other: name() });
        }
        if let Some(port) = service.ports.intersection(&other.ports).next() {
            return Err(Refusal::PortTaken { ip, port: port.clone(), other: name() });
        }
        if MOST_SHARERS <= count {
            return Err(Refusal::Full(ip));
        }
    }
    Ok(())
}

fn agree(first: &Service, second: &Service) -> bool {
    let names = |it: &Service, other: &Service| it.shares_with.includes(&it.namespace, &other.namespace, &other.name);
    names(first, second) && names(second, first)
}
