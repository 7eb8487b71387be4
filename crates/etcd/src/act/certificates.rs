//! Issues and renews the certificates of `spec.TLS.issued`. From 3.2, etcd reads renewed files without a restart.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use super::Executor;
use crate::api::{Spec, TlsSecrets};
use crate::manifest::{labels, owner};
use crate::observe::has_authentication;
use crate::tls::{self, CertificateRequest, Keys, ROOT_USER, SecretData, Use, read_secret};
use crate::{Context, Result};

/// The Secret of one certificate.
struct IssuedSecret<'a> {
    name: &'a str,
    used_as: Use,
    exists: bool,
    /// `None` if it is missing or damaged.
    keys: Option<Keys>,
}

impl Executor<'_> {
    /// Returns a warning if they cannot be renewed, or if applications still have root's.
    pub async fn sync_certificates(&self, spec: &Spec) -> Result<Option<String>> {
        let TlsSecrets {
            peer: Some(peer),
            server: Some(server),
            client: Some(client),
            operator: Some(operator),
            validity: Some(validity),
        } = &spec.tls
        else {
            return Ok(None);
        };
        if spec.paused {
            return Ok(None);
        }
        let (peer, server, client, operator) = tokio::try_join!(
            self.read_issued(peer, Use::Peer),
            self.read_issued(server, Use::Server),
            self.read_issued(client, Use::Client),
            self.read_issued(operator, Use::Client),
        )?;
        let (cluster, now) = (&self.key.name, Timestamp::now());
        let authority = tls::authority_secret(cluster);
        let authorities = match read_secret(&self.api(), &authority).await? {
            Some(authorities) => authorities,
            // Members trust the old authority, and would shut out whatever a new one signed.
            None if [&peer, &server, &client, &operator].iter().any(|secret| secret.exists) => {
                return Ok(Some(format!("certificates cannot be renewed: Secret {authority} is gone")));
            }
            None => {
                let authorities = tls::new_authorities(&self.key, now)?;
                self.put_secret(spec, &authority, &authorities, false).await?;
                authorities
            }
        };

        // 0.1.0 gave applications root's certificate, and had none for the operator. Taking it from them is safe only
        // while authentication is off. The members are asked until one tells; the operator's Secret then ends the asking.
        let is_root = |keys: &Keys| keys.info.common_name.as_deref() == Some(ROOT_USER);
        let (keeps_root, is_decided) = match client.keys.as_ref().filter(|keys| is_root(keys)) {
            None => (false, true),
            Some(_) if operator.exists => (true, true),
            Some(keys) => {
                let is_on = has_authentication(self.client, &self.key, &keys.tls).await;
                (is_on != Some(false), is_on.is_some())
            }
        };
        let application = tls::application_user(cluster);
        let wanted = [
            (&peer, cluster.as_str()),
            (&server, cluster),
            (&client, if keeps_root { ROOT_USER } else { &application }),
        ];
        let request = CertificateRequest { key: &self.key, domain: &spec.pod.cluster_domain, validity: *validity, now };
        for (secret, common_name) in wanted.into_iter().chain(is_decided.then_some((&operator, ROOT_USER))) {
            let loses_root = |keys: &Keys| is_root(keys) && common_name != ROOT_USER;
            let is_current = |keys: &Keys| !loses_root(keys) && !request.is_due(keys, secret.used_as);
            if !secret.keys.as_ref().is_some_and(is_current) {
                let data = request.issue(&authorities, secret.used_as, common_name)?;
                self.put_secret(spec, secret.name, &data, secret.exists).await?;
            }
        }
        Ok((keeps_root && is_decided).then(|| {
            format!(
                "the certificate in Secret {} makes applications root: add the etcd user {application} with the roles \
                 that they need, and then delete that Secret",
                client.name
            )
        }))
    }

    async fn read_issued<'n>(&self, name: &'n str, used_as: Use) -> Result<IssuedSecret<'n>> {
        let data = read_secret(&self.api(), name).await?;
        let keys = data.as_ref().and_then(|data| Keys::parse(name, data, used_as).ok());
        Ok(IssuedSecret { name, used_as, exists: data.is_some(), keys })
    }

    async fn put_secret(&self, spec: &Spec, name: &str, data: &SecretData, exists: bool) -> Result<()> {
        let data: serde_json::Value =
            data.iter().map(|(name, bytes)| (name, json!(ByteString(bytes.clone())))).collect();
        // They last as long as the volumes do, so that clients keep their trust.
        let owners = (spec.deletes_volumes && spec.self_hosted.is_none()).then(|| [owner(&self.key, &self.uid)]);
        let secret = json!({"metadata": {"name": name, "labels": labels(&self.key.name), "ownerReferences": owners}, "data": data});
        let secrets = self.api::<Secret>();
        let writing = async {
            if exists {
                return secrets.patch(name, &PatchParams::default(), &Patch::Merge(json!({"data": data}))).await;
            }
            secrets
                .create(&PostParams::default(), &serde_json::from_value(secret).map_err(kube::Error::SerdeError)?)
                .await
        };
        let written = self.write(if exists { "renew" } else { "issue" }, format!("Secret {name}"), writing).await;
        written.map(drop).context(format_args!("cannot write Secret {name}"))
    }
}
