//! The replacement rules in both directions, and the types that hold data.

use std::collections::BTreeSet;

use crate::support::*;

const RULES: &str = include_str!("../../data/rules.tsv");
const SCHEMAS: &str = include_str!("../../data/schemas.tsv");
const STATEFUL: &str = include_str!("../../data/stateful.tsv");
const PROPERTIES: &str = include_str!("../../data/properties.tsv");

/// Under each type and its other settings: property paths, two values (- is absent), and what a change from the first to
/// the second does, and back.
const CASES: &str = "
AutoScaling::AutoScalingGroup
  LaunchConfigurationName LaunchTemplate MixedInstancesPolicy VPCZoneIdentifier | a b | update update
AutoScaling::LaunchConfiguration
  * | a b | replace replace
EC2::EIP
  Domain | a b | may-replace may-replace
EC2::Volume
  AvailabilityZone AvailabilityZoneId Encrypted KmsKeyId OutpostArn SnapshotId SourceVolumeId | - a | by-hand by-hand
  Size | 20 100 | update by-hand
FSx::FileSystem FileSystemType=ONTAP
  StorageCapacity | 1200 2400 | update update
  OntapConfiguration/DeploymentType OntapConfiguration/EndpointIpAddressRange OntapConfiguration/PreferredSubnetId | a b | replace replace
  OntapConfiguration/ThroughputCapacity | 1 2 | update update
FSx::FileSystem FileSystemType=LUSTRE
  StorageCapacity | 1200 2400 | update by-hand
  LustreConfiguration/CopyTagsToBackups LustreConfiguration/DeploymentType LustreConfiguration/DriveCacheType | a b | replace replace
  LustreConfiguration/EfaEnabled LustreConfiguration/ExportPath LustreConfiguration/ImportPath | - a | replace replace
  LustreConfiguration/ImportedFileChunkSize OpenZFSConfiguration/DeploymentType | a b | replace replace
  OpenZFSConfiguration/EndpointIpAddressRange OpenZFSConfiguration/PreferredSubnetId | a b | replace replace
  OpenZFSConfiguration/RootVolumeConfiguration WindowsConfiguration/ActiveDirectoryId | a b | replace replace
  WindowsConfiguration/CopyTagsToBackups WindowsConfiguration/DeploymentType WindowsConfiguration/PreferredSubnetId | a b | replace replace
  FileSystemTypeVersion WindowsConfiguration/SelfManagedActiveDirectoryConfiguration/DomainName | a b | may-replace may-replace
S3::Bucket
  ObjectLockEnabled | - true | update by-hand
RDS::DBInstance
  AutoMinorVersionUpgrade DBParameterGroupName MultiAZ PreferredMaintenanceWindow Port StorageType LicenseModel | a b | update update
  BackupRetentionPeriod | 7 14 | update update
  Engine | aurora aurora-mysql | update replace
  Engine | oracle-se1 oracle-se2 | update replace
  Engine | oracle-ee oracle-ee-cdb | update replace
  Engine | oracle-se2 oracle-se2-cdb | update replace
  Engine | mysql postgres | replace replace
  PerformanceInsightsKMSKeyId | - a | update replace
  AvailabilityZone | - a | replace replace
  DBSnapshotIdentifier | - a | replace may-replace
  DBClusterSnapshotIdentifier RestoreTime SourceDBInstanceAutomatedBackupsArn SourceDbiResourceId | - a | replace update
  SourceDBClusterIdentifier SourceDBInstanceIdentifier | - a | replace update
  UseLatestRestorableTime | false true | replace update
  AllocatedStorage | 20 100 | update by-hand
  EngineVersion | 8.0.9 8.0.35 | update by-hand
  EngineVersion | 8.0 8.0.35 | update update
RDS::DBInstance MultiAZ=true DBSecurityGroups=g RestoreTime=t
  AvailabilityZone | - a | replace update
  LicenseModel | a b | replace replace
  SourceDBInstanceIdentifier | - a | replace replace
RDS::DBCluster
  Engine | aurora aurora-mysql | update replace
  GlobalClusterIdentifier | - a | replace update
  EngineVersion | 5.7.mysql_aurora.2.11.2 8.0.mysql_aurora.3.04.0 | update by-hand
