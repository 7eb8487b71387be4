//! A secret is hidden wherever its value goes, and hiding it hides no grant.

use stanchion_diff::Options;

use crate::support::*;

/// `hunter1` becomes `hunter2`, and the whole template is added.
#[track_caller]
fn assert_hidden(template: &str) {
    let everything = Options { context: None, verbose: true, ..options() };
    let empty = "Resources: {}".to_owned();
    for (old, new) in [(template, &replaced(template, "hunter1", "hunter2")), (&empty, &template.to_owned())] {
        let report = try_diff(old, new, &everything).unwrap();
        assert!(report.has_changes() && !in_every_format(&report).contains("hunter"), "{template}\n{}", text(&report));
    }
}

#[test]
fn what_feeds_a_secret_is_hidden_wherever_it_appears() {
    let sources = [
        ("Mappings: {Env: {prod: {Db: hunter1}}}", "!FindInMap [Env, prod, Db]"),
        ("Mappings: {Env: {prod: {Db: hunter1}}}", "!FindInMap [Env, !Ref AWS::Region, Db]"),
        ("Parameters: {Admin: {Type: String, Default: hunter1}}", "!Ref Admin"),
        ("Parameters: {Admin: {Type: String, Default: hunter1}}", "!If [C, !Sub '${Admin}', !Ref AWS::NoValue]"),
        ("Description: x", "hunter1"),
    ];
    let uses = [
        "{MasterUserPassword: SOURCE}",
        "{Environment: [{Name: DB_PASSWORD, Value: SOURCE}]}",
        "{Command: [run, --password, SOURCE]}",
    ];
    for (declaration, source) in sources {
        for properties in uses {
            let secret = one("T", &properties.replace("SOURCE", source));
            assert_hidden(&format!(
                "{declaration}\n{secret}  B: {{Type: T, Properties: {{Copy: {source}}}}}\nOutputs: {{O: {{Value: {source}}}}}"
            ));
        }
    }
    for text in ["mysql -p${Admin}", "postgres://me:${Admin}@db/x", "export API_TOKEN=${Admin}"] {
        assert_hidden(&format!("{}\n{}", sources[2].0, one("T", &format!("{{Script: !Sub '{text}'}}"))));
    }
}

#[test]
fn what_only_stands_near_a_secret_is_shown() {
    let template = r#"
Parameters: {Stage: {Type: String, Default: first}}
Mappings: {Env: {prod: {Db: hunter1, Size: first}}}
Resources:
  It: {Type: T, Properties: {Password: !FindInMap [Env, prod, Db], Token: !Sub "{{resolve:ssm-secure:/${Stage}/t}}", PARTITION_KEY: !Ref Stage}}
"#;
    assert_says(&edit(template, "first", "second"), &["Stage.Default: first -> second", "prod.Size: first -> second"]);
    for name in ["SECRET_ARN", "TOKEN_URL", "PASSWORD_MIN_LENGTH", "PasswordPolicy", "SecretsManagerRegion"] {
        assert_says(&edit(&one("T", &format!("{{{name}: first}}")), "first", "second"), &["first -> second"]);
    }
    for line in ["mysql -P 3306 -p db", "mkdir -p /opt/first", "docker run -u 1:1 -p 80:80", "curl http://h:80/a@b"] {
        assert_says(&edit(&one("T", "{Script: x}"), "x", &format!("'{line}'")), &[line]);
    }
}

