//! The Services that bear on addresses, and the endpoints of those that have one of ours.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use stanchion_control::condition::Condition;
use stanchion_control::task::Task;
use stanchion_control::write::RequestError;
use tokio::sync::{Notify, watch};

use crate::api::annotations::LONGEST_ANNOTATION;
use crate::api::keys::{ADDRESS_ANNOTATION, ALLOCATED_CONDITION, LOAD_BALANCER_CLASS, SHARE_ANNOTATION};
use crate::service::{Endpoint, EndpointState, Family, Port, Service};

const OWNER_KEY: &str = "kubernetes.io/service-name";
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_WHEN_FORBIDDEN: Duration = Duration::from_secs(15);
/// Whole objects are in memory a page at a time.
const PAGE: u32 = 100;
/// The server ends each watch after this long, so one whose server has died is noticed.
const WATCH_SECONDS: u32 = 10;

#[derive(Clone, Debug, Default)]
pub struct ServiceState {
    /// The last that were read whole.
    pub services: Option<Arc<[Service]>>,
    /// Why they, or their endpoints, may be out of date.
    pub error: Option<String>,
}

/// Watches until it is dropped.
pub struct Services {
    state: watch::Receiver<ServiceState>,
    _task: Task,
}

/// By namespace and name.
type Objects<T> = BTreeMap<(String, String), T>;

struct Listing<T> {
    objects: Option<Objects<T>>,
    error: Option<RequestError>,
}

/// The name of a slice's Service, and its endpoints.
type Slice = (String, BTreeSet<Endpoint>);

impl Services {
    pub fn follow(client: &kube::Client, changed: &Arc<Notify>) -> Self {
        let (report, state) = watch::channel(ServiceState::default());
        Self { state, _task: Task::spawn(follow(client.clone(), report, Arc::clone(changed))) }
    }

    pub fn state(&self) -> ServiceState {
        self.state.borrow().clone()
    }
}

/// A cluster has many EndpointSlices, so they are selected by the names of the Services that have an address.
async fn follow(client: kube::Client, report: watch::Sender<ServiceState>, changed: Arc<Notify>) {
    let (_watch, mut services) = start(Api::all(client.clone()), None, service);
    let (mut names, mut slices) = (BTreeSet::new(), None::<(Task, watch::Receiver<Listing<Slice>>)>);
    // They outlast a change of the selector, until its first list has arrived.
    let (mut known_names, mut known_slices) = (BTreeSet::new(), Objects::new());
    loop {
        let slices_changed = async {
            match &mut slices {
                Some((_, slices)) => slices.changed().await,
                None => std::future::pending().await,
            }
        };
        if tokio::select! { it = services.changed() => it, it = slices_changed => it }.is_err() {
            return;
        }
        let listing = services.borrow_and_update();
        let all = || listing.objects.iter().flat_map(Objects::values);
        let wanted: BTreeSet<_> =
            all().filter(|it| it.has_class && !it.addresses.is_empty()).map(|it| it.name.clone()).collect();
        if wanted != names {
            let selector = format!("{OWNER_KEY} in ({})", Vec::from_iter(wanted.iter().cloned()).join(","));
            slices = (!wanted.is_empty()).then(|| start(Api::all(client.clone()), Some(selector), slice));
            names = wanted;
        }
        let mut error = listing.error.as_ref().map(|error| format!("cannot watch Services: {error}"));
        if let Some((_, slices)) = &mut slices {
            let slices = slices.borrow_and_update();
            error = error.or(slices.error.as_ref().map(|error| format!("cannot watch EndpointSlices: {error}")));
            match &slices.objects {
                Some(objects) => (known_names, known_slices) = (names.clone(), objects.clone()),
                // A new leader's first plan needs the endpoints.
                None if error.is_none() && report.borrow().services.is_none() => continue,
                None => {}
            }
        }
        let with_endpoints = |service: &Service| {
            let own =
                known_slices.iter().filter(|((at, _), (owner, _))| *at == service.namespace && *owner == service.name);
            let endpoints = own.flat_map(|(_, (_, endpoints))| endpoints).cloned();
            Service { endpoints: known_names.contains(&service.name).then(|| endpoints.collect()), ..service.clone() }
        };
        let services = listing.objects.as_ref().map(|_| all().map(with_endpoints).collect());
        report.send_replace(ServiceState { services, error });
        changed.notify_one();
    }
}

fn start<K, T>(api: Api<K>, labels: Option<String>, keep: fn(&K) -> Option<T>) -> (Task, watch::Receiver<Listing<T>>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    let (report, listing) = watch::channel(Listing { objects: None, error: None });
    let config = watcher::Config { label_selector: labels, ..watcher::Config::default() };
    let config = config.page_size(PAGE).timeout(WATCH_SECONDS);
    let run = async move {
        loop {
            let Err(error) = watch_until_error(api.clone(), config.clone(), keep, &report).await;
            let pause = if error.code() == Some(403) { PAUSE_WHEN_FORBIDDEN } else { PAUSE };
            // An expired resource version is routine.
            if error.code() != Some(410) {
                report.send_modify(|listing| listing.error = Some(error));
            }
            tokio::time::sleep(pause).await;
        }
    };
    (Task::spawn(run), listing)
}