DocDB::DBCluster
  EngineVersion | 4.0.0 5.0.0 | update by-hand
Neptune::DBCluster
  EngineVersion | 1.2.1.0 1.3.0.0 | update by-hand
DynamoDB::Table
  KeySchema | a b | replace replace
  AttributeDefinitions/*/AttributeType | S N | may-replace may-replace
  AttributeDefinitions/*/AttributeType | - N | update update
  LocalSecondaryIndexes | - a | by-hand by-hand
DynamoDB::GlobalTable
  KeySchema LocalSecondaryIndexes | a b | replace replace
  AttributeDefinitions/*/AttributeType | S N | may-replace may-replace
Cassandra::Table
  RegularColumns/*/ColumnType | - int | update may-replace
Timestream::Table
  Schema/CompositePartitionKey/*/Name Schema/CompositePartitionKey/*/Type | a b | by-hand by-hand
OpenSearchService::Domain
  EngineVersion | OpenSearch_1.3 OpenSearch_2.11 | replace replace
  VPCOptions | - a | may-replace replace
  VPCOptions | a b | update update
  EncryptionAtRestOptions/Enabled EncryptionAtRestOptions/KmsKeyId | - a | update replace
  EncryptionAtRestOptions | - a | update replace
OpenSearchService::Domain policy=EnableVersionUpgrade
  EngineVersion | OpenSearch_1.3 OpenSearch_2.11 | update by-hand
  EngineVersion | Elasticsearch_7.10 OpenSearch_1.3 | update update
Elasticsearch::Domain
  ElasticsearchVersion | 7.9 7.10 | replace replace
  VPCOptions | - a | may-replace replace
  VPCOptions | a b | update update
  EncryptionAtRestOptions | - a | update may-replace
Elasticsearch::Domain policy=EnableVersionUpgrade
  ElasticsearchVersion | 7.9 7.10 | update by-hand
ElastiCache::ReplicationGroup
  NodeGroupConfiguration NumNodeGroups | 1 2 | replace replace
  AuthToken | - a | replace may-replace
  AuthToken | a b | update update
  EngineVersion | 6.2 7.1 | update by-hand
ElastiCache::ReplicationGroup policy=UseOnlineResharding
  NodeGroupConfiguration NumNodeGroups | 1 2 | update update
ElastiCache::CacheCluster
  NumCacheNodes | 1 2 | replace replace
  AZMode PreferredAvailabilityZone | a b | may-replace may-replace
  EngineVersion | 6.2 7.1 | update by-hand
ElastiCache::CacheCluster PreferredAvailabilityZone=a
  NumCacheNodes | 1 2 | update update
MSK::Cluster
  BrokerNodeGroupInfo/StorageInfo/EBSStorageInfo/VolumeSize | 1 2 | update by-hand
KMS::Key
  KeySpec KeyUsage MultiRegion Origin | - a | by-hand by-hand
  KeySpec | - SYMMETRIC_DEFAULT | update update
  KeyUsage | - ENCRYPT_DECRYPT | update update
  MultiRegion | - false | update update
  Origin | - AWS_KMS | update update
PaymentCryptography::Key
  Exportable KeyAttributes | a b | by-hand by-hand
