//! The settings, checked. `docs/floating-ips.md` is their reference.

mod addresses;
mod error;
mod keys;
mod sources;

use std::fmt::Display;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use kube::core::Selector;
use stanchion_control::lease::Timing;
use stanchion_hetzner::{Backoff, DEFAULT_ENDPOINT};
use stanchion_input::{go, is_plain_name};
use tracing::Level;

pub use addresses::Aliases;
pub(crate) use addresses::network_of;
pub use error::Error;
pub use keys::{KEYS, Key, LISTS};
pub use sources::Sources;
use sources::{Setting, Settings};

use stanchion_control::selector;

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// It has no `Debug`, since it holds the token.
pub struct Config {
    pub provider: Provider,
    pub scope: Scope,
    pub aliases: Aliases,
    pub service_addresses: Vec<IpAddr>,
    /// Empty means all.
    pub service_namespaces: Vec<String>,
    pub namespace: Option<String>,
    pub node_name: Option<String>,
    pub pod_name: Option<String>,
    pub node_selector: Selector,
    pub pod_selector: Option<String>,
    pub lease_name: String,
    pub timing: Timing,
    pub probe: Probe,
    pub interface: Option<String>,
    pub log_level: Option<Level>,
    pub health_check_address: Option<String>,
    pub otlp_endpoint: Option<String>,
    pub warnings: Vec<String>,
}

pub enum Provider {
    Hetzner { endpoint: String, token: String, backoff: Backoff },
    Aws,
}

/// Which floating or Elastic IPs are ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Listed(Vec<IpAddr>),
    Selected(String),
    WholeProject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub port: Option<u16>,
    pub path: Option<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub failures: u32,
}

impl Config {
    pub fn read(sources: Sources) -> Result<Self, Error> {
        let settings = Settings::gather(sources)?;
        // A misspelt key is the likely cause of whatever else is wrong.
        Self::from_settings(&settings).map_err(|error| {
            let message = error.to_string();
            let mut warnings = settings.warnings.clone();
            warnings.retain(|warning| !message.contains(warning));
            if warnings.is_empty() { error } else { Error::WithWarnings { error: Box::new(error), warnings } }
        })
    }

    fn from_settings(settings: &Settings) -> Result<Self, Error> {
        let text = |key| settings.get(key).map(|setting| setting.text.clone());
        settings.parse("node_address_type", |text| match text.to_lowercase().as_str() {
            "external" | "internal" => Ok(()),
            _ => Err("write external or internal"),
        })?;
        let aliases = settings.aliases()?;
        let (provider, scope) = cloud(settings, &aliases)?;
        let interface = settings.parse("configure_interface", |name| match provider {
            Provider::Aws => Err("AWS translates an Elastic IP itself, so remove this"),
            _ if name.len() > 15 || name.contains(['/', ' ']) || go::parse_bool(name).is_ok() => {
                Err("write the name of the public interface, such as eth0")
            }
            _ => Ok(name.to_owned()),
        })?;
        Ok(Self {
            service_addresses: settings.service_addresses(&provider, &scope, &aliases)?,
            service_namespaces: settings.service_namespaces()?,
            provider,
            scope,
            aliases,
            namespace: settings.parse("namespace", object_name)?,
            node_name: text("node_name"),
            pod_name: text("pod_name"),
            node_selector: settings.parse("node_label_selector", selector::parse)?.unwrap_or_default(),
            pod_selector: settings.parse("pod_label_selector", checked_selector)?,
            lease_name: settings
                .parse("lease_name", object_name)?
                .unwrap_or_else(|| super::keys::DEFAULT_LEASE.to_owned()),
            timing: timing(settings)?,
            probe: probe(settings)?,
            interface,
            log_level: settings.parse("log_level", log_level)?,
            health_check_address: text("health_check_address"),
            otlp_endpoint: text("otel_exporter_otlp_endpoint"),
            warnings: settings.warnings.clone(),
        })
    }
}

impl Settings {
    fn parse<T, E: Display>(&self, key: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, Error> {
        self.get(key).map(|setting| parse(&setting.text).map_err(|remedy| setting.invalid(remedy))).transpose()
    }

    /// The items of a list, from all sources and without repeats.
    fn list<T: PartialEq>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        for setting in self.all(key) {
            for word in setting.text.split([',', ' ', '\n', '\r', '\t']).filter(|word| !word.is_empty()) {
                let item = parse(word).map_err(|remedy| setting.invalid(remedy))?;
                if !items.contains(&item) {
                    items.push(item);
                }
            }
        }
        Ok(items)
    }

    fn scope(&self, list: &str, selector: &str) -> Result<Option<Scope>, Error> {
        match self.list(list, addresses::parse)? {
            listed if listed.is_empty() => Ok(self.parse(selector, checked_selector)?.map(Scope::Selected)),
            listed => Ok(Some(Scope::Listed(listed))),
        }
    }
}

impl Setting {
    fn invalid(&self, remedy: impl Display) -> Error {
        Error::InvalidValue { origin: self.origin.clone(), remedy: remedy.to_string() }
    }
}

