//! moto on loopback: an AWS that we did not write, to check the client's wire format against.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stanchion_aws::Settings;

use crate::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use crate::service::{Service, plain_http};
use crate::tools::{self, Tool};
use crate::wait;

const REGION: &str = "us-east-1";

/// Ends with its handle, or with this process.
pub struct Moto {
    endpoint: String,
    http: reqwest::Client,
    _service: Service,
}

impl Moto {
    pub async fn start() -> Result<Self> {
        let arguments = ["--host=127.0.0.1", "--port=0"].map(str::to_owned);
        let env = [("AWS_EC2_METADATA_DISABLED", "true"), ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false"), ("NO_COLOR", "1")];
        let service = Service::start(&tools::path(Tool::Moto)?, &arguments, &env, &[])?;
        let endpoint = wait::until("moto to listen", || async {
            let log = service.log();
            let announced = log.split_once("Running on ").and_then(|(_, rest)| rest.split_once('\n'));
            Ok(announced.with_context(|| format!("it printed:\n{log}"))?.0.trim().to_owned())
        });
        // moto loads each service at its first call, which takes long on a busy machine.
        Ok(Self { endpoint: endpoint.await?, http: plain_http(Duration::from_secs(120))?, _service: service })
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    pub fn settings(&self) -> Settings {
        Settings::fixed(&self.endpoint, REGION, ACCESS_KEY_ID, SECRET_ACCESS_KEY)
    }

    pub async fn create_bucket(&self, name: &str) -> Result<()> {
        let request = self.http.put(format!("{}/{name}", self.endpoint)).header("authorization", scope("s3"));
        Ok(request.send().await?.error_for_status().map(drop)?)
    }

    /// Sends a Query request that the client lacks, such as `Action=CreateLaunchTemplate&…`, and returns the reply.
    pub async fn query(&self, service: &str, form: &str) -> Result<String> {
        let request = self.http.post(&self.endpoint).header("authorization", scope(service)).body(form.to_owned());
        let reply = request.header("content-type", "application/x-www-form-urlencoded").send().await?;
        let (status, body) = (reply.status(), reply.text().await?);
        ensure!(status.is_success(), "moto answered {status}: {body}");
        Ok(body)
    }
}

/// moto checks no signature, but takes the service and region from its scope.
fn scope(service: &str) -> String {
    format!("AWS4-HMAC-SHA256 Credential={ACCESS_KEY_ID}/20260101/{REGION}/{service}/aws4_request")
}
