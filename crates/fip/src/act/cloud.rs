//! Assigns an address to a server.

use stanchion_hetzner::NetworkId;

use crate::cloud::{Cloud, CloudError, ErrorKind, hetzner_id, permitted};
use crate::picture::{Address, AddressKind, Server};

impl Cloud {
    /// Returns when the address has arrived.
    pub(crate) async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError> {
        match (self, address.kind) {
            (Self::Hetzner(client), AddressKind::Alias { network }) => {
                let from = address.server.as_ref().map(|id| hetzner_id(&id.0)).transpose()?;
                Ok(client
                    .move_alias(NetworkId(network), address.network.addr(), from, hetzner_id(&server.id.0)?)
                    .await?)
            }
            (Self::Hetzner(client), _) => {
                Ok(client.assign(hetzner_id(&address.id.0)?, hetzner_id(&server.id.0)?).await?)
            }
            (Self::Aws(client, permit), _) => {
                // AWS would displace an address that the instance was given after the last listing.
                let all = permitted(permit, client.elastic_ips()).await?;
                let mut others = all.iter().filter(|other| other.allocation_id != address.id.0);
                if let Some(other) = others.find(|other| other.instance_id.as_ref() == Some(&server.id.0)) {
                    return Err(CloudError::new(
                        ErrorKind::Failed,
                        format!("its instance has the Elastic IP {} by now", other.public_ip),
                    ));
                }
                let interface = server.interface.as_deref().unwrap_or_default();
                permitted(permit, client.associate_address(&address.id.0, interface)).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stanchion_aws as aws;
    use stanchion_lab::aws as stand_in;

    use super::*;
    use crate::api::config::Scope;
    use crate::picture::Inventory;

    /// One instance, and a free address that is tagged `role=web`.
    async fn aws_account() -> (stand_in::FakeAws, Cloud, Inventory) {
        let machines = Arc::new(stand_in::NoMachines::default());
        let account = stand_in::FakeAws::start(machines, stand_in::Options::default()).unwrap();
        account.create_template("nodes", "").unwrap();
        account.create_group(stand_in::GroupSpec::new("nodes", 1, stand_in::Source::latest("nodes"))).unwrap();
        account.settle(stanchion_lab::wait::DEFAULT_TIMEOUT).await.unwrap();
        account.allocate_address([203, 0, 113, 10].into(), &[("role", "web")], None);
        let once = aws::RetryPolicy { attempts: 1, ..Default::default() };
        let cloud =
            Cloud::Aws(aws::Client::new(&account.settings().with_retry_policy(once)).unwrap(), Arc::new(|| true));
        let inventory = cloud.inventory(&Scope::Selected("role=web".into()), &Default::default()).await.unwrap();
        (account, cloud, inventory)
    }

    #[tokio::test]
    async fn an_elastic_ip_that_came_after_the_listing_is_not_displaced() {
        let (account, cloud, Inventory { addresses, servers, .. }) = aws_account().await;
        let (foreign, instance) = ([203, 0, 113, 11].into(), account.instances()[0].id().to_owned());
        account.allocate_address(foreign, &[], Some(&instance));
        let error = cloud.assign(&addresses[0], &servers[0]).await.unwrap_err();
        assert!(error.to_string().contains("has the Elastic IP 203.0.113.11"), "{error}");
        assert_eq!(
            (account.address_holder(foreign), cloud.holder(&addresses[0]).await.unwrap()),
            (Some(instance), None)
        );
    }

    #[tokio::test]
    async fn throttling_by_aws_blames_neither_the_credentials_nor_the_instance() {
        let (account, cloud, Inventory { addresses, servers, .. }) = aws_account().await;
        account.inject("AssociateAddress", 1, stand_in::Fault::Fail("RequestLimitExceeded"));
        assert_eq!(cloud.assign(&addresses[0], &servers[0]).await.unwrap_err().kind, ErrorKind::RateLimited);
        cloud.assign(&addresses[0], &servers[0]).await.unwrap();
        assert_eq!(cloud.holder(&addresses[0]).await.unwrap().as_ref(), Some(&servers[0].id));
    }
}