Cognito::UserPool
  AliasAttributes UsernameAttributes UsernameConfiguration | - a | by-hand by-hand
  Schema/*/Mutable | - true | update by-hand
Logs::LogGroup
  LogGroupClass | - STANDARD | update update
  LogGroupClass | - INFREQUENT_ACCESS | by-hand by-hand
IoTAnalytics::Datastore
  FileFormatConfiguration | a b | by-hand by-hand
CloudFormation::StackSet
  Parameters StackInstancesGroup TemplateBody TemplateURL | a b | unknown unknown
ServiceCatalog::CloudFormationProvisionedProduct
  ProductId ProductName ProvisioningArtifactId ProvisioningArtifactName ProvisioningParameters | a b | unknown unknown
";

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().filter(|row| row.starts_with("AWS::")).map(|row| row.split('\t').collect())
}

fn template(heading: &str, path: &str, value: &str) -> String {
    let mut words = heading.split(' ');
    let kind = format!("AWS::{}", words.next().unwrap());
    let (policy, others): (Vec<_>, Vec<_>) =
        words.map(|it| it.split_once('=').unwrap()).partition(|it| it.0 == "policy");
    let nested = path.rsplit('/').fold(value.to_owned(), |inner, key| match key {
        "*" if path != "*" => format!("[{inner}]"),
        _ => format!("{{'{key}': {inner}}}"),
    });
    let mut entries: Vec<String> = others.iter().map(|(key, value)| format!("{key}: {value}")).collect();
    entries.extend((value != "-").then(|| nested.strip_prefix('{').unwrap().strip_suffix('}').unwrap().to_owned()));
    let policy: String = policy.iter().map(|(_, key)| format!("    UpdatePolicy: {{{key}: true}}\n")).collect();
    one(&kind, &format!("{{{}}}", entries.join(", "))) + &policy
}

fn effect(old: &str, new: &str) -> String {
    let report = diff(old, new);
    let action = serde_json::to_value(resource(&report, "It").action).unwrap();
    if report.stacks[0].failures.is_empty() {
        return action.as_str().unwrap().to_owned();
    }
    assert_eq!(verdicts(&report), ["replace It loses-data"]);
    "by-hand".to_owned()
}

#[test]
fn every_rule_is_right_in_both_directions() {
    let (mut heading, mut tested) = ("", BTreeSet::new());
    for line in CASES.lines() {
        let [paths, values, effects] = line.trim().split(" | ").collect::<Vec<_>>()[..] else {
            heading = line;
            continue;
        };
        for path in paths.split(' ') {
            let (first, second) = values.split_once(' ').unwrap();
            let [first, second] = [first, second].map(|value| template(heading, path, value));
            assert_eq!(
                format!("{} {}", effect(&first, &second), effect(&second, &first)),
                effects,
                "{heading}: {path} {values}"
            );
            tested.insert(format!("AWS::{} {}", heading.split(' ').next().unwrap(), path.trim_end_matches("/Mutable")));
        }
    }
    for row in rows(RULES) {
        row[1].split(' ').for_each(|path| assert!(tested.contains(&format!("{} {path}", row[0])), "{} {path}", row[0]));
    }
}

#[test]
fn every_rule_names_real_properties_and_its_source() {
    for row in rows(RULES) {
        let known = rows(PROPERTIES).find(|it| it[0] == row[0]).unwrap()[1];
        for name in row[1].split(' ').map(|path| path.split('/').next().unwrap()).filter(|name| *name != "*") {
            assert!(known.split(' ').any(|it| it == name), "{} {name}", row[0]);
        }
        assert!(["update", "may-replace", "replace", "by-hand", "unknown"].contains(&row[3]), "{row:?}");
        let sources = ["reference", "update-policy", "api", "rds-provider", "cdk"];
        assert!(row[4].split(' ').all(|source| sources.contains(&source)), "{row:?}");
    }
}

#[test]
fn a_rule_that_depends_on_an_unknown_value_may_replace() {
    let domain = one("AWS::OpenSearchService::Domain", "{EngineVersion: OpenSearch_1.3}")
        + "    UpdatePolicy: {EnableVersionUpgrade: !ImportValue upgrade}";
    assert_eq!(verdicts(&edit(&domain, "1.3", "2.11")), ["may-replace It loses-data"]);
}

#[test]
fn a_harmless_change_does_not_excuse_another_in_the_same_value() {
    let whole = |condition, name| {
        one("AWS::RDS::DBInstance", &format!("!If [{condition}, {{MultiAZ: true, DBName: {name}}}, {{}}]"))
    };
    assert_eq!(verdicts(&diff(&whole("A", "a"), &whole("B", "b"))), ["may-replace It loses-data"]);
}

#[test]
fn a_keys_type_is_followed_when_the_list_is_reordered_and_grows() {
    let table = |keys: &[(&str, &str)]| {
        let keys: Vec<_> =
            keys.iter().map(|(name, kind)| format!("{{AttributeName: {name}, AttributeType: {kind}}}")).collect();
        one("AWS::DynamoDB::Table", &format!("{{AttributeDefinitions: [{}]}}", keys.join(", ")))
    };
    let old = table(&[("id", "S"), ("at", "N")]);
    assert_eq!(verdicts(&diff(&old, &table(&[("by", "B"), ("at", "N"), ("id", "S")]))), ["update It"]);
    assert_eq!(verdicts(&diff(&old, &table(&[("by", "B"), ("at", "N"), ("id", "N")]))), ["may-replace It loses-data"]);
}

#[test]
fn deleting_a_store_of_any_kind_loses_data() {
    let by_cfn_lint = rows(SCHEMAS).filter(|row| row[1] == "data").map(|row| row[0].trim_start_matches("AWS::"));
    let more = "Cassandra::Table DSQL::Cluster DocDBElastic::Cluster NeptuneGraph::Graph OpenSearchServerless::Collection \
                S3Tables::Table Timestream::InfluxDBInstance AmazonMQ::Broker FSx::Volume Lightsail::Database \
                CodeCommit::Repository";
    let listed = rows(STATEFUL).map(|row| row[0].trim_start_matches("AWS::"));
    for kind in by_cfn_lint.chain(more.split(' ')).chain(listed) {
        let report = diff(&one(&format!("AWS::{kind}"), "{}"), "Resources: {}");
        assert_eq!(verdicts(&report), ["delete It loses-data"], "{kind}");
        assert_eq!(resource(&report, "It").unknown_cause, None, "{kind} has no schema");
    }
}

#[test]
fn a_loss_that_is_only_possible_is_called_so() {
    let deleted = |kind| diff(&one(kind, "{}"), "Resources: {}");
    assert_says(&deleted("AWS::S3::Bucket"), &["Data is lost in 1 resource."]);
    assert_says(&deleted("AWS::SQS::Queue"), &["it may be empty", "Data may be lost in 1 resource."]);
    let json = stanchion_diff::render::json(&deleted("AWS::SQS::Queue")).unwrap();
    assert!(json.contains("\"dataLoss\": true") && json.contains("\"possibleDataLoss\": true"), "{json}");
}

#[test]
fn a_member_of_a_cluster_loses_no_data() {
    for kind in ["AWS::RDS::DBInstance", "AWS::DocDB::DBInstance", "AWS::Neptune::DBInstance"] {
        let member = one(kind, "{DBClusterIdentifier: c, DBInstanceIdentifier: first}");
        assert_eq!(verdicts(&edit(&member, "first", "second")), ["replace It"]);
        assert_says(&diff(&member, "Resources: {}"), &["its data stays: the cluster holds it"]);
    }
    let perhaps = one("AWS::RDS::DBInstance", "{DBClusterIdentifier: !If [Aurora, c, !Ref AWS::NoValue]}");
    assert_eq!(verdicts(&diff(&perhaps, "Resources: {}")), ["delete It loses-data"]);
}

#[test]
fn each_update_policy_has_its_own_triggers() {
    let group = |policy: &str, properties: &str| {
        one("AWS::AutoScaling::AutoScalingGroup", properties) + &format!("    UpdatePolicy: {{{policy}}}")
    };
    let (rolling, refresh) = ("AutoScalingRollingUpdate: {}", "AutoScalingInstanceRefresh: {Strategy: Rolling}");
    for properties in
        ["{AvailabilityZones: [1]}", "{AvailabilityZoneIds: [1]}", "{MixedInstancesPolicy: {InstancesDistribution: 1}}"]
    {
        assert_eq!(verdicts(&edit(&group(refresh, properties), "1", "2")), ["update It rolls"]);
        let report = edit(&group(rolling, properties), "1", "2");
        assert_eq!(verdicts(&report), ["update It"]);
        assert_says(&report, &["launched from an earlier configuration, if it has any"]);
    }
    assert_eq!(verdicts(&diff(&group("", "{MaxSize: 1}"), &group(rolling, "{MaxSize: 2}"))), ["update It rolls"]);
}
