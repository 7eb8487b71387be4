//! The etcd calls that Stanchion makes, each to one member and under a deadline.
//!
//! Nothing is balanced, since callers want the reply of one particular member. A call is repeated only after a login.

mod client;
mod error;
mod keys;
mod lease;
mod login;
mod member;
mod socket;
mod users;
mod watch;
mod wire;

pub use client::{Client, Snapshot};
pub use error::{Cause, Error};
pub use keys::{KeyValue, Operation, Pages, Unchanged};
pub use login::Login;
pub use member::{Alarm, AlarmKind, Hash, Member, MemberId, Status};
pub use socket::Tls;
pub use users::Users;
pub use watch::{Event, Watch};
