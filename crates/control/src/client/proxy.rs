//! Which proxy leads to a server, by the rules of Go's `net/http`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::ClientError;

/// The proxy that the environment names for `server`.
pub(super) fn from_environment(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, ClientError> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| variable(name).filter(|it| !it.is_empty()))
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_direct = host == "localhost"
        || address(&host).is_some_and(|address| address.is_loopback())
        // No proxy can reach the address by which a pod knows its own cluster.
        || variable("KUBERNETES_SERVICE_HOST").is_some_and(|own| own == host)
        || either_case("NO_PROXY").is_some_and(|list| list.split(',').any(|entry| excludes(entry, &host, port)));
    either_case(name).filter(|_| !is_direct).map(|proxy| parse(&proxy, name)).transpose()
}

/// Whether one entry of `NO_PROXY` covers the host.
fn excludes(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_lowercase();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let (name, only_port) = match entry.rsplit_once(':') {
        Some((name, only_port)) if address(&entry).is_none() => (name.trim_matches(['[', ']']), only_port),
        _ => (entry.as_str(), ""),
    };
    let covers_host = match (address(name), address(host)) {
        (None, None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        },
        (listed, server) => listed == server,
    };
    entry == "*" || (covers_host && (only_port.is_empty() || only_port == port.to_string()))
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}

/// With the scheme `http`, `https` or `socks5`. `setting` is where the text is from, for the message.
pub(super) fn parse(text: &str, setting: &'static str) -> Result<Uri, ClientError> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    let scheme = match scheme.to_lowercase().as_str() {
        "http" => "http",
        "https" => "https",
        // The proxy resolves names under either.
        "socks5" | "socks5h" => "socks5",
        _ => return Err(ClientError::InvalidProxy(setting)),
    };
    let url = format!("{scheme}://{rest}").parse().ok().filter(|url| host_and_port(url).is_some());
    url.ok_or(ClientError::InvalidProxy(setting))
}

/// `None` without a host, or if the port is not a number, for which hyper would take the scheme's default.
pub(super) fn host_and_port(url: &Uri) -> Option<&str> {
    let both = url.authority()?.as_str().rsplit('@').next()?.trim_end_matches(':');
    let host = url.host().filter(|host| !host.is_empty())?;
    (both == host || url.port_u16().is_some()).then_some(both)
}

pub(super) fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, variables: &[(&str, &str)]) -> bool {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        from_environment(&server.parse().unwrap(), variable).unwrap().is_some()
    }

    #[test]
    fn no_proxy_takes_networks_addresses_domains_and_ports() {
        for (list, direct, proxied) in [
            ("10.0.0.0/8", "10.2.2.5:6443", "11.2.2.5:6443"),
            ("fd00::/8", "[fd00::1]", "[fe00::1]"),
            ("10.2.2.5", "10.2.2.5:6443", "10.2.2.50"),
            ("10.2.2.5:6443", "10.2.2.5:6443", "10.2.2.5"),
            ("fd00::1", "[fd00:0::1]:6443", "[fd00::2]"),
            ("[fd00::1]:443", "[fd00::1]", "[fd00::1]:6443"),
            ("corp.test", "corp.test", "megacorp.test"),
            ("Corp.Test", "API.corp.test", "corp.test.org"),
            (".corp.test", "api.corp.test", "corp.test"),
            ("*.corp.test", "a.b.corp.test", "corp.test"),
            ("corp.test:6443", "api.corp.test:6443", "api.corp.test"),
            (" a.test ,, <local>, b.test,", "b.test", "c.test"),
            (".2.5", "x.2.5", "10.2.2.5"),
            ("", "localhost:6443", "localhost.test"),
            ("", "127.1.2.3", "128.1.2.3"),
            ("", "[::1]:6443", "[::2]"),
        ] {
            let variables = [("https_proxy", "proxy:3128"), ("no_proxy", list)];
            assert!(!is_proxied(&format!("https://{direct}"), &variables), "{direct} under {list:?}");
            assert!(is_proxied(&format!("https://{proxied}"), &variables), "{proxied} under {list:?}");
        }
        assert!(!is_proxied("https://a.test", &[("HTTPS_PROXY", "proxy"), ("NO_PROXY", "b.test, *")]));
    }

    #[test]
    fn a_pod_reaches_its_own_cluster_directly() {
        let variables = [("HTTPS_PROXY", "proxy"), ("KUBERNETES_SERVICE_HOST", "10.96.0.1")];
        assert!(!is_proxied("https://10.96.0.1", &variables) && is_proxied("https://10.96.0.2", &variables));
    }
}
