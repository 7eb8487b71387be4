//! The state store, on disk and on S3.

use std::fs;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use stanchion_aws::{RetryPolicy, Settings};
use stanchion_lab::requirements;
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::Tool;
use stanchion_roll::kops::{Error, Location, StateStore, configured_state_store};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::fixture::{NAME, cluster, empty_folder, from_objects, group, open, put};

async fn loads_clusters(store: &StateStore) {
    let folder = store.folder(NAME).unwrap();
    assert!(folder.load().await.unwrap_err().to_string().contains("no cluster at all"));

    let objects = [cluster(), group("brain", "Master"), group("web", "Node")];
    for (path, object) in ["config", "instancegroup/brain", "instancegroup/web"].iter().zip(&objects) {
        put(&folder, path, object).await;
    }
    put(&folder, "instancegroup/.DS_Store", &Value::Null).await;
    put(&store.folder("backups").unwrap(), "monday", &Value::Null).await;
    assert_eq!(folder.load().await.unwrap(), from_objects(&objects).unwrap());

    let unknown = store.folder("shop").unwrap().load().await.unwrap_err();
    assert!(matches!(&unknown, Error::UnknownCluster { known, .. } if known == &[NAME]), "{unknown}");

    folder.create("instancegroup/torn", vec![]).await.unwrap();
    let torn = folder.load().await.unwrap_err().to_string();
    assert_eq!(torn, format!("{}: expected one object, found 0: restore the file", folder.url("instancegroup/torn")));
}

async fn writes_conditionally(store: &StateStore) {
    let folder = store.folder(NAME).unwrap();
    let path = "ours/record";
    assert!(folder.read(path).await.unwrap().is_none());
    let first = folder.create(path, b"1".into()).await.unwrap();
    assert!(matches!(folder.create(path, b"2".into()).await, Err(Error::Conflict(_))));

    let second = folder.replace(path, b"2".into(), &first).await.unwrap();
    assert!(matches!(folder.replace(path, b"3".into(), &first).await, Err(Error::Conflict(_))));
    assert!(matches!(folder.delete(path, &first).await, Err(Error::Conflict(_))));
    let file = folder.read(path).await.unwrap().unwrap();
    assert_eq!((&file.bytes[..], &file.version), (&b"2"[..], &second));
    assert_eq!(folder.list("ours").await.unwrap(), ["record"]);

    folder.delete(path, &second).await.unwrap();
    folder.delete(path, &second).await.unwrap();
    assert!(matches!(folder.replace(path, b"3".into(), &second).await, Err(Error::Conflict(_))));
    assert!(folder.list("ours").await.unwrap().is_empty());
}

async fn lets_one_of_several_writers_win(store: &StateStore, writers: u8, rounds: u8) {
    let folder = store.folder(NAME).unwrap();
    let winner = |results: Vec<Result<_, Error>>| {
        let losers = results.iter().filter(|result| matches!(result, Err(Error::Conflict(_)))).count();
        assert_eq!(losers + 1, results.len(), "{results:?}");
        results.into_iter().find_map(Result::ok).unwrap()
    };
    let mut version = winner(join_all((0..writers).map(|writer| folder.create("race", vec![writer]))).await);
    for round in 0..rounds {
        version =
            winner(join_all((0..writers).map(|writer| folder.replace("race", vec![round, writer], &version))).await);
        assert_eq!(folder.read("race").await.unwrap().unwrap().version, version);
    }
}

#[tokio::test]
async fn a_folder_behaves_as_a_state_store() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path().to_str().unwrap()).await;
    loads_clusters(&store).await;
    writes_conditionally(&store).await;
    lets_one_of_several_writers_win(&store, 8, 5).await;
    assert_eq!(fs::read_dir(root.path().join(NAME).join("ours")).unwrap().count(), 0, "something was left behind");
}

#[tokio::test]
async fn a_real_bucket_behaves_as_a_state_store() {
    let Some(_) = requirements::tool(Tool::SeaweedFs).unwrap() else { return };
    let server = S3Server::start().await.unwrap();
    server.create_bucket("state").await.unwrap();
    let open = async |state: &str| StateStore::open(&state.parse().unwrap(), &server.settings()).await;
    loads_clusters(&open("s3://state").await.unwrap()).await;
    let store = open("s3://state/team/a/").await.unwrap();
    loads_clusters(&store).await;
    writes_conditionally(&store).await;
    // This server takes seconds to settle each race.
    lets_one_of_several_writers_win(&store, 3, 1).await;

    let in_absent_bucket = async { open("s3://absent").await?.folder(NAME)?.read("config").await };
    let error = in_absent_bucket.await.err().unwrap();
    assert!(error.to_string().contains("does not exist") && !error.is_transient(), "{error}");
}

#[tokio::test]
async fn absent_names_come_from_the_path_and_a_wrong_one_is_refused() {
    let (root, folder) = empty_folder().await;
    let (mut nameless_cluster, mut nameless_group) = (cluster(), group("web", "Node"));
    (nameless_cluster["metadata"], nameless_group["metadata"]) = (Value::Null, Value::Null);
    put(&folder, "config", &nameless_cluster).await;
    put(&folder, "instancegroup/web", &nameless_group).await;
    assert_eq!(folder.load().await.unwrap(), from_objects(&[cluster(), group("web", "Node")]).unwrap());

    let copy = open(root.path().to_str().unwrap()).await.folder("copy.example.org").unwrap();
    put(&copy, "config", &cluster()).await;
    assert!(copy.load().await.unwrap_err().to_string().contains("but its folder is named copy.example.org"));
}

