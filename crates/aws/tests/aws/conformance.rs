//! Every call, with one body, against the stand-in and against moto. If the client and the stand-in shared a
//! misunderstanding of the wire format, moto would not.

use std::time::Duration;

use stanchion_aws::{Balancer, Capacity, Client, Filter, Group, TagFilter, Target, TargetState, TemplateRef};
use stanchion_lab::aws::{BalancerKind, BalancerSpec, GroupSpec, HealthCheck, Override, Source, TemplateSpec};
use stanchion_lab::moto::Moto;
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;

use crate::fixture::{Account, CLUSTERS, eventually, nodes, unthrottled};

const AWKWARD: &str = "a & <b> = \"ü\" + 100%";

/// An account with one of everything, for other tests too.
pub async fn furnished_stand_in() -> Account {
    let account = Account::empty(unthrottled());
    let cloud = &account.cloud;
    cloud.create_template("arm", "").unwrap();
    cloud.create_template_version("arm", "").unwrap();
    cloud.create_launch_configuration("old", "");
    for (name, kind) in [("classic", BalancerKind::Classic), ("web", BalancerKind::TargetGroup)] {
        let spec = BalancerSpec::new(name, kind, 80, HealthCheck::Running);
        cloud.create_balancer(BalancerSpec { deregistration_delay: Duration::from_millis(100), ..spec }).unwrap();
    }
    let arm =
        Override { instance_type: "m6g.large".into(), template: Some(TemplateSpec::new("arm", "1")), weight: Some(2) };
    let mixed = Source::Mixed(TemplateSpec::new("nodes", "$Default"), vec![arm]);
    cloud.create_group(GroupSpec::new("mixed", 0, mixed).tagged("cluster", "other")).unwrap();
    let legacy = GroupSpec::new("legacy", 1, Source::Configuration("old".into())).tagged("cluster", "other");
    cloud.create_group(GroupSpec { warm_pool: Some(1), suspended: vec!["AZRebalance".into()], ..legacy }).unwrap();
    let balancers = vec!["classic".into(), "web".into()];
    account.add(GroupSpec { min: 1, max: 5, balancers, ..nodes(2) }).await;
    account
}

async fn furnish(moto: &Moto) {
    let query = async |service, form: &str| moto.query(service, form).await.unwrap();
    let field = |reply: String, name: &str| {
        let (_, rest) = reply.split_once(&format!("<{name}>")).unwrap();
        rest.split_once('<').unwrap().0.to_owned()
    };
    let data = "LaunchTemplateData.ImageId=ami-12c6146b&LaunchTemplateData.InstanceType=t3.medium";
    for (action, name) in [("", "nodes"), ("", "arm"), ("Version", "arm")] {
        query("ec2", &format!("Action=CreateLaunchTemplate{action}&LaunchTemplateName={name}&{data}")).await;
    }
    let vpc = field(query("ec2", "Action=DescribeVpcs").await, "vpcId");
    let web = format!("Version=2015-12-01&Action=CreateTargetGroup&Name=web&Protocol=TCP&Port=80&VpcId={vpc}");
    let arn = field(query("elasticloadbalancing", &web).await, "TargetGroupArn");
    let subnet = field(query("ec2", "Action=DescribeSubnets").await, "subnetId");
    let front = format!("Version=2015-12-01&Action=CreateLoadBalancer&Name=web&Type=network&Subnets.member.1={subnet}");
    let front = field(query("elasticloadbalancing", &front).await, "LoadBalancerArn");
    let listener = format!(
        "Version=2015-12-01&Action=CreateListener&LoadBalancerArn={front}&Protocol=TCP&Port=80\
         &DefaultActions.member.1.Type=forward&DefaultActions.member.1.TargetGroupArn={arn}"
    );
    query("elasticloadbalancing", &listener).await;
    let zone = "AvailabilityZones.member.1=us-east-1a";
    let classic = format!(
        "Version=2012-06-01&Action=CreateLoadBalancer&LoadBalancerName=classic&{zone}&Listeners.member.1.Protocol=tcp\
         &Listeners.member.1.LoadBalancerPort=80&Listeners.member.1.InstancePort=80"
    );
    query("elasticloadbalancing", &classic).await;
    let group = format!("CreateAutoScalingGroup&{zone}&AutoScalingGroupName");
    let tag = "Tags.member.1.Key=cluster&Tags.member.1.PropagateAtLaunch=true&Tags.member.1.Value";
    let policy = "MixedInstancesPolicy.LaunchTemplate";
    let arm = format!("{policy}.Overrides.member.1");
    for action in [
        "CreateLaunchConfiguration&LaunchConfigurationName=old&ImageId=ami-12c6146b&InstanceType=t3.medium".to_owned(),
        format!("{group}=legacy&MinSize=1&MaxSize=1&{tag}=other&LaunchConfigurationName=old"),
        "PutWarmPool&AutoScalingGroupName=legacy&MinSize=1".to_owned(),
        "SuspendProcesses&AutoScalingGroupName=legacy&ScalingProcesses.member.1=AZRebalance".to_owned(),
        format!(
            "{group}=mixed&MinSize=0&MaxSize=0&{tag}=other\
             &{policy}.LaunchTemplateSpecification.LaunchTemplateName=nodes\
             &{policy}.LaunchTemplateSpecification.Version=$Default&{arm}.InstanceType=m6g.large\
             &{arm}.WeightedCapacity=2&{arm}.LaunchTemplateSpecification.LaunchTemplateName=arm\
             &{arm}.LaunchTemplateSpecification.Version=1"
        ),
        format!(
            "{group}=nodes&MinSize=1&DesiredCapacity=2&MaxSize=5&{tag}=ours&LaunchTemplate.LaunchTemplateName=nodes\
             &LaunchTemplate.Version=$Latest&LoadBalancerNames.member.1=classic&TargetGroupARNs.member.1={arn}"
        ),
    ] {
        query("autoscaling", &format!("Action={action}")).await;
    }
}

