//! Every write but those of the Lease: assignments, patches, Events, and the addresses on this replica's node.

mod cloud;
pub mod events;
pub mod interface;
pub mod kubernetes;
