//! The evidence that a cluster's API stays up.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use crate::Cluster;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Runs `work` while reading from etcd through the API, with `pause` between reads, one connection each and no
    /// retries. Returns its result and the number of answers, or the first failure.
    pub async fn keeps_answering<T>(&self, pause: Duration, work: impl Future<Output = Result<T>>) -> Result<(T, u32)> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        let mut answers = 0;
        let ask = async {
            loop {
                let namespaces = Api::<Namespace>::all(Client::try_from(config.clone())?);
                let answer = tokio::time::timeout(REQUEST_TIMEOUT, namespaces.get("default")).await;
                answer.context("the API did not answer")?.context("the API refused")?;
                answers += 1;
                tokio::time::sleep(pause).await;
            }
        };
        let result: Result<T> = tokio::select! {
            result = work => result,
            failure = ask => failure,
        };
        Ok((result?, answers))
    }
}
