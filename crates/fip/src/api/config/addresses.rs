//! The settings that list addresses.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::sources::Settings;
use super::{Error, Provider, Scope, object_name};

/// The private addresses that are ours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Aliases {
    pub ips: Vec<IpAddr>,
    /// A name or an ID.
    pub network: Option<String>,
}

pub(super) fn parse(word: &str) -> Result<IpAddr, String> {
    let is_one_address = |network: &IpNet| matches!(network, IpNet::V6(_)) || network.prefix_len() == 32;
    let ip = word.parse().ok().or_else(|| Some(word.parse().ok().filter(is_one_address)?.addr()));
    ip.ok_or_else(|| format!("{word:?} is not an address like 203.0.113.10 or 2001:db8::1"))
}

/// Hetzner hands out IPv6 by the /64.
pub(crate) fn network_of(ip: IpAddr) -> IpNet {
    IpNet::new(ip, 64).map_or(ip.into(), |network| network.trunc())
}

impl Settings {
    pub(super) fn aliases(&self) -> Result<Aliases, Error> {
        let private = |word: &str| match parse(word)? {
            IpAddr::V4(ip) if ip.is_private() => Ok(ip.into()),
            _ => Err(format!("{word:?} is not a private IPv4 address like 10.0.0.100")),
        };
        let network = self.get("hcloud_network").map(|setting| setting.text.clone());
        Ok(Aliases { ips: self.list("hcloud_alias_ips", private)?, network })
    }

    /// Without this setting all namespaces are allowed, so a key that may have been meant as it is an error.
    pub(super) fn service_namespaces(&self) -> Result<Vec<String>, Error> {
        let name = |word: &str| object_name(word).map_err(|_| format!("{word:?} is not the name of a namespace"));
        let namespaces = self.list("service_namespaces", name)?;
        let is_misspelt = |warning: &&String| warning.to_lowercase().ends_with("the nearest is service_namespaces");
        match self.warnings.iter().find(is_misspelt).filter(|_| namespaces.is_empty()) {
            Some(warning) if !self.all("service_addresses").is_empty() => Err(Error::InvalidValue {
                origin: warning.clone(),
                remedy: "correct or remove it, since as it is the Services of every namespace get addresses".to_owned(),
            }),
            _ => Ok(namespaces),
        }
    }

    /// A whole /64 stands for its first address, as it does on an interface.
    pub(super) fn service_addresses(
        &self,
        provider: &Provider,
        scope: &Scope,
        aliases: &Aliases,
    ) -> Result<Vec<IpAddr>, Error> {
        self.list("service_addresses", |word| {
            let ip = match parse(word)? {
                ip @ IpAddr::V6(prefix) if ip == network_of(ip).network() => {
                    Ipv6Addr::from_bits(prefix.to_bits() | 1).into()
                }
                ip => ip,
            };
            let is_among = |listed: &[IpAddr]| listed.iter().any(|&it| network_of(it) == network_of(ip));
            match (provider, scope) {
                (Provider::Aws, _) => {
                    Err("AWS translates an Elastic IP before kube-proxy sees it, so remove this".to_owned())
                }
                (_, Scope::Listed(listed)) if !is_among(listed) && !is_among(&aliases.ips) => {
                    Err(format!("{word} is not managed: list it in hcloud_floating_ips or hcloud_alias_ips too"))
                }
                _ => Ok(ip),
            }
        })
    }
}
