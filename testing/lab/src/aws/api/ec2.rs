//! EC2's actions.

use super::request::{Filter, Paging, filtered};
use super::{Request, Xml, elastic_ip, unknown_action};
use crate::aws::world::{ACCOUNT, Outcome, Refusal, World};
use crate::aws::{Address, Instance, State};

const INSTANCES: Paging = Paging { parameter: "MaxResults", allowed: 5..=1000, default: usize::MAX };
const TEMPLATES: Paging = Paging { parameter: "MaxResults", allowed: 1..=200, default: 200 };
const LONGEST_TAG_KEY: usize = 128;
const LONGEST_TAG_VALUE: usize = 256;

pub(super) fn perform(world: &mut World, request: &Request) -> Outcome<Xml> {
    match request.action() {
        "DescribeInstances" => describe_instances(world, request),
        "DescribeLaunchTemplates" => describe_templates(world, request),
        "CreateTags" => create_tags(world, request),
        "DeleteTags" => delete_tags(world, request),
        "TerminateInstances" => terminate(world, request),
        "DescribeAddresses" => Ok(elastic_ip::describe(world)),
        "AssociateAddress" => elastic_ip::associate(world, request),
        _ => Err(unknown_action(request)),
    }
}

fn describe_instances(world: &World, request: &Request) -> Outcome<Xml> {
    let ids = request.list("InstanceId.#");
    world.require_published(&ids)?;
    let named = world.published.iter().filter(|(id, _)| ids.is_empty() || ids.contains(&id.as_str()));
    let filters = request.filters("Filter", "Value", 200)?;
    let matching = filtered(named, &filters, |filter, (_, instance)| passes(filter, instance))?;
    let (instances, token) = request.page(&INSTANCES, world.page_limit, matching)?;
    let reservations = instances.into_iter().map(|instance| {
        Xml::new()
            .text("reservationId", instance.id().replacen('i', "r", 1))
            .text("ownerId", ACCOUNT)
            .items("instancesSet", [instance_xml(instance)])
    });
    Ok(Xml::new().items("reservationSet", reservations).optional("nextToken", token))
}

fn passes(filter: &Filter<'_>, instance: &Instance) -> Option<bool> {
    let address = reported_address(instance);
    Some(match filter.name {
        "instance-id" => filter.accepts(instance.id()),
        "instance-state-name" => filter.accepts(instance.state.name()),
        "instance-type" => filter.accepts(&instance.launch.instance_type),
        "availability-zone" => filter.accepts(&instance.launch.zone),
        "private-dns-name" => address.is_some_and(|address| filter.accepts(&address.dns_name)),
        "private-ip-address" => address.is_some_and(|address| filter.accepts(&address.ip.to_string())),
        _ => filter.accepts_tags(&instance.tags)?,
    })
}

/// A terminated instance has given its address back.
fn reported_address(instance: &Instance) -> Option<&Address> {
    instance.address.as_ref().filter(|_| instance.state != State::Terminated)
}

fn instance_xml(instance: &Instance) -> Xml {
    let address = reported_address(instance);
    Xml::new()
        .text("instanceId", instance.id())
        .child("instanceState", state_xml(instance.state))
        .text("privateDnsName", address.map_or("", |address| &address.dns_name))
        .text("instanceType", &instance.launch.instance_type)
        .text("imageId", &instance.image_id)
        .text("launchTime", format_args!("{:.0}", instance.launched_at))
        .child("placement", Xml::new().text("availabilityZone", &instance.launch.zone).text("tenancy", "default"))
        .optional("privateIpAddress", address.map(|address| address.ip))
        .items("networkInterfaceSet", elastic_ip::interfaces(instance))
        .items("tagSet", instance.tags.iter().map(|(key, value)| Xml::new().text("key", key).text("value", value)))
}

fn state_xml(state: State) -> Xml {
    let code = match state {
        State::Pending => 0,
        State::Running => 16,
        State::ShuttingDown => 32,
        State::Terminated => 48,
        State::Stopped => 80,
    };
    Xml::new().text("code", code).text("name", state.name())
}

