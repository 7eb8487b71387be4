//! Watches the members' Services, Endpoints and Ingresses, but only while there are records to keep.

use std::sync::Arc;

use stanchion_control::task::Task;

use crate::api::kind;
use crate::client::ApiClient;
use crate::observe::dns::Exposure;
use crate::observe::{Cache, Change};
use crate::run::context::{Context, Fleet, INGRESS_PREFIX, MemberTasks, SERVICE_PREFIX};

#[derive(Default)]
pub struct Watches([MemberTasks; 3]);

impl Watches {
    pub fn refresh(&mut self, context: &Arc<Context>, fleet: &Fleet) {
        let dns = &context.dns;
        let sources = [
            (&kind::SERVICE, &dns.services, SERVICE_PREFIX, dns.service_records.is_empty()),
            (&kind::ENDPOINTS, &dns.endpoints, SERVICE_PREFIX, dns.service_records.is_empty()),
            (&kind::INGRESS, &dns.ingresses, INGRESS_PREFIX, dns.ingress_records.is_empty()),
        ];
        for (tasks, (kind, caches, prefix, is_idle)) in self.0.iter_mut().zip(sources) {
            let start = |client: &ApiClient| {
                let cache = Arc::new(Cache::new(Exposure::parse));
                let (context, client, own) = (Arc::clone(context), client.clone(), Arc::clone(&cache));
                let follow = async move {
                    let on_change = |change: Change<Exposure>| match change {
                        Change::Object { old, new, .. } if old == new => {}
                        Change::Object { key, .. } => context.dns.enqueue(prefix, key),
                        Change::Everything => context.dns.resync(),
                    };
                    own.follow(&client, &context.in_scope(kind), on_change).await;
                };
                (cache, Task::spawn(follow))
            };
            tasks.refresh(if is_idle { &[] } else { &fleet.members }, caches, start);
        }
    }
}
