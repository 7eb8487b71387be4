//! A stand-in for STS with one role, whose key is the one that [`super::FakeAws`] takes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};

/// It stops when it is dropped.
pub struct FakeSts {
    pub address: SocketAddr,
    _server: JoinSet<std::io::Result<()>>,
}

impl FakeSts {
    pub const ROLE: &str = "arn:aws:iam::123456789012:role/cluster-admin";
    /// The only key that may assume the role. Any secret goes with it.
    pub const TRUSTED_KEY_ID: &str = "AKIAOTHERACCOUNT0000";

    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, mut server) = (listener.local_addr()?, JoinSet::new());
        server.spawn(axum::serve(listener, Router::new().fallback(assume_role)).into_future());
        Ok(Self { address, _server: server })
    }
}

async fn assume_role(headers: HeaderMap, form: String) -> (StatusCode, String) {
    let form: BTreeMap<_, _> = form_urlencoded::parse(form.as_bytes()).collect();
    let signature = headers.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
    if form.get("RoleArn").is_none_or(|role| role != FakeSts::ROLE) || !signature.contains(FakeSts::TRUSTED_KEY_ID) {
        let error =
            "<Error><Code>AccessDenied</Code><Message>Not authorized to perform sts:AssumeRole</Message></Error>";
        return (StatusCode::FORBIDDEN, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let credentials = format!(
        "<Credentials><AccessKeyId>{ACCESS_KEY_ID}</AccessKeyId><SecretAccessKey>{SECRET_ACCESS_KEY}</SecretAccessKey>\
         <SessionToken>stand-in-session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
    );
    (
        StatusCode::OK,
        format!("<AssumeRoleResponse><AssumeRoleResult>{credentials}</AssumeRoleResult></AssumeRoleResponse>"),
    )
}
