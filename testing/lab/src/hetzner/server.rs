//! What every request passes through: the token, the quota, injected faults and the journal.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;

use super::api::{self, Refusal, Request};
use super::{Call, Fault, QUOTA, READ_ONLY_TOKEN, Shared, TOKEN};

pub(super) async fn serve(project: Shared, listener: TcpListener) {
    let routes = Router::new().fallback(answer).with_state(project);
    let _ = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await;
}

async fn answer(
    State(shared): State<Shared>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request {
        at: Timestamp::now(),
        line: format!("{method} {}", uri.path().strip_prefix("/v1").unwrap_or("(outside /v1)")),
        query: form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let latency = shared.lock().options.latency;
    tokio::time::sleep(latency).await;

    let mut project = shared.lock();
    let token = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let admitted = if !matches!(token, Some(TOKEN | READ_ONLY_TOKEN)) {
        Err(Refusal(401, "unauthorized", "unable to authenticate"))
    } else if !project.quota.take() {
        Err(Refusal(429, "rate_limit_exceeded", "the limit of requests an hour is reached"))
    } else if token == Some(READ_ONLY_TOKEN) && method != Method::GET {
        Err(Refusal(403, "token_readonly", "the token may only read"))
    } else {
        Ok(())
    };
    // A request that is turned away anyway uses up no fault.
    let due = project.faults.iter().position(|(part, _)| admitted.is_ok() && request.line.contains(part));
    let fault = due.map(|index| project.faults.remove(index).1);
    let outcome = admitted.and_then(|()| match fault {
        Some(Fault::Refuse(status, code)) => Err(Refusal(status, code, "refused for the test")),
        _ => api::perform(&shared, &mut project, &request, matches!(fault, Some(Fault::FailAction))),
    });
    let (status, mut reply) = outcome.unwrap_or_else(|Refusal(status, code, message)| {
        (status, json!({"error": {"code": code, "message": message, "details": null}}))
    });
    if let Some(Fault::Rewrite(rewrite)) = fault {
        rewrite(&mut reply);
    }
    project.calls.push(Call { at: request.at, from: peer.ip(), line: request.line, status });
    if matches!(fault, Some(Fault::LoseReply)) {
        return (StatusCode::BAD_GATEWAY, "<h1>502 Bad Gateway</h1>").into_response();
    }
    let headers = [
        ("content-type", "application/json".to_owned()),
        ("ratelimit-limit", QUOTA.to_string()),
        ("ratelimit-remaining", project.quota.remaining().to_string()),
        ("ratelimit-reset", (Timestamp::now() + project.quota.until_full()).as_second().to_string()),
    ];
    (StatusCode::from_u16(status).unwrap_or(StatusCode::IM_A_TEAPOT), headers, reply.to_string()).into_response()
}
