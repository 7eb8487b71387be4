//! The comparison, from templates to reports. Expectations are model-reviewed against AWS's documentation.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod bad_input;
mod field_reports;
mod impact;
mod meaning;
mod mutation;
mod nesting;
mod output;
mod projection;
mod properties;
mod renames;
mod samples;
mod support;
mod user_data;
