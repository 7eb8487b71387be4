#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod fixture;
mod manifests;
mod mutation;
mod pki;
mod samples;
mod store;
