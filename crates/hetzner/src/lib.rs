//! The Hetzner Cloud calls that Stanchion makes, with paging, retries and deadlines.
//!
//! What every call promises:
//!
//! - A list is whole or an error. Every page is fetched, and a reply without its list is never taken for an empty one.
//! - Only the fields that we use are read. An absent, null or mistyped one becomes `None`, and new values are kept.
//! - `locked`, `conflict`, maintenance, the rate limit, server errors and broken connections are retried.
//! - An assignment returns when its action has ended, not when it was accepted.
//! - No request, retry or poll goes out once the client's [permit](Client::permitted_while) has ended.

mod alias;
mod assign;
mod client;
mod error;
mod model;

pub use client::{Backoff, Client, DEFAULT_ENDPOINT, REQUEST_TIMEOUT};
pub use error::{ApiError, Error, ErrorKind};
pub use model::{Attachment, FloatingIp, FloatingIpId, Network, NetworkId, Server, ServerId};

pub type Result<T> = std::result::Result<T, Error>;
