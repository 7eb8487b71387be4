//! Elastic IPs, with one body against the stand-in and against moto.

use stanchion_aws::Client;
use stanchion_lab::moto::Moto;

use crate::fixture::{Account, nodes, quick_client};

/// The account has two instances, and one free address tagged `role=web`.
async fn an_address_passes_from_one_instance_to_the_other(client: &Client) {
    let only = async || <[_; 1]>::try_from(client.elastic_ips().await.unwrap()).unwrap()[0].clone();
    let address = only().await;
    assert!(address.public_ip.parse::<std::net::Ipv4Addr>().is_ok(), "{address:?}");
    assert_eq!((address.instance_id, address.interface_id, &*address.tags["role"]), (None, None, "web"));

    let hosts = client.address_hosts().await.unwrap();
    assert_eq!(hosts.len(), 2);
    for host in hosts {
        assert_eq!((host.state.as_str(), host.border_group()), ("running", "us-east-1"));
        client.associate_address(&address.allocation_id, host.primary_interface_id.as_ref().unwrap()).await.unwrap();
        assert_eq!(only().await.interface_id, host.primary_interface_id);
    }
}

#[tokio::test]
async fn on_the_stand_in() {
    let account = Account::with(nodes(2)).await;
    account.cloud.allocate_address([203, 0, 113, 10].into(), &[("role", "web")], None);
    an_address_passes_from_one_instance_to_the_other(&account.client).await;
}

/// moto is slow to start, so this shares the one of `conformance`.
pub async fn on_moto(moto: &Moto) {
    let tag = "TagSpecification.1.ResourceType=elastic-ip&TagSpecification.1.Tag.1.Key=role";
    for action in [
        "RunInstances&ImageId=ami-12c6146b&MinCount=2&MaxCount=2".to_owned(),
        format!("AllocateAddress&Domain=vpc&{tag}&TagSpecification.1.Tag.1.Value=web"),
    ] {
        moto.query("ec2", &format!("Action={action}")).await.unwrap();
    }
    an_address_passes_from_one_instance_to_the_other(&quick_client(moto.settings())).await;
}
