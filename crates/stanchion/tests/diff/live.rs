//! `stack:NAME`, against the stand-in.

use stanchion_lab::aws::{FakeAws, Fault, StackSpec};

use crate::fixture::{Ends, Fixture, cloud};

const QUEUE: &str = "Resources: {Queue: {Type: 'AWS::SQS::Queue', Properties: {QueueName: café}}}";

/// A root with five children, deployed and also in files.
fn tree(cloud: &FakeAws) -> Fixture {
    let fixture = Fixture::new(cloud.env());
    let root = |folder: &str| {
        let child = |n| {
            format!("  C{n}: {{Type: AWS::CloudFormation::Stack, Properties: {{TemplateURL: '{folder}{n}.yaml'}}}}\n")
        };
        format!("Resources:\n{}", (0..5).map(child).collect::<String>())
    };
    let mut deployed = StackSpec::new("prod", &root("https://s3.amazonaws.com/b/"));
    for n in 0..5 {
        deployed.resources.insert(format!("C{n}"), cloud.put_stack(StackSpec::new(&format!("prod-C{n}-X"), QUEUE)));
        fixture.write(format!("{n}.yaml"), QUEUE);
    }
    cloud.put_stack(deployed);
    fixture.write("root.yaml", root(""));
    fixture
}

#[tokio::test]
async fn a_stack_among_many_is_read_by_name_over_all_pages_and_never_written() {
    let cloud = cloud();
    (0..117).for_each(|n| drop(cloud.put_stack(StackSpec::new(&format!("a{n}"), QUEUE))));
    let fixture = tree(&cloud);
    fixture.run("diff stack:prod root.yaml").await.ends(0, "--strict");
    let calls: Vec<_> = cloud.calls().into_iter().map(|(action, count)| format!("{count} {action}")).collect();
    assert_eq!(calls, ["1 DescribeStacks", "6 GetTemplate", "3 ListStackResources"]);

    fixture.write("4.yaml", QUEUE.replace("café", "tea"));
    assert_eq!(fixture.actions("diff stack:prod root.yaml").await, ["prod/C4: replace Queue"]);
    assert_eq!(fixture.actions("diff root.yaml stack:prod --strict").await.len(), 5);
}

#[tokio::test]
async fn children_are_read_at_the_same_time() {
    let cloud = cloud();
    let fixture = tree(&cloud);
    // The root answers; then every child hangs, so all five can only be asked for if none waits for another.
    cloud.inject("GetTemplate", 1, Fault::Delay(std::time::Duration::ZERO));
    cloud.inject("GetTemplate", 5, Fault::Delay(std::time::Duration::from_secs(3_600)));
    let all_asked = async {
        while cloud.calls_of("GetTemplate") < 6 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = all_asked => {}
        run = fixture.run("diff stack:prod root.yaml --aws-debug") => panic!("it ended: {}", run.stderr),
    }
    assert_eq!(cloud.calls_of("GetTemplate"), 6);
}

#[tokio::test]
async fn throttling_and_lost_replies_are_retried() {
    let cloud = cloud();
    let fixture = tree(&cloud);
    cloud.inject("DescribeStacks", 1, Fault::Fail("Throttling"));
    cloud.inject("GetTemplate", 1, Fault::LoseReply);
    cloud.inject("ListStackResources", 1, Fault::Fail("InternalFailure"));
    let run = fixture.run("diff stack:prod root.yaml --aws-debug").await;
    assert_eq!(run.ends(0, "No changes.").stderr.matches("retrying").count(), 3);
}

#[tokio::test]
async fn an_absent_stack_is_all_creates_but_denied_access_is_an_error() {
    let cloud = cloud();
    let fixture = tree(&cloud);
    fixture.run("diff stack:new root.yaml").await.ends(2, "10 to create, 0 to update");
    fixture.run("diff root.yaml stack:new").await.ends(1, "the desired stack new does not exist");
    for action in ["DescribeStacks", "GetTemplate", "ListStackResources"] {
        cloud.inject(action, 1, Fault::Fail("AccessDenied"));
        assert!(
            fixture
                .run("diff stack:prod root.yaml")
                .await
                .ends(1, &format!("{action}: AccessDenied"))
                .stdout
                .is_empty()
        );
    }
}

