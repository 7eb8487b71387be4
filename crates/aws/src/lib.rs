//! The AWS calls that Stanchion makes, with paging, retries and deadlines.
//!
//! [`Settings`] say where AWS is and who we are. A [`Client`] made from them speaks the Query protocol of Auto Scaling,
//! CloudFormation, EC2 and both kinds of load balancer; [`s3_store`] opens a bucket with the same credentials.
//!
//! What every call promises:
//!
//! - A list is whole or an error. Every page is fetched, and a reply without its list is never taken for an empty one.
//! - Within a list, absent, empty and unknown elements do not fail: text becomes `""` or `None`, numbers `None`.
//! - Throttling, server errors and broken connections are retried, within [`RetryPolicy`]. The exceptions are attaching
//!   and detaching, which stop with [`Error::outcome_unknown`] once a request may have taken effect.
//! - A write to more instances than one request takes is split, and stops at the first request that fails.

mod authorities;
mod autoscaling;
mod balancer;
mod client;
mod cloudformation;
mod credentials;
mod ec2;
mod elastic_ip;
mod environment;
mod error;
mod load_balancers;
mod query;
mod s3;
mod service;
mod settings;
mod state_bucket;
mod xml;

use std::collections::BTreeMap;

pub use autoscaling::{Activity, Capacity, Group, Member, MixedPolicy, Override, TagFilter, TemplateRef};
pub use balancer::{Balancer, Target, TargetHealth, TargetState};
pub use client::Client;
pub use cloudformation::{Stack, StackResource};
pub use ec2::{Filter, Instance, LaunchTemplate};
pub use elastic_ip::{AddressHost, ElasticIp};
pub use error::{Error, ErrorKind};
pub use load_balancers::LoadBalancer;
pub use s3::s3_store;
pub use service::Service;
pub use settings::{RetryPolicy, Settings};
pub use state_bucket::StateBucket;

pub type Result<T> = std::result::Result<T, Error>;

pub type Tags = BTreeMap<String, String>;
