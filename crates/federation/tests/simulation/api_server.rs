//! As much of the Kubernetes API as the controller uses, served in memory.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::handler::HandlerWithoutStateExt;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stanchion_fault_injection::FaultInjector;

use crate::store::{Selection, Store, parts};
use crate::world::{HOST, World};

/// What discovery shows of the core group.
const CORE_KINDS: [&str; 5] = ["ConfigMap", "Event", "PersistentVolumeClaim", "Secret", "ServiceAccount"];

type Reply = Result<Value, StatusCode>;

#[derive(Clone)]
pub struct ApiServer {
    pub cluster: &'static str,
    pub world: Arc<Mutex<World>>,
    pub injector: FaultInjector,
}

impl ApiServer {
    pub fn client(self) -> kube::Client {
        let serve = move |request: Request| async move { self.serve(request).await.unwrap_or_else(failure) };
        kube::Client::new(serve.into_service(), "default")
    }

    async fn serve(&self, request: Request) -> Result<Response, StatusCode> {
        let (head, body) = request.into_parts();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        if self.world.lock().unreachable.contains(self.cluster) {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        if let Some(page) = fixed_page(head.uri.path()) {
            return Ok(page.into_response());
        }
        let (path, is_status) = object_path(head.uri.path());
        // The controller then leaves its large core CRDs to an administrator, which makes each run much faster.
        let is_core = path.ends_with(".kubefed.io") && !path.contains(".types.") || path.ends_with(".stanchion.dev");
        if path.starts_with("customresourcedefinitions/") && is_core {
            return Err(StatusCode::FORBIDDEN);
        }
        if !self.is_served(&path) {
            return Err(StatusCode::NOT_FOUND);
        }
        let reply = if head.method != Method::GET {
            let body = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap();
            let is_apply = head.headers.get("content-type").is_some_and(|it| it == "application/apply-patch+yaml");
            self.write(Write { method: head.method, path, body, is_apply, is_status }).await?
        } else if parts(&path)[2].is_empty() {
            return self.list_or_watch(&path, &query).await;
        } else {
            self.world.lock().store(self.cluster).objects.get(&path).cloned().ok_or(StatusCode::NOT_FOUND)?
        };
        Ok(reply.to_string().into_response())
    }

    fn is_served(&self, path: &str) -> bool {
        let plural = parts(path)[0];
        let crd = format!("customresourcedefinitions//{plural}.");
        let is_federated = plural.starts_with("federated") && plural != "federatedtypeconfigs";
        !is_federated || !self.world.lock().store(HOST).paths(&crd).is_empty()
    }

    async fn list_or_watch(&self, path: &str, query: &BTreeMap<String, String>) -> Result<Response, StatusCode> {
        let pair = |name| query.get(name)?.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        let prefix = format!("{}/", path.trim_end_matches('/'));
        let selection = Selection { prefix, name: pair("fieldSelector").map(|it| it.1), label: pair("labelSelector") };
        if query.contains_key("watch") {
            let (sender, events) = futures::channel::mpsc::unbounded();
            self.world.lock().store(self.cluster).watch(selection, query["resourceVersion"].parse().unwrap(), sender);
            return Ok(Body::from_stream(events.map(Ok::<_, Infallible>)).into_response());
        }
        if self.cluster != HOST {
            let delay = self.world.lock().member_list_delay;
            tokio::time::sleep(delay).await;
        }
        let mut world = self.world.lock();
        if world.unlistable.is_some_and(|prefix| path.starts_with(prefix)) {
            return Err(StatusCode::FORBIDDEN);
        }
        let store = world.store(self.cluster);
        let items = store.objects.iter().filter(|(path, object)| selection.matches(path, object)).map(|it| it.1);
        let metadata = json!({"resourceVersion": store.changes.len().to_string()});
        Ok(json!({"metadata": metadata, "items": Vec::from_iter(items)}).to_string().into_response())
    }

    async fn write(&self, write: Write) -> Reply {
        let perform = || {
            let mut world = self.world.lock();
            if let Some(interfere) = world.interference.remove(self.cluster) {
                interfere(world.store(self.cluster));
            }
            let first_change = world.store(self.cluster).changes.len();
            let reply = write.perform(world.store(self.cluster));
            world.check(self.cluster, first_change);
            reply
        };
        self.world.lock().attempts += 1;
        // Nothing depends on an Event, and each would add four runs to a sweep.
        let [plural, _, name] = parts(&write.path);
        let is_spared = plural == "events" || self.world.lock().spared_names.contains(&name);
        let is_spared = is_spared || write.is_status && self.world.lock().spares_statuses;
        let is_injected = self.world.lock().injects_faults && !is_spared;
        let reply = if is_injected { self.injector.write(perform).await } else { Ok(perform()) };
        self.world.lock().answered += usize::from(reply.is_ok());
        reply.unwrap_or(Err(StatusCode::BAD_GATEWAY))
    }
}

struct Write {
    method: Method,
    path: String,
    body: Value,
    is_apply: bool,
    is_status: bool,
}

impl Write {
    fn perform(&self, store: &mut Store) -> Reply {
        let Self { method, path, body, .. } = self;
        if method == Method::POST {
            return self.create(store);
        }
        let mut stored = store.objects.get(path).cloned().ok_or(StatusCode::NOT_FOUND)?;
        let conditions = match method {
            _ if self.is_status => &json!({"uid": body[0]["value"]}),
            &Method::DELETE => &body["preconditions"],
            _ => &body["metadata"],
        };
        let differs = |name: &&str| conditions.get(name).is_some_and(|value| *value != stored["metadata"][name]);
        if ["uid", "resourceVersion"].iter().any(differs) {
            return Err(StatusCode::CONFLICT);
        }
        Ok(if self.is_status {
            stored["status"] = body[1]["value"].clone();
            store.put(path, stored)
        } else if method == Method::DELETE {
            store.delete(path);
            stored
        } else if self.is_apply {
            store.apply(path, body, "stanchion")
        } else {
            store.merge(path, body)
        })
    }

