//! Single reads and lists. Each request has a deadline.

use futures::AsyncBufReadExt;
use http::header::ACCEPT;
use http::{HeaderValue, Request};
use kube::api::{GetParams, ListParams};
use kube::core::{ListMeta, Request as Requests};
use serde::Deserialize;
use serde_json::Value;
use stanchion_control::paging::Pager;
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

use super::items::ItemSplitter;
use crate::api::{Key, Kind};
use crate::client::{ApiClient, NOT_FOUND, parse, yield_if_large};

/// The first page shows how large the objects are. The later ones aim at `PAGE_BYTES`, so that the server can send
/// each in time.
const FIRST_PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 500;
const PAGE_BYTES: usize = 16 << 20;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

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
struct Page {
    #[serde(default)]
    metadata: ListMeta,
}

impl ApiClient {
    pub(crate) async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<String>, RequestError> {
        let request = Requests::new(kind.path(key.namespace())).get(key.name(), &GetParams::default());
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

    /// Shows each object to `visit`, with one in memory at a time, and returns the list's resource version.
    pub(crate) async fn visit(&self, query: &Query, mut visit: impl FnMut(&str)) -> Result<String, RequestError> {
        let (label_selector, field_selector) = (query.labels.clone(), query.fields.clone());
        let mut pager = Pager::new(ListParams { label_selector, field_selector, ..ListParams::default() });
        let mut limit = FIRST_PAGE;
        loop {
            let mut largest = 1;
            let measure = |json: &str| {
                largest = largest.max(json.len());
                visit(json);
            };
            let page = self.visit_page(query, &pager.params().clone().limit(limit), measure).await?;
            if !pager.advance(page.continue_)? {
                return page.resource_version.ok_or_else(not_a_list);
            }
            limit = u32::try_from(PAGE_BYTES / largest).unwrap_or(LARGEST_PAGE).clamp(1, LARGEST_PAGE);
        }
    }

    async fn visit_page(
        &self,
        query: &Query,
        params: &ListParams,
        mut visit: impl FnMut(&str),
    ) -> Result<ListMeta, RequestError> {
        let request = Requests::new(query.kind.path(&query.namespace)).list(params);
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        if query.metadata_only {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        let mut body = Box::pin(with_timeout(DEADLINE, self.client().request_stream(request)).await?);
        let read = async {
            let mut splitter = ItemSplitter::default();
            loop {
                let chunk = body.fill_buf().await.map_err(kube::Error::ReadEvents)?;
                if chunk.is_empty() {
                    let rest = splitter.finish().ok_or_else(not_a_list)?;
                    return parse::<Page>(&rest).map(|page| page.metadata);
                }
                let (used, item) = splitter.push(chunk);
                body.consume_unpin(used);
                if let Some(item) = item {
                    visit(std::str::from_utf8(item).map_err(|_| not_a_list())?);
                    yield_if_large(item.len()).await;
                }
            }
        };
        with_timeout(DEADLINE * 2, read).await
    }

    pub(crate) async fn list<T>(&self, query: &Query, read: impl Fn(&str) -> T) -> Result<Vec<T>, RequestError> {
        let mut items = Vec::new();
        self.visit(query, |json| items.push(read(json))).await?;
        Ok(items)
    }
}

fn not_a_list() -> RequestError {
    RequestError::Failed("the server's answer is not a list".into())
}