#[tokio::test]
async fn every_call_works_on_the_stand_in() {
    let account = furnished_stand_in().await;
    make_every_call(&account.client).await;
}

#[tokio::test]
async fn every_call_works_on_moto() {
    let Some(_) = requirements::tool(Tool::Moto).unwrap() else { return };
    let moto = Moto::start().await.unwrap();
    crate::elastic_ip::on_moto(&moto).await;
    furnish(&moto).await;
    make_every_call(&Client::new(&moto.settings()).unwrap()).await;
}

async fn make_every_call(client: &Client) {
    groups_are_described(client).await;
    load_balancers_are_described(client).await;
    templates_are_described(client).await;
    instances_are_described_and_tagged(client).await;
    targets_come_and_go(client).await;
    members_come_and_go(client).await;
}

async fn group(client: &Client, name: &str) -> Group {
    client.groups_tagged(CLUSTERS).await.unwrap().into_iter().find(|group| group.name == name).unwrap()
}

async fn in_service(client: &Client) -> Vec<String> {
    let members = group(client, "nodes").await.instances.into_iter();
    members.filter(|member| member.lifecycle_state == "InService").map(|member| member.id).collect()
}

fn named(template: &Option<TemplateRef>) -> (&str, &str) {
    let template = template.as_ref().unwrap();
    (template.name.as_deref().unwrap(), template.version.as_deref().unwrap())
}

async fn groups_are_described(client: &Client) {
    let names = |groups: Vec<Group>| groups.into_iter().map(|group| group.name).collect::<Vec<_>>();
    assert_eq!(names(client.groups_tagged(CLUSTERS).await.unwrap()), ["legacy", "mixed", "nodes"]);
    assert_eq!(names(client.groups_tagged(TagFilter::KeyValue("cluster", "ours")).await.unwrap()), ["nodes"]);
    assert_eq!(client.groups_tagged(TagFilter::Key("absent")).await.unwrap(), []);

    let nodes = group(client, "nodes").await;
    assert_eq!((nodes.min_size, nodes.desired_capacity, nodes.max_size), (Some(1), Some(2), Some(5)));
    assert_eq!((nodes.status, nodes.has_warm_pool, nodes.mixed_policy), (None, false, None));
    assert_eq!(named(&nodes.launch_template), ("nodes", "$Latest"));
    assert_eq!(nodes.tags["cluster"], "ours");
    assert_eq!(nodes.zones, ["us-east-1a"]);
    assert_eq!(nodes.instances.len(), 2);
    let member = &nodes.instances[0];
    assert_eq!(named(&member.launch_template), ("nodes", "1"));
    assert_eq!([&member.instance_type, &member.zone, &member.health], ["t3.medium", "us-east-1a", "Healthy"]);

    let legacy = group(client, "legacy").await;
    assert_eq!(legacy.launch_configuration.as_deref(), Some("old"));
    assert_eq!(legacy.instances[0].launch_configuration.as_deref(), Some("old"));
    assert_eq!(legacy.suspended_processes, ["AZRebalance"]);
    assert!(legacy.has_warm_pool);

    let policy = group(client, "mixed").await.mixed_policy.unwrap();
    assert_eq!(named(&policy.launch_template), ("nodes", "$Default"));
    assert_eq!(policy.overrides[0].instance_type.as_deref(), Some("m6g.large"));
    assert_eq!(policy.overrides[0].weighted_capacity, Some(2));
    assert_eq!(named(&policy.overrides[0].launch_template), ("arm", "1"));

    // moto never has an activity or a warm instance, so this checks only that both answer with a list.
    assert_eq!(client.warm_pool("mixed").await.unwrap(), []);
    assert_eq!(client.scaling_activities("mixed", 5).await.unwrap(), []);
}

async fn load_balancers_are_described(client: &Client) {
    let balancers = client.load_balancers().await.unwrap();
    assert!(balancers.iter().all(|balancer| balancer.dns_name.starts_with(&balancer.name)), "{balancers:?}");
    let targets: Vec<_> = balancers.into_iter().flat_map(|balancer| balancer.instance_targets).collect();
    assert_eq!(targets, Vec::from_iter(group(client, "nodes").await.balancers()));
}