#[tokio::test]
async fn a_child_that_was_never_created_is_all_creates() {
    let cloud = cloud();
    let fixture = Fixture::new(cloud.env());
    let root = "Resources: {C: {Type: 'AWS::CloudFormation::Stack', Properties: {TemplateURL: c.yaml}}}";
    cloud.put_stack(StackSpec { status: "UPDATE_ROLLBACK_FAILED".into(), ..StackSpec::new("prod", root) });
    fixture.write("root.yaml", root);
    fixture.write("c.yaml", QUEUE);
    assert_eq!(fixture.actions("diff stack:prod root.yaml").await, ["prod: create C", "prod/C: create Queue"]);
    fixture.run("diff stack:prod root.yaml").await.ends(2, "is UPDATE_ROLLBACK_FAILED");
}

#[tokio::test]
async fn deployed_parameter_values_stay_unless_given_or_a_default_that_changes() {
    let template = r#"
Parameters:
  Set: {Type: String, Default: small}
  Left: {Type: String, Default: small}
  Word: {Type: String, NoEcho: true, Default: initial}
Resources:
  A: {Type: AWS::SNS::Topic, Properties: {TopicName: !Ref Set}}
  B: {Type: AWS::SNS::Topic, Properties: {TopicName: !Sub "${Left}-${AWS::Region}"}}
  C: {Type: AWS::SNS::Topic, Properties: {TopicName: !Ref Word}}
"#;
    let cloud = cloud();
    let fixture = Fixture::new(cloud.env());
    let parameters =
        [("Set", "huge"), ("Left", "small"), ("Word", "****")].map(|(name, value)| (name.into(), value.into()));
    cloud.put_stack(StackSpec { parameters: parameters.into(), ..StackSpec::new("prod", template) });
    fixture.write("same.yaml", template);
    fixture.write("large.yaml", template.replace("small", "large"));
    fixture.run("diff stack:prod same.yaml").await.ends(0, "No changes.");
    assert_eq!(fixture.actions("diff stack:prod large.yaml").await, ["prod: replace B"]);
    fixture.run("diff stack:prod large.yaml").await.ends(2, "small-us-east-1 -> large-us-east-1");
    let given = "diff stack:prod same.yaml --parameter Set=tiny --parameter Word=hunter2";
    assert_eq!(fixture.actions(given).await, ["prod: replace A", "prod: may-replace C"]);
    assert!(!fixture.run(given).await.ends(2, "huge -> tiny").stdout.contains("hunter2"));
}

#[tokio::test]
async fn a_profile_wins_over_keys_in_the_environment() {
    let cloud = cloud();
    let mut fixture = tree(&cloud);
    let (id, secret) = (stanchion_lab::aws::ACCESS_KEY_ID, stanchion_lab::aws::SECRET_ACCESS_KEY);
    fixture.write("credentials", format!("[ops]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"));
    fixture
        .env
        .extend([("AWS_SHARED_CREDENTIALS_FILE", "credentials".into()), ("AWS_SECRET_ACCESS_KEY", "wrong".into())]);
    fixture.run("diff stack:prod root.yaml").await.ends(1, "SignatureDoesNotMatch");
    fixture.run("diff stack:prod root.yaml --profile ops").await.ends(0, "No changes.");
}

/// Without `s3:ListBucket`, S3 answers so for an object that does not exist.
#[tokio::test]
async fn an_object_that_s3_denies_may_just_be_missing() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let denial = (
        axum::http::StatusCode::FORBIDDEN,
        [("x-amz-bucket-region", "us-east-1")],
        "<Error><Code>AccessDenied</Code></Error>",
    );
    let s3 = tokio::spawn(async move {
        axum::serve(listener, axum::Router::new().fallback(move || async move { denial })).await
    });
    let cloud = cloud();
    let fixture = Fixture::new([cloud.env(), vec![("AWS_ENDPOINT_URL_S3", endpoint)]].concat());
    let booting =
        "Resources: {A: {Type: AWS::EC2::Instance, Properties: {UserData: !Base64 'cp s3://b/userdata-1 .'}}}";
    cloud.put_stack(StackSpec::new("prod", booting));
    fixture.write("same.yaml", booting);
    fixture
        .run("diff stack:prod same.yaml --fail-on data-loss")
        .await
        .ends(0, "it does not exist, or access is denied");
    fixture.write(
        "parent.yaml",
        "Resources: {C: {Type: AWS::CloudFormation::Stack, Properties: {TemplateURL: 's3://b/c.yaml'}}}",
    );
    fixture.run("diff stack:prod parent.yaml").await.ends(1, "s3:ListBucket");
    s3.abort();
}
