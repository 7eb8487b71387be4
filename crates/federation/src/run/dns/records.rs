//! Gathers the addresses for one record, from the members' caches and the resolver.

use std::sync::Arc;

use futures::future::join_all;

use crate::api::Key;
use crate::api::dns::{ClusterDns, Endpoint, IngressRecord, LoadBalancer, RecordStatus, ServiceRecord};
use crate::api::status::{Problem, UnreadyReason};
use crate::observe::Cache;
use crate::observe::dns::{Exposure, lookup};
use crate::plan::SyncState;
use crate::plan::dns::{
    ClusterAddresses, Resolved, Serving, entries, ingress_endpoints, is_publishable, service_endpoints,
};
use crate::run::context::{ByMember, Connection, Context, DnsState, Member};

/// What a record comes to.
pub(super) struct Answer {
    pub domain: String,
    pub entries: Vec<ClusterDns>,
    /// `None` leaves the DNSEndpoint as it is.
    pub endpoints: Option<Vec<Endpoint>>,
    pub problem: Option<Problem<UnreadyReason>>,
}

impl Answer {
    fn refused(stored: &RecordStatus, reason: UnreadyReason, message: impl ToString) -> Self {
        let problem = Some(Problem::new(reason, message));
        Self { domain: stored.domain.clone(), entries: stored.dns.clone(), endpoints: None, problem }
    }
}

pub(super) async fn of_service(context: &Context, key: &Key, record: &ServiceRecord) -> Answer {
    let spec = match &record.spec {
        Ok(spec) => spec,
        Err(invalid) => return Answer::refused(&record.status, UnreadyReason::InvalidSpec, invalid),
    };
    let (name, domain_key) = (record.meta.key(), Key::new(&context.options.namespace, &spec.domain_ref));
    let Some(domain) = context.dns.domains.get(&domain_key).filter(|domain| !domain.domain.is_empty()) else {
        return Answer::refused(
            &record.status,
            UnreadyReason::DomainNotFound,
            format!("spec.domainRef: there is no Domain {domain_key}"),
        );
    };
    let balancer = |cluster: &str| {
        let is_served =
            spec.allow_service_without_endpoints || exposure(&context.dns.endpoints, cluster, &name)?.has_ready_pod;
        Ok(if is_served {
            exposure(&context.dns.services, cluster, &name)?.balancer.clone()
        } else {
            LoadBalancer::default()
        })
    };
    let records =
        |entries: &[ClusterDns], resolved: &Resolved| service_endpoints(&name, spec, &domain.domain, entries, resolved);
    Answer { domain: domain.domain.clone(), ..answer(context, key, &record.status, balancer, records).await }
}

pub(super) async fn of_ingress(context: &Context, key: &Key, record: &IngressRecord) -> Answer {
    let spec = match &record.spec {
        Ok(spec) => spec,
        Err(invalid) => return Answer::refused(&record.status, UnreadyReason::InvalidSpec, invalid),
    };
    let balancer = |cluster: &str| Ok(exposure(&context.dns.ingresses, cluster, &record.meta.key())?.balancer.clone());
    answer(context, key, &record.status, balancer, |entries, resolved| ingress_endpoints(spec, entries, resolved)).await
}

async fn answer(
    context: &Context,
    key: &Key,
    stored: &RecordStatus,
    balancer: impl Fn(&str) -> Result<LoadBalancer, SyncState>,
    records: impl Fn(&[ClusterDns], &Resolved) -> Vec<Endpoint>,
) -> Answer {
    let (fleet, mut problem) = (context.fleet(), None);
    let mut serving = |member: &Member| match (&member.health.connection, balancer(&member.name)) {
        (Connection::Down(error), _) => Serving::after(error),
        (_, Ok(balancer)) => Serving::At(balancer),
        (_, Err(state)) => {
            if let SyncState::Failed(error) = state {
                problem = Some(Problem::new(
                    UnreadyReason::WatchFailed,
                    format!("{} keeps its last addresses: {error}", member.name),
                ));
            }
            Serving::Unknown
        }
    };
    let clusters = fleet.members.iter().map(|member| ClusterAddresses {
        cluster: &member.name,
        topology: &member.health.topology,
        is_draining: member.is_draining,
        serving: serving(member),
    });
    let entries = entries(&clusters.collect::<Vec<_>>(), &stored.dns);
    let (resolved, unresolved) = resolve(&context.dns, key, &entries).await;
    let endpoints = records(&entries, &resolved);
    let problem = unresolved
        .as_ref()
        .map(|name| Problem::new(UnreadyReason::LookupFailed, format!("cannot resolve {name}")))
        .or(problem);
    Answer {
        domain: String::new(),
        entries,
        endpoints: is_publishable(&endpoints, unresolved.is_none()).then_some(endpoints),
        problem,
    }
}

/// Also returns a name that has no addresses, not even old ones.
async fn resolve(dns: &DnsState, key: &Key, entries: &[ClusterDns]) -> (Resolved, Option<String>) {
    let addresses = entries.iter().flat_map(|entry| &entry.load_balancer.ingress);
    let names = addresses.filter(|address| address.ip.is_empty() && !address.hostname.is_empty());
    let names: Vec<_> = names.map(|address| address.hostname.clone()).collect();
    let fresh = join_all(names.iter().map(|name| lookup(name))).await;

    let mut answers = dns.resolved.lock();
    let old = answers.remove(key).unwrap_or_default();
    let choose = |(name, fresh): (&String, Option<_>)| Some((name.clone(), fresh.or_else(|| old.get(name).cloned())?));
    let resolved: Resolved = names.iter().zip(fresh).filter_map(choose).collect();
    if !names.is_empty() {
        answers.insert(key.clone(), resolved.clone());
    }
    let unresolved = names.into_iter().find(|name| !resolved.contains_key(name));
    (resolved, unresolved)
}

/// An absent object exposes nothing. An error says why the cache cannot tell.
fn exposure(caches: &ByMember<Cache<Exposure>>, cluster: &str, key: &Key) -> Result<Arc<Exposure>, SyncState> {
    let cache = caches.read().get(cluster).cloned().ok_or(SyncState::Starting)?;
    if cache.is_known() { Ok(cache.get(key).unwrap_or_default()) } else { Err(cache.sync_state()) }
}
