//! The fields of a cluster's spec that say how clients and members prove who they are.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::api::object_name;
use crate::api::storage::seconds;
use crate::error::fail;

const DEFAULT_VALIDITY: Duration = Duration::from_hours(90 * 24);

/// The names of Secrets. As JSON they are part of the pods' fingerprint, so a change to that form restarts every member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TlsSecrets {
    pub peer: Option<String>,
    pub server: Option<String>,
    /// The one for applications. With static certificates, the operator's is the only one that the spec names.
    #[serde(rename = "operator")]
    pub client: Option<String>,
    #[serde(skip)]
    pub operator: Option<String>,
    /// Set if the operator issues them.
    #[serde(skip)]
    pub validity: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RawTls {
    r#static: Option<Static>,
    issued: Option<Issued>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Static {
    member: StaticMember,
    operator_secret: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StaticMember {
    peer_secret: Option<String>,
    #[serde(alias = "clientSecret")]
    server_secret: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Issued {
    validity_in_second: Option<u32>,
}

impl RawTls {
    pub(super) fn secrets(self, cluster: &str) -> Result<TlsSecrets> {
        match (self.r#static, self.issued) {
            (None, None) => Ok(TlsSecrets::default()),
            (Some(_), Some(_)) => fail!("spec.TLS: give either static or issued"),
            (None, Some(issued)) => Ok(TlsSecrets {
                peer: Some(format!("{cluster}-peer-tls")),
                server: Some(format!("{cluster}-server-tls")),
                client: Some(format!("{cluster}-client-tls")),
                operator: Some(format!("{cluster}-operator-tls")),
                validity: Some(seconds(issued.validity_in_second).unwrap_or(DEFAULT_VALIDITY)),
            }),
            (Some(Static { member, operator_secret }), None) => {
                let peer = object_name("spec.TLS.static.member.peerSecret", member.peer_secret)?;
                let server = object_name("spec.TLS.static.member.serverSecret", member.server_secret)?;
                let operator = object_name("spec.TLS.static.operatorSecret", operator_secret)?;
                match (&server, &operator) {
                    (None, Some(_)) => fail!("spec.TLS.static.member.serverSecret: operatorSecret needs it: add it"),
                    (Some(_), None) => fail!("spec.TLS.static.operatorSecret: serverSecret needs it: add it"),
                    _ => Ok(TlsSecrets { peer, server, client: operator.clone(), operator, validity: None }),
                }
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::api) struct RawAuthentication {
    secret: Option<String>,
}

impl RawAuthentication {
    pub(in crate::api) fn secret(self) -> Result<Option<String>> {
        object_name("spec.authentication.secret", self.secret)
    }
}
