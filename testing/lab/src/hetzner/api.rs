//! The endpoints.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::project::{Action, Change, Project, run_action};
use super::{NETWORK, Shared, replies};

pub(super) struct Request {
    pub at: Timestamp,
    pub line: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

/// The HTTP status, the error code and the message.
pub(super) struct Refusal(pub u16, pub &'static str, pub &'static str);

const NOT_FOUND: Refusal = Refusal(404, "not_found", "no such resource");
const LOCKED: Refusal = Refusal(423, "locked", "an action is running on the resource");
const MOST_ALIASES: usize = 5;

type Outcome<T> = Result<T, Refusal>;

pub(super) fn perform(
    shared: &Shared,
    project: &mut Project,
    request: &Request,
    doomed: bool,
) -> Outcome<(u16, Value)> {
    let id = |text: &str| text.parse::<i64>().map_err(|_| NOT_FOUND);
    let one = |name: &str, entry: Option<Value>| Ok(json!({name: entry.ok_or(NOT_FOUND)?}));
    let reply = match request.line.split('/').collect::<Vec<_>>().as_slice() {
        ["GET ", "servers"] => {
            page(request, "servers", project.servers.keys().filter_map(|&id| replies::server(project, id)))
        }
        ["GET ", "floating_ips"] => {
            let all = project.floating_ips.keys().filter_map(|&id| replies::floating_ip(project, id));
            page(request, "floating_ips", all)
        }
        ["GET ", "networks"] => page(request, "networks", [replies::network(project)].into_iter()),
        ["GET ", "servers", server] => one("server", replies::server(project, id(server)?)),
        ["GET ", "floating_ips", address] => one("floating_ip", replies::floating_ip(project, id(address)?)),
        ["GET ", "actions", action] => one("action", replies::action(project, id(action)?)),
        ["GET ", "actions"] => {
            let action = id(request.query.get("id").ok_or(Refusal(410, "deprecated_api_endpoint", "name an ID"))?)?;
            page(request, "actions", replies::action(project, action).into_iter())
        }
        ["POST ", kind, resource, "actions", command] => {
            let (change, server) = match (*kind, *command) {
                ("floating_ips", "assign") => check_assignment(project, id(resource)?, request)?,
                ("servers", "change_alias_ips") => check_aliases(project, id(resource)?, request)?,
                _ => return Err(NOT_FOUND),
            };
            let action = project.next_id();
            project.actions.insert(action, Action { change, server, started: request.at, ended: None });
            tokio::spawn(run_action(shared.clone(), action, doomed));
            return Ok((201, one("action", replies::action(project, action))?));
        }
        _ => Err(NOT_FOUND),
    };
    Ok((200, reply?))
}

fn invalid(message: &'static str) -> Refusal {
    Refusal(422, "invalid_input", message)
}

fn check_aliases(project: &Project, server: i64, request: &Request) -> Outcome<(Change, i64)> {
    let target = project.servers.get(&server).ok_or(NOT_FOUND)?;
    let aliases = request.body.get("alias_ips").and_then(|it| serde_json::from_value::<Vec<Ipv4Addr>>(it.clone()).ok());
    let aliases =
        aliases.filter(|it| it.len() <= MOST_ALIASES).ok_or(invalid("alias_ips must be up to 5 addresses"))?;
    if request.body.get("network") != Some(&json!(NETWORK)) || target.private_ip.is_none() {
        return Err(Refusal(422, "server_not_attached_to_network", "the server is not in that network"));
    }
    if project.is_locked(server) {
        return Err(LOCKED);
    }
    let is_taken = |ip: &Ipv4Addr| {
        let is_arriving =
            |it: &Action| it.ended.is_none() && matches!(&it.change, Change::SetAliases(new) if new.contains(ip));
        project
            .servers
            .iter()
            .any(|(&id, it)| it.private_ip == Some(*ip) || (id != server && it.alias_ips.contains(ip)))
            || project.actions.values().any(is_arriving)
    };
    if aliases.iter().any(is_taken) {
        return Err(Refusal(422, "ip_not_available", "another server has the address"));
    }
    Ok((Change::SetAliases(aliases), server))
}

fn check_assignment(project: &Project, floating_ip: i64, request: &Request) -> Outcome<(Change, i64)> {
    let server = request.body.get("server").and_then(Value::as_i64).ok_or(invalid("server must be an ID"))?;
    let (address, holder) = project.floating_ips.get(&floating_ip).ok_or(NOT_FOUND)?;
    let target = project.servers.get(&server).ok_or(NOT_FOUND)?;
    if project.is_locked(floating_ip) || project.is_locked(server) {
        return Err(LOCKED);
    }
    if *holder == Some(server) {
        return Err(Refusal(422, "floating_ip_assigned", "the floating IP is assigned already"));
    }
    if target.network_zone != address.network_zone {
        return Err(invalid("the server is in another network zone"));
    }
    if if address.ip.is_ipv6() { target.ipv6.is_none() } else { target.ipv4.is_none() } {
        return Err(invalid("the server has no primary IP of that type"));
    }
    Ok((Change::Assign(floating_ip), server))
}

fn page(request: &Request, name: &str, entries: impl Iterator<Item = Value>) -> Outcome<Value> {
    let number = |name: &str, default: usize| match request.query.get(name) {
        None => Ok(default),
        Some(text) => text.parse().ok().filter(|&n| n > 0).ok_or(Refusal(400, "invalid_input", "not a page number")),
    };
    let (page, size) = (number("page", 1)?, number("per_page", 25)?.min(50));
    let is_named = |entry: &Value| request.query.get("name").is_none_or(|name| entry.get("name") == Some(&json!(name)));
    let terms = request.query.get("label_selector").map_or("", String::as_str);
    if terms.contains('(') {
        return Err(Refusal(400, "invalid_input", "the stand-in has no set-based selectors"));
    }
    let is_selected = |entry: &Value| terms.split_terminator(',').all(|term| has(entry, term.trim()));
    let all: Vec<Value> = entries.filter(is_named).filter(is_selected).collect();
    let last = all.len().div_ceil(size).max(1);
    let pagination = json!({
        "page": page,
        "per_page": size,
        "previous_page": (page > 1).then(|| page - 1),
        "next_page": (page < last).then(|| page + 1),
        "last_page": last,
        "total_entries": all.len(),
    });
    Ok(json!({name: all.chunks(size).nth(page - 1).unwrap_or_default(), "meta": {"pagination": pagination}}))
}

/// Whether the entry's labels meet one term: `k`, `!k`, `k=v`, `k==v` or `k!=v`.
fn has(entry: &Value, term: &str) -> bool {
    let label = |key: &str| entry.get("labels")?.get(key)?.as_str();
    match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
        (Some((key, value)), ..) => label(key) != Some(value),
        (_, Some((key, value)), _) => label(key) == Some(value.trim_start_matches('=')),
        (.., Some(key)) => label(key).is_none(),
        _ => label(term).is_some(),
    }
}
