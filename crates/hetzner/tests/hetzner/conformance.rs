//! If our client and the stand-in shared a misunderstanding of the API, these would not.

use reqwest::Method;
use serde_json::{Value, json};
use stanchion_lab::hetzner::{Fault, NETWORK, Server, TOKEN};
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;
use tokio::process::Command;

use crate::Project;

/// The ways in which `value` breaks `schema`. It knows the part of OpenAPI 3.0 that these replies use, and is stricter
/// in one way: a field that is not described is a fault.
fn faults(api: &Value, schema: &Value, value: &Value, at: &str) -> Vec<String> {
    if let Some(path) = schema["$ref"].as_str() {
        return faults(api, api.pointer(path.trim_start_matches('#')).unwrap(), value, at);
    }
    if value.is_null() && schema["nullable"] == true {
        return Vec::new();
    }
    let each = |name: &str| schema[name].as_array().into_iter().flatten();
    let mut found: Vec<_> = each("allOf").flat_map(|part| faults(api, part, value, at)).collect();
    let is_of_type = match schema["type"].as_str() {
        None => true,
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some(other) => panic!("the type {other} is new"),
    };
    if !is_of_type || schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        found.push(format!("{at} may not be {value}"));
    }
    let absent = each("required").filter_map(Value::as_str).filter(|name| value.get(name).is_none());
    found.extend(absent.map(|name| format!("{at}.{name} is missing")));
    for (name, field) in value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten() {
        match schema["properties"].get(name) {
            Some(schema) => found.extend(faults(api, schema, field, &format!("{at}.{name}"))),
            None => found.push(format!("{at}.{name} is not described")),
        }
    }
    let items = value.as_array().into_iter().flatten();
    found.extend(items.flat_map(|item| faults(api, &schema["items"], item, &format!("{at}[]"))));
    found
}

#[tokio::test]
async fn every_reply_fits_the_openapi_description() {
    let Some(file) = requirements::samples("fip/openapi/hcloud.json") else { return };
    let api: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let project = Project::start().await;
    project.add_ipv6().await;
    project.cloud.add_server(Server { ipv4: None, ipv6: None, ..Server::new("private", 3) });

    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let check = async |method: Method, path: &str, id: i64, status: &str| {
        let url = format!("{}{}", project.cloud.endpoint(), path.replace("{id}", &id.to_string()));
        let request = http.request(method.clone(), url).bearer_auth(TOKEN);
        let response = request
            .body(json!({"server": project.servers[1], "network": NETWORK, "alias_ips": ["10.0.0.9"]}).to_string())
            .send()
            .await
            .unwrap();
        assert!(response.status().as_str().starts_with(status.trim_end_matches('x')), "{path}: {response:?}");
        let reply: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        let described = &api["paths"][path][method.as_str().to_lowercase()]["responses"][status];
        let schema = &described["content"]["application/json"]["schema"];
        assert_eq!(faults(&api, schema, &reply, path), [""; 0]);
        assert_ne!(
            faults(&api, schema, &json!({"surprise": 1}), path),
            [""; 0],
            "the check itself must be able to fail"
        );
        reply
    };
    for (path, id) in [
        ("/servers", 0),
        ("/servers/{id}", project.servers[0]),
        ("/networks", 0),
        ("/floating_ips", 0),
        ("/floating_ips/{id}", project.address),
    ] {
        check(Method::GET, path, id, "200").await;
    }
    let assign = "/floating_ips/{id}/actions/assign";
    project.cloud.inject("/assign", 1, Fault::FailAction);
    for ending in ["error", "success"] {
        let action = check(Method::POST, assign, project.address, "201").await["action"]["id"].as_i64().unwrap();
        let ended = stanchion_lab::wait::until("the action's end", || async {
            let reply = check(Method::GET, "/actions/{id}", action, "200").await;
            anyhow::ensure!(reply["action"]["status"] == ending, "{reply}");
            Ok(())
        });
        ended.await.unwrap();
    }
    check(Method::POST, assign, project.address, "4xx").await;
    for (server, status) in project.servers.into_iter().zip(["201", "4xx"]) {
        check(Method::POST, "/servers/{id}/actions/change_alias_ips", server, status).await;
    }
}

#[tokio::test]
async fn hetzners_own_client_lists_pages_and_assigns() {
    let Some(program) = requirements::tool(Tool::Hcloud).unwrap() else { return };
    let (project, home) = (Project::start().await, tempfile::tempdir().unwrap());
    project.add_ipv6().await;
    (3..=60).for_each(|number| _ = project.cloud.add_server(Server::new(&format!("s{number}"), number)));
    let hcloud = async |token: &str, arguments: &str| {
        let mut command = Command::new(&program);
        command.env_clear().env("HOME", home.path()).args(arguments.split(' ')).kill_on_drop(true);
        command.env("HCLOUD_ENDPOINT", project.cloud.endpoint()).env("HCLOUD_TOKEN", token);
        let output =
            tokio::time::timeout(stanchion_lab::wait::DEFAULT_TIMEOUT, command.output()).await.unwrap().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    let servers = hcloud(TOKEN, "server list -o noheader -o columns=name,status,ipv4").await;
    assert_eq!(servers.lines().filter(|line| line.contains("running")).count(), 60, "{servers}");
    let all = hcloud(TOKEN, "floating-ip list -o columns=ip").await;
    assert!(all.contains("203.0.113.10") && all.contains("2001:db8:1:2::"), "{all}");
    let selected = hcloud(TOKEN, "floating-ip list -l role=web -o noheader -o columns=ip,server").await;
    assert_eq!(selected.split_whitespace().collect::<Vec<_>>(), ["203.0.113.10", "one"]);

    let assigned = hcloud(TOKEN, &format!("floating-ip assign {} two", project.address)).await;
    assert_eq!(project.cloud.holder(project.address), Some(project.servers[1]), "{assigned}");
    let changed = hcloud(TOKEN, "server change-alias-ips one --network private --alias-ips 10.0.0.9").await;
    assert_eq!(project.cloud.aliases(project.servers[0]), [std::net::Ipv4Addr::new(10, 0, 0, 9)], "{changed}");
    let refused = hcloud(&"x".repeat(64), "server list").await;
    assert!(refused.contains("unauthorized"), "{refused}");
}
