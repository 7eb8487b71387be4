//! What users write and read: kops's settings, the options of a run, policies, and the keys of labels, annotations and tags.

pub mod keys;
pub mod object;
pub mod options;
pub mod policy;
mod settings;
pub mod window;

pub use settings::{Amount, InvalidAmount, Role, RollingUpdate, UnknownRole};
