//! The settings, in every spelling and from every source.

use std::time::Duration;

use stanchion_fip::api::config::{Config, KEYS, Provider, Scope, Sources};
use stanchion_lab::requirements;

/// `variables` and `flags` are words like `NAME=value`.
/// With `""` there is no file. There is a token unless the variables say otherwise.
fn read(file: &str, variables: &str, flags: &str) -> Result<Config, String> {
    let pairs = |words: &str| -> Vec<(String, String)> {
        words.split_whitespace().map(|word| word.split_once('=').unwrap()).map(|(a, b)| (a.into(), b.into())).collect()
    };
    let name = |flag: &str| KEYS.iter().find(|key| key.name == flag).unwrap().name;
    let documents = stanchion_input::parse("config.json", file.as_bytes()).map_err(|error| error.to_string())?;
    let sources = Sources {
        file: (!file.is_empty()).then(|| ("config.json".to_owned(), documents)),
        variables: pairs(&format!("HCLOUD_TOKEN=general {variables}")).into_iter().collect(),
        flags: pairs(flags).into_iter().map(|(flag, value)| (name(&flag), value)).collect(),
    };
    Config::read(sources).map_err(|error| error.to_string())
}

fn good(file: &str, variables: &str, flags: &str) -> Config {
    read(file, variables, flags).unwrap()
}

fn error(file: &str, variables: &str) -> String {
    read(file, variables, "").err().unwrap()
}

fn listed(addresses: &str) -> Scope {
    Scope::Listed(addresses.split(' ').map(|ip| ip.parse().unwrap()).collect())
}

fn token(config: Config) -> String {
    let Provider::Hetzner { token, .. } = config.provider else { panic!("not Hetzner") };
    token
}

