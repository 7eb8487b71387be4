//! The single writes that all others are made of.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request as Requests;
use serde::Serialize;
use serde_json::{Map, Value, json};
use stanchion_control::write::RequestError;

use crate::api::{FIELD_MANAGER, Key, Kind, Meta, ResourceVersion, Uid, drop_nulls};
use crate::client::{ApiClient, BuiltRequest, CONFLICT, NOT_FOUND};

/// The object as the server now has it, or `None` in a dry run.
pub type WriteResult = Result<Option<String>, RequestError>;

impl ApiClient {
    pub(crate) async fn create(&self, kind: &Kind, key: &Key, object: &Value) -> WriteResult {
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
    pub(crate) async fn upsert(&self, kind: &Kind, key: &Key, mut fields: Value) -> WriteResult {
        if self.get(kind, key).await?.is_some() {
            return self.merge("update", kind, key, &fields).await;
        }
        drop_nulls(&mut fields);
        self.create(kind, key, &kind.object(key, fields)).await
    }

    pub(crate) async fn apply(&self, kind: &Kind, key: &Key, object: &Value) -> WriteResult {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.write("apply", kind.describe(key), requests(kind, key).patch(key.name(), &params, &Patch::Apply(object)))
            .await
    }

    /// A JSON merge patch. `verb` says what it is for.
    pub(crate) async fn merge(&self, verb: &str, kind: &Kind, key: &Key, patch: &Value) -> WriteResult {
        self.write(verb, kind.describe(key), requests(kind, key).patch(key.name(), &patching(), &Patch::Merge(patch)))
            .await
    }

    /// Fails with a conflict if the object has changed. kube-runtime's `finalizer` cannot be used where a cleanup spans
    /// many reconciles in other queues.
    pub(crate) async fn set_finalizer(&self, kind: &Kind, meta: &Meta, finalizer: &str, present: bool) -> WriteResult {
        let others = meta.finalizers.iter().map(String::as_str).filter(|other| *other != finalizer);
        let finalizers: Vec<_> = others.chain(present.then_some(finalizer)).collect();
        let patch = json!({"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}});
        self.merge(if present { "add a finalizer to" } else { "remove the finalizer of" }, kind, &meta.key(), &patch)
            .await
    }

    /// Replaces the status of that very object, and not of a namesake that came after it.
    pub(crate) async fn set_status(&self, kind: &Kind, meta: &Meta, status: &impl Serialize) -> WriteResult {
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
        (uid, version): (&Uid, &ResourceVersion),
        mut options: Map<String, Value>,
    ) -> WriteResult {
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

    /// For an object that only we write. It succeeds if the object is already gone.
    pub(crate) async fn delete_by_name(&self, kind: &Kind, key: &Key) -> Result<(), RequestError> {
        match self
            .write("delete", kind.describe(key), requests(kind, key).delete(key.name(), &DeleteParams::default()))
            .await
        {
            Err(error) if error.code() != NOT_FOUND => Err(error),
            _ => Ok(()),
        }
    }

    async fn write(&self, verb: &str, what: String, request: BuiltRequest) -> WriteResult {
        self.writer().write(self.name(), verb, what, self.send(request)).await
    }
}

fn requests(kind: &Kind, key: &Key) -> Requests {
    Requests::new(kind.path(key.namespace()))
}

fn patching() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
