//! What the client repeats, what it does not, and what it says when it gives up.

use std::time::Duration;

use futures::future::try_join_all;
use stanchion_aws::{Capacity, Client, ErrorKind, RetryPolicy, Service, Settings};
use stanchion_lab::aws::{ACCESS_KEY_ID, Event, Fault, Options, SECRET_ACCESS_KEY, Throttle};
use tokio::net::TcpSocket;

use crate::fixture::{ATTEMPTS, Account, CLUSTERS, nodes, quick_client, quick_retries, unthrottled};

#[tokio::test]
async fn a_burst_beyond_the_throttle_gets_through() {
    let account = Account::empty(Options { throttle: Throttle { burst: 2, per_second: 2 }, ..Options::default() });
    let client = Client::new(
        &account.cloud.settings().with_retry_policy(RetryPolicy { attempts: 20, ..RetryPolicy::default() }),
    )
    .unwrap();
    try_join_all((0..6).map(|_| client.instances(&[]))).await.unwrap();
    assert!(account.cloud.calls_of("DescribeInstances") > 6, "nothing was throttled");
}

#[tokio::test]
async fn only_transient_errors_are_retried_and_only_so_often() {
    for (code, kind, calls) in [
        ("RequestLimitExceeded", ErrorKind::Transient, ATTEMPTS),
        ("Throttling", ErrorKind::Transient, ATTEMPTS),
        ("InternalError", ErrorKind::Transient, ATTEMPTS),
        ("UnauthorizedOperation", ErrorKind::Denied, 1),
        ("InvalidInstanceID.NotFound", ErrorKind::NotFound, 1),
        ("InvalidParameterValue", ErrorKind::Invalid, 1),
        // Once more, with fresh credentials.
        ("RequestExpired", ErrorKind::Denied, 2),
    ] {
        let account = Account::empty(unthrottled());
        account.cloud.inject("DescribeInstances", 100, Fault::Fail(code));
        let error = account.client.instances(&[]).await.unwrap_err();
        assert_eq!((error.kind, account.cloud.calls_of("DescribeInstances")), (kind, calls.into()), "{code}");
        assert!(error.to_string().starts_with(&format!("EC2 DescribeInstances: {code}: ")), "{error}");
    }
}

#[tokio::test]
async fn a_repeatable_write_survives_a_lost_reply() {
    let account = Account::with(nodes(1)).await;
    let ids = account.ids();
    account.cloud.inject("TerminateInstances", 1, Fault::LoseReply);
    account.client.terminate_instances(&ids).await.unwrap();
    assert_eq!(account.cloud.calls_of("TerminateInstances"), 2);
    assert_eq!(account.events(&ids[0]).iter().filter(|event| **event == Event::TerminationRequested).count(), 1);
}

#[tokio::test]
async fn detaching_and_attaching_are_not_repeated_once_they_may_have_happened() {
    let account = Account::with(nodes(2)).await;
    let (cloud, client, ids) = (&account.cloud, &account.client, account.ids());

    cloud.inject("DetachInstances", 1, Fault::Fail("Throttling"));
    cloud.inject("DetachInstances", 1, Fault::LoseReply);
    let error = client.detach_instances("nodes", &ids[..1], Capacity::Decrement).await.unwrap_err();
    assert!(error.is_transient() && error.outcome_unknown, "{error:?}");
    assert_eq!((cloud.calls_of("DetachInstances"), account.group().await.desired_capacity), (2, Some(1)));

    account.settle().await;
    cloud.inject("AttachInstances", 1, Fault::Fail("InternalFailure"));
    assert!(client.attach_instances("nodes", &ids[..1]).await.unwrap_err().outcome_unknown);
    assert_eq!(cloud.calls_of("AttachInstances"), 1);
}

#[tokio::test]
async fn a_request_that_times_out_may_still_take_effect() {
    let account = Account::with(nodes(1)).await;
    let ids = account.ids();
    let retry_policy = RetryPolicy { request_timeout: Duration::from_millis(1500), ..quick_retries() };
    let client = Client::new(&account.cloud.settings().with_retry_policy(retry_policy)).unwrap();
    account.cloud.inject("DetachInstances", 1, Fault::Delay(Duration::from_secs(3)));

    let error = client.detach_instances("nodes", &ids, Capacity::Keep).await.unwrap_err();
    assert!(error.outcome_unknown && error.to_string().contains("timed out"), "{error:?}");
    account.wait_for(&ids[0], Event::Detached).await;
}

#[tokio::test]
async fn a_refused_connection_is_known_to_have_done_nothing() {
    // Bound and not listening: the port is ours, and refuses.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    let client = quick_client(Settings::fixed(&endpoint, "us-east-1", "id", "secret"));
    let error = client.attach_instances("nodes", &["i-1"]).await.unwrap_err();
    assert!(error.is_transient() && !error.outcome_unknown && error.to_string().contains(&endpoint), "{error:?}");
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
    let refused = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>());
    assert_eq!(refused.map(std::io::Error::kind), Some(std::io::ErrorKind::ConnectionRefused));
}

#[tokio::test]
async fn a_wrong_key_or_region_is_denied_and_no_secret_is_shown() {
    let account = Account::empty(unthrottled());
    for (region, id, secret, code) in [
        ("us-east-1", "AKIAOTHER", SECRET_ACCESS_KEY, "InvalidClientTokenId"),
        ("us-east-1", ACCESS_KEY_ID, "hunter2", "SignatureDoesNotMatch"),
        ("eu-west-1", ACCESS_KEY_ID, SECRET_ACCESS_KEY, "SignatureDoesNotMatch"),
    ] {
        let settings = Settings::fixed(&account.cloud.endpoint(), region, id, secret);
        let client = quick_client(settings.clone());
        let error = client.groups_tagged(CLUSTERS).await.unwrap_err();
        assert_eq!((error.kind, error.code.as_deref()), (ErrorKind::Denied, Some(code)));
        assert!(!format!("{settings:?} {client:?} {error:?}").contains(secret));
    }
    assert!(account.cloud.calls().is_empty());
}

#[test]
fn unusable_settings_are_named() {
    let settings = Settings::fixed("http://127.0.0.1:1", "us-east-1", "id", "secret");
    let complaint = |settings: Settings| Client::new(&settings).unwrap_err().to_string();
    assert_eq!(
        complaint(settings.clone().with_region("us east/1")),
        r#"AWS settings: "us east/1" is not a region; expected one like eu-west-1"#
    );
    assert_eq!(
        complaint(settings.with_endpoint(Service::Ec2, "localhost:4566")),
        r#"AWS settings: the endpoint for EC2, "localhost:4566", is not an http(s):// URL"#
    );
}
