//! What stands behind an instance.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use tokio::net::TcpStream;

#[async_trait]
pub trait Machines: Send + Sync + 'static {
    /// The instance is `pending` until this returns. An error terminates it, as a failed scaling activity.
    async fn power_on(&self, launch: &Launch) -> Result<Address>;

    /// Called once for each machine that was powered on, and never while `power_on` runs for it.
    async fn power_off(&self, instance_id: &str) -> Result<()>;

    /// How balancers reach a machine, for traffic and for health checks.
    async fn connect(&self, target: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(target).await
    }
}

/// What an instance was launched with. It never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub instance_id: String,
    pub group: String,
    pub zone: String,
    pub instance_type: String,
    pub origin: Origin,
    /// That of the template version or launch configuration; only [`Machines`] give it a meaning.
    pub user_data: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Template { id: String, name: String, version: u64 },
    Configuration(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: IpAddr,
    pub dns_name: String,
}

impl Launch {
    pub fn template_version(&self) -> Option<u64> {
        match self.origin {
            Origin::Template { version, .. } => Some(version),
            Origin::Configuration(_) => None,
        }
    }
}

impl Address {
    /// With the name that EC2 gives this address in this zone.
    pub fn in_zone(ip: Ipv4Addr, zone: &str) -> Self {
        let host = ip.to_string().replace('.', "-");
        let dns_name = match zone.trim_end_matches(char::is_alphabetic) {
            "us-east-1" => format!("ip-{host}.ec2.internal"),
            region => format!("ip-{host}.{region}.compute.internal"),
        };
        Self { ip: ip.into(), dns_name }
    }
}

/// Instances that are only records. Their addresses are on loopback, so a health check cannot leave the machine.
#[derive(Debug, Default)]
pub struct NoMachines {
    launched: AtomicU32,
}

#[async_trait]
impl Machines for NoMachines {
    async fn power_on(&self, launch: &Launch) -> Result<Address> {
        let [_, b, c, d] = (self.launched.fetch_add(1, Ordering::Relaxed) + 0x01_00_01).to_be_bytes();
        Ok(Address::in_zone(Ipv4Addr::new(127, b, c, d), &launch.zone))
    }

    async fn power_off(&self, _instance_id: &str) -> Result<()> {
        Ok(())
    }
}
