//! What users write and read: the settings, the keys of labels and annotations, and the reasons of Events.

pub mod annotations;
pub mod config;
pub mod event_reasons;
pub mod keys;
