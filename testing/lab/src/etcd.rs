//! A real etcd cluster on loopback that asks clients for certificates. It needs no lab, and so no root.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::pki::Authority;
use crate::service::Service;
use crate::tools::Tool;
use crate::{requirements, wait};

const CLIENT_PORT: u16 = 23790;
const PEER_PORT: u16 = 23800;

/// Its members are named `m0`, `m1` and so on, and are killed when it is dropped.
pub struct Etcd {
    members: BTreeMap<u8, Service>,
    /// Each cluster takes a random /24 of loopback, because peers must know each other's ports before any listens.
    network: [u8; 2],
    certificates: TempDir,
}

impl Etcd {
    /// The only name in the members' certificate.
    pub const SERVER_NAME: &str = "etcd.lab.local";

    /// Returns when every member listens, which may be before there is a leader. `None` if the test is skipped.
    pub async fn start(size: u8, authority: &Authority, flags: &[&str]) -> Result<Option<Self>> {
        let Some(program) = requirements::tool(Tool::Etcd)? else { return Ok(None) };
        let network = [fastrand::u8(1..255), fastrand::u8(..)];
        let mut etcd = Self { members: BTreeMap::new(), network, certificates: tempfile::tempdir()? };
        std::fs::write(etcd.certificates.path().join("ca.crt"), &authority.identity.certificate)?;
        authority.issue("etcd", None, &[Self::SERVER_NAME])?.write(etcd.certificates.path(), "server")?;
        for member in 0..size {
            etcd.members.insert(member, etcd.spawn(&program, member, size, flags)?);
        }
        for (&member, service) in &etcd.members {
            let address = etcd.address(member, CLIENT_PORT);
            let listening =
                wait::until("etcd to listen", || async { Ok(tokio::net::TcpStream::connect(address).await?) });
            listening.await.with_context(|| service.log())?;
        }
        Ok(Some(etcd))
    }

    pub fn url(&self, member: u8) -> String {
        format!("https://{}", self.address(member, CLIENT_PORT))
    }

    pub fn kill(&mut self, member: u8) {
        self.members.remove(&member);
    }

    fn spawn(&self, program: &Path, member: u8, size: u8, flags: &[&str]) -> Result<Service> {
        let peer_url = |member| format!("http://{}", self.address(member, PEER_PORT));
        let peers: Vec<String> = (0..size).map(|peer| format!("m{peer}={}", peer_url(peer))).collect();
        let certificates = self.certificates.path().display();
        let mut arguments = vec![
            format!("--name=m{member}"),
            format!("--initial-cluster={}", peers.join(",")),
            format!("--listen-peer-urls={}", peer_url(member)),
            format!("--initial-advertise-peer-urls={}", peer_url(member)),
            format!("--listen-client-urls={}", self.url(member)),
            format!("--advertise-client-urls={}", self.url(member)),
            format!("--trusted-ca-file={certificates}/ca.crt"),
            format!("--cert-file={certificates}/server.crt"),
            format!("--key-file={certificates}/server.key"),
            "--client-cert-auth".to_owned(),
            // On a busy disk, syncing takes long enough to cause an election.
            "--unsafe-no-fsync".to_owned(),
        ];
        arguments.extend(flags.iter().map(|&flag| flag.to_owned()));
        Service::start(program, &arguments, &[], &[])
    }

    fn address(&self, member: u8, port: u16) -> SocketAddr {
        let [high, low] = self.network;
        (Ipv4Addr::new(127, high, low, member + 1), port).into()
    }
}
