//! `Settings::from_env`. Each test runs itself again in a child process, whose whole environment it chooses.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stanchion_aws::{Client, RetryPolicy, Settings};
use stanchion_lab::aws::{ACCESS_KEY_ID, FakeAws, FakeSts, Options, SECRET_ACCESS_KEY};
use stanchion_lab::pki::{Authority, Identity};
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::fixture::{Account, CLUSTERS, quick_retries, unthrottled};

const CHILD: &str = "STANCHION_TEST_CHILD";

fn in_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Reruns the calling test with the stand-in's variables, less `removed` and plus `added`.
async fn rerun(cloud: &FakeAws, removed: &[&str], added: &[(&str, &str)]) {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test]).env_clear().env(CHILD, "1").kill_on_drop(true);
    command.envs(cloud.env().into_iter().filter(|(name, _)| !removed.contains(name))).envs(added.iter().copied());
    let output = tokio::time::timeout(stanchion_lab::wait::DEFAULT_TIMEOUT, command.output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[tokio::test]
async fn a_services_own_endpoint_wins_over_the_common_one() {
    if in_child() {
        let client = Client::new(&Settings::from_env(None).await).unwrap();
        client.instances(&[]).await.unwrap();
        client.groups_tagged(CLUSTERS).await.unwrap();
        return;
    }
    let (common, own) = (Account::empty(unthrottled()).cloud, Account::empty(unthrottled()).cloud);
    rerun(&common, &[], &[("AWS_ENDPOINT_URL_AUTO_SCALING", &own.endpoint())]).await;
    assert_eq!(common.calls().into_keys().collect::<Vec<_>>(), ["DescribeInstances"]);
    assert_eq!(own.calls().into_keys().collect::<Vec<_>>(), ["DescribeAutoScalingGroups"]);
}

#[tokio::test]
async fn a_profile_gives_the_region_and_a_credential_process() {
    if in_child() {
        Client::new(&Settings::from_env(None).await).unwrap().instances(&[]).await.unwrap();
        assert_eq!(Settings::from_env(Some("us-west-2")).await.region(), Some("us-west-2"));
        return;
    }
    let cloud = Account::empty(Options { region: "eu-north-1".into(), ..unthrottled() }).cloud;
    let config = tempfile::NamedTempFile::new().unwrap();
    let key = format!(r#"{{"Version":1,"AccessKeyId":"{ACCESS_KEY_ID}","SecretAccessKey":"{SECRET_ACCESS_KEY}"}}"#);
    fs::write(&config, format!("[profile ops]\nregion = eu-north-1\ncredential_process = echo '{key}'\n")).unwrap();
    let removed = ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    rerun(&cloud, &removed, &[("AWS_PROFILE", "ops"), ("AWS_CONFIG_FILE", config.path().to_str().unwrap())]).await;
    assert_eq!(cloud.calls_of("DescribeInstances"), 1);
}

#[tokio::test]
async fn a_missing_region_and_missing_credentials_name_the_remedy() {
    if in_child() {
        let settings = Settings::from_env(None).await;
        assert!(Client::new(&settings).unwrap_err().message.contains("set AWS_REGION"));
        let error = Client::new(&settings.with_region("us-east-1")).unwrap().instances(&[]).await.unwrap_err();
        assert!(error.is_denied() && error.message.contains("set AWS_PROFILE"), "{error}");
        return;
    }
    let cloud = Account::empty(unthrottled()).cloud;
    rerun(&cloud, &["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], &[]).await;
}

/// The variables of a child whose config file holds `text`, and which finds programs in `folder` first.
fn with_config(folder: &Path, text: &str) -> [(&'static str, String); 2] {
    fs::write(folder.join("config"), text).unwrap();
    let folder = folder.display();
    [("AWS_CONFIG_FILE", format!("{folder}/config")), ("PATH", format!("{folder}:/usr/bin:/bin"))]
}

fn joined<'a>(owned: &'a [(&str, String)], more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    owned.iter().map(|(name, value)| (*name, value.as_str())).chain(more.iter().copied()).collect()
}

/// In a child: one call as kops's role, if there is one. It must fail with the words in `FAILS_WITH`, if there are any.
async fn call_as_told() {
    let call = async {
        let settings = Settings::from_env(None).await.with_retry_policy(RetryPolicy { attempts: 1, ..quick_retries() });
        assert!(!format!("{settings:?}").contains(SECRET_ACCESS_KEY));
        Client::new(&settings.with_kops_role().await)?.instances(&[]).await
    };
    match (call.await, std::env::var("FAILS_WITH")) {
        (Err(error), Ok(words)) => assert!(error.to_string().contains(&words), "{error}"),
        (outcome, words) => assert!(outcome.is_ok() && words.is_err(), "{outcome:?}"),
    }
}

#[tokio::test]
async fn the_cli_exports_the_credentials_of_an_aws_login_profile() {
    if in_child() {
        return call_as_told().await;
    }
    let (cloud, folder) = (Account::empty(unthrottled()).cloud, tempfile::tempdir().unwrap());
    let key = format!(r#"{{"Version":1,"AccessKeyId":"{ACCESS_KEY_ID}","SecretAccessKey":"{SECRET_ACCESS_KEY}"}}"#);
    let cli = format!(
        "#!/bin/sh\n[ \"$*\" = \"configure export-credentials --profile=$AWS_PROFILE\" ] && [ -z \"$FAILS_WITH\" ] \
         && echo '{key}' || {{ echo Your session has expired >&2; exit 255; }}\n"
    );
    fs::write(folder.path().join("aws"), cli).unwrap();
    fs::set_permissions(folder.path().join("aws"), fs::Permissions::from_mode(0o755)).unwrap();
    let text =
        "[profile me]\nlogin_session = arn:aws:iam::1:user/me\n[profile ops]\nrole_arn = a\nsource_profile = me\n";
    let config = with_config(folder.path(), text);
    let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    for more in [
        &[("AWS_PROFILE", "me")][..],
        &[("AWS_PROFILE", "ops")],
        &[("AWS_PROFILE", "me"), ("FAILS_WITH", "Your session has expired")],
    ] {
        rerun(&cloud, &keys, &joined(&config, more)).await;
    }
    let keys_win = [("AWS_PROFILE", "me"), ("AWS_ACCESS_KEY_ID", "AKIAOTHER"), ("FAILS_WITH", "AuthFailure")];
    rerun(&cloud, &[], &joined(&config, &keys_win)).await;
}

/// Ends TLS on a port of its own, and passes each connection on to `back`.
async fn behind_tls(identity: &Identity, back: SocketAddr) -> String {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls =
        tokio_rustls::TlsAcceptor::from(Arc::new(tls.with_no_client_auth().with_single_cert(chain, key).unwrap()));
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", front.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = front.accept().await {
            let accepted = tls.accept(client);
            tokio::spawn(async move {
                copy_bidirectional(&mut accepted.await?, &mut TcpStream::connect(back).await?).await
            });
        }
    });
    url
}

#[tokio::test]
async fn a_ca_bundle_is_trusted_for_calls_and_for_assuming_a_role() {
    if in_child() {
        return call_as_told().await;
    }
    let (cloud, sts) = (Account::empty(unthrottled()).cloud, FakeSts::start().await.unwrap());
    let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new("company").unwrap());
    let identity = authority.issue("aws", None, &["127.0.0.1"]).unwrap();
    let (endpoint, of_sts) = (behind_tls(&identity, cloud.address()).await, behind_tls(&identity, sts.address).await);
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let [bundle, useless, absent] =
        ["bundle", "useless", "absent"].map(|it| format!("{}/{it}", folder.path().display()));
    fs::write(&bundle, format!("# Ours\n{damaged}{}", authority.identity.certificate).replace('\n', "\r\n")).unwrap();
    fs::write(&useless, damaged).unwrap();
    let config = with_config(folder.path(), &format!("[profile company]\nca_bundle = {bundle}\n"));
    let usual = [
        ("AWS_ENDPOINT_URL", endpoint.as_str()),
        ("AWS_ENDPOINT_URL_STS", &of_sts),
        ("AWS_ACCESS_KEY_ID", FakeSts::TRUSTED_KEY_ID),
        ("KOPS_AWS_ROLE_ARN", FakeSts::ROLE),
        // A given endpoint wins over it.
        ("AWS_USE_FIPS_ENDPOINT", "true"),
    ];
    for more in [
        &[("AWS_CA_BUNDLE", bundle.as_str())][..],
        &[("AWS_PROFILE", "company")],
        &[("FAILS_WITH", "UnknownIssuer")],
        &[("AWS_PROFILE", "company"), ("AWS_CA_BUNDLE", &useless), ("FAILS_WITH", "holds no certificate")],
        &[("AWS_CA_BUNDLE", &absent), ("FAILS_WITH", "cannot be read: No such file")],
    ] {
        rerun(&cloud, &[], &joined(&config, &[&usual, more].concat())).await;
    }
}

/// The hosts are seen at a proxy on loopback, which lets nothing through.
#[tokio::test]
async fn fips_and_dual_stack_endpoints_are_chosen_by_variable_or_by_profile() {
    if in_child() {
        let settings = Settings::from_env(None).await.with_retry_policy(RetryPolicy { attempts: 1, ..quick_retries() });
        Client::new(&settings).unwrap().instances(&[]).await.unwrap_err();
        stanchion_aws::s3_store(&settings, "state").await.unwrap_err();
        Client::new(&settings.with_kops_role().await).unwrap().instances(&[]).await.unwrap_err();
        return;
    }
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let (sender, asked) = std::sync::mpsc::channel();
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            let line = BufReader::new(client).lines().next_line().await.unwrap().unwrap();
            sender.send(line.split([' ', ':']).nth(1).unwrap().replace(".us-east-1", "")).unwrap();
        }
    });
    let (cloud, folder) = (Account::empty(unthrottled()).cloud, tempfile::tempdir().unwrap());
    let text = "[profile both]\nuse_fips_endpoint = true\nuse_dualstack_endpoint = true\n\
                [profile s3]\ns3 =\n  use_dualstack_endpoint = true\n";
    let config = with_config(folder.path(), text);
    for (setting, hosts) in [
        (
            ("AWS_USE_FIPS_ENDPOINT", "True"),
            "ec2-fips.amazonaws.com state.s3-fips.amazonaws.com sts-fips.amazonaws.com",
        ),
        (("AWS_USE_DUALSTACK_ENDPOINT", "true"), "ec2.api.aws s3.dualstack.amazonaws.com sts.api.aws"),
        (("AWS_PROFILE", "both"), "ec2-fips.api.aws state.s3-fips.dualstack.amazonaws.com sts-fips.api.aws"),
        (("AWS_PROFILE", "s3"), "ec2.amazonaws.com s3.dualstack.amazonaws.com sts.amazonaws.com"),
    ] {
        let more = [setting, ("HTTPS_PROXY", &url), ("KOPS_AWS_ROLE_ARN", FakeSts::ROLE), ("AWS_MAX_ATTEMPTS", "1")];
        rerun(&cloud, &["AWS_ENDPOINT_URL"], &joined(&config, &more)).await;
        assert_eq!(asked.try_iter().collect::<Vec<_>>().join(" "), hosts);
    }
}
