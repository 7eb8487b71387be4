//! SAM's transform, as far as replacement and data go: `Globals`, the type that each resource becomes, and its queues.

use crate::value::{Text, Value, side_by_side};

pub const TRANSFORM: &str = "AWS::Serverless-2016-10-31";
pub const PREFIX: &str = "AWS::Serverless::";
/// An expanded resource keeps its SAM type under this key.
pub const WRITTEN_TYPE: &str = "Type as written";

/// Each SAM type, the type that it becomes, and the properties that get another name.
type Translation = (&'static str, &'static str, &'static [(&'static str, &'static str)]);
const TYPES: [Translation; 11] = [
    ("Api", "AWS::ApiGateway::RestApi", &[]),
    ("Application", super::NESTED_STACK, &[("Location", "TemplateURL")]),
    ("CapacityProvider", "AWS::Lambda::CapacityProvider", &[]),
    ("Connector", "AWS::IAM::ManagedPolicy", &[]),
    ("Function", "AWS::Lambda::Function", &[]),
    ("GraphQLApi", "AWS::AppSync::GraphQLApi", &[]),
    ("HttpApi", "AWS::ApiGatewayV2::Api", &[]),
    ("LayerVersion", "AWS::Lambda::LayerVersion", &[("ContentUri", "Content")]),
    ("SimpleTable", "AWS::DynamoDB::Table", &[]),
    ("StateMachine", "AWS::StepFunctions::StateMachine", &[("Name", "StateMachineName"), ("Type", "StateMachineType")]),
    ("WebSocketApi", "AWS::ApiGatewayV2::Api", &[]),
];

pub fn is_type(kind: &str) -> bool {
    TYPES.iter().any(|(name, ..)| kind.strip_prefix(PREFIX) == Some(name))
}

/// A template that is expanded already stays as it is.
pub fn expand(root: &mut Value) {
    if !root.get("Transform").one_or_many().iter().any(|name| name.is(TRANSFORM)) {
        return;
    }
    let (mut resources, mut generated) = (Vec::new(), Vec::new());
    for (id, written) in root.get("Resources").entries() {
        let expanded = translated(written, root.get("Globals"));
        generated.extend(expanded.iter().flat_map(|resource| queues(id, resource)));
        resources.push((id.clone(), expanded.unwrap_or_else(|| written.clone())));
    }
    root.set(&["Resources"], Value::map(resources.into_iter().chain(generated)));
}

fn translated(written: &Value, globals: &Value) -> Option<Value> {
    let name = written.get("Type").text()?.strip_prefix(PREFIX)?;
    let (_, kind, renamed) = TYPES.iter().find(|(sam, ..)| *sam == name)?;
    let ignored = written.get("IgnoreGlobals").one_or_many();
    let globals = globals.get(name).filtered(|key, _| !ignored.iter().any(|it| it.is("*") || it.is(key)));
    let mut properties = merged(&globals, written.get("Properties"));
    for (from, to) in *renamed {
        let value = properties.get(from).clone();
        properties.set(&[to], value);
        properties.set(&[from], Value::Null);
    }
    if name == "SimpleTable" {
        as_table(&mut properties);
    }
    let mut resource = written.filtered(|key, _| key != "IgnoreGlobals");
    resource.set(&["Properties"], properties);
    resource.set(&["Type"], (*kind).into());
    resource.set(&[WRITTEN_TYPE], written.get("Type").clone());
    Some(resource)
}

/// Maps are merged, lists are joined, and anything else of the resource's own wins.
fn merged(global: &Value, own: &Value) -> Value {
    match (global, own) {
        (_, Value::Null) => global.clone(),
        (Value::Map(_), Value::Map(_)) if global.function().is_none() && own.function().is_none() => {
            Value::map(side_by_side(global, own).map(|(key, global, own)| (key.clone(), merged(global, own))))
        }
        (Value::List(global), Value::List(own)) => Value::list(global.iter().chain(own.iter()).cloned()),
        _ => own.clone(),
    }
}

fn as_table(properties: &mut Value) {
    let key = properties.get("PrimaryKey").clone();
    let name = match &key {
        Value::Null => "id".into(),
        _ if key.function().is_some() => key.clone(),
        _ => key.get("Name").clone(),
    };
    let kind = match key.get("Type") {
        Value::Null => "S".into(),
        Value::Text(word) => word.get(..1).unwrap_or_default().into(),
        computed => computed.clone(),
    };
    let only = |field, value| Value::list([Value::map([("AttributeName", name.clone()), (field, value)])]);
    properties.set(&["PrimaryKey"], Value::Null);
    properties.set(&["KeySchema"], only("KeyType", "HASH".into()));
    properties.set(&["AttributeDefinitions"], only("AttributeType", kind));
    if properties.get("ProvisionedThroughput").is_null() {
        properties.set(&["BillingMode"], "PAY_PER_REQUEST".into());
    }
}

/// The queues that SAM makes for events and destinations that name none.
fn queues(id: &str, resource: &Value) -> Vec<(Text, Value)> {
    let asks_for_queue = |target: &Value, address| target.get("Type").is("SQS") && target.get(address).is_null();
    let events = resource.at(&["Properties", "Events"]).entries().iter().filter(|(_, event)| {
        event.at(&["Properties", "SqsSubscription"]).is("true")
            || asks_for_queue(event.at(&["Properties", "DeadLetterConfig"]), "Arn")
    });
    let destinations = resource.at(&["Properties", "EventInvokeConfig", "DestinationConfig"]).entries().iter();
    let destinations = destinations.filter(|(_, target)| asks_for_queue(target, "Destination"));
    let ids = events
        .map(|(name, _)| format!("{id}{name}Queue"))
        .chain(destinations.map(|(name, _)| format!("{id}EventInvokeConfig{name}Queue")));
    let mut queue = resource.filtered(|key, _| matches!(key, "Condition" | "DeletionPolicy" | "UpdateReplacePolicy"));
    queue.set(&["Type"], "AWS::SQS::Queue".into());
    ids.map(|id| (id.into(), queue.clone())).collect()
}
