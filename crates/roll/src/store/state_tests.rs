//! A kops roll's lock and record on each kind of S3 server.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use futures::future::join_all;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use stanchion_aws::Settings;
use stanchion_lab::aws::{BucketSpec, Conditions, FakeBucket};
use tokio::sync::Mutex;

use super::state::KopsStore;
use crate::kops::{self, ClusterFolder, StateStore};
use crate::observe::{Access, Connection};
use crate::record::Record;

const FILE: &str = "c/backups/stanchion/roll.json";
const WITHOUT_CONDITIONS: [Conditions; 3] = [Conditions::CreateOnly, Conditions::Ignored, Conditions::Refused];

type Lease = Arc<Mutex<Option<Value>>>;

struct Site {
    bucket: FakeBucket,
    folder: ClusterFolder,
    lease: Lease,
    connection: Arc<Connection>,
}

/// An API server that has room for one Lease.
async fn keep_lease(State(lease): State<Lease>, method: Method, body: String) -> (StatusCode, String) {
    let mut lease = lease.lock().await;
    if method != Method::GET {
        *lease = Some(serde_json::from_str(&body).unwrap());
    }
    let absent = json!({"status": "Failure", "reason": "NotFound", "code": 404});
    lease.as_ref().map_or((StatusCode::NOT_FOUND, absent.to_string()), |lease| (StatusCode::OK, lease.to_string()))
}

impl Site {
    async fn start(conditions: Conditions) -> Self {
        let bucket = FakeBucket::start(BucketSpec { conditions, ..BucketSpec::default() }).await.unwrap();
        let aws = Settings::fixed(&bucket.endpoint(), "us-east-1", "dummy", "dummy");
        let folder = StateStore::open(&"s3://state".parse().unwrap(), &aws).await.unwrap().folder("c").unwrap();

        let (listener, lease) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Lease::default());
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let routes = axum::Router::new().fallback(keep_lease).with_state(lease.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let access = Access { kubeconfig: Some(file.path().to_owned()), ..Access::default() };
        let connection = Arc::new(Connection::open(&access, None, None, None).await.unwrap());
        Self { bucket, folder, lease, connection }
    }

    fn store(&self) -> KopsStore {
        KopsStore::new(self.folder.clone(), Some(self.connection.clone()))
    }

    fn cloud_only_store(&self) -> KopsStore {
        KopsStore::new(self.folder.clone(), None)
    }

    /// Whether a record is in the file, and whether one is on the Lease.
    async fn places(&self) -> (bool, bool) {
        let in_file = self.bucket.objects(FILE).values().any(|text| text.contains("groups"));
        (in_file, json!(*self.lease.lock().await).to_string().contains("groups"))
    }
}

/// Each group with its configuration.
fn record(groups: &[(&str, &str)]) -> Record {
    let group = |(name, configuration): &(&str, &str)| {
        ((*name).to_owned(), json!({"role": "Node", "configuration": configuration}))
    };
    let text = json!({"format": 1, "groups": groups.iter().map(group).collect::<Value>()}).to_string();
    Record::decode(Some(&text)).unwrap()
}

async fn save(mut store: KopsStore, found: &Record, saved: &Record) {
    assert_eq!((&store.peek().await.unwrap(), &store.lock().await.unwrap()), (found, found));
    store.save(saved).await.unwrap();
    assert!(store.is_held());
    store.unlock().await;
}

#[tokio::test]
async fn the_record_is_on_the_lease_only_without_conditional_writes_and_nothing_is_left() {
    let run = async |conditions| {
        let (site, begun) = (Site::start(conditions).await, record(&[("a", "1")]));
        site.store().peek().await.unwrap();
        assert_eq!(site.bucket.writes(), 0, "a preview wrote");
        site.bucket.put("c/backups/stanchion/probe", "of a killed roll");

        save(site.store(), &Record::default(), &begun).await;
        let on_lease = WITHOUT_CONDITIONS.contains(&conditions);
        assert_eq!(site.places().await, (!on_lease, on_lease), "{conditions:?}");
        assert_eq!(site.lease.lock().await.is_some(), on_lease, "{conditions:?}");
        // The server is upgraded in mid-roll.
        site.bucket.set_conditions(if on_lease { Conditions::Enforced } else { conditions });
        save(site.store(), &begun, &Record::default()).await;
        assert_eq!((site.places().await, site.bucket.objects("").len()), ((false, false), 0), "{conditions:?}");
    };
    join_all([Conditions::Enforced, Conditions::UnquotedOnly].into_iter().chain(WITHOUT_CONDITIONS).map(run)).await;
}

#[tokio::test]
async fn a_record_in_the_file_is_found_and_moved_to_the_lease() {
    let (site, first) = (Site::start(Conditions::Ignored).await, record(&[("a", "1"), ("b", "1")]));
    site.bucket.put(FILE, format!(r#"{{"record": {}}}"#, first.encode().unwrap().unwrap()));
    save(site.store(), &first, &first).await;
    assert_eq!(site.places().await, (false, true));

    save(site.cloud_only_store(), &Record::default(), &record(&[("b", "2")])).await;
    let both = record(&[("a", "1"), ("b", "2")]);
    save(site.store(), &both, &both).await;
    assert_eq!(site.places().await, (false, true));
}

#[tokio::test]
async fn a_running_roll_keeps_another_out_whether_or_not_that_sees_the_lease() {
    let run = async |(conditions, sees_lease)| {
        let site = Site::start(conditions).await;
        let renew = async {
            for second in 0..60 {
                let renewed = format!("2026-01-01T00:00:{second:02}Z").parse().ok();
                let holder = "other".to_owned();
                let lock =
                    stanchion_control::lease::Record { holder, duration_seconds: 10, renewed, ..Default::default() };
                site.bucket.put(FILE, json!({"lock": lock}).to_string());
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        };
        let mut store = if sees_lease { site.store() } else { site.cloud_only_store() };
        let refusal = tokio::select! { biased; () = renew => panic!("no verdict"), locked = store.lock() => locked };
        assert!(refusal.unwrap_err().to_string().contains("other is rolling this cluster") && !store.is_held());
    };
    join_all([(Conditions::UnquotedOnly, true), (Conditions::Refused, true), (Conditions::Ignored, false)].map(run))
        .await;
}

#[tokio::test]
async fn a_server_that_wants_bare_e_tags_still_refuses_a_stale_one() {
    let Site { folder, bucket, .. } = Site::start(Conditions::UnquotedOnly).await;
    let first = folder.create("x", b"1".into()).await.unwrap();
    let second = folder.replace("x", b"2".into(), &first).await.unwrap();
    assert!(matches!(folder.replace("x", b"3".into(), &first).await, Err(kops::Error::Conflict(_))));
    let before = bucket.writes();
    folder.replace("x", b"4".into(), &second).await.unwrap();
    assert_eq!(bucket.writes(), before + 1);
}