#[test]
fn more_names_and_types_hold_secrets() {
    for name in ["SECRET_KEY_BASE", "PASSWORD_PROD", "db.password.main", "GITHUB_TOKEN_2", "AdminPasswordProd"] {
        assert_hidden(&one("T", &format!("{{Environment: [{{Name: {name}, Value: hunter1}}]}}")));
        assert_hidden(&one(
            "T",
            &format!("{{Script: 'export {name}=hunter1'}}").replace("db.password.main", "DB_PASS"),
        ));
    }
    assert_hidden(&one("AWS::ApiGateway::ApiKey", "{Value: hunter1}"));
    assert_hidden(&one("T", "{Command: [mysql, -u, root, -phunter1]}"));
    assert_hidden(&one("T", r#"{Name: /db/password, Value: '{"a": "hunter1"}'}"#));
    assert_hidden(&one("T", r#"{Config: '{"db": {"password": "hunter1"}}'}"#));
}

#[test]
fn passwords_in_commands_and_urls_are_hidden() {
    let lines = [
        "mysql -u root -phunter1",
        "/usr/bin/mysqldump -h db \\\n  -p'two hunter1' app",
        "curl -u admin:hunter1 http://x",
        "curl -sS --user=admin:hunter1 http://x",
        "sh -c \"sshpass -p hunter1 ssh host\"",
        "docker login -u me -p hunter1",
        "redis-cli -a hunter1 ping",
        "echo root:hunter1 | chpasswd",
        "echo hunter1 | docker login --password-stdin",
        "htpasswd -bc /etc/users me hunter1",
        "rabbitmqctl add_user me hunter1",
        "aws configure set aws_secret_access_key hunter1",
        "mysql -e \"CREATE USER me IDENTIFIED BY 'hunter1';\"",
        "psql -c \"ALTER USER me WITH PASSWORD 'hunter1'\"",
        "connect redis://:hunter1@cache",
        "connect postgres://me:a/hunter1@db/app",
        "connect jdbc:mysql://db/app?user=me&password=hunter1",
        "post https://hooks.slack.com/services/T0/B0/hunter1",
    ];
    for line in lines {
        let script = serde_json::to_string(&format!("start\n{line}\n")).unwrap();
        assert_hidden(&one("AWS::EC2::Instance", &format!("{{UserData: !Base64 {script}}}")));
    }
}

fn policy(resource: &str) -> String {
    let statement = format!("{{Effect: Allow, Action: 'dynamodb:*', Resource: {resource}}}");
    one("AWS::IAM::ManagedPolicy", &format!("{{PolicyDocument: {{Statement: [{statement}]}}}}"))
}

#[test]
fn masking_never_hides_that_a_grant_changed() {
    let [orders, users] =
        ["OrdersA9B65338Arn1B2C3D4E", "Users0A0EEA89Arn9F8E7D6C"].map(|it| format!("data:ExportsOutputFnGetAtt{it}"));
    let imported = diff(&policy(&format!("!ImportValue {orders}")), &policy(&format!("!ImportValue {users}")));
    assert_says(
        &imported,
        &[&format!("- It Allow dynamodb:* ImportValue({orders}) + It Allow dynamodb:* ImportValue({users})")],
    );
    let secret = format!("Parameters: {{P: {{Type: String, NoEcho: true, Default: hunter1}}}}\n{}", policy("!Ref P"));
    assert_says(
        &edit(&secret, "hunter1", "hunter2"),
        &["- It Allow dynamodb:* (hidden) + It Allow dynamodb:* (hidden)"],
    );
}

#[test]
fn all_that_grants_access_is_in_the_iam_section() {
    let statement = "{Statement: [{Effect: Allow, Action: a}]}";
    let cases = [
        ("IAM::UserToGroupAddition", "{GroupName: admins, Users: [OLD]}"),
        ("IAM::User", "{Groups: [OLD]}"),
        ("IAM::InstanceProfile", "{Roles: [OLD]}"),
        ("IAM::RolePolicy", &format!("{{RoleName: OLD, PolicyDocument: {statement}}}")),
        ("S3::BucketPolicy", &format!("{{Bucket: OLD, PolicyDocument: {statement}}}")),
        ("S3::Bucket", "{AccessControl: OLD}"),
        ("S3::Bucket", "{PublicAccessBlockConfiguration: {BlockPublicAcls: OLD}}"),
        ("Lambda::Url", "{AuthType: OLD}"),
        ("Lambda::Function", "{Role: OLD}"),
        ("Lambda::LayerVersionPermission", "{Action: get, Principal: OLD}"),
        ("Events::EventBusPolicy", "{Action: put, Principal: OLD}"),
        ("EKS::AccessEntry", "{PrincipalArn: me, AccessPolicies: [{PolicyArn: OLD}]}"),
        ("SSO::Assignment", "{PermissionSetArn: admin, PrincipalId: OLD}"),
        ("RAM::ResourceShare", "{ResourceArns: [a], Principals: [OLD]}"),
        ("LakeFormation::PrincipalPermissions", "{Permissions: [ALL], Principal: {DataLakePrincipalIdentifier: OLD}}"),
        (
            "Logs::ResourcePolicy",
            r#"{PolicyDocument: !Sub '{"Statement": [{"Action": "OLD", "Resource": "${AWS::Region}"}]}'}"#,
        ),
        ("Serverless::Function", "{Policies: [OLD]}"),
        ("Serverless::Function", "{Policies: [{DynamoDBCrudPolicy: {TableName: OLD}}]}"),
        ("Serverless::Connector", "{Source: {Id: F}, Destination: {Id: OLD}, Permissions: [Write]}"),
    ];
    for (kind, properties) in cases {
        let template = format!("Transform: AWS::Serverless-2016-10-31\n{}", one(&format!("AWS::{kind}"), properties));
        let report = edit(&template, "OLD", "NEW");
        let rows = format!("{:?}", report.stacks[0].permissions);
        assert!(
            report.stacks[0].permissions.len() == 2 && rows.contains("OLD") && rows.contains("NEW"),
            "{kind}: {rows}"
        );
    }
}
