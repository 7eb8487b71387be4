//! The etcd calls that Stanchion makes, each to one member and under a deadline.
//!
//! Nothing is balanced, since callers want the reply of one particular member. A call is repeated only after a login.

mod client;
mod error;
mod login;
mod member;
mod socket;
mod wire;

pub use client::{Client, Snapshot};
pub use error::{Cause, Error};
pub use login::Login;
pub use member::{Alarm, AlarmKind, Hash, Member, MemberId, Status};
pub use socket::Tls;