async fn templates_are_described(client: &Client) {
    let arm = client.launch_templates_by_name(&["arm", "deleted"]).await.unwrap();
    assert_eq!(arm.len(), 1);
    assert_eq!((arm[0].name.as_str(), arm[0].default_version, arm[0].latest_version), ("arm", Some(1), Some(2)));
    assert_eq!(client.launch_templates_by_id(&[&arm[0].id]).await.unwrap(), arm);
    assert_eq!(client.launch_templates_by_name(&["nodes", "arm", "arm"]).await.unwrap().len(), 2);
}

async fn instances_are_described_and_tagged(client: &Client) {
    let ids = in_service(client).await;
    let filters = [Filter::new("tag:cluster", &["ours"]), Filter::new("instance-state-name", &["pending", "running"])];
    assert_eq!(client.instances(&filters).await.unwrap().len(), 2);
    let instance = client.instances_by_id(&[ids[0].as_str(), "i-0123456789abcdef0"]).await.unwrap().remove(0);
    assert_eq!([&instance.id, &instance.state], [&ids[0], "running"]);
    assert_eq!([&instance.instance_type, &instance.zone], ["t3.medium", "us-east-1a"]);
    let host = instance.private_ip.unwrap().replace('.', "-");
    assert_eq!(instance.private_dns_name.unwrap(), format!("ip-{host}.ec2.internal"));
    assert_eq!(instance.tags["aws:autoscaling:groupName"], "nodes");
    assert_eq!(instance.tags["aws:ec2launchtemplate:version"], "1");

    let marked = async || client.instances(&[Filter::new("tag-key", &["example.com/mark"])]).await.unwrap();
    client.create_tags(&ids, &[("example.com/mark", AWKWARD), ("empty", "")]).await.unwrap();
    eventually("both to be tagged", async || marked().await.len() == 2).await;
    client.delete_tags(&ids[..1], &["example.com/mark"]).await.unwrap();
    client.delete_tags(&ids, &[]).await.unwrap();
    eventually("one to be untagged", async || marked().await.len() == 1).await;
    let tags = marked().await.remove(0).tags;
    assert_eq!([&tags["example.com/mark"], &tags["empty"]], [AWKWARD, ""]);
}

async fn targets_come_and_go(client: &Client) {
    let balancers: Vec<_> = group(client, "nodes").await.balancers().collect();
    assert_eq!(
        balancers.iter().map(Balancer::to_string).collect::<Vec<_>>(),
        ["load balancer classic", "target group web"]
    );
    let outsider = group(client, "legacy").await.instances.remove(0).id;
    for (balancer, port) in balancers.iter().zip([None, Some(80)]) {
        let target = Target { id: outsider.clone(), port };
        let state = async || {
            let health = client.target_health(balancer).await.unwrap();
            health.iter().find(|health| health.target == target).map(|health| health.state)
        };
        client.register_targets(balancer, std::slice::from_ref(&target)).await.unwrap();
        eventually("it to be healthy", async || state().await == Some(TargetState::Healthy)).await;
        client.deregister_targets(balancer, std::slice::from_ref(&target)).await.unwrap();
        eventually("it to be gone", async || state().await.is_none()).await;
        assert_eq!(client.target_health(balancer).await.unwrap().len(), 2);
    }
    let error = client.target_health(&Balancer::Classic("absent".into())).await.unwrap_err();
    assert_eq!((error.is_not_found(), error.code.as_deref()), (true, Some("LoadBalancerNotFound")));
}

async fn members_come_and_go(client: &Client) {
    let desired = async || group(client, "nodes").await.desired_capacity.unwrap();
    let serving = async |count: usize, without: &str| {
        let ids = in_service(client).await;
        ids.len() == count && !ids.iter().any(|id| id == without)
    };
    let ids = in_service(client).await;
    let (first, second) = (&ids[0], &ids[1]);

    for value in [Some(r#"{"a": "b c"}"#), Some("changed"), None] {
        client.set_group_tag("nodes", "example.com/note", value).await.unwrap();
        assert_eq!(group(client, "nodes").await.tags.get("example.com/note").map(String::as_str), value);
    }

    client.detach_instances("nodes", &[first], Capacity::Decrement).await.unwrap();
    assert_eq!(desired().await, 1);
    eventually("it to leave", async || group(client, "nodes").await.instances.len() == 1).await;
    client.attach_instances("nodes", &[first]).await.unwrap();
    assert_eq!(desired().await, 2);
    eventually("it to be back", async || in_service(client).await.contains(first)).await;

    client.detach_instances("nodes", &[second], Capacity::Keep).await.unwrap();
    eventually("a replacement", async || serving(2, second).await).await;
    client.terminate_instances(&[first]).await.unwrap();
    eventually("another replacement", async || serving(2, first).await).await;
    eventually("termination", async || client.instances_by_id(&[first]).await.unwrap()[0].state == "terminated").await;
    client.set_desired_capacity("nodes", 3).await.unwrap();
    eventually("a third member", async || serving(3, first).await).await;

    let error = client.terminate_instances(&["i-0123456789abcdef0"]).await.unwrap_err();
    assert_eq!((error.is_not_found(), error.code.as_deref()), (true, Some("InvalidInstanceID.NotFound")));
}
