//! A real S3 server, SeaweedFS, on loopback. It checks signatures and enforces conditional writes.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use stanchion_aws::{Settings, s3_store};
use tokio::net::TcpStream;

use crate::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use crate::service::{Service, plain_http};
use crate::tools::{self, Tool};
use crate::wait;

const REGION: &str = "us-east-1";
/// SeaweedFS serves gRPC this far above each of its four ports.
const GRPC_OFFSET: u16 = 10_000;

/// Ends with its handle, or with this process. It takes the stand-in AWS's key.
///
/// Writers that race for one object are served seconds apart.
pub struct S3Server {
    service: Service,
    ports: Ports,
}

/// SeaweedFS cannot pick free ports itself. It also names sockets in `/tmp` after them, so two servers must not share
/// ports even in different network namespaces: hence a lock file.
struct Ports {
    first: u16,
    _claim: File,
}

impl Ports {
    fn claim() -> Result<Self> {
        let folder = tools::cache()?.join("s3-ports");
        fs::create_dir_all(&folder)?;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        // With the offset, still below the ports that the kernel hands out.
        for first in (19_400..19_800).step_by(4) {
            let claim = File::create(folder.join(first.to_string()))?;
            if claim.try_lock().is_ok() && (first..first + 4).all(|port| is_free(port) && is_free(port + GRPC_OFFSET)) {
                return Ok(Self { first, _claim: claim });
            }
        }
        bail!("no ports are free for an S3 server")
    }

    fn all(&self) -> [u16; 4] {
        [0, 1, 2, 3].map(|n| self.first + n)
    }
}

impl S3Server {
    pub async fn start() -> Result<Self> {
        let ports = Ports::claim()?;
        let [s3, master, volume, filer] = ports.all();
        let arguments = format!(
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
             -master.port={master} -volume.port={volume} -volume.minFreeSpace=0 \
             -filer.port={filer} -filer.localSocket=filer.sock \
             -s3 -s3.port={s3} -s3.port.iceberg=0 -s3.localSocket=s3.sock"
        );
        let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
        let env = [
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY),
            ("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1"),
        ];
        let sockets = [("s3", s3), ("master", master), ("volume", volume), ("filer", filer)]
            .map(|(part, port)| format!("/tmp/seaweedfs-{part}-grpc-{}.sock", port + GRPC_OFFSET));
        let service = Service::start(&tools::path(Tool::SeaweedFs)?, &arguments, &env, &sockets)?;
        let listening = wait::until("the S3 server to listen", || async {
            Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, s3)).await?)
        });
        listening.await.with_context(|| service.log())?;
        Ok(Self { service, ports })
    }

    /// Opens the bucket once it takes conditional writes. The first is quick; others wait until the server is 15 seconds old.
    pub async fn create_bucket(&self, name: &str) -> Result<Arc<dyn ObjectStore>> {
        let ready = wait::until("the bucket to take a write", || self.try_bucket(name)).await;
        ready.with_context(|| self.service.log())
    }

    async fn try_bucket(&self, name: &str) -> Result<Arc<dyn ObjectStore>> {
        // To SeaweedFS a bucket is a folder of its filer. A conflict means that it is there already.
        let [.., filer] = self.ports.all();
        let folder = format!("http://127.0.0.1:{filer}/buckets/{name}/");
        let reply = plain_http(Duration::from_secs(10))?.post(folder).send().await?;
        if reply.status() != reqwest::StatusCode::CONFLICT {
            reply.error_for_status()?;
        }
        let (store, probe) = (s3_store(&self.settings(), name).await?, Path::from("probe"));
        // Conditional writes need the server's lock service, which starts later than the rest.
        match store.put_opts(&probe, "ready?".into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        store.delete(&probe).await?;
        Ok(store)
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports.first)
    }

    pub fn settings(&self) -> Settings {
        Settings::fixed(&self.endpoint(), REGION, ACCESS_KEY_ID, SECRET_ACCESS_KEY)
    }

    /// kops's variables that point another process at this server.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("S3_ENDPOINT", self.endpoint()),
            ("S3_REGION", REGION.to_owned()),
            ("S3_ACCESS_KEY_ID", ACCESS_KEY_ID.to_owned()),
            ("S3_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY.to_owned()),
        ]
    }
}
