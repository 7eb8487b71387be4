//! What the jobs share in Kubernetes: clients, Lease election, holds on nodes, tunnels to pods, and the parts of a controller.

pub mod access;
pub mod api_server;
mod backoff;
pub mod cel;
mod client;
pub mod condition;
pub mod event;
pub mod hold;
pub mod leader;
pub mod lease;
pub mod nodes;
pub mod paging;
pub mod queue;
mod redact;
mod retry;
pub mod selector;
pub mod task;
pub mod telemetry;
pub mod tunnel;
pub mod watch;
pub mod write;

use std::error::Error;

pub use backoff::Backoff;
pub use client::{
    ClientError, SkippedChecks, certificates_in, connect, connect_skipping, context_config, read_kubeconfig,
};
pub use retry::retry_transient;

/// An error with its causes on one line. Clients keep the useful part, such as "connection refused", deep in the chain.
/// Credentials that they are known to quote are left out.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    if let Some(kube::Error::Api(status)) = error.downcast_ref() {
        return format!("{} (HTTP {})", status.message.trim(), status.code);
    }
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |&cause| cause.source()) {
        let words = cause.to_string();
        if !text.contains(&words) && !text.contains(&words.split_whitespace().collect::<Vec<_>>().join(" ")) {
            text = if text.is_empty() { words } else { format!("{text}: {words}") };
        }
    }
    redact::without_quotations(text)
}
