//! The HTTP end: one endpoint for all APIs, told apart by the version that a request names.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;

use super::api::{Api, Request};
use super::world::Refusal;
use super::{Cloud, Fault, signature};

pub(super) async fn serve(cloud: Arc<Cloud>, listener: TcpListener) {
    // It never returns: failed accepts are retried.
    let _ = axum::serve(listener, Router::new().fallback(receive).with_state(cloud)).await;
}

async fn receive(State(cloud): State<Arc<Cloud>>, head: Parts, body: Bytes) -> Response {
    let request = Request::parse(&body);
    let Some(api) = Api::with_version(request.get("Version").unwrap_or_default()) else {
        return refuse(Api::AutoScaling, &Refusal::new("InvalidAction", "The stand-in has no API of that version"));
    };
    if let Err(refusal) = signature::verify(&head, &body, api, &cloud.region) {
        return refuse(api, &refusal);
    }
    // In a task of its own, a delayed call goes on when its caller hangs up.
    let answered = tokio::spawn(answer(cloud, api, request)).await;
    answered.unwrap_or_else(|error| refuse(api, &Refusal::new("InternalFailure", error.to_string())))
}

async fn answer(cloud: Arc<Cloud>, api: Api, request: Request) -> Response {
    let fault = cloud.gate().admit(api, request.action());
    match fault {
        Some(Fault::Fail(code)) => return refuse(api, &Refusal::new(code, message_for(code))),
        Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
        _ => {}
    }
    let outcome = api.perform(&mut cloud.world(), &request);
    match (fault, outcome) {
        (Some(Fault::LoseReply), _) => {
            let broken = futures::stream::iter([Err::<Bytes, _>(io::Error::other("the reply is lost"))]);
            Body::from_stream(broken).into_response()
        }
        (Some(Fault::Rewrite(rewrite)), Ok(reply)) => xml(StatusCode::OK, rewrite(reply)),
        (_, Ok(reply)) => xml(StatusCode::OK, reply),
        (_, Err(refusal)) => refuse(api, &refusal),
    }
}

fn message_for(code: &str) -> &'static str {
    match code {
        "Throttling" => "Rate exceeded",
        "RequestLimitExceeded" => "Request limit exceeded.",
        _ => "Injected by a test",
    }
}

fn refuse(api: Api, refusal: &Refusal) -> Response {
    let status = match refusal.code.as_str() {
        "InternalError" | "InternalFailure" | "ResourceContention" => StatusCode::INTERNAL_SERVER_ERROR,
        "RequestLimitExceeded" | "ServiceUnavailable" | "Unavailable" => StatusCode::SERVICE_UNAVAILABLE,
        "AuthFailure" => StatusCode::UNAUTHORIZED,
        "AccessDenied" | "ExpiredToken" | "UnauthorizedOperation" => StatusCode::FORBIDDEN,
        "InvalidClientTokenId" | "MissingAuthenticationToken" | "SignatureDoesNotMatch" => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_REQUEST,
    };
    xml(status, api.error_document(refusal))
}

fn xml(status: StatusCode, document: String) -> Response {
    (status, [(header::CONTENT_TYPE, "text/xml")], document).into_response()
}
