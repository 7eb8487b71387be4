//! The comparison, from templates to reports. Expectations are model-reviewed against AWS's documentation.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod bad_input;
mod conditions;
mod failures;
mod field_reports;
mod folders;
mod gate;
mod impact;
mod meaning;
mod mutation;
mod nesting;
mod output;
mod parameter_files;
mod projection;
mod properties;
mod renames;
mod rules;
mod samples;
mod secrets;
mod support;
mod transforms;
mod user_data;
