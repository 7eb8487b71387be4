//! The reasons of the Events that the controller writes on nodes. Those on Services repeat their condition's.

pub const MOVED: &str = "FloatingIPMoved";
pub const STUCK: &str = "FloatingIPStuck";
pub const BLOCKED: &str = "FloatingIPBlocked";
pub const NO_SERVER: &str = "NoServer";
pub const UNANSWERED: &str = "FloatingIPUnanswered";
