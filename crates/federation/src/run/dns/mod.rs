//! Keeps a DNSEndpoint, for external-dns to read, for each ServiceDNSRecord and IngressDNSRecord.

mod records;
mod watches;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use stanchion_control::condition::{Condition, READY};
use stanchion_control::queue::Action;
use stanchion_control::write::RequestError;

use super::context::{Context, INGRESS_PREFIX, SERVICE_PREFIX};
use crate::api::dns::{Endpoint, RecordStatus};
use crate::api::status::{Problem, UnreadyReason};
use crate::api::{Key, Kind, Object, kind};
use crate::observe::dns::Published;
use crate::observe::{Cache, Change};
use records::Answer;
pub use watches::Watches;

const WORKERS: usize = 8;
/// The addresses behind a load balancer's name change without any event.
const LOOKUP_PERIOD: Duration = Duration::from_secs(60);

pub async fn run(context: &Context) {
    let dns = &context.dns;
    let services = follow_records(
        context,
        &dns.service_records,
        &kind::SERVICE_RECORD,
        SERVICE_PREFIX,
        context.settings.serves_service_dns,
    );
    let ingresses = follow_records(
        context,
        &dns.ingress_records,
        &kind::INGRESS_RECORD,
        INGRESS_PREFIX,
        context.settings.serves_ingress_dns,
    );
    let (domains, published) = (context.in_own_namespace(&kind::DOMAIN), context.in_scope(&kind::DNS_ENDPOINT));
    let on_published = |change: Change<Published>| match change {
        Change::Object { key, .. } => dns.enqueue("", key),
        Change::Everything => dns.resync(),
    };
    tokio::join!(
        services,
        ingresses,
        dns.domains.follow(&context.host, &domains, |_| dns.resync()),
        dns.published.follow(&context.host, &published, on_published),
        dns.queue.serve("fed/dns", WORKERS, &context.telemetry, |item| reconcile(context, item.key)),
    );
}

async fn follow_records<T>(context: &Context, records: &Cache<T>, kind: &Kind, prefix: &str, is_enabled: bool) {
    let on_change = |change: Change<T>| {
        context.changed.notify_one();
        match change {
            Change::Object { key, .. } => context.dns.enqueue(prefix, key),
            Change::Everything => context.dns.resync(),
        }
    };
    if is_enabled {
        records.follow(&context.host, &context.in_scope(kind), on_change).await;
    }
}

async fn reconcile(context: &Context, key: Key) -> Action {
    let dns = &context.dns;
    if !context.fleet().is_listed || !dns.published.is_live() || !dns.domains.is_live() {
        return Action::AwaitChange;
    }
    let record_key = |prefix| key.name().strip_prefix(prefix).map(|name| Key::new(key.namespace(), name));
    let service = record_key(SERVICE_PREFIX).and_then(|key| dns.service_records.get(&key));
    let ingress = record_key(INGRESS_PREFIX).and_then(|key| dns.ingress_records.get(&key));
    let written = if let Some(record) = service {
        let answer = records::of_service(context, &key, &record).await;
        publish(context, &key, (&kind::SERVICE_RECORD, &dns.service_records), &record, answer).await
    } else if let Some(record) = ingress {
        let answer = records::of_ingress(context, &key, &record).await;
        publish(context, &key, (&kind::INGRESS_RECORD, &dns.ingress_records), &record, answer).await
    } else {
        // The garbage collector takes the DNSEndpoint with its owner.
        dns.resolved.lock().remove(&key);
        Ok(())
    };
    match written {
        Err(_) => Action::RETRY,
        Ok(()) if dns.resolved.lock().contains_key(&key) => Action::Requeue(LOOKUP_PERIOD),
        Ok(()) => Action::AwaitChange,
    }
}

async fn publish<S>(
    context: &Context,
    key: &Key,
    (kind, records): (&Kind, &Cache<Object<S, RecordStatus>>),
    record: &Object<S, RecordStatus>,
    mut answer: Answer,
) -> Result<(), RequestError> {
    let (owners, mut written) = (kind.as_owner(&record.meta), Ok(()));
    let is_current = |endpoints: &Vec<Endpoint>| {
        context
            .dns
            .published
            .get(key)
            .is_some_and(|published| published.endpoints == *endpoints && published.owners == owners)
    };
    if let Some(endpoints) = answer.endpoints.filter(|endpoints| !is_current(endpoints)) {
        let fields = json!({"metadata": {"ownerReferences": owners}, "spec": {"endpoints": endpoints}});
        written = context
            .host
            .upsert(&kind::DNS_ENDPOINT, key, fields)
            .await
            .map(|reply| context.dns.published.offer_reply(reply));
    }
    if let Err(error) = &written {
        answer.problem =
            Some(Problem::new(UnreadyReason::WriteFailed, format!("cannot write DNSEndpoint {key}: {error}")));
    }
    let ready = match answer.problem {
        Some(problem) => problem.condition(),
        None => Condition::new(READY, true, "Published", ""),
    };
    let status = RecordStatus {
        observed_generation: record.meta.generation,
        conditions: vec![ready.with_times_from(&record.status.conditions, Timestamp::now())],
        domain: answer.domain,
        dns: answer.entries,
    };
    records.offer_reply(context.write_status(kind, record, &status).await?);
    written
}