#[test]
fn the_defaults_are_the_old_tools() {
    let config = good("", "", "");
    let periods = [config.timing.duration(), config.timing.renew_deadline(), config.timing.retry()];
    assert_eq!(periods.map(|period| period.as_secs()), [15, 10, 2]);
    assert_eq!((config.lease_name.as_str(), config.scope, config.warnings), ("fip", Scope::WholeProject, vec![]));
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_even_when_empty() {
    let file = r#"{"lease_name": "file", "hcloud_api_token": "file"}"#;
    assert_eq!(good(file, "", "").lease_name, "file");
    assert_eq!(good(file, "LEASE_NAME=variable", "").lease_name, "variable");
    assert_eq!(good(file, "LEASE_NAME=variable", "lease_name=flag").lease_name, "flag");
    assert_eq!(good(file, "LEASE_NAME=", "").lease_name, "fip");
    assert_eq!([token(good("", "", "")), token(good(file, "", ""))], ["general", "file"]);
    assert!(error(file, "HCLOUD_API_TOKEN=").contains("set HCLOUD_API_TOKEN"));
}

#[test]
fn lists_add_up_and_beat_a_selector() {
    let file = r#"{"hcloud_floating_ips": ["192.0.2.1", "2001:db8::/64"], "floating_ip_label_selector": "a"}"#;
    let config = good(file, "HCLOUD_FLOATING_IP=192.0.2.2,192.0.2.1", "hcloud_floating_ips=192.0.2.3/32");
    assert_eq!(config.scope, listed("192.0.2.1 2001:db8:: 192.0.2.2 192.0.2.3"));
}

#[test]
fn every_old_spelling_is_understood() {
    let camel = r#"{"hcloudFloatingIPs": ["192.0.2.1"], "HCloudApiToken": "t", "nodeAddressType": "internal",
        "leaseDuration": "30", "podName": "p"}"#;
    let config = good(camel, "", "");
    assert_eq!((&config.scope, config.timing.duration().as_secs()), (&listed("192.0.2.1"), 30));
    assert_eq!((config.warnings.len(), config.pod_name.clone(), token(config)), (0, Some("p".into()), "t".into()));

    let first = "HETZNER_CLOUD_API_TOKEN=t HETZNER_CLOUD_FLOATING_IP=192.0.2.1 KUBERNETES_NODE_NAME=n \
                 KUBERNETES_NODE_ADDRESS_TYPE=external";
    let config = good("", first, "");
    assert_eq!((&config.scope, config.warnings.len()), (&listed("192.0.2.1"), 0));
    assert_eq!((config.node_name.clone(), token(config)), (Some("n".into()), "t".into()));

    for (file, variables) in [
        (r#"{"floating_ips_label_selector": "worker", "floating_ip_label_selector": ""}"#, ""),
        (r#"{"floating_ip_label_selector": "worker", "floating_ips_label_selector": ""}"#, ""),
        ("", "FLOATING_IPS_LABEL_SELECTOR=worker FLOATING_IP_LABEL_SELECTOR="),
        ("", "FLOATING_IP_LABEL_SELECTOR=worker"),
    ] {
        assert_eq!(good(file, variables, "").scope, Scope::Selected("worker".into()), "{file}{variables}");
    }
}

#[test]
fn an_unknown_key_is_named_with_the_nearest_known_one() {
    let config = good("{\n\"hcloud_floating_ips\": \"192.0.2.1\",\n\"lease_duraton\": 5}", "LOG_LEVL=debug", "");
    assert_eq!(
        config.warnings,
        [
            "config.json:3: lease_duraton is not a known setting; the nearest is lease_duration",
            "LOG_LEVL is not a known setting; the nearest is LOG_LEVEL"
        ]
    );
}

#[test]
fn a_key_that_was_not_understood_never_widens_the_job() {
    for (file, variables) in [
        (r#"{"hcloud_flaoting_ips": ["192.0.2.1"]}"#, ""),
        (r#"{"config": {"hcloud_floating_ips": ["192.0.2.1"]}}"#, ""),
        ("", "FLOATING_IP=192.0.2.1"),
        ("", "HCLOUD_FLAOTING_IP=192.0.2.1"),
        ("", "hcloud_floating_ip=192.0.2.1"),
    ] {
        let message = error(file, variables);
        assert!(message.contains("the nearest is") && message.contains("every floating IP"), "{message}");
        let confirmed = good(file, variables, "floating_ip_autodiscovery=true");
        assert_eq!((confirmed.scope, confirmed.warnings.len()), (Scope::WholeProject, 1));
    }
}

#[test]
fn neither_does_an_empty_file() {
    assert!(error("\n", "").starts_with("config.json is empty"));
    assert_eq!(good("\n", "HCLOUD_FLOATING_IP=192.0.2.1", "").scope, listed("192.0.2.1"));
}

#[test]
fn a_whole_number_may_have_a_point() {
    let probe = good(r#"{"probe_port": 8000.0, "probe_failures": 10.0}"#, "", "").probe;
    assert_eq!((probe.port, probe.failures), (Some(8000), 10));
}

#[test]
fn other_programs_variables_are_no_cause_for_a_word() {
    let variables = "HOME=/ HOSTNAME=h POD_IP=10.0.0.1 POD_NAMESPACE=n HCLOUD_CONTEXT=c PROBE_PORT=tcp://10.96.0.9:80 \
                     FLOATING_IP_SERVICE_HOST=10.96.0.7 FLOATING_IP_PORT=tcp://10.96.0.7:80 FLOATING_IP_PORT_80_TCP_PORT=80";
    let config = good("", variables, "");
    assert_eq!((config.scope, config.warnings, config.probe.port), (Scope::WholeProject, vec![], None));
}

#[test]
fn a_short_lease_gets_a_deadline_to_match_and_a_contradiction_is_explained() {
    assert_eq!(good("", "LEASE_DURATION=6", "").timing.renew_deadline(), Duration::from_secs(4));
    assert_eq!(good("", "LEASE_DURATION=1m", "").timing.duration(), Duration::from_mins(1));
    let message = error("", "LEASE_DURATION=10 LEASE_RENEW_DEADLINE=15");
    assert!(message.contains("(15s) must be shorter than the lease duration (10s)"), "{message}");
}

#[test]
fn a_backoff_in_the_file_is_in_nanoseconds() {
    let pause = |file, variables| match good(file, variables, "").provider {
        Provider::Hetzner { backoff, .. } => (backoff.first_pause.as_millis(), backoff.attempts),
        Provider::Aws => panic!("not Hetzner"),
    };
    assert_eq!(pause(r#"{"backoff_duration": 2000000000, "backoff_steps": "3", "backoff_factor": 2}"#, ""), (2000, 3));
    assert_eq!(pause(r#"{"backoff_duration": "2s"}"#, "BACKOFF_DURATION=300ms"), (300, 5));
}

#[test]
fn aws_needs_no_token_but_a_list_or_a_selector() {
    let config = good("", "HCLOUD_TOKEN= AWS_ELASTIC_IP_TAG_SELECTOR=role=web", "");
    assert!(matches!(config.provider, Provider::Aws) && config.scope == Scope::Selected("role=web".into()));
    assert!(error("", "AWS_ELASTIC_IPS=192.0.2.1 HCLOUD_FLOATING_IP=192.0.2.2").contains("both"));
}

#[test]
fn a_bad_value_is_refused_with_its_place_and_a_remedy() {
    for (file, variables, expected) in [
        (
            r#"{"hcloud_floating_ips": ["<192.0.2.1>"]}"#,
            "",
            "config.json:1: hcloud_floating_ips: \"<192.0.2.1>\" is not",
        ),
        (r#"{"hcloud_floating_ips": [{"ip": "192.0.2.1"}]}"#, "", "config.json:1: hcloud_floating_ips: expected text"),
        (r#"{"lease_name": ["a"]}"#, "", "config.json:1: lease_name: expected text"),
        (r#"["192.0.2.1"]"#, "", "config.json:1: expected a mapping"),
        ("", "HCLOUD_FLOATING_IP=192.0.2.0/24", "HCLOUD_FLOATING_IP: \"192.0.2.0/24\" is not"),
        ("", "NODE_LABEL_SELECTOR=a=b=c", "NODE_LABEL_SELECTOR: \"a=b=c\" is not a label requirement"),
        ("", "FLOATING_IP_LABEL_SELECTOR=,", "FLOATING_IP_LABEL_SELECTOR: \"\" is not a label requirement"),
        ("", "FLOATING_IP_AUTODISCOVERY=false", "floating_ip_autodiscovery is off"),
        ("", "NODE_ADDRESS_TYPE=public", "NODE_ADDRESS_TYPE: write external or internal"),
        ("", "LEASE_DURATION=-1", "LEASE_DURATION: write a number of seconds"),
        ("", "BACKOFF_FACTOR=NaN", "BACKOFF_FACTOR: write a number"),
        ("", "PROBE_INTERVAL=0", "PROBE_INTERVAL: write a duration from"),
        ("", "PROBE_PATH=/healthz", "PROBE_PATH: set probe_port too"),
        ("", "CONFIGURE_INTERFACE=true", "CONFIGURE_INTERFACE: write the name"),
        ("", "LOG_LEVEL=loud", "LOG_LEVEL: write error"),
    ] {
        let message = error(file, variables);
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn the_example_is_read_and_the_manual_has_every_key() {
    let example = good(include_str!("../../../../examples/fip/config.json"), "", "");
    assert_eq!((example.scope, example.warnings), (listed("203.0.113.10 2001:db8:1:2::1"), vec![]));
    let manual = [
        include_str!("../../../../docs/floating-ips.md"),
        include_str!("../../../../docs/floating-ip-services.md"),
        include_str!("../../../../docs/from-hcloud-fip-controller.md"),
    ];
    let manual = manual.concat().to_lowercase();
    for spelling in KEYS.iter().flat_map(|key| key.spellings()) {
        assert!(manual.contains(&format!("`{spelling}`")), "{spelling}");
    }
}

#[test]
fn the_samples_are_read() {
    let Some(folder) = requirements::samples("fip") else { return };
    let sample = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!(good(&sample("config.json"), "", "").scope, listed("203.0.113.10 203.0.113.11"));
    let tutorial = sample("config/tutorial-hcloudFloatingIPs.json");
    assert!(error(&tutorial, "").contains("hcloudFloatingIPs"), "its placeholder is no address");
    assert_eq!(good(&tutorial.replace(['<', '>'], ""), "", "").scope, listed("116.203.0.1"));
}

#[test]
fn an_empty_selector_does_not_widen_the_job_unasked() {
    let refusal = error(r#"{"floating_ip_label_selector": "role=worker"}"#, "FLOATING_IPS_LABEL_SELECTOR=");
    assert!(refusal.starts_with("FLOATING_IPS_LABEL_SELECTOR is empty, and overrides a selector"), "{refusal}");
}

#[test]
fn only_managed_addresses_may_be_listed_for_services() {
    let config = good(include_str!("../../../../examples/fip/services/config.json"), "SERVICE_NAMESPACES=a,b", "");
    assert_eq!(Scope::Listed(config.service_addresses), listed("203.0.113.10 2001:db8:1:2::1 10.0.0.100"));
    assert_eq!(config.service_namespaces, ["default", "a", "b"]);
    assert_eq!(Scope::Listed(good("", "SERVICE_ADDRESSES=2001:db8::/64", "").service_addresses), listed("2001:db8::1"));
    for (variables, words) in [
        ("HCLOUD_FLOATING_IP=203.0.113.10 SERVICE_ADDRESSES=203.0.113.11", "203.0.113.11 is not managed"),
        ("AWS_ELASTIC_IPS=203.0.113.10 SERVICE_ADDRESSES=203.0.113.10", "before kube-proxy sees it"),
        ("SERVICE_ADDRESSES=203.0.113.0/24", "is not an address"),
        ("SERVICE_NAMESPACES=*", "is not the name of a namespace"),
        ("HCLOUD_ALIAS_IPS=203.0.113.10", "is not a private IPv4 address"),
        ("HCLOUD_ALIAS_IPS=10.0.0.9 AWS_ELASTIC_IPS=203.0.113.10", "both Hetzner and AWS"),
        ("SERVICE_ADDRESSES=203.0.113.10 SERVICE_NAMESPACS=web", "every namespace"),
    ] {
        assert!(error("", variables).contains(words), "{}", error("", variables));
    }
}

#[test]
fn listing_only_alias_ips_manages_no_floating_ip() {
    assert_eq!(good("", "HCLOUD_ALIAS_IP=10.0.0.9", "").scope, Scope::Listed(Vec::new()));
    assert_eq!(good("", "HCLOUD_ALIAS_IP=10.0.0.9 FLOATING_IP_AUTODISCOVERY=true", "").scope, Scope::WholeProject);
}
