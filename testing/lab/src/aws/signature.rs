//! Checks a request's SigV4 signature by signing what arrived once more.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::http::request::Parts;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::api::Api;
use super::world::{Outcome, Refusal};
use super::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};

pub(super) fn verify(request: &Parts, body: &[u8], api: Api, region: &str) -> Outcome {
    let refuse = |code, message| Err(Refusal::new(if api == Api::Ec2 { "AuthFailure" } else { code }, message));
    let Some(authorization) = header(request, "authorization") else {
        return refuse("MissingAuthenticationToken", "Request is missing Authentication Token");
    };
    let field =
        |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name)).unwrap_or_default();
    if field("Credential=").split('/').next() != Some(ACCESS_KEY_ID) {
        return refuse("InvalidClientTokenId", "The security token included in the request is invalid.");
    }
    if expected(request, field("SignedHeaders="), body, api, region).as_deref() != Some(field("Signature=")) {
        return refuse("SignatureDoesNotMatch", "The request signature we calculated does not match yours.");
    }
    Ok(())
}

fn expected(request: &Parts, signed_headers: &str, body: &[u8], api: Api, region: &str) -> Option<String> {
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", header(request, "x-amz-date")?).ok()?;
    let identity = Credentials::new(ACCESS_KEY_ID, SECRET_ACCESS_KEY, None, None, "stand-in").into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(api.signing_name())
        .time(SystemTime::from(TimeZone::UTC.to_timestamp(time).ok()?))
        .settings(SigningSettings::default())
        .build();
    let url = format!("http://{}{}", header(request, "host")?, request.uri);
    let headers = signed_headers.split(';').filter_map(|name| Some((name, header(request, name)?)));
    let signable = SignableRequest::new(request.method.as_str(), url, headers, SignableBody::Bytes(body)).ok()?;
    Some(sign(signable, &parameters.ok()?.into()).ok()?.signature().to_owned())
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}
