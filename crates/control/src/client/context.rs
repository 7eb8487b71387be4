//! Turns one context of a kubeconfig into a client's settings.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig};

use super::{ClientError, certificates_in, proxy};

/// Of that context, or of the current one. `proxy_url` is the kubeconfig's own, and never the environment's.
pub fn context_config(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Config, ClientError> {
    let name = context.filter(|name| !name.is_empty()).or(kubeconfig.current_context.as_deref());
    let name = name.ok_or(ClientError::NoCurrentContext)?;
    let Some(context) = kubeconfig.contexts.iter().find(|context| context.name == name) else {
        let known = kubeconfig.contexts.iter().map(|context| context.name.clone()).collect();
        return Err(ClientError::UnknownContext { name: name.to_owned(), known });
    };
    let context = context.context.clone().unwrap_or_default();
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|cluster| cluster.cluster.clone()).unwrap_or_default();
    let user = kubeconfig.auth_infos.iter().find(|user| user.name == context.user.as_deref().unwrap_or_default());
    let user = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();

    let server = cluster.server.as_deref().ok_or(ClientError::NoServer(context.cluster))?;
    let mut config = settings(server, &cluster, user)?;
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    Ok(config)
}

fn settings(server: &str, cluster: &Cluster, user: AuthInfo) -> Result<Config, ClientError> {
    const AUTHORITY: &str = "certificate-authority";
    let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    let authority = data_or_file(AUTHORITY, data, file)?;
    let is_insecure = cluster.insecure_skip_tls_verify.unwrap_or(false);
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let default_scheme = if authority.is_some() || is_insecure || has_certificate { "https" } else { "http" };
    let (url, login) = parse_server(server, default_scheme).ok_or(ClientError::InvalidServer)?;

    let mut config = Config::new(url);
    config.proxy_url = cluster.proxy_url.as_deref().map(|url| proxy::parse(url, "proxy-url")).transpose()?;
    if config.cluster_url.scheme_str() == Some("https") {
        if is_insecure && authority.is_some() {
            return Err(ClientError::AuthorityAndInsecure);
        }
        config.root_cert = authority.as_deref().map(|pem| certificates_in(AUTHORITY, pem)).transpose()?;
        config.accept_invalid_certs = is_insecure;
        config.tls_server_name.clone_from(&cluster.tls_server_name);
        config.auth_info = user;
    } else {
        // The user's credentials are never sent in plain text. `kubectl proxy` adds its own.
        let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
        config.auth_info = AuthInfo {
            impersonate,
            impersonate_uid,
            impersonate_groups,
            impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
    let user = &mut config.auth_info;
    if let Some((name, password)) = login.filter(|_| user.username.is_none() && user.exec.is_none()) {
        (user.username, user.password) = (Some(name), Some(password.into()));
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(ExecAuthCluster {
            server: cluster.server.clone(),
            insecure_skip_tls_verify: is_insecure.then_some(true),
            certificate_authority_data: authority,
            proxy_url: cluster.proxy_url.clone(),
            tls_server_name: cluster.tls_server_name.clone(),
            config: cluster.extensions.iter().flatten().next().map(|named| named.extension.clone()),
        });
    }
    Ok(config)
}

/// The URL with its path, which is put before every request's, and apart from it the login that it held.
fn parse_server(server: &str, default_scheme: &str) -> Option<(Uri, Option<(String, String)>)> {
    let (scheme, rest) = server.trim().split_once("://").unwrap_or((default_scheme, server.trim()));
    let scheme = ["https", "http"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let bare = format!("{scheme}://{}{}", proxy::host_and_port(&url)?, url.path());
    Some((bare.parse().ok()?, proxy::login(&url)))
}

/// The content of a field that comes either as `FIELD-data` or as the file `FIELD`.
pub(super) fn data_or_file(
    field: &'static str,
    data: Option<&str>,
    file: Option<&str>,
) -> Result<Option<Vec<u8>>, ClientError> {
    match data {
        Some(data) => {
            let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            decoded.map(Some).map_err(|_| ClientError::NotBase64(field))
        }
        None => file.map(|file| read(field, file.as_ref())).transpose(),
    }
}

pub(super) fn read(field: &'static str, path: &Path) -> Result<Vec<u8>, ClientError> {
    std::fs::read(path).map_err(|cause| ClientError::Unreadable { field, path: path.to_owned(), cause })
}