async fn watch_until_error<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static, T: PartialEq>(
    api: Api<K>,
    config: watcher::Config,
    keep: fn(&K) -> Option<T>,
    report: &watch::Sender<Listing<T>>,
) -> Result<Infallible, RequestError> {
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let set = |object: &K, kept: Option<T>| {
        report.send_if_modified(|listing| match (listing.objects.as_mut(), kept) {
            (Some(objects), Some(kept)) if objects.get(&key(object)) != Some(&kept) => {
                objects.insert(key(object), kept);
                true
            }
            (Some(objects), None) => objects.remove(&key(object)).is_some(),
            _ => false,
        });
    };
    let (mut events, mut listed) = (watcher::watcher(api, config).boxed(), Objects::new());
    while let Some(event) = events.try_next().await.map_err(request_error)? {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.extend(keep(&object).map(|kept| (key(&object), kept))),
            Event::InitDone => {
                _ = report.send_replace(Listing { objects: Some(std::mem::take(&mut listed)), error: None })
            }
            Event::Apply(object) => set(&object, keep(&object)),
            Event::Delete(object) => set(&object, None),
        }
    }
    Err(RequestError::Failed("the watch ended".to_owned()))
}

fn request_error(error: watcher::Error) -> RequestError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => RequestError::Failed(other.to_string()),
    }
}

fn family(name: &str) -> Option<Family> {
    [Family::V4, Family::V6].into_iter().find(|family| family.to_string() == name)
}

/// `None` for one that has nothing to do with external addresses.
pub(crate) fn service(object: &core::Service) -> Option<Service> {
    let (spec, status) = (object.spec.as_ref()?, object.status.as_ref());
    // Enough is kept of one that is too long to show that it is.
    let kept = |text: &String| text.chars().take(LONGEST_ANNOTATION + 1).collect::<String>();
    let annotation = |key| object.annotations().get(key).filter(|text| !text.trim().is_empty()).map(kept);
    let ingress = status.and_then(|it| it.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default();
    let mut conditions = status.and_then(|it| it.conditions.as_deref()).unwrap_or_default().iter();
    let port = |number, protocol: Option<&str>| Port { number, protocol: protocol.unwrap_or("TCP").to_owned() };
    let ports = spec.ports.as_deref().unwrap_or_default();
    let mut tcp_ports = ports.iter().filter(|it| it.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
    let families: Vec<_> = spec.ip_families.iter().flatten().filter_map(|name| family(name)).collect();
    let allocated_ports = ingress.iter().flat_map(|it| it.ports.iter().flatten());
    let service = Service {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        resource_version: object.resource_version().unwrap_or_default(),
        created: object.creation_timestamp().map(|time| time.0),
        has_class: spec.type_.as_deref() == Some("LoadBalancer")
            && spec.load_balancer_class.as_deref() == Some(LOAD_BALANCER_CLASS),
        families: if families.is_empty() { vec![Family::V4] } else { families },
        prefers_dual_stack: spec.ip_family_policy.as_deref() == Some("PreferDualStack"),
        requested: annotation(ADDRESS_ANNOTATION).or(spec.load_balancer_ip.clone()).unwrap_or_default(),
        shares_with: annotation(SHARE_ANNOTATION).unwrap_or_default().as_str().into(),
        ports: ports.iter().map(|it| port(it.port, it.protocol.as_deref())).collect(),
        node_port: tcp_ports.find_map(|it| u16::try_from(it.node_port?).ok().filter(|&port| port > 0)),
        is_local: spec.external_traffic_policy.as_deref() == Some("Local"),
        external_ips: spec.external_ips.iter().flatten().filter_map(|ip| ip.parse().ok()).collect(),
        addresses: ingress.iter().filter_map(|it| it.ip.as_ref()?.parse().ok()).collect(),
        allocated_ports: allocated_ports.map(|it| port(it.port, Some(&it.protocol))).collect(),
        condition: conditions.find(|it| it.type_ == ALLOCATED_CONDITION).map(|it| Condition {
            last_transition_time: Some(it.last_transition_time.0),
            ..Condition::new(ALLOCATED_CONDITION, it.status == "True", &it.reason, &it.message)
        }),
        endpoints: None,
    };
    let has_addresses = !service.addresses.is_empty() || !service.external_ips.is_empty();
    (service.has_class || service.condition.is_some() || has_addresses).then_some(service)
}

pub(crate) fn slice(object: &EndpointSlice) -> Option<Slice> {
    let family = family(&object.address_type)?;
    let endpoints = object.endpoints.iter().filter_map(|endpoint| {
        let conditions = endpoint.conditions.clone().unwrap_or_default();
        // An absent `ready` or `serving` means true.
        let state = match (conditions.terminating == Some(true), conditions.ready != Some(false)) {
            (true, _) if conditions.serving == Some(false) => return None,
            (true, _) => EndpointState::Terminating,
            (false, true) => EndpointState::Ready,
            (false, false) => EndpointState::NotReady,
        };
        Some(Endpoint { node: endpoint.node_name.clone(), family, state })
    });
    Some((object.labels().get(OWNER_KEY)?.clone(), endpoints.collect()))
}
