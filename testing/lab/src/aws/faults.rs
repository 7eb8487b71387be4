//! What happens to a call before the world sees it: counting, throttling and injected faults.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Throttle;
use super::api::Api;

#[derive(Clone)]
pub enum Fault {
    /// Refuses the call with this AWS error code, and the HTTP status that goes with it.
    Fail(&'static str),
    /// Performs the call, then breaks the connection.
    LoseReply,
    /// Waits, then performs the call, even if the caller has given up.
    Delay(Duration),
    /// Performs the call, and sends what this makes of the reply's XML.
    Rewrite(Arc<dyn Fn(String) -> String + Send + Sync>),
}

pub(super) struct Gate {
    pub calls: BTreeMap<String, u64>,
    throttle: Throttle,
    buckets: BTreeMap<Api, Bucket>,
    /// By action, each with the number of calls that it still applies to.
    faults: BTreeMap<String, VecDeque<(u32, Fault)>>,
}

struct Bucket {
    tokens: f64,
    filled_at: Instant,
}

impl Gate {
    pub fn new(throttle: Throttle) -> Self {
        Self { calls: BTreeMap::new(), throttle, buckets: BTreeMap::new(), faults: BTreeMap::new() }
    }

    pub fn inject(&mut self, action: &str, times: u32, fault: Fault) {
        if times > 0 {
            self.faults.entry(action.to_owned()).or_default().push_back((times, fault));
        }
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
    }

    /// Counts a call, and says what goes wrong with it. A throttled call uses up no injected fault.
    pub fn admit(&mut self, api: Api, action: &str) -> Option<Fault> {
        *self.calls.entry(action.to_owned()).or_default() += 1;
        if !self.take_token(api) {
            return Some(Fault::Fail(if api == Api::Ec2 { "RequestLimitExceeded" } else { "Throttling" }));
        }
        let queue = self.faults.get_mut(action)?;
        let (times, fault) = queue.pop_front()?;
        if times > 1 {
            queue.push_front((times - 1, fault.clone()));
        }
        Some(fault)
    }

    fn take_token(&mut self, api: Api) -> bool {
        let (now, burst) = (Instant::now(), f64::from(self.throttle.burst));
        let bucket = self.buckets.entry(api).or_insert(Bucket { tokens: burst, filled_at: now });
        let earned = (now - bucket.filled_at).as_secs_f64() * f64::from(self.throttle.per_second);
        *bucket = Bucket { tokens: (bucket.tokens + earned).min(burst), filled_at: now };
        let allowed = bucket.tokens >= 1.0;
        if allowed {
            bucket.tokens -= 1.0;
        }
        allowed
    }
}
