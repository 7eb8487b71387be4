//! What users write and read: Plans, NodeReboots, the controller's settings, and the keys of labels and annotations.

pub mod crds;
mod hash;
pub mod job;
pub mod keys;
pub mod reboot;
pub mod settings;
pub mod upgrade;
pub mod webhook;
