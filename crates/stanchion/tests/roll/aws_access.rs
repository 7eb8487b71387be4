//! kops's variables for reaching AWS.

use std::fs;

use anyhow::Result;
use stanchion_lab::aws::{BucketSpec, Conditions, FakeBucket, FakeSts, Source};

use crate::account::Account;
use crate::support::*;

#[tokio::test]
async fn a_roll_acts_as_kopss_role_and_writes_with_its_acl_to_a_server_without_conditional_writes() -> Result<()> {
    let (account, sts) = (Account::new()?, FakeSts::start().await?);
    account.cloud.create_template("t", "")?;
    account.add_group("nodes", 1, Source::latest("t"), |_| {}).await?;
    let policy = vec![("x-amz-acl", "bucket-owner-full-control")];
    let bucket =
        FakeBucket::start(BucketSpec { conditions: Conditions::Refused, policy, ..BucketSpec::default() }).await?;
    for file in ["config", "instancegroup/nodes"] {
        bucket.put(&format!("{NAME}/{file}"), fs::read(account.stored(file))?);
    }
    let roll = |role: &str, acl: &str| {
        let mut command = account.roll("--force --yes --state s3://state");
        command.env("AWS_ACCESS_KEY_ID", FakeSts::TRUSTED_KEY_ID).env("S3_ENDPOINT", bucket.endpoint());
        command.env("AWS_ENDPOINT_URL_STS", format!("http://{}", sts.address));
        command.env("KOPS_AWS_ROLE_ARN", role).env("KOPS_STATE_S3_ACL", acl);
        command
    };
    run(&mut roll("arn:aws:iam::1:role/other", "bucket-owner-full-control")).await?.fails_with("KOPS_AWS_ROLE_ARN")?;
    run(&mut roll(FakeSts::ROLE, "")).await?.fails_with("AccessDenied")?;
    assert_eq!(terminated(&account.cloud).len(), 0);
    run(&mut roll(FakeSts::ROLE, " bucket-owner-full-control ")).await?.succeeded()?;
    assert_eq!((terminated(&account.cloud).len(), bucket.objects(&format!("{NAME}/backups")).len()), (1, 0));
    Ok(())
}
