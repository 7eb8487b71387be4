//! Issues and renews the certificates of `spec.TLS.issued`. From 3.2, etcd reads renewed files without a restart.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use super::Executor;
use crate::api::Spec;
use crate::manifest::{labels, owner};
use crate::tls::{self, CertificateRequest, Keys, SecretData, Use, read_secret};
use crate::{Context, Result};

impl Executor<'_> {
    /// Returns a warning if they cannot be renewed.
    pub async fn sync_certificates(&self, spec: &Spec) -> Result<Option<String>> {
        let (Some(validity), false) = (spec.tls.validity, spec.paused) else { return Ok(None) };
        let (secrets, now, authority) = (self.api(), Timestamp::now(), tls::authority_secret(&self.key.name));
        let request = CertificateRequest { key: &self.key, domain: &spec.pod.cluster_domain, validity, now };
        let (mut due, mut any_exists) = (Vec::new(), false);
        for (name, used_as) in
            [(&spec.tls.peer, Use::Peer), (&spec.tls.server, Use::Server), (&spec.tls.operator, Use::Client)]
        {
            let Some(name) = name else { continue };
            let present = read_secret(&secrets, name).await?;
            any_exists |= present.is_some();
            let keys = present.as_ref().and_then(|data| Keys::parse(name, data, used_as).ok());
            due.extend(keys.is_none_or(|keys| request.is_due(&keys, used_as)).then_some((
                name,
                used_as,
                present.is_some(),
            )));
        }
        let authorities = match read_secret(&secrets, &authority).await? {
            Some(authorities) => authorities,
            // Members trust the old authority, and would shut out whatever a new one signed.
            None if any_exists => {
                return Ok(Some(format!("certificates cannot be renewed: Secret {authority} is gone")));
            }
            None => {
                let authorities = tls::new_authorities(&self.key, now)?;
                self.put_secret(spec, &authority, &authorities, false).await?;
                authorities
            }
        };
        for (name, used_as, exists) in due {
            self.put_secret(spec, name, &request.issue(&authorities, used_as)?, exists).await?;
        }
        Ok(None)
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
