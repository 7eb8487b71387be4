//! Kubeconfigs and environments, each with the user that it leads to. `files.sh` makes the files that they name.

use std::fs;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{PREFIX, Server};
use Outcome::*;

pub struct Case {
    pub name: String,
    pub files: Vec<(&'static str, String)>,
    pub variables: Vec<(&'static str, String)>,
    pub outcome: Outcome,
    /// What a proxy is asked for.
    pub route: &'static str,
}

#[derive(Debug)]
pub enum Outcome {
    User(&'static str),
    /// kubectl fails, but what was meant is clear.
    UserUnlikeKubectl(&'static str),
    /// By kubectl too, and by us with these words.
    Refused(&'static str),
}

impl Case {
    fn new(name: &str, kubeconfig: impl ToString, outcome: Outcome) -> Self {
        let files = vec![("config", kubeconfig.to_string())];
        Self { name: name.to_owned(), files, variables: vec![("KUBECONFIG", "../config".into())], outcome, route: "" }
    }

    fn env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.name = format!("{}, {name}={}", self.name, value.to_string());
        self.variables.push((name, value.to_string()));
        self
    }

    fn file(mut self, name: &'static str, content: impl ToString) -> Self {
        self.files.push((name, content.to_string()));
        self
    }

    fn via(self, route: &'static str) -> Self {
        Self { route, ..self }
    }
}

pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    })
}

pub fn certificate_status(server: &Server, user: &str) -> Value {
    let text = |ending| text(server, &format!("{user}.{ending}"));
    json!({"clientCertificateData": text("crt"), "clientKeyData": text("key")})
}

fn text(server: &Server, file: &str) -> String {
    fs::read_to_string(server.folder.path().join(file)).unwrap()
}

fn merged(mut base: Value, changes: Value) -> Value {
    changes.as_object().unwrap().iter().for_each(|(name, value)| base[name] = value.clone());
    base
}

fn usual_cluster(server: &Server) -> Value {
    json!({"server": format!("https://127.0.0.1:{}", server.port), "certificate-authority": "ca.crt"})
}

fn bob() -> Value {
    json!({"token": "bob-token"})
}

fn with_cluster(server: &Server, changes: Value, outcome: Outcome) -> Case {
    Case::new(&changes.to_string(), kubeconfig(merged(usual_cluster(server), changes.clone()), bob()), outcome)
}

pub fn all(server: &Server, proxies: [SocketAddr; 3]) -> impl Iterator<Item = Case> {
    [servers(server), users(server), files(server), routes(server, proxies)].into_iter().flatten()
}

fn servers(server: &Server) -> Vec<Case> {
    let case = |changes, outcome| with_cluster(server, changes, outcome);
    let trusting = |authority: &str, name: &str, outcome| {
        case(
            json!({"certificate-authority": format!("{authority}.crt"), "tls-server-name": format!("{name}.test")}),
            outcome,
        )
    };
    let (port, gateway) = (server.port, format!("127.0.0.1:{}{PREFIX}", server.gateway_port));
    let authority = BASE64_STANDARD.encode(text(server, "ca.crt"));
    let wrapped = format!("{}\n{}\n", authority.get(..76).unwrap(), authority.get(76..).unwrap());
    vec![
        trusting("ca", "api", User("bob")),
        trusting("ca", "ca", User("bob")),
        trusting("ca", "marked", User("bob")),
        trusting("leaf", "leaf", User("bob")),
        trusting("wide-ca", "wide", User("bob")),
        trusting("annotated", "api", User("bob")),
        trusting("ca", "other", Refused("not valid for name")),
        trusting("api", "other", Refused("not valid for name")),
        trusting("foreign", "api", Refused("UnknownIssuer")),
        trusting("foreign", "ca", Refused("UnknownIssuer")),
        trusting("ca", "forged", Refused("UnknownIssuer")),
        trusting("ca", "for-clients", Refused("InvalidPurpose")),
        trusting("leaf", "under-leaf", Refused("UnknownIssuer")),
        trusting("absent", "api", Refused("cannot read the certificate-authority")),
        case(json!({"certificate-authority": "token"}), Refused("holds no certificate")),
        case(json!({"certificate-authority": null}), Refused("UnknownIssuer")),
        case(json!({"certificate-authority": null}), User("bob")).env("SSL_CERT_FILE", "../ca.crt"),
        case(json!({"certificate-authority": "", "certificate-authority-data": wrapped}), User("bob")),
        case(json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""}), User("bob")),
        case(json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), User("bob")),
        case(json!({"certificate-authority": null, "Insecure-Skip-TLS-Verify": true}), Refused("UnknownIssuer")),
        case(json!({"insecure-skip-tls-verify": true}), Refused("remove one")),
        case(json!({"server": format!("HTTPS://127.0.0.1:{port}/")}), User("bob")),
        case(json!({"server": format!("127.0.0.1:{port}")}), UserUnlikeKubectl("bob")),
        case(json!({"server": format!("http://{gateway}")}), User("root")),
        case(json!({"server": format!("127.0.0.1:{port}"), "certificate-authority": null}), Refused("HTTPS")),
        case(json!({"server": "/api"}), Refused("must be a URL")),
        case(json!({"server": "https://127.0.0.1:port"}), Refused("must be a URL")),
    ]
}

