//! Every setting, in every spelling that hcloud-fip-controller has had or taught.

pub struct Key {
    /// As in the file. The variable is this in capitals, and the flag this with dashes.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
}

const fn key(name: &'static str, aliases: &'static [&'static str], help: &'static str) -> Key {
    Key { name, aliases, help }
}

/// Their values add up over file, variables and flags.
pub const LISTS: [&str; 5] =
    ["hcloud_floating_ips", "hcloud_alias_ips", "aws_elastic_ips", "service_addresses", "service_namespaces"];

/// The settings that choose the addresses. If one is misspelt, the controller would fall back to discovery.
pub(super) const SCOPES: [&str; 5] = [
    "hcloud_floating_ips",
    "hcloud_alias_ips",
    "floating_ip_label_selector",
    "aws_elastic_ips",
    "aws_elastic_ip_tag_selector",
];

pub const KEYS: &[Key] = &[
    key("hcloud_api_token", &["hetzner_cloud_api_token"], "A token that may read and write. Default: HCLOUD_TOKEN"),
    key("hcloud_endpoint", &[], "Hetzner's API, if it is not the public one"),
    key(
        "hcloud_floating_ips",
        &["hcloud_floating_ip", "hetzner_cloud_floating_ip"],
        "Floating IPs to manage; repeat it or use commas",
    ),
    key("floating_ip_label_selector", &["floating_ips_label_selector"], "With none listed, manage those that match"),
    key(
        "floating_ip_autodiscovery",
        &[],
        "With none listed or selected, manage those that are unassigned or on a node",
    ),
    key("hcloud_alias_ips", &["hcloud_alias_ip"], "Private addresses to manage as alias IPs; repeat it or use commas"),
    key("hcloud_network", &[], "The name or ID of their network. Default: the one that has a subnet with them"),
    key("service_addresses", &[], "The managed addresses that LoadBalancer Services may get. Default: none"),
    key("service_namespaces", &["service_namespace"], "The namespaces whose Services may get one. Default: all"),
    key("aws_elastic_ips", &["aws_elastic_ip"], "Elastic IPs to manage instead; repeat it or use commas"),
    key("aws_elastic_ip_tag_selector", &[], "With none listed, manage the Elastic IPs whose tags match"),
    key("namespace", &[], "Of the Lease and the pods. Default: the pod's own, or else fip-controller"),
    key("node_name", &["kubernetes_node_name"], "The node that this replica runs on. Default: its pod's"),
    key("pod_name", &[], "This replica's pod, and its name in the Lease"),
    key("node_label_selector", &[], "Only nodes that match may have an address"),
    key("pod_label_selector", &[], "Addresses go to nodes that run such a pod. Default: this pod's labels"),
    key("node_address_type", &["kubernetes_node_address_type"], "external or internal; all addresses are tried anyway"),
    key("lease_name", &[], "Default: fip"),
    key("lease_duration", &[], "Seconds until a leader that stops renewing is replaced. Default: 15"),
    key("lease_renew_deadline", &[], "Seconds that a leader acts without renewing. Default: 10, or 2/3 of less"),
    key("probe_port", &[], "The port to probe on each node. Default: the kubelet's"),
    key("probe_path", &[], "Probe with an HTTP GET of this path, not only by connecting"),
    key("probe_interval", &[], "Default: 500ms"),
    key("probe_timeout", &[], "Default: 1s"),
    key("probe_failures", &[], "How many in a row move an address; 0 turns probes off. Default: 3"),
    key("configure_interface", &[], "Add the floating IPs to this interface of the replica's node, such as eth0"),
    key("backoff_duration", &[], "The first pause before a call to Hetzner is repeated. Default: 1s"),
    key("backoff_factor", &[], "How the pauses grow. Default: 1.2"),
    key("backoff_steps", &[], "How often a call is tried before the move is planned anew. Default: 5"),
    key("log_level", &[], "error, warn, info or debug, or another of logrus's names. Default: info"),
    key("health_check_address", &[], "The same as --listen-addr"),
    key("otel_exporter_otlp_endpoint", &[], "Send traces to this OTLP/gRPC collector"),
];

impl Key {
    pub fn spellings(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

/// The key that is nearest to `written`, and how many edits away. Case, dashes and underscores count for nothing,
/// which also covers the camelCase of the first releases.
pub(super) fn nearest(written: &str) -> (&'static str, usize) {
    let letters = |text: &str| text.replace(['_', '-'], "").to_lowercase();
    let written = letters(written);
    let all = KEYS.iter().flat_map(|key| key.spellings().map(|spelling| (key.name, spelling)));
    let distances = all.map(|(name, spelling)| (name, strsim::damerau_levenshtein(&written, &letters(spelling))));
    distances.min_by_key(|&(_, distance)| distance).unwrap_or(("", usize::MAX))
}
