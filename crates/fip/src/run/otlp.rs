//! One span for each reconciliation, sent over OTLP/gRPC as hcloud-fip-controller does.
//!
//! The few messages are declared here, since their field numbers are fixed by the protocol.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::Message;
use reqwest::header::HeaderValue;
use reqwest::{Client, Response, Url};
use stanchion_control::error_chain;
use stanchion_control::task::Task;
use tokio::sync::mpsc;

use crate::cloud::CloudError;
use crate::plan::Move;

const EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const TIMEOUT: Duration = Duration::from_secs(5);
/// A collector that is down loses spans, and delays nothing.
const SPANS_QUEUED: usize = 64;
const STATUS_ERROR: i32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write it as HOST:PORT or as a URL")]
    InvalidCollector,
    #[error("{}", error_chain(.0))]
    Http(reqwest::Error),
    #[error("the collector answers with the gRPC status {0:?}")]
    Grpc(HeaderValue),
}

impl From<reqwest::Error> for Error {
    /// The URL is dropped, since it may hold a password.
    fn from(error: reqwest::Error) -> Self {
        Self::Http(error.without_url())
    }
}

pub struct SpanExporter {
    spans: mpsc::Sender<Span>,
    _exporter: Task,
}

impl SpanExporter {
    /// `collector` is `HOST:PORT` or a URL.
    pub fn start(collector: &str) -> Result<Self, Error> {
        let base = if collector.contains("://") { collector.to_owned() } else { format!("http://{collector}") };
        let url = Url::parse(&base).and_then(|base| base.join(EXPORT));
        let url = url.map_err(|_| Error::InvalidCollector)?;
        let http = Client::builder().http2_prior_knowledge().no_proxy().timeout(TIMEOUT);
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let http = http.build()?;
        let (spans, queue) = mpsc::channel(SPANS_QUEUED);
        Ok(Self { spans, _exporter: Task::spawn(export(http, url, queue)) })
    }

    pub fn add(&self, took: Duration, managed: i64, planned: Option<&Move>, failure: Option<&CloudError>) {
        let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or_default();
        let events = planned.filter(|_| failure.is_none()).map(|planned| Event {
            time: nanoseconds(end),
            name: "floating IP reassigned".to_owned(),
            attributes: vec![
                text("floating_ip", &planned.address.name()),
                text("node", &planned.to),
                text("reason", &format!("{:?}", planned.reason)),
            ],
        });
        let managed = Some(AnyValue { text: None, number: Some(managed) });
        let _ = self.spans.try_send(Span {
            trace_id: fastrand::u128(1..).to_be_bytes().into(),
            span_id: fastrand::u64(1..).to_be_bytes().into(),
            name: "UpdateFloatingIPs".to_owned(),
            start: nanoseconds(end.saturating_sub(took)),
            end: nanoseconds(end),
            attributes: vec![KeyValue { key: "floating_ips".to_owned(), value: managed }],
            events: events.into_iter().collect(),
            status: failure.map(|failure| Status { message: failure.to_string(), code: STATUS_ERROR }),
        });
    }
}

async fn export(http: Client, url: Url, mut queue: mpsc::Receiver<Span>) {
    let (mut spans, mut was_failing) = (Vec::new(), false);
    while queue.recv_many(&mut spans, SPANS_QUEUED).await > 0 {
        let resource = Some(Resource { attributes: vec![text("service.name", "hcloud-fip-controller")] });
        let scopes = vec![ScopeSpans { spans: std::mem::take(&mut spans) }];
        let failure = call(&http, &url, &Export { resources: vec![ResourceSpans { resource, scopes }] }).await.err();
        if let Some(why) = failure.as_ref().filter(|_| !was_failing) {
            tracing::warn!("cannot send traces: {why}");
        }
        was_failing = failure.is_some();
    }
}

/// A gRPC call whose reply we have no use for is a POST of one message after its length.
async fn call(http: &Client, url: &Url, export: &Export) -> Result<(), Error> {
    let message = export.encode_to_vec();
    let frame = [[0].as_slice(), &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = http.post(url.clone()).header("content-type", "application/grpc").header("te", "trailers");
    let response = request.body(frame).send().await.and_then(Response::error_for_status)?;
    match response.headers().get("grpc-status").filter(|status| *status != "0") {
        Some(status) => Err(Error::Grpc(status.clone())),
        None => Ok(response.bytes().await.map(drop)?),
    }
}

fn text(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { text: Some(value.to_owned()), number: None }) }
}

#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(fixed64, tag = "7")]
    start: u64,
    #[prost(fixed64, tag = "8")]
    end: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
    #[prost(message, tag = "15")]
    status: Option<Status>,
}

#[derive(Message)]
struct Event {
    #[prost(fixed64, tag = "1")]
    time: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}
