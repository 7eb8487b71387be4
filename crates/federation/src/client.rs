//! One API server, spoken to in JSON text so that no reply can fail to decode. Its reads are in
//! [`observe`](crate::observe), and its writes in `act`.

use std::sync::Arc;

use http::Request;
use kube::Client;
use serde::Deserialize;
use stanchion_control::write::{RequestError, Writer};
use tokio::sync::{Semaphore, SemaphorePermit};

pub const NOT_FOUND: Option<u16> = Some(404);
pub const FORBIDDEN: Option<u16> = Some(403);
pub const CONFLICT: Option<u16> = Some(409);

/// In bytes. Work on a smaller object is too short to need a limit.
const LARGE_OBJECT: usize = 32 << 10;
/// How many bytes of large objects are worked on at a time for one server. A request and its reply hold several
/// copies of each.
const BYTES_IN_FLIGHT: usize = 1 << 20;

pub type BuiltRequest = Result<Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct ApiClient {
    name: Arc<str>,
    client: Client,
    writer: Writer,
    in_flight: Arc<Semaphore>,
}

impl ApiClient {
    pub fn new(name: &str, client: Client, writer: Writer) -> Self {
        Self { name: name.into(), client, writer, in_flight: Arc::new(Semaphore::new(BYTES_IN_FLIGHT)) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// Waits until there is room to work on an object of that size. Each server has its own limit, so that one which
    /// hangs delays no other.
    pub(crate) async fn reserve(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        if bytes < LARGE_OBJECT {
            return None;
        }
        yield_if_large(bytes).await;
        self.in_flight.acquire_many(bytes.min(BYTES_IN_FLIGHT).try_into().ok()?).await.ok()
    }

    pub(crate) async fn send(&self, request: BuiltRequest) -> Result<String, kube::Error> {
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// Lets other tasks run between two large objects. Tokio counts operations and not time, so it would let a backlog of
/// them delay the watches and probes for seconds.
pub(crate) async fn yield_if_large(bytes: usize) {
    if bytes >= LARGE_OBJECT {
        tokio::task::yield_now().await;
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, RequestError> {
    crate::api::decode("reply", json).map_err(|invalid| RequestError::Failed(format!("cannot read the {invalid}")))
}
