//! Credentials that change while a client is in use.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, Request, StatusCode};
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stanchion_control::{connect, context_config, read_kubeconfig};
use stanchion_lab::pki::Authority;
use tokio::net::{TcpListener, TcpStream};

use super::cases::kubeconfig;
use super::proxy::acceptor;

/// Answers with the token that it was shown, unless that is `revoked`.
async fn echo_token(headers: HeaderMap) -> (StatusCode, String) {
    let token = headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ").to_owned();
    (if token == "revoked" { StatusCode::UNAUTHORIZED } else { StatusCode::OK }, token)
}

async fn serve(routes: Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes.route("/token", get(echo_token))).into_future());
    Ok(address)
}

async fn client_of(user: Value) -> Result<Client> {
    let mut config = Config::new(format!("http://{}", serve(Router::new()).await?).parse()?);
    config.auth_info = serde_json::from_value(user)?;
    Ok(connect(config)?)
}

async fn shown_token(client: &Client) -> Option<String> {
    client.request_text(Request::get("/token").body(Vec::new()).unwrap()).await.ok()
}

#[tokio::test]
async fn a_refused_token_is_read_again_and_kept_while_its_file_is_gone() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    fs::write(&file, "revoked\n")?;
    let client = client_of(json!({"tokenFile": *file})).await?;
    fs::remove_file(&file)?;
    for _ in 0..2 {
        let refusal = client.request_text(Request::get("/token").body(Vec::new())?).await;
        assert!(matches!(refusal, Err(kube::Error::Api(status)) if status.code == 401));
    }
    fs::write(&file, "fresh\n")?;
    assert_eq!(shown_token(&client).await.as_deref(), Some("fresh"));
    Ok(())
}

#[tokio::test]
async fn a_plugin_runs_once_for_each_credential_even_if_the_request_gives_up() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let offer = |token: &str| fs::write(folder.path().join("offered"), json!({"status": {"token": token}}).to_string());
    let script = r#"cd "$0"; echo run >>runs; sleep 0.2; cat offered"#;
    offer("revoked")?;
    let client = client_of(json!({"exec": {"command": "sh", "args": ["-c", script, folder.path()]}})).await?;
    offer("fresh")?;
    assert_eq!(shown_token(&client).await, None);
    assert!(tokio::time::timeout(Duration::from_millis(50), shown_token(&client)).await.is_err());
    for _ in 0..2 {
        assert_eq!(shown_token(&client).await.as_deref(), Some("fresh"));
    }
    assert_eq!(fs::read_to_string(folder.path().join("runs"))?.lines().count(), 2);
    Ok(())
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed_once_and_saved() -> Result<()> {
    let id_token =
        |expiry: i64| format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()));
    let (expired, fresh) = (id_token(1), id_token(1 << 34));
    let (front, authority) = (TcpListener::bind("127.0.0.1:0").await?, Authority::new("issuer")?);
    let (url, tls) =
        (format!("https://{}", front.local_addr()?), acceptor(&authority.issue("a", None, &["127.0.0.1"])?)?);

    // It takes its one refresh token once, and only from a client that names itself in the form.
    let unspent = Arc::new(Mutex::new(Some(json!({"id_token": fresh, "refresh_token": "second-refresh"}).to_string())));
    let refresh = move |form: String| {
        let is_right = form == "grant_type=refresh_token&refresh_token=first-refresh&client_id=cli";
        std::future::ready(unspent.lock().take_if(|_| is_right).ok_or(StatusCode::BAD_REQUEST))
    };
    let discovery = json!({"token_endpoint": format!("{url}/refresh")}).to_string();
    let routes =
        Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/refresh", post(refresh));
    let back = serve(routes).await?;
    tokio::spawn(async move {
        while let Ok((client, _)) = front.accept().await {
            let accepted = tls.accept(client);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut TcpStream::connect(back).await?).await
            });
        }
    });

    let folder = tempfile::tempdir()?;
    let (path, ca) = (folder.path().join("config"), folder.path().join("ca.crt"));
    fs::write(&ca, &authority.identity.certificate)?;
    let written = |id_token: &str, refresh_token: &str| {
        let settings = json!({"idp-issuer-url": url, "idp-certificate-authority": ca, "client-id": "cli",
                              "id-token": id_token, "refresh-token": refresh_token});
        let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
        format!("# mine\n{}", kubeconfig(json!({"server": url, "certificate-authority": ca}), user))
    };
    fs::write(&path, written(&expired, "first-refresh"))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
    let config = context_config(&read_kubeconfig(Some(&path))?, None)?;
    for config in [config.clone(), config] {
        let client = tokio::task::spawn_blocking(|| connect(config)).await??;
        assert_eq!(shown_token(&client).await.as_ref(), Some(&fresh));
    }
    assert_eq!(fs::read_to_string(&path)?, written(&fresh, "second-refresh"));
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o640);
    Ok(())
}

#[test]
fn a_kubeconfig_in_a_pipe_can_be_read_twice() -> Result<()> {
    let (reader, mut writer) = std::io::pipe()?;
    std::io::Write::write_all(&mut writer, b"current-context: a")?;
    drop(writer);
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    for _ in 0..2 {
        assert_eq!(read_kubeconfig(Some(Path::new(&path)))?.current_context.as_deref(), Some("a"));
    }
    Ok(())
}
