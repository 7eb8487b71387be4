//! The planners, on pictures made of text.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod copy_health;
mod deletion_guard;
mod dns;
mod mutation;
mod placement;
mod render;
mod rollout;
mod schedule;

use serde_json::{Value, json};
use stanchion_federation::api::federated::Federated;
use stanchion_federation::api::type_config::TypeSpec;
use stanchion_federation::plan::placement::PlanInput;

fn yaml(text: &str) -> Value {
    stanchion_input::parse("test", text.as_bytes()).unwrap()[0].decode().unwrap()
}

/// `shop/a`, with that spec in YAML.
fn object(spec: &str) -> Federated {
    Federated::parse(&json!({"metadata": {"namespace": "shop", "name": "a"}, "spec": yaml(spec)}).to_string())
}

fn types(kind: &str) -> TypeSpec {
    TypeSpec::defaults().find(|spec| spec.target.name == kind).unwrap()
}

fn input<'a>(types: &'a TypeSpec, object: &'a Federated) -> PlanInput<'a> {
    PlanInput::alone(types, object, "system")
}
