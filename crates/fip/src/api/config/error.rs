//! Why the settings cannot be used.

const HOW_TO_SELECT: &str = "list the addresses in hcloud_floating_ips, or set floating_ip_label_selector";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] stanchion_input::Error),
    /// `origin` is the file, line and key, the variable or the flag.
    #[error("{origin}: {remedy}")]
    InvalidValue { origin: String, remedy: String },
    #[error("addresses of both Hetzner and AWS are set: keep one cloud's")]
    TwoClouds,
    #[error("floating_ip_autodiscovery is off, so {HOW_TO_SELECT}")]
    NoAddresses,
    /// `suspect` describes a setting that may have been meant to select addresses, and does not.
    #[error(
        "{suspect}. As it is, every floating IP that is unassigned or on a node would be managed: {HOW_TO_SELECT}, \
         or confirm with floating_ip_autodiscovery=true"
    )]
    UnconfirmedDiscovery { suspect: String },
    #[error("no Hetzner API token is set: set HCLOUD_API_TOKEN, or for AWS set aws_elastic_ips")]
    NoToken,
    #[error("lease_duration and lease_renew_deadline: {0}")]
    Timing(Box<dyn std::error::Error + Send + Sync>),
    #[error("{error}. Note that {}", warnings.join(". Note that "))]
    WithWarnings { error: Box<Error>, warnings: Vec<String> },
}
