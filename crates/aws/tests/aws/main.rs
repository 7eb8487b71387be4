//! The client against the stand-in, moto and a real S3 server; and the stand-in's own behaviour, seen through it.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::string_slice, clippy::unwrap_used)]

mod conformance;
mod elastic_ip;
mod environment;
mod fixture;
mod mutation;
mod paging;
mod retries;
mod s3;
mod stand_in;
mod traffic;