fn describe_templates(world: &World, request: &Request) -> Outcome<Xml> {
    let (ids, names) = (request.list("LaunchTemplateId.#"), request.list("LaunchTemplateName.#"));
    let all = &world.catalog.templates;
    if !ids.is_empty() && !names.is_empty() {
        return Err(Refusal::new("InvalidParameterCombination", "Give launch template IDs or names, not both."));
    }
    let missing = "At least one of the launch templates specified in the request does not exist.";
    if ids.iter().any(|id| all.values().all(|template| template.id != *id)) {
        return Err(Refusal::new("InvalidLaunchTemplateId.NotFound", missing));
    }
    if names.iter().any(|name| !all.contains_key(*name)) {
        return Err(Refusal::new("InvalidLaunchTemplateName.NotFoundException", missing));
    }
    let everything = ids.is_empty() && names.is_empty();
    let wanted = all.iter().filter(|(name, it)| everything || names.contains(&name.as_str()) || ids.contains(&&*it.id));
    let (templates, token) = request.page(&TEMPLATES, world.page_limit, wanted.map(|entry| (entry.0, entry)))?;
    let templates = templates.into_iter().map(|(name, template)| {
        Xml::new()
            .text("launchTemplateId", &template.id)
            .text("launchTemplateName", name)
            .text("defaultVersionNumber", template.default)
            .text("latestVersionNumber", template.latest())
    });
    Ok(Xml::new().items("launchTemplates", templates).optional("nextToken", token))
}

fn create_tags(world: &mut World, request: &Request) -> Outcome<Xml> {
    let (ids, tags) = (known_instances(world, request, "ResourceId.#")?, tags_in(request)?);
    for id in ids {
        let tags = tags.iter().map(|(key, value)| ((*key).to_owned(), value.unwrap_or_default().to_owned()));
        world.change(id, |instance| instance.tags.extend(tags));
    }
    Ok(Xml::new().text("return", true))
}

fn delete_tags(world: &mut World, request: &Request) -> Outcome<Xml> {
    let (ids, tags) = (known_instances(world, request, "ResourceId.#")?, tags_in(request)?);
    let doomed = |key: &str, value: &str| match tags.as_slice() {
        [] => !key.starts_with("aws:"),
        named => named.contains(&(key, None)) || named.contains(&(key, Some(value))),
    };
    for id in ids {
        world.change(id, |instance| instance.tags.retain(|key, value| !doomed(key, value)));
    }
    Ok(Xml::new().text("return", true))
}

fn terminate(world: &mut World, request: &Request) -> Outcome<Xml> {
    let mut changes = Vec::new();
    for id in known_instances(world, request, "InstanceId.#")? {
        let previous = state_xml(world.instance(id)?.state);
        world.terminate(id);
        let current = state_xml(world.instance(id)?.state);
        changes.push(Xml::new().text("instanceId", id).child("currentState", current).child("previousState", previous));
    }
    Ok(Xml::new().items("instancesSet", changes))
}

fn known_instances<'a>(world: &World, request: &'a Request, pattern: &str) -> Outcome<Vec<&'a str>> {
    let ids = request.bounded_list(pattern, 1..=1000)?;
    world.require_published(&ids).map(|()| ids)
}

fn tags_in(request: &Request) -> Outcome<Vec<(&str, Option<&str>)>> {
    let mut tags = Vec::new();
    for (key, n) in request.list("Tag.#.Key").into_iter().zip(1..) {
        let value = request.get(&format!("Tag.{n}.Value"));
        let too_long = key.chars().count() > LONGEST_TAG_KEY || value.unwrap_or("").chars().count() > LONGEST_TAG_VALUE;
        if too_long || key.starts_with("aws:") {
            return Err(Refusal::new("InvalidParameterValue", format!("The tag '{key}' is too long or reserved.")));
        }
        tags.push((key, value));
    }
    Ok(tags)
}
