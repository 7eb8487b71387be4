//! Kubeconfigs, credentials and proxies.

mod cases;
mod kubectl;
pub mod proxy;
mod renewal;
mod server;
