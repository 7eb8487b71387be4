//! What is known about a resource type: AWS's schema, the rules that correct it, and whether it holds data.
//!
//! The tables are in `data/`. `cargo xtask schemas` writes `schemas.tsv` and `properties.tsv`.

pub mod rules;
pub mod stateful;

use std::cmp::Ordering;

use crate::value::Value;
use rules::Rule;

const SCHEMAS: &str = include_str!("../../data/schemas.tsv");
const PROPERTIES: &str = include_str!("../../data/properties.tsv");

const ALWAYS_UNORDERED: [&str; 2] = ["DependsOn", "Tags"];

/// Paths are separated by spaces, and look like `Spec/Items/*/Name`.
#[derive(Clone, Copy, Default)]
pub struct Schema {
    /// Whether the type is in the table.
    pub is_known: bool,
    /// The property whose value no two resources of the type can share.
    pub unique_name: Option<&'static str>,
    pub rules: &'static [Rule],
    create_only: &'static str,
    conditional: &'static str,
    /// The names of lists, wherever they are in the resource.
    unordered: &'static str,
}

impl Schema {
    pub fn of(kind: &str) -> Self {
        let row = row(SCHEMAS, kind);
        let mut columns = row.unwrap_or_default().split('\t');
        let [_, create_only, conditional, unordered, name] = [(); 5].map(|()| columns.next().unwrap_or_default());
        Self {
            // What a custom resource does on an update is up to its code.
            is_known: row.is_some() && !is_custom(kind),
            unique_name: Some(name).filter(|name| !name.is_empty()).or_else(|| name_beside_identifier(kind)),
            rules: rules::of(kind),
            create_only,
            conditional,
            unordered,
        }
    }

    pub fn create_only(&self) -> impl Iterator<Item = &'static str> {
        self.create_only.split_ascii_whitespace()
    }

    pub fn conditionally_create_only(&self) -> impl Iterator<Item = &'static str> {
        self.conditional.split_ascii_whitespace()
    }

    pub fn is_unordered(&self, list: &str) -> bool {
        ALWAYS_UNORDERED.contains(&list) || self.unordered.split_ascii_whitespace().any(|name| name == list)
    }
}

pub fn is_custom(kind: &str) -> bool {
    kind.starts_with("Custom::") || kind == "AWS::CloudFormation::CustomResource"
}

/// Whether a `DeletionPolicy` or an `UpdateReplacePolicy` surely leaves the resource in place.
pub fn keeps(policy: &Value) -> bool {
    policy.is("Retain") || policy.is("RetainExceptOnCreate")
}

pub fn types() -> impl Iterator<Item = &'static str> {
    SCHEMAS.lines().filter_map(|row| Some(row.split_once('\t')?.0))
}

/// The top-level properties that a template may set.
pub fn properties(kind: &str) -> Vec<&'static str> {
    row(PROPERTIES, kind).unwrap_or_default().split_ascii_whitespace().collect()
}

/// The schemas of these types identify a resource by an ARN or an ID, but its name is unique too.
fn name_beside_identifier(kind: &str) -> Option<&'static str> {
    Some(match kind.strip_prefix("AWS::")? {
        "AmazonMQ::Broker" => "BrokerName",
        "DocDB::DBCluster" => "DBClusterIdentifier",
        "DocDB::DBInstance" => "DBInstanceIdentifier",
        "EC2::LaunchTemplate" => "LaunchTemplateName",
        "ElastiCache::CacheCluster" | "MSK::Cluster" | "MSK::ServerlessCluster" => "ClusterName",
        "ElastiCache::ReplicationGroup" => "ReplicationGroupId",
        "Elasticsearch::Domain" | "OpenSearchService::Domain" => "DomainName",
        "IAM::ManagedPolicy" => "ManagedPolicyName",
        "SNS::Topic" => "TopicName",
        "SQS::Queue" => "QueueName",
        "StepFunctions::StateMachine" => "StateMachineName",
        "ElasticLoadBalancingV2::LoadBalancer"
        | "ElasticLoadBalancingV2::TargetGroup"
        | "OpenSearchServerless::Collection"
        | "QLDB::Ledger"
        | "SecretsManager::Secret" => "Name",
        _ => return None,
    })
}

/// The columns after the first. The rows are sorted, so a run reads only the few that it needs.
fn row(table: &'static str, kind: &str) -> Option<&'static str> {
    let mut rows = table;
    while !rows.is_empty() {
        let start = rows.get(..rows.floor_char_boundary(rows.len() / 2))?.rfind('\n').map_or(0, |end| end + 1);
        let (before, rest) = rows.split_at_checked(start)?;
        let (row, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let (name, columns) = row.split_once('\t').unwrap_or((row, ""));
        match name.cmp(kind) {
            Ordering::Equal => return Some(columns),
            Ordering::Less => rows = after,
            Ordering::Greater => rows = before,
        }
    }
    None
}
