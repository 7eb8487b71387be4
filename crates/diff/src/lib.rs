//! What a change to CloudFormation stacks will destroy, replace and roll.
//!
//! ```text
//! read (files, AWS) ──> two Sides ──> resolve ──> compare ──> Report ──> gate ──> render (text, JSON, Markdown)
//!                          └── kube_aws projects cluster.yaml onto the deployed side
//! ```
//!
//! Only [`read`] does I/O, and it never writes. A [`Report`] holds no secret, so no renderer can leak one.

mod compare;
mod format;
pub mod gate;
pub mod kube_aws;
mod parallel;
pub mod read;
pub mod render;
pub mod report;
mod resolve;
mod schema;
mod stack;
mod template;
mod value;

pub use compare::{Options, compare};
pub use report::Report;
pub use stack::{Side, Stack};
pub use template::{Finding, Template};

/// S3 says that an object is missing only to those who may list its bucket.
const DENIED_OR_MISSING: &str =
    "it does not exist, or access is denied; allow s3:GetObject, and s3:ListBucket to tell which";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] stanchion_input::Error),
    #[error("cannot read {what}: {cause}")]
    Aws { what: String, cause: String },
    #[error("cannot read {0}: access is denied; check the credentials")]
    Denied(String),
    #[error("cannot read {0}: {DENIED_OR_MISSING}")]
    DeniedOrMissing(String),
    /// The options do not fit these stacks.
    #[error("{0}")]
    Request(String),
}

pub type Result<T> = std::result::Result<T, Error>;
