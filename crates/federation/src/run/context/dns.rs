//! The DNS records, what the members expose, and what has been published.

use std::collections::HashMap;

use parking_lot::Mutex;
use stanchion_control::queue::{Priority, Queue};

use super::fleet::ByMember;
use crate::api::Key;
use crate::api::dns::{Domain, IngressRecord, ServiceRecord};
use crate::client::parse;
use crate::observe::Cache;
use crate::observe::dns::{Exposure, Published};
use crate::plan::dns::Resolved;

pub const SERVICE_PREFIX: &str = "service-";
pub const INGRESS_PREFIX: &str = "ingress-";

pub struct DnsState {
    pub domains: Cache<Domain>,
    pub service_records: Cache<ServiceRecord>,
    pub ingress_records: Cache<IngressRecord>,
    pub published: Cache<Published>,
    pub services: ByMember<Cache<Exposure>>,
    pub endpoints: ByMember<Cache<Exposure>>,
    pub ingresses: ByMember<Cache<Exposure>>,
    /// Keys of DNSEndpoints.
    pub queue: Queue<Key>,
    /// The last addresses for each DNSEndpoint, which stand while the resolver fails.
    pub resolved: Mutex<HashMap<Key, Resolved>>,
}

impl DnsState {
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
            resolved: Mutex::default(),
        }
    }

    pub fn enqueue(&self, prefix: &str, key: &Key) {
        self.queue.push(Key::new(key.namespace(), &format!("{prefix}{}", key.name())), Priority::New);
    }

    pub fn resync(&self) {
        self.service_records.keys().iter().for_each(|key| self.enqueue(SERVICE_PREFIX, key));
        self.ingress_records.keys().iter().for_each(|key| self.enqueue(INGRESS_PREFIX, key));
    }
}
