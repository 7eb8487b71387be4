//! The actions of classic load balancers and of target groups.

use super::request::Paging;
use super::{Request, Xml, unknown_action};
use crate::aws::world::{Outcome, Refusal, Target, World};
use crate::aws::{BalancerKind, State, TargetState};

const TARGETS_A_CALL: usize = 1000;
const BALANCERS: Paging = Paging { parameter: "PageSize", allowed: 1..=400, default: 400 };

pub(super) fn perform_classic(world: &mut World, request: &Request) -> Outcome<Xml> {
    if request.action() == "DescribeLoadBalancers" {
        return describe(world, request, BalancerKind::Classic, "LoadBalancerDescriptions");
    }
    let key: String = request.required("LoadBalancerName")?;
    let balancer = world.balancer_by_key(BalancerKind::Classic, &key)?;
    let ids = || request.bounded_list("Instances.member.#.InstanceId", 1..=TARGETS_A_CALL);
    match request.action() {
        "DescribeInstanceHealth" => {
            return Ok(Xml::new().members("InstanceStates", balancer.targets.iter().map(classic_health_xml)));
        }
        "RegisterInstancesWithLoadBalancer" => register(world, &key, &ids()?, "InvalidInstance")?,
        "DeregisterInstancesFromLoadBalancer" => deregister(world, &key, &ids()?, "InvalidInstance")?,
        _ => return Err(unknown_action(request)),
    }
    let registered = world.balancer(&key)?.targets.iter().filter(|(_, target)| target.state != TargetState::Draining);
    Ok(Xml::new().members("Instances", registered.map(|(id, _)| Xml::new().text("InstanceId", id))))
}

pub(super) fn perform_v2(world: &mut World, request: &Request) -> Outcome<Xml> {
    match request.action() {
        "DescribeLoadBalancers" => return describe(world, request, BalancerKind::TargetGroup, "LoadBalancers"),
        "DescribeTargetGroups" => return describe(world, request, BalancerKind::TargetGroup, "TargetGroups"),
        _ => {}
    }
    let balancer = world.balancer_by_key(BalancerKind::TargetGroup, &request.required::<String>("TargetGroupArn")?)?;
    let (name, port) = (balancer.spec.name.clone(), balancer.spec.port);
    let ids = || -> Outcome<_> {
        let ids = request.bounded_list("Targets.member.#.Id", 1..=TARGETS_A_CALL)?;
        let mut ports = (1..=ids.len()).filter_map(|n| request.get(&format!("Targets.member.{n}.Port")));
        match ports.find(|given| *given != port.to_string()) {
            Some(other) => Err(Refusal::new("InvalidTarget", format!("Targets here use port {port}, not {other}"))),
            None => Ok(ids),
        }
    };
    match request.action() {
        "DescribeTargetHealth" => {
            let targets = balancer.targets.iter().map(|(id, target)| target_health_xml(id, port, target));
            return Ok(Xml::new().members("TargetHealthDescriptions", targets));
        }
        "RegisterTargets" => register(world, &name, &ids()?, "InvalidTarget")?,
        "DeregisterTargets" => deregister(world, &name, &ids()?, "InvalidTarget")?,
        _ => return Err(unknown_action(request)),
    }
    Ok(Xml::new())
}

fn describe(world: &World, request: &Request, kind: BalancerKind, list: &str) -> Outcome<Xml> {
    let of_kind = world.balancers.iter().filter(|(_, balancer)| balancer.spec.kind == kind);
    let (balancers, marker) = request.page(&BALANCERS, world.page_limit, of_kind)?;
    let entries = balancers.into_iter().map(|balancer| {
        let arn = balancer.key.replace(":targetgroup/", ":loadbalancer/net/");
        match list {
            "TargetGroups" => Xml::new()
                .text("TargetGroupArn", &balancer.key)
                .text("TargetType", "instance")
                .members("LoadBalancerArns", [Xml::value(arn)]),
            _ => Xml::new()
                .optional("LoadBalancerArn", (kind == BalancerKind::TargetGroup).then_some(arn))
                .text("LoadBalancerName", &balancer.spec.name)
                .text("DNSName", &balancer.spec.dns_name),
        }
    });
    Ok(Xml::new().members(list, entries).optional("NextMarker", marker))
}

fn register(world: &mut World, balancer: &str, ids: &[&str], code: &str) -> Outcome {
    if let Some(id) = ids.iter().find(|id| !world.instance(id).is_ok_and(|it| it.state == State::Running)) {
        let message = format!("The following targets are not in a running state and cannot be registered: '{id}'");
        return Err(Refusal::new(code, message));
    }
    ids.iter().for_each(|id| world.register(balancer, id));
    Ok(())
}

fn deregister(world: &mut World, balancer: &str, ids: &[&str], code: &str) -> Outcome {
    if let Some(id) = ids.iter().find(|id| world.instance(id).is_err()) {
        return Err(Refusal::new(code, format!("The following targets are not valid instances: '{id}'")));
    }
    ids.iter().for_each(|id| world.deregister(balancer, id));
    Ok(())
}

fn classic_health_xml((id, target): (&String, &Target)) -> Xml {
    let (state, reason, description) = match target.state {
        TargetState::Initial => ("OutOfService", "ELB", "Instance registration is still in progress."),
        TargetState::Healthy => ("InService", "N/A", "N/A"),
        TargetState::Unhealthy => (
            "OutOfService",
            "Instance",
            "Instance has failed at least the UnhealthyThreshold number of health checks consecutively.",
        ),
        TargetState::Draining => ("InService", "N/A", "Instance deregistration currently in progress."),
        TargetState::Unused => ("OutOfService", "Instance", "Instance is in terminated state."),
    };
    Xml::new().text("InstanceId", id).text("State", state).text("ReasonCode", reason).text("Description", description)
}

fn target_health_xml(id: &str, port: u16, target: &Target) -> Xml {
    let (state, why) = match target.state {
        TargetState::Initial => ("initial", Some(("Elb.InitialHealthChecking", "Initial health checks in progress"))),
        TargetState::Healthy => ("healthy", None),
        TargetState::Unhealthy => ("unhealthy", Some(("Target.FailedHealthChecks", "Health checks failed"))),
        TargetState::Draining => {
            ("draining", Some(("Target.DeregistrationInProgress", "Target deregistration is in progress")))
        }
        TargetState::Unused => ("unused", Some(("Target.InvalidState", "Target is in the terminated state"))),
    };
    let (reason, description) = why.unzip();
    Xml::new().child("Target", Xml::new().text("Id", id).text("Port", port)).text("HealthCheckPort", port).child(
        "TargetHealth",
        Xml::new().text("State", state).optional("Reason", reason).optional("Description", description),
    )
}
