//! Credentials minted from keysets, checked by the servers that they are for.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use stanchion_etcd_client::{Client, Tls};
use stanchion_lab::etcd::Etcd;
use stanchion_lab::pki::{Authority, Identity};
use stanchion_lab::{Cluster, process, wait};
use stanchion_roll::kops::{Credentials, Error};

use crate::fixture::{empty_folder, put};

const HOUR: Duration = Duration::from_secs(3600);
const CURRENT: &str = "pki/private/kubernetes-ca/keyset.yaml";

fn key(id: &str, identity: &Identity) -> Value {
    let (public, private) = (BASE64_STANDARD.encode(&identity.certificate), BASE64_STANDARD.encode(&identity.key));
    json!({"id": id, "publicMaterial": public, "privateMaterial": private})
}

fn keyset(primary: Option<&str>, keys: &[Value]) -> Value {
    json!({"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Keyset", "spec": {"primaryID": primary, "keys": keys}})
}

fn with(mut key: Value, field: &str, value: Value) -> Value {
    key[field] = value;
    key
}

async fn admin(files: &[(&str, Value)]) -> Result<Option<Credentials>, Error> {
    let (_root, folder) = empty_folder().await;
    for (path, keyset) in files {
        put(&folder, path, keyset).await;
    }
    folder.admin_credentials(HOUR).await
}

/// Whether OpenSSL accepts the certificate for a client of `authority`, `later` from now.
fn verifies(credentials: &Credentials, authority: &Identity, later: Duration) -> bool {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ca"), &authority.certificate).unwrap();
    std::fs::write(folder.path().join("client"), &credentials.certificate).unwrap();
    let time = (jiff::Timestamp::now() + later).as_second().to_string();
    let arguments = ["verify", "-purpose", "sslclient", "-attime", &time, "-CAfile", "ca", "client"];
    process::output(std::process::Command::new("openssl").current_dir(&folder).args(arguments)).is_ok()
}

#[tokio::test]
async fn the_primary_key_signs_and_every_trusted_certificate_is_in_the_bundle() -> Result<()> {
    let [old, new, bad] = ["old", "new", "bad"].map(|name| Authority::new(name).unwrap().identity);
    let distrusted =
        with(key("7000000000000000000000000002", &bad), "distrustTimestamp", json!("2025-01-01T00:00:00Z"));
    let keys = [key("7000000000000000000000000001", &new), key("9", &old), distrusted];
    for (primary, signer) in [(Some("9"), &old), (None, &new), (Some("7000000000000000000000000002"), &new)] {
        let credentials = admin(&[(CURRENT, keyset(primary, &keys))]).await?.unwrap();
        assert!(verifies(&credentials, signer, HOUR / 2), "{primary:?}");
        assert!(!verifies(&credentials, signer, HOUR * 2), "it outlives its lifetime");
        assert_eq!(credentials.ca, format!("{}{}", new.certificate, old.certificate));
        assert_eq!(format!("{credentials:?}"), "Credentials { .. }");
    }
    Ok(())
}

#[tokio::test]
async fn an_old_store_has_another_name_and_keeps_certificates_apart() -> Result<()> {
    let identity = Authority::new("kubernetes")?.identity;
    let only = |absent| keyset(None, &[with(key("1", &identity), absent, Value::Null)]);
    let files = [
        ("pki/private/ca/keyset.yaml", only("publicMaterial")),
        ("pki/issued/ca/keyset.yaml", only("privateMaterial")),
    ];
    assert!(verifies(&admin(&files).await?.unwrap(), &identity, Duration::ZERO));
    assert!(admin(&[]).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_broken_keyset_is_explained_without_showing_a_key() -> Result<()> {
    let [identity, other] = ["one", "other"].map(|name| Authority::new(name).unwrap().identity);
    let changed = |field, value| keyset(None, &[with(key("1", &identity), field, value)]);
    let encoded = |text: &str| json!(BASE64_STANDARD.encode(text));
    for (keyset, expected) in [
        (keyset(None, &[]), "no key is trusted"),
        (changed("privateMaterial", Value::Null), "lacks its certificate or its private key"),
        (changed("privateMaterial", json!(identity.key)), "spec.keys[0].privateMaterial: expected PEM text in base64"),
        (changed("privateMaterial", encoded(&identity.key.replace("MII", "AAA"))), "is neither RSA"),
        (changed("privateMaterial", encoded(&other.key)), "does not belong to its certificate"),
        (changed("publicMaterial", encoded(&identity.key)), "has a certificate that cannot be read"),
        (json!({"spec": {"keys": identity.key}}), "spec.keys: expected a list"),
    ] {
        let error = admin(&[(CURRENT, keyset)]).await.unwrap_err();
        assert!(error.to_string().contains(CURRENT) && error.to_string().contains(expected), "{error}");
        assert!(identity.key.lines().all(|line| !format!("{error:?}").contains(line)));
    }
    Ok(())
}

#[tokio::test]
async fn etcd_accepts_a_certificate_minted_from_an_rsa_pkcs1_key() -> Result<()> {
    let authority = Authority::new("etcd-clients-ca")?;
    assert!(authority.identity.key.starts_with("-----BEGIN RSA "));
    let Some(etcd) = Etcd::start(1, &authority, &[]).await? else { return Ok(()) };
    let (_root, folder) = empty_folder().await;
    assert!(folder.etcd_credentials(HOUR).await?.is_none());
    put(&folder, "pki/private/etcd-clients-ca/keyset.yaml", &keyset(None, &[key("1", &authority.identity)])).await;

    let Credentials { ca, certificate, key } = folder.etcd_credentials(HOUR).await?.unwrap();
    let tls = Tls { ca, certificate, key, server_name: Some(Etcd::SERVER_NAME.to_owned()) };
    let client = Client::new(&etcd.url(0), Some(&tls), wait::DEFAULT_TIMEOUT)?;
    wait::until("etcd to serve a read", || async { Ok(client.check_health().await?) }).await
}

#[test]
fn the_api_server_takes_a_minted_certificate_for_an_administrator() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let cluster = Cluster::start(&lab, "main").await?;
        let minted = admin(&[(CURRENT, keyset(Some("1"), &[key("1", &cluster.authority().identity)]))]).await?.unwrap();
        let mut kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
        kubeconfig.clusters[0].cluster.as_mut().unwrap().certificate_authority_data =
            Some(BASE64_STANDARD.encode(minted.ca));
        let user = kubeconfig.auth_infos[0].auth_info.as_mut().unwrap();
        user.client_certificate_data = Some(BASE64_STANDARD.encode(minted.certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(minted.key).into());
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;

        let reviews = Api::<SelfSubjectReview>::all(config.try_into()?);
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await?;
        let user = review.status.and_then(|status| status.user_info).unwrap();
        assert_eq!(user.username.as_deref(), Some("stanchion"));
        assert_eq!(user.groups.unwrap(), ["system:masters", "system:authenticated"]);
        Ok(())
    })
}
