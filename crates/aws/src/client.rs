//! Signs and sends queries, retries them, and follows their pages.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;

use crate::credentials::CredentialCache;
use crate::error::Cause;
use crate::query::Query;
use crate::xml::Element;
use crate::{Error, ErrorKind, Result, RetryPolicy, Service, Settings};

const CONTENT_TYPE: &str = "application/x-www-form-urlencoded; charset=utf-8";
const MAX_PAGES: usize = 2_000;
/// A full page of 1,000 instances is under a tenth of this.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// The Query services of one region. Clones share connections and credentials.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    region: String,
    endpoints: Arc<BTreeMap<Service, reqwest::Url>>,
    credentials: Arc<CredentialCache>,
    retry_policy: RetryPolicy,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let no_region =
            || Error::in_settings(Service::Ec2, "no region is known; set AWS_REGION, or one in the profile");
        let region = settings.region.clone().ok_or_else(no_region)?;
        let endpoints = Service::ALL.into_iter().map(|service| Ok((service, settings.endpoint(service, &region)?)));
        Ok(Self {
            endpoints: Arc::new(endpoints.collect::<Result<_>>()?),
            http: settings.http_client(Service::Ec2)?,
            region,
            credentials: settings.credentials.clone(),
            retry_policy: settings.retry_policy,
        })
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    /// Every entry of the list named `list`, over all pages.
    pub(crate) async fn list<T>(&self, query: Query, list: &str, decode: impl Fn(&Element) -> T) -> Result<Vec<T>> {
        let (token_field, token_parameter) = match query.service {
            Service::Ec2 => ("nextToken", "NextToken"),
            Service::ClassicElb | Service::ElbV2 => ("NextMarker", "Marker"),
            _ => ("NextToken", "NextToken"),
        };
        let token_path = query.result_path(token_field);
        let mut entries = Vec::new();
        let mut tokens = HashSet::new();
        let mut page = query.clone();
        for _ in 0..MAX_PAGES {
            let reply = self.call(&page).await?;
            entries.extend(entries_of(&query, &reply, list)?.map(&decode));
            let Some(token) = reply.optional(&token_path) else { return Ok(entries) };
            page = query.clone().with(token_parameter, &token);
            if !tokens.insert(token) {
                return Err(query.error(ErrorKind::Transient, "the listing repeats a page token"));
            }
        }
        Err(query.error(ErrorKind::Transient, format!("the listing has not ended after {MAX_PAGES} pages")))
    }

    /// Sends `query` once for every `batch` of `ids`, as the list `name`. No ids, no request.
    pub(crate) async fn write_in_batches(
        &self,
        query: Query,
        name: &str,
        ids: &[impl AsRef<str>],
        batch: usize,
    ) -> Result<()> {
        for ids in ids.chunks(batch) {
            self.call(&query.clone().with_list(name, ids)).await?;
        }
        Ok(())
    }

    pub(crate) async fn call(&self, query: &Query) -> Result<Element> {
        let mut pauses = self.retry_policy.pauses();
        let mut renewed = false;
        let mut outcome_unknown = false;
        loop {
            let error = match self.attempt(query).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            outcome_unknown |= error.outcome_unknown;
            if error.has_expired_credentials() && !renewed {
                renewed = true;
                self.credentials.forget().await;
                continue;
            }
            let worth_retrying = error.is_transient() && (query.repeatable || !outcome_unknown);
            let Some(pause) = pauses.next().filter(|_| worth_retrying) else {
                return Err(Error { outcome_unknown, ..error });
            };
            tracing::debug!(%error, ?pause, "retrying");
            tokio::time::sleep(pause).await;
        }
    }

    async fn attempt(&self, query: &Query) -> Result<Element> {
        let credentials = self
            .credentials
            .get()
            .await
            .map_err(|none| none.cause.into_iter().fold(query.error(none.kind, none.message), Error::caused_by))?;
        let unsigned = |cause| query.error(ErrorKind::Invalid, "cannot sign the request").caused_by(cause);
        let request = self.signed(query, &credentials).map_err(unsigned)?;
        let broken = |error: reqwest::Error| Error {
            outcome_unknown: !error.is_connect(),
            ..query.error(ErrorKind::Transient, "no reply").caused_by(error)
        };
        let mut response = self.http.execute(request).await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(query.unanswered(format!("the reply is longer than {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        query.read_reply(response.status().as_u16(), &body).map_err(|error| redacted(error, &credentials))
    }

    fn signed(&self, query: &Query, credentials: &Credentials) -> std::result::Result<reqwest::Request, Cause> {
        let url = self.endpoints.get(&query.service).ok_or("the service has no endpoint")?;
        let body = query.body();
        let identity = credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(query.service.prefix())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = [("content-type", CONTENT_TYPE)];
        let signable =
            SignableRequest::new("POST", url.as_str(), headers.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let headers = headers.into_iter().chain(signature.headers());
        let request = headers.fold(self.http.post(url.clone()), |request, (name, value)| request.header(name, value));
        Ok(request.body(body).build()?)
    }
}

pub(crate) fn entries_of<'a>(
    query: &Query,
    reply: &'a Element,
    list: &str,
) -> Result<impl Iterator<Item = &'a Element> + use<'a>> {
    let found = reply.at(&query.result_path(list));
    Ok(found.ok_or_else(|| query.unanswered(format!("the reply lacks its <{list}> list")))?.list(""))
}

/// AWS explains a signature mismatch by quoting the request, session token included.
fn redacted(mut error: Error, credentials: &Credentials) -> Error {
    if let Some(token) = credentials.session_token().filter(|token| !token.is_empty()) {
        error.message = error.message.replace(token, "<session token>");
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_session_token_is_hidden() {
        let credentials = Credentials::new("id", "secret", Some("IQoJb3Jp".to_owned()), None, "test");
        let error = Error::new(Service::Ec2, "CreateTags", ErrorKind::Denied, "expected x-amz-security-token:IQoJb3Jp");
        assert_eq!(redacted(error, &credentials).message, "expected x-amz-security-token:<session token>");
    }
}
