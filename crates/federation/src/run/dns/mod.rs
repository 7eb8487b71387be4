//! Keeps a DNSEndpoint, for external-dns to read, for each ServiceDNSRecord and IngressDNSRecord.

mod answer;
mod watch;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use stanchion_control::condition::{Condition, READY};
use stanchion_control::queue::{Action, Priority, Queue};
use stanchion_control::write::RequestError;

use super::fleet::ByMember;
use super::world::World;
use crate::api::dns::{Domain, Endpoint, IngressRecord, RecordStatus, ServiceRecord};
use crate::api::status::Fault;
use crate::api::{Key, Kind, Object, kind};
use crate::observe::{Cache, Change};
use crate::plan::dns::Resolved;
use crate::server::parse;
use answer::Answer;
pub use watch::Watches;
use watch::{Exposure, Published};

const WORKERS: usize = 8;
/// The addresses behind a load balancer's name change without any event.
const LOOKUP_PERIOD: Duration = Duration::from_secs(60);

const SERVICE_PREFIX: &str = "service-";
const INGRESS_PREFIX: &str = "ingress-";

pub struct Dns {
    domains: Cache<Domain>,
    service_records: Cache<ServiceRecord>,
    ingress_records: Cache<IngressRecord>,
    published: Cache<Published>,
    services: ByMember<Cache<Exposure>>,
    endpoints: ByMember<Cache<Exposure>>,
    ingresses: ByMember<Cache<Exposure>>,
    /// Keys of DNSEndpoints.
    queue: Queue<Key>,
    /// The last answers for each DNSEndpoint, which stand while the resolver fails.
    answers: Mutex<HashMap<Key, Resolved>>,
}

pub async fn run(world: &World) {
    let dns = &world.dns;
    let services = follow_records(
        world,
        &dns.service_records,
        &kind::SERVICE_RECORD,
        SERVICE_PREFIX,
        world.settings.serves_service_dns,
    );
    let ingresses = follow_records(
        world,
        &dns.ingress_records,
        &kind::INGRESS_RECORD,
        INGRESS_PREFIX,
        world.settings.serves_ingress_dns,
    );
    let (domains, published) = (world.in_own_namespace(&kind::DOMAIN), world.in_scope(&kind::DNS_ENDPOINT));
    let on_published = |change: Change<Published>| match change {
        Change::Object { key, .. } => dns.push("", key),
        Change::Everything => dns.sweep(),
    };
    tokio::join!(
        services,
        ingresses,
        dns.domains.follow(&world.host, &domains, |_| dns.sweep()),
        dns.published.follow(&world.host, &published, on_published),
        dns.queue.serve("fed/dns", WORKERS, &world.telemetry, |turn| dns.turn(world, turn.key)),
    );
}

async fn follow_records<T>(world: &World, records: &Cache<T>, kind: &Kind, prefix: &str, is_enabled: bool) {
    let notice = |change: Change<T>| {
        world.changed.notify_one();
        match change {
            Change::Object { key, .. } => world.dns.push(prefix, key),
            Change::Everything => world.dns.sweep(),
        }
    };
    if is_enabled {
        records.follow(&world.host, &world.in_scope(kind), notice).await;
    }
}

impl Dns {
    pub fn new() -> Self {
        Self {
            domains: Cache::new(|json| parse(json).unwrap_or_default()),
            service_records: Cache::new(ServiceRecord::parse),
            ingress_records: Cache::new(IngressRecord::parse),
            published: Cache::new(Published::parse),
            services: ByMember::default(),
            endpoints: ByMember::default(),
            ingresses: ByMember::default(),
            queue: Queue::default(),
            answers: Mutex::default(),
        }
    }

    fn push(&self, prefix: &str, key: &Key) {
        self.queue.push(Key::new(key.namespace(), &format!("{prefix}{}", key.name())), Priority::New);
    }

    pub fn sweep(&self) {
        self.service_records.keys().iter().for_each(|key| self.push(SERVICE_PREFIX, key));
        self.ingress_records.keys().iter().for_each(|key| self.push(INGRESS_PREFIX, key));
    }

    async fn turn(&self, world: &World, key: Key) -> Action {
        if world.fleet().revision == 0 || !self.published.is_live() || !self.domains.is_live() {
            return Action::AwaitChange;
        }
        let record_key = |prefix| key.name().strip_prefix(prefix).map(|name| Key::new(key.namespace(), name));
        let service = record_key(SERVICE_PREFIX).and_then(|key| self.service_records.get(&key));
        let ingress = record_key(INGRESS_PREFIX).and_then(|key| self.ingress_records.get(&key));
        let written = if let Some(record) = service {
            let answer = self.answer_service(world, &key, &record).await;
            self.publish(world, &key, (&kind::SERVICE_RECORD, &self.service_records), &record, answer).await
        } else if let Some(record) = ingress {
            let answer = self.answer_ingress(world, &key, &record).await;
            self.publish(world, &key, (&kind::INGRESS_RECORD, &self.ingress_records), &record, answer).await
        } else {
            // The garbage collector takes the DNSEndpoint with its owner.
            self.answers.lock().remove(&key);
            Ok(())
        };
        match written {
            Err(_) => Action::RETRY,
            Ok(()) if self.answers.lock().contains_key(&key) => Action::Requeue(LOOKUP_PERIOD),
            Ok(()) => Action::AwaitChange,
        }
    }

    async fn publish<S>(
        &self,
        world: &World,
        key: &Key,
        (kind, records): (&Kind, &Cache<Object<S, RecordStatus>>),
        record: &Object<S, RecordStatus>,
        mut answer: Answer,
    ) -> Result<(), RequestError> {
        let (owners, mut written) = (kind.as_owner(&record.meta), Ok(()));
        let is_current = |endpoints: &Vec<Endpoint>| {
            self.published
                .get(key)
                .is_some_and(|published| published.endpoints == *endpoints && published.owners == owners)
        };
        if let Some(endpoints) = answer.endpoints.filter(|endpoints| !is_current(endpoints)) {
            let fields = json!({"metadata": {"ownerReferences": owners}, "spec": {"endpoints": endpoints}});
            written = world
                .host
                .upsert(&kind::DNS_ENDPOINT, key, fields)
                .await
                .map(|reply| self.published.offer_reply(reply));
        }
        if let Err(error) = &written {
            answer.fault = Some(Fault::new("WriteFailed", format!("cannot write DNSEndpoint {key}: {error}")));
        }
        let ready = match answer.fault {
            Some(fault) => Condition::new(READY, false, fault.code, fault.message),
            None => Condition::new(READY, true, "Published", ""),
        };
        let status = RecordStatus {
            observed_generation: record.meta.generation,
            conditions: vec![ready.with_times_from(&record.status.conditions, Timestamp::now())],
            domain: answer.domain,
            dns: answer.entries,
        };
        records.offer_reply(world.write_status(kind, record, &status).await?);
        written
    }
}