fn cloud(settings: &Settings, aliases: &Aliases) -> Result<(Provider, Scope), Error> {
    let at_hetzner = settings.scope("hcloud_floating_ips", "floating_ip_label_selector")?;
    let discovery = settings.parse("floating_ip_autodiscovery", go::parse_bool)?;
    let scope = match (at_hetzner, settings.scope("aws_elastic_ips", "aws_elastic_ip_tag_selector")?) {
        (Some(_), Some(_)) => return Err(Error::TwoClouds),
        (None, Some(_)) if !aliases.ips.is_empty() => return Err(Error::TwoClouds),
        (None, None) if !aliases.ips.is_empty() && discovery != Some(true) => Scope::Listed(Vec::new()),
        (None, Some(scope)) => return Ok((Provider::Aws, scope)),
        (Some(scope), None) => scope,
        (None, None) => match (discovery, &settings.suspect_setting) {
            (Some(true), _) | (None, None) => Scope::WholeProject,
            (Some(false), _) => return Err(Error::NoAddresses),
            (None, Some(suspect)) => return Err(Error::UnconfirmedDiscovery { suspect: suspect.clone() }),
        },
    };
    let token = settings.get("hcloud_api_token").ok_or(Error::NoToken)?.text.clone();
    let endpoint = settings.get("hcloud_endpoint").map_or(DEFAULT_ENDPOINT, |setting| &setting.text).to_owned();
    Ok((Provider::Hetzner { endpoint, token, backoff: backoff(settings)? }, scope))
}

fn backoff(settings: &Settings) -> Result<Backoff, Error> {
    let default = Backoff::default();
    // Go's JSON has a duration in nanoseconds.
    let in_file = settings.get("backoff_duration").filter(|setting| setting.is_from_file);
    let first_pause = match in_file.and_then(|setting| setting.text.parse().ok()) {
        Some(nanoseconds) => Some(Duration::from_nanos(nanoseconds)),
        None => settings.parse("backoff_duration", go::parse_duration)?,
    };
    let factor =
        |text: &str| text.parse().ok().filter(|it| (0.0..=100.0).contains(it)).ok_or("write a number like 1.2");
    Ok(Backoff {
        first_pause: first_pause.unwrap_or(default.first_pause),
        factor: settings.parse("backoff_factor", factor)?.unwrap_or(default.factor),
        attempts: settings.parse("backoff_steps", count)?.unwrap_or(default.attempts),
    })
}

fn timing(settings: &Settings) -> Result<Timing, Error> {
    let seconds = |text: &str| {
        let parsed = go::parse_duration(&format!("{text}s")).ok().filter(|_| !text.ends_with(char::is_alphabetic));
        parsed.or(go::parse_duration(text).ok()).ok_or("write a number of seconds, such as 15")
    };
    let duration = settings.parse("lease_duration", seconds)?.unwrap_or(LEASE_DURATION);
    let deadline = settings.parse("lease_renew_deadline", seconds)?.unwrap_or(RENEW_DEADLINE.min(duration * 2 / 3));
    Timing::new(duration, Some(deadline), None).map_err(|error| Error::Timing(error.into()))
}

fn probe(settings: &Settings) -> Result<Probe, Error> {
    let period = |text: &str| {
        let allowed = Duration::from_millis(50)..=Duration::from_mins(1);
        go::parse_duration(text).ok().filter(|it| allowed.contains(it)).ok_or("write a duration from 50ms to 1m")
    };
    let port = |text: &str| text.parse().map(NonZeroU16::get).map_err(|_| "write a port from 1 to 65535");
    let port = settings.parse("probe_port", port)?;
    let path = settings.parse("probe_path", |path| match port {
        None => Err("set probe_port too, since the kubelet's port speaks no plain HTTP"),
        Some(_) if !path.starts_with('/') => Err("write a path that starts with a slash, such as /healthz"),
        Some(_) => Ok(path.to_owned()),
    })?;
    Ok(Probe {
        port,
        path,
        interval: settings.parse("probe_interval", period)?.unwrap_or(Duration::from_millis(500)),
        timeout: settings.parse("probe_timeout", period)?.unwrap_or(Duration::from_secs(1)),
        failures: settings.parse("probe_failures", count)?.unwrap_or(3),
    })
}

fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "write a whole number, such as 3")
}

fn checked_selector(text: &str) -> Result<String, selector::InvalidSelector> {
    selector::parse(text).map(|_| text.to_owned())
}

fn object_name(text: &str) -> Result<String, &'static str> {
    is_plain_name(text).then(|| text.to_owned()).ok_or("write a name of small letters, digits and dashes")
}

fn log_level(text: &str) -> Result<Level, &'static str> {
    match text.to_lowercase().as_str() {
        "panic" | "fatal" | "error" => Ok(Level::ERROR),
        "warn" | "warning" => Ok(Level::WARN),
        "info" => Ok(Level::INFO),
        "debug" | "trace" => Ok(Level::DEBUG),
        _ => Err("write error, warn, info or debug"),
    }
}