fn users(server: &Server) -> Vec<Case> {
    let case =
        |user: Value, outcome| Case::new(&user.to_string(), kubeconfig(usual_cluster(server), user.clone()), outcome);
    let certificate =
        |name: &str| json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key")});
    let plugin = |changes| {
        let usual = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "./plugin",
            "args": [json!({"token": "carol-token"}).to_string()],
            "interactiveMode": "IfAvailable",
        });
        json!({"exec": merged(usual, changes)})
    };
    let wanting = |text: &str| json!([{"name": "WANTED", "value": text}, {"name": "EMPTIED", "value": null}]);
    let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#);
    let keys = ["alice", "v1", "p521", "p521-sec1", "with-parameters", "ed25519", "rsa"];
    let mut cases = Vec::from(keys.map(|name| case(certificate(name), User(name))));
    cases.extend([
        case(json!({"client-certificate": "both.pem", "client-key": "elsewhere/../both.pem"}), User("alice")),
        case(json!({"client-certificate": "v1.crt", "client-key": "alice.key"}), Refused("does not belong")),
        case(json!({"client-certificate": "v1.crt", "client-key": "p521.key"}), Refused("does not belong")),
        case(json!({"client-certificate": "v1.crt"}), Refused("client-key")),
        case(json!({"tokenFile": "token"}), User("carol")),
        case(json!({"tokenFile": "token", "token": "bob-token"}), User("carol")),
        case(json!({"tokenFile": "absent", "token": "bob-token"}), User("bob")),
        case(json!({"tokenFile": "absent"}), Refused("cannot read the tokenFile")),
        case(json!({"token": "bob-token\n"}), UserUnlikeKubectl("bob")),
        case(merged(certificate("alice"), json!({"token": "", "username": "", "as": ""})), User("alice")),
        case(
            json!({"token": "root-token", "as": "dave", "as-uid": "4", "as-groups": ["b", "a"],
                   "as-user-extra": {"example.org/why": ["x", "y"]}}),
            User("dave"),
        ),
        case(plugin(json!({})), User("carol")),
        case(plugin(json!({"command": "plugin", "env": wanting(r#""interactive":false"#)})), User("carol"))
            .env("EMPTIED", 1),
        case(plugin(json!({"provideClusterInfo": true, "env": wanting("certificate-authority-data")})), User("carol")),
        case(plugin(json!({"env": wanting("certificate-authority-data")})), Refused("failed")),
        case(plugin(json!({"args": [certificate_status(server, "v1").to_string()]})), User("v1")),
        case(plugin(json!({"args": ["{}"]})), Refused("printed no ExecCredential")),
        case(plugin(json!({"interactiveMode": "Always"})), Refused("not a terminal")),
        case(plugin(json!({"command": "absent", "installHint": "Ask the admin."})), Refused("Ask the admin.")),
        case(merged(plugin(json!({"command": "false"})), bob()), User("bob")),
        case(merged(plugin(json!({"command": "false"})), certificate("alice")), User("alice")),
        case(
            json!({"auth-provider": {"name": "oidc", "config": {"id-token": format!("e30.{claims}.e30"),
                   "client-id": "a", "idp-issuer-url": "https://127.0.0.1:1"}}}),
            Refused("log in again"),
        ),
        case(json!({"auth-provider": {"name": "gcp"}}), Refused("credential plugin")),
    ]);
    cases
}

fn files(server: &Server) -> Vec<Case> {
    let whole = |user| kubeconfig(usual_cluster(server), user);
    let carol = || whole(json!({"tokenFile": "token"}));
    let two = |name, first: Value, user| {
        Case::new(name, first, User(user)).file("second", carol()).env("KUBECONFIG", "../config:../second")
    };
    let yaml = format!(
        "current-context: gone\n\
         preferences:\n\
         clusters:\n\
         - {{name: a, cluster: {{server: 'https://127.0.0.1:{}', insecure-skip-tls-verify: yes, extensions: [{{name: a}}]}}}}\n\
         - {{name: empty, cluster: ~}}\n\
         contexts:\n\
         - {{name: a, context: {{cluster: a, user: a, namespace: ~}}}}\n\
         - {{name: without-cluster, context: {{user: a}}}}\n\
         users:\n\
         - {{name: a, user: {{<<: &shared {{token: bob-token}}, as-user-extra: ~}}}}\n\
         - {{name: b, user: {{exec: {{command: x, args: ~, env: [{{name: A, value: ~}}], provideClusterInfo: ~}}}}}}\n\
         - {{name: c, user: {{auth-provider: {{name: oidc, config: {{client-secret: ~}}}}}}}}\n\
         - {{name: d, user: {{auth-provider: {{config: ~}}, exec: {{interactiveMode: Sometimes}}}}}}\n\
         - {{user: *shared}}\n\
         current-context: a\n",
        server.port
    );
    let in_home = merged(usual_cluster(server), json!({"certificate-authority": "../ca.crt"}));
    vec![
        Case::new("nulls, anchors and a repeated key", &yaml, User("bob")),
        Case::new("as Windows saves it", format!("\u{feff}{}", yaml.replace('\n', "\r\n")), User("bob")),
        Case::new("gaps", whole(bob()), User("bob"))
            .file("empty", "")
            .env("KUBECONFIG", ":../absent:../empty:../config:"),
        Case::new("none there", "", Refused("there is no file ../absent")).env("KUBECONFIG", "../absent"),
        Case::new("home", "", User("bob")).file(".kube/config", kubeconfig(in_home, bob())).env("KUBECONFIG", ""),
        two("the first user wins whole", json!({"users": [{"name": "a", "user": bob()}]}), "bob"),
        two("an empty current context", json!({"current-context": "", "kind": "Config", "apiVersion": "v1"}), "carol"),
        two(
            "the first current context wins",
            json!({"current-context": "b", "contexts": [{"name": "b", "context": {"cluster": "a", "user": "b"}}],
                   "users": [{"name": "b", "user": bob()}]}),
            "bob",
        ),
        Case::new("paths follow their own file", carol(), User("bob"))
            .file("elsewhere/config", json!({"users": carol()["users"]}))
            .file("elsewhere/token", "bob-token")
            .env("KUBECONFIG", "config:../config"),
        Case::new("a broken file", "users: [", Refused("it is malformed"))
            .file("second", carol())
            .env("KUBECONFIG", "../config:../second"),
        Case::new("a mistyped field", whole(json!({"token": 5})), Refused("users[0].user.token: it is malformed")),
    ]
}

/// `0.0.0.0` leads to this machine, yet is not a loopback address, for which no proxy would be used.
fn routes(server: &Server, [http, https, socks]: [SocketAddr; 3]) -> Vec<Case> {
    let port = server.port;
    let at = |host: &str| with_cluster(server, json!({"server": format!("https://{host}:{port}")}), User("bob"));
    let through = |host: &str, proxy: String| {
        with_cluster(server, json!({"server": format!("https://{host}:{port}"), "proxy-url": proxy}), User("bob"))
    };
    let plain = || {
        with_cluster(server, json!({"server": format!("http://0.0.0.0:{}{PREFIX}", server.gateway_port)}), User("root"))
    };
    let unless = |list: &str| at("0.0.0.0").env("HTTPS_PROXY", format!("http://{http}")).env("NO_PROXY", list);
    vec![
        through("api.test", format!("http://me:p%40ss@{http}")).via("http CONNECT api.test me:p@ss"),
        through("api.test", format!("https://me:p@ss@{https}/")).via("https CONNECT api.test me:p@ss"),
        through("api.test", format!("socks5://me:p%3Ass@{socks}")).via("socks5 CONNECT api.test me:p:ss"),
        through("127.0.0.1", format!("socks5://{socks}"))
            .env("NO_PROXY", "*")
            .env("HTTPS_PROXY", http)
            .via("socks5 CONNECT 127.0.0.1"),
        with_cluster(server, json!({"proxy-url": format!("socks4://{socks}")}), Refused("proxy-url must be")),
        at("api.test").env("https_proxy", http).env("no_proxy", "pi.test,.api.test").via("http CONNECT api.test"),
        at("api.test")
            .env("HTTPS_PROXY", format!("socks5h://{socks}"))
            .env("https_proxy", http)
            .via("socks5 CONNECT api.test"),
        at("127.0.0.1").env("HTTPS_PROXY", http),
        at("0.0.0.0").env("HTTP_PROXY", http).env("ALL_PROXY", http),
        unless("a.test,, 0.0.0.0/8,"),
        unless("a.test,*"),
        unless(&format!("0.0.0.0:{port}")),
        unless("0.0.0.0:1,10.0.0.0/8,.0").via("http CONNECT 0.0.0.0"),
        plain().env("HTTP_PROXY", format!("me:pass@{http}")).via("http POST 0.0.0.0 me:pass"),
        plain().env("HTTPS_PROXY", http),
    ]
}
