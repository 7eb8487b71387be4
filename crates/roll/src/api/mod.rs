//! What users write and read: kops's settings, the options of a run, and the keys of labels, annotations and tags.

pub mod keys;
pub mod options;
mod settings;

pub use settings::{Amount, InvalidAmount, Role, RollingUpdate, UnknownRole};
