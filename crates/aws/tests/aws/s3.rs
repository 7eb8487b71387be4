use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use stanchion_aws::{Settings, StateBucket, s3_store};
use stanchion_lab::aws::{BucketSpec, FakeBucket};
use stanchion_lab::requirements;
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::Tool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

#[tokio::test]
async fn a_real_s3_server_enforces_conditional_writes_and_signatures() {
    let Some(_) = requirements::tool(Tool::SeaweedFs).unwrap() else { return };
    let server = S3Server::start().await.unwrap();
    let store = server.create_bucket("state").await.unwrap();
    stale_writes_are_refused(&store).await;
    // The server makes each racing writer wait for seconds.
    if !requirements::left_out_of_fast_run() {
        one_of_three_racing_writers_wins(&store).await;
    }

    let wrong_key = Settings::fixed(&server.endpoint(), "us-east-1", "other", "wrong");
    let refused = s3_store(&wrong_key, "state").await.unwrap().get(&Path::from("cluster/roll")).await;
    assert!(matches!(refused, Err(Error::PermissionDenied { .. })), "{refused:?}");

    let variables: HashMap<_, _> = server.env().into_iter().collect();
    let bucket =
        StateBucket::open(&wrong_key.with_kops_s3(|name| variables.get(name).cloned()), "state").await.unwrap();
    bucket.put(&Path::from("cluster/roll"), b"as kops writes", PutMode::Overwrite).await.unwrap();
    let as_kops = bucket.objects();
    let listed: Vec<_> =
        as_kops.list(Some(&Path::from("cluster"))).map_ok(|it| it.location).try_collect().await.unwrap();
    assert_eq!(listed, [Path::from("cluster/roll")]);
    as_kops.delete(&listed[0]).await.unwrap();
    assert!(store.list(Some(&Path::from("cluster"))).next().await.is_none());

    let address = server.endpoint().replace("http://", "");
    drop(server);
    assert!(TcpStream::connect(address).is_err(), "the server outlived its handle");
}

async fn stale_writes_are_refused(store: &Arc<dyn ObjectStore>) {
    let path = Path::from("cluster/roll");
    let put = async |text: &'static str, mode: PutMode| store.put_opts(&path, text.into(), mode.into()).await;
    let first = put("first", PutMode::Create).await.unwrap();
    assert!(matches!(put("again", PutMode::Create).await, Err(Error::AlreadyExists { .. })));
    put("second", PutMode::Update(first.clone().into())).await.unwrap();
    assert!(matches!(put("stale", PutMode::Update(first.into())).await, Err(Error::Precondition { .. })));
    assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "second");
}

async fn one_of_three_racing_writers_wins(store: &Arc<dyn ObjectStore>) {
    let (path, mut mode) = (Path::from("lock"), PutMode::Create);
    for round in 0..2 {
        let put = |writer| store.put_opts(&path, format!("{round} {writer}").into(), mode.clone().into());
        let mut winners: Vec<_> = join_all((0..3).map(put)).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1, "round {round}");
        mode = PutMode::Update(winners.remove(0).into());
    }
}

/// Answers one request with `head`, and returns the request.
async fn answer(listener: &TcpListener, head: &str) -> String {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        request.push(stream.read_u8().await.unwrap());
    }
    let reply = format!("HTTP/1.1 {head}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    stream.write_all(reply.as_bytes()).await.unwrap();
    String::from_utf8(request).unwrap()
}

#[tokio::test]
async fn requests_are_signed_for_the_buckets_own_region() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = Settings::fixed(&format!("http://{}", listener.local_addr().unwrap()), "us-east-1", "id", "secret");
    let server = async {
        answer(&listener, "404 Not Found").await;
        answer(&listener, "503 Slow Down").await;
        answer(&listener, "301 Moved Permanently\r\nx-amz-bucket-region: ap-south-1").await;
        answer(&listener, "404 Not Found").await
    };
    let client = async {
        assert!(s3_store(&settings, "absent").await.unwrap_err().is_not_found());
        s3_store(&settings, "state").await.unwrap().get(&Path::from("config")).await.unwrap_err()
    };
    let both = tokio::time::timeout(stanchion_lab::wait::DEFAULT_TIMEOUT, async { tokio::join!(server, client) });
    let (request, error) = both.await.unwrap();
    assert!(request.starts_with("GET /state/config ") && request.contains("/ap-south-1/s3/aws4_request"), "{request}");
    assert!(matches!(error, Error::NotFound { .. }));
}

#[tokio::test]
async fn a_state_bucket_asks_for_aes256_only_where_there_is_no_default_or_the_policy_wants_it() {
    // The last number counts the requests for two writes.
    for (encryption_status, demanded, requests) in
        [(200, "", 2), (404, "AES256", 2), (404, "", 3), (403, "", 2), (403, "AES256", 3), (501, "", 2)]
    {
        let policy = vec![("x-amz-server-side-encryption", demanded), ("x-amz-acl", "")];
        let spec = BucketSpec { encryption_status: Some(encryption_status), policy, ..BucketSpec::default() };
        let server = FakeBucket::start(spec).await.unwrap();
        let settings = Settings::fixed(&server.endpoint(), "us-east-1", "id", "secret");
        let bucket = StateBucket::open(&settings, "state").await.unwrap();
        for name in ["a", "b"] {
            bucket.put(&name.into(), b"text", PutMode::Create).await.unwrap();
        }
        assert_eq!((server.objects("").len(), server.writes()), (2, requests), "{encryption_status} {demanded}");
    }
}
