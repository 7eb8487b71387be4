//! Against moto, an AWS that we did not write.

use object_store::ObjectStoreExt;
use stanchion_lab::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use stanchion_lab::moto::Moto;
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;

use crate::fixture::{Ends, Fixture};

const ROOT: &str = r#"
Parameters: {Name: {Type: String}}
Resources:
  Topic: {Type: "AWS::SNS::Topic", Properties: {TopicName: {Ref: Name}, DisplayName: "<a> & b"}}
  Child: {Type: "AWS::CloudFormation::Stack", Properties: {TemplateURL: "https://templates.s3.amazonaws.com/v1/child.json"}}
"#;
const CHILD: &str = r#"{"Resources": {"Jobs": {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": "jobs"}}}}"#;

#[tokio::test]
async fn nested_stacks_are_read_from_cloudformation_and_their_new_templates_from_s3() {
    let Some(_) = requirements::tool(Tool::Moto).unwrap() else { return };
    let moto = Moto::start().await.unwrap();
    moto.create_bucket("templates").await.unwrap();
    let bucket = stanchion_aws::s3_store(&moto.settings(), "templates").await.unwrap();
    bucket.put(&"v1/child.json".into(), CHILD.into()).await.unwrap();
    let body: String = ROOT.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let parameter = "Parameters.member.1.ParameterKey=Name&Parameters.member.1.ParameterValue=news";
    let create = format!("Action=CreateStack&Version=2010-05-15&StackName=prod&{parameter}&TemplateBody={body}");
    moto.query("cloudformation", &create).await.unwrap();

    let env = [
        ("AWS_ENDPOINT_URL", moto.endpoint()),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY),
    ];
    let fixture = Fixture::new(env.map(|(name, value)| (name, value.to_owned())).into());
    fixture.write("root.yaml", ROOT);
    fixture.run("diff stack:prod root.yaml").await.ends(0, "No changes.");
    fixture.run("diff stack:prod root.yaml --parameter Name=alerts").await.ends(2, "TopicName: news -> alerts");
    fixture.run("diff stack:absent root.yaml").await.ends(2, "3 to create");

    bucket.put(&"v1/child.json".into(), CHILD.replace("Jobs", "Tasks").into()).await.unwrap();
    fixture
        .run("diff stack:prod root.yaml")
        .await
        .ends(2, "prod/Child: Jobs (AWS::SQS::Queue): it is deleted with its data");
    fixture.write("root.yaml", ROOT.replace("v1", "v2"));
    fixture.run("diff stack:prod root.yaml").await.ends(1, "root.yaml:5: Resources.Child.Properties.TemplateURL");
}