    fn create(&self, store: &mut Store) -> Reply {
        let [plural, namespace, _] = parts(&self.path);
        let name = if plural == "events" {
            json!(store.changes.len().to_string())
        } else {
            self.body["metadata"]["name"].clone()
        };
        let path = format!("{plural}/{namespace}/{}", name.as_str().unwrap());
        if !namespace.is_empty() && !store.objects.contains_key(&format!("namespaces//{namespace}")) {
            return Err(StatusCode::NOT_FOUND);
        }
        if store.objects.contains_key(&path) {
            return Err(StatusCode::CONFLICT);
        }
        let mut object = self.body.clone();
        // Nothing here validates, and the controller reads only the schema's description.
        if let Some(Value::Object(schema)) = object.pointer_mut("/spec/versions/0/schema/openAPIV3Schema") {
            schema.retain(|name, _| name == "description");
        }
        Ok(store.create(&path, object, "stanchion"))
    }
}

fn fixed_page(url: &str) -> Option<String> {
    let resource = |kind: &str| {
        let (name, verbs) = (format!("{}s", kind.to_lowercase()), ["list", "delete"]);
        json!({"name": name, "singularName": "", "kind": kind, "namespaced": true, "verbs": verbs})
    };
    Some(match url {
        "/healthz" => "ok".into(),
        "/version" => json!({"gitVersion": "v1.34.0"}).to_string(),
        "/apis" => json!({"groups": []}).to_string(),
        "/api/v1" => json!({"groupVersion": "v1", "resources": CORE_KINDS.map(resource)}).to_string(),
        _ => return None,
    })
}

/// With an empty name for a collection. Also says whether the URL is that of the status.
fn object_path(url: &str) -> (String, bool) {
    let steps: Vec<_> = url.split('/').skip(if url.starts_with("/apis/") { 4 } else { 3 }).collect();
    let (namespace, rest) = match steps.as_slice() {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    (format!("{}/{namespace}/{}", rest[0], rest.get(1).unwrap_or(&"")), rest.len() == 3)
}

fn failure(code: StatusCode) -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": code.to_string()});
    (code, status.to_string()).into_response()
}
