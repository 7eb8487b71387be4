//! One API server, spoken to in JSON text so that no reply can fail to decode. Every request has a deadline, and every
//! write goes through the [`Writer`].

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request};
use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request as Requests;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use stanchion_control::write::{DEADLINE, RequestError, Writer, with_timeout};

use crate::api::{FIELD_MANAGER, Key, Kind, Meta, drop_nulls};

pub const NOT_FOUND: Option<u16> = Some(404);
pub const FORBIDDEN: Option<u16> = Some(403);
pub const CONFLICT: Option<u16> = Some(409);

const PAGE: u32 = 500;
/// Five million objects. A server that sends more is going round in circles.
const MOST_PAGES: usize = 10_000;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;
/// The object as the server now has it, or `None` in a dry run.
pub type Written = Result<Option<String>, RequestError>;

#[derive(Clone)]
pub struct Server {
    name: Arc<str>,
    client: Client,
    writer: Writer,
}

/// Which objects to list or watch.
#[derive(Clone)]
pub struct Query {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub metadata_only: bool,
}

impl Query {
    pub fn new(kind: &Kind, namespace: &str) -> Self {
        Self { kind: kind.clone(), namespace: namespace.to_owned(), labels: None, fields: None, metadata_only: false }
    }

    pub fn one(kind: &Kind, key: &Key) -> Self {
        Self { fields: Some(format!("metadata.name={}", key.name())), ..Self::new(kind, key.namespace()) }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: kube::core::ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Server {
    pub fn new(name: &str, client: Client, writer: Writer) -> Self {
        Self { name: name.into(), client, writer }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    pub(crate) async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<String>, RequestError> {
        let request = requests(kind, key).get(key.name(), &GetParams::default());
        match with_timeout(DEADLINE, self.send(request)).await {
            Err(error) if error.code() == NOT_FOUND => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(crate) async fn get_value(&self, kind: &Kind, key: &Key) -> Result<Option<Value>, RequestError> {
        self.get(kind, key).await?.map(|json| parse(&json)).transpose()
    }

    pub(crate) async fn get_path(&self, path: &str) -> Result<String, RequestError> {
        let request = Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        with_timeout(DEADLINE, self.send(request)).await
    }

    /// Shows each object to `visit`, a page at a time, and returns the list's resource version.
    pub(crate) async fn visit(&self, query: &Query, mut visit: impl FnMut(&str)) -> Result<String, RequestError> {
        let (label_selector, field_selector) = (query.labels.clone(), query.fields.clone());
        let mut params = ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE);
        for _ in 0..MOST_PAGES {
            let mut request = Requests::new(query.kind.path(&query.namespace)).list(&params);
            if query.metadata_only
                && let Ok(request) = &mut request
            {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
            }
            let text = with_timeout(DEADLINE, self.send(request)).await?;
            let page: Page = parse(&text)?;
            page.items.into_iter().flatten().for_each(|item| visit(item.get()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = page.metadata.resource_version;
                return version.ok_or_else(|| RequestError::Failed("the server's answer is not a list".into()));
            }
        }
        Err(RequestError::Failed(format!("the list did not end after {MOST_PAGES} pages")))
    }

    pub(crate) async fn list<T>(&self, query: &Query, read: impl Fn(&str) -> T) -> Result<Vec<T>, RequestError> {
        let mut items = Vec::new();
        self.visit(query, |json| items.push(read(json))).await?;
        Ok(items)
    }

    pub(crate) async fn create(&self, kind: &Kind, key: &Key, object: &Value) -> Written {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        self.write("create", kind.describe(key), requests(kind, key).create(&params, object.to_string().into())).await
    }

    /// Creates the object unless one has its name.
    pub(crate) async fn ensure(&self, kind: &Kind, key: &Key, fields: Value) -> Result<(), RequestError> {
        if self.get(kind, key).await?.is_some() {
            return Ok(());
        }
        match self.create(kind, key, &kind.object(key, fields)).await {
            Err(error) if error.code() != CONFLICT => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates the object, or merges `fields` into the one that has its name.
    pub(crate) async fn upsert(&self, kind: &Kind, key: &Key, mut fields: Value) -> Written {
        if self.get(kind, key).await?.is_some() {
            return self.merge("update", kind, key, &fields).await;
        }
        drop_nulls(&mut fields);
        self.create(kind, key, &kind.object(key, fields)).await
    }

    pub(crate) async fn apply(&self, kind: &Kind, key: &Key, object: &Value) -> Written {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.write("apply", kind.describe(key), requests(kind, key).patch(key.name(), &params, &Patch::Apply(object)))
            .await
    }

    /// A JSON merge patch. `verb` says what it is for.
    pub(crate) async fn merge(&self, verb: &str, kind: &Kind, key: &Key, patch: &Value) -> Written {
        self.write(verb, kind.describe(key), requests(kind, key).patch(key.name(), &patching(), &Patch::Merge(patch)))
            .await
    }

    /// Fails with a conflict if the object has changed. kube-runtime's `finalizer` cannot be used where a cleanup spans
    /// many turns of other queues.
    pub(crate) async fn set_finalizer(&self, kind: &Kind, meta: &Meta, finalizer: &str, present: bool) -> Written {
        let others = meta.finalizers.iter().map(String::as_str).filter(|other| *other != finalizer);
        let finalizers: Vec<_> = others.chain(present.then_some(finalizer)).collect();
        let patch = json!({"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}});
        self.merge(if present { "add a finalizer to" } else { "remove the finalizer of" }, kind, &meta.key(), &patch)
            .await
    }

    /// Replaces the status of that very object, and not of a namesake that came after it.
    pub(crate) async fn set_status(&self, kind: &Kind, meta: &Meta, status: &impl Serialize) -> Written {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": meta.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let key = meta.key();
        let mut request =
            requests(kind, &key).patch_subresource("status", key.name(), &patching(), &Patch::Merge(patch));
        if let Ok(request) = &mut request {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
        }
        self.write("update the status of", kind.describe(&key), request).await
    }

    /// Only that version of that object, and succeeds if it is already gone. `options` are DeleteOptions.
    pub(crate) async fn delete(
        &self,
        kind: &Kind,
        key: &Key,
        (uid, version): (&str, &str),
        mut options: Map<String, Value>,
    ) -> Written {
        options.insert("preconditions".into(), json!({"uid": uid, "resourceVersion": version}));
        // Left to itself, the server would keep the pods of a Job.
        if !options.contains_key("orphanDependents") {
            options.entry("propagationPolicy").or_insert("Background".into());
        }
        let request = requests(kind, key).delete(key.name(), &DeleteParams::default());
        let request = request.map(|request| request.map(|_| Value::from(options).to_string().into()));
        match self.write("delete", kind.describe(key), request).await {
            Err(error) if error.code() == NOT_FOUND => Ok(None),
            reply => reply,
        }
    }

    async fn write(&self, verb: &str, what: String, request: Built) -> Written {
        self.writer.write(&self.name, verb, what, self.send(request)).await
    }

    async fn send(&self, request: Built) -> Result<String, kube::Error> {
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }
}

fn requests(kind: &Kind, key: &Key) -> Requests {
    Requests::new(kind.path(key.namespace()))
}

fn patching() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, RequestError> {
    crate::api::decode("reply", json).map_err(|invalid| RequestError::Failed(format!("cannot read the {invalid}")))
}