#[tokio::test]
async fn a_failure_on_disk_is_not_absence() {
    let (root, folder) = empty_folder().await;
    put(&folder, "config/inside", &Value::Null).await;
    put(&folder, "instancegroup", &Value::Null).await;
    assert!(folder.read("config").await.is_err());
    assert!(folder.list("instancegroup").await.is_err());

    let path = root.path().to_owned();
    drop(root);
    let errors = [folder.read("x").await.err(), folder.list("x").await.err(), folder.create("x", vec![]).await.err()];
    for error in errors.map(Option::unwrap) {
        assert!(error.to_string().ends_with("check --state") && !error.is_transient(), "{error}");
    }
    assert!(!path.exists());
}

#[tokio::test]
async fn a_stuck_writer_delays_another_only_until_its_deadline() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join(NAME)).unwrap();
    let stuck = fs::File::open(root.path().join(NAME)).unwrap();
    stuck.lock().unwrap();

    let store = open(root.path().to_str().unwrap()).await;
    let hasty = store.clone().with_deadline(Duration::from_millis(100)).folder(NAME).unwrap();
    assert!(hasty.create("record", b"late".into()).await.unwrap_err().is_transient());
    drop(stuck);
    store.folder(NAME).unwrap().create("record", b"first".into()).await.unwrap();
}

#[tokio::test]
async fn names_cannot_lead_out_of_the_folder() {
    let (root, folder) = empty_folder().await;
    for name in ["", "..", "a/../../b", "/absolute"] {
        assert!(matches!(open(root.path().to_str().unwrap()).await.folder(name), Err(Error::InvalidName(_))));
        assert!(matches!(folder.read(name).await, Err(Error::InvalidName(_))));
    }
}

/// A store whose server finds the bucket, and then refuses every request with `status`, or stays silent.
async fn failing_s3(refusal: Option<(u16, &'static str)>) -> StateStore {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut connections = Vec::new();
        while let Ok((connection, _)) = listener.accept().await {
            let (mut connection, mut head) = (BufReader::new(connection), String::new());
            while connection.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            if let Some((status, code)) = if head.starts_with("HEAD") { Some((200, "")) } else { refusal } {
                let body = format!("<Error><Code>{code}</Code><Message>no</Message><Token-0>secret</Token-0></Error>");
                let reply =
                    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                connection.write_all((reply + &body).as_bytes()).await.unwrap();
            }
            connections.push(connection);
        }
    });
    let aws = Settings::fixed(&endpoint, "us-east-1", "dummy", "dummy");
    let aws = aws.with_retry_policy(RetryPolicy { attempts: 1, ..RetryPolicy::default() });
    StateStore::open(&"s3://state".parse().unwrap(), &aws).await.unwrap()
}

#[tokio::test]
async fn a_failure_on_s3_is_not_absence_and_says_whether_to_try_again() {
    for (status, code, transient, text) in [
        (403, "AccessDenied", false, "AccessDenied: no"),
        (400, "ExpiredToken", false, "ExpiredToken: no"),
        (404, "NoSuchBucket", false, "the bucket does not exist"),
        (501, "NotImplemented", false, "NotImplemented: no"),
        (503, "SlowDown", true, "SlowDown: no"),
    ] {
        let folder = failing_s3(Some((status, code))).await.folder(NAME).unwrap();
        let errors =
            [folder.read("x").await.err(), folder.list("x").await.err(), folder.create("x", vec![]).await.err()];
        for (action, error) in ["read", "list", "write"].iter().zip(errors.map(Option::unwrap)) {
            assert_eq!(error.to_string(), format!("cannot {action} s3://state/{NAME}/x: {text}"));
            assert_eq!(error.is_transient(), transient, "{error}");
        }
    }
    let silent = failing_s3(None).await.with_deadline(Duration::from_millis(100));
    assert!(silent.folder(NAME).unwrap().load().await.unwrap_err().is_transient());
}

#[test]
fn locations_are_s3_or_a_path() {
    let in_bucket = |prefix: &str| Location::S3 { bucket: "state".into(), prefix: prefix.into() };
    for (text, location) in [
        ("s3://state/", in_bucket("")),
        (" S3://state/team/a/ ", in_bucket("team/a")),
        ("file:///srv/state", Location::Disk("/srv/state".into())),
        ("state/here", Location::Disk("state/here".into())),
    ] {
        assert_eq!(text.parse::<Location>().unwrap(), location);
    }
    for other in ["gs://state", "hos://state", "s3://", ""] {
        assert!(other.parse::<Location>().unwrap_err().to_string().contains("--replace-with"));
    }
}

#[test]
fn the_state_store_may_be_named_in_kops_config_files() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let configured = |config| configured_state_store(config, Some(home)).map(|state| state.map(|it| it.to_string()));
    assert_eq!(configured(None).unwrap(), None);

    fs::create_dir(home.join(".kops")).unwrap();
    fs::write(home.join(".kops/config"), "kops_state_store: s3://second").unwrap();
    assert_eq!(configured(None).unwrap().unwrap(), "s3://second");
    fs::write(home.join(".kops.yaml"), "KOPS_STATE_STORE: s3://first").unwrap();
    assert_eq!(configured(None).unwrap().unwrap(), "s3://first");

    let chosen = home.join("chosen.json");
    assert!(configured(Some(&chosen)).unwrap_err().to_string().contains("chosen.json: cannot read it"));
    fs::write(&chosen, r#"{"kops_state_store": "s3://chosen"}"#).unwrap();
    assert_eq!(configured(Some(&chosen)).unwrap().unwrap(), "s3://chosen");
}
