//! Deployed stacks, and what templates keep in S3. The only calls are `DescribeStacks`, `GetTemplate`,
//! `ListStackResources`, `HeadBucket` and `GetObject`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use object_store::{ObjectStore, ObjectStoreExt};
use stanchion_aws::{Client, Settings, s3_store};
use stanchion_input::MAX_BYTES;
use tokio::sync::{Mutex, Semaphore};

use super::{MAX_NESTING, MAX_STACKS, export_folder};
use crate::report::Gap;
use crate::{DENIED_OR_MISSING, Error, Result, Side, Stack, Template, resolve};

/// More would only be throttled.
const CONCURRENT_CALLS: usize = 8;

/// One region of one account.
pub struct Account {
    settings: Settings,
    client: Client,
    calls: Semaphore,
    stacks: AtomicUsize,
    buckets: Mutex<BTreeMap<String, Option<Arc<dyn ObjectStore>>>>,
}

impl Account {
    pub fn new(settings: Settings) -> Result<Self> {
        let client = Client::new(&settings).map_err(|error| Error::Request(error.to_string()))?;
        let calls = Semaphore::new(CONCURRENT_CALLS);
        Ok(Self { settings, client, calls, stacks: AtomicUsize::new(0), buckets: Mutex::default() })
    }

    pub fn region(&self) -> &str {
        self.client.region()
    }

    /// The stack with its children. The side is empty if there is no such stack.
    pub async fn stack(&self, name: &str) -> Result<Side> {
        let found = self.call("DescribeStacks", name, self.client.stack(name)).await?;
        // A change set makes an empty stack to belong to, and a deleted stack can still be described by its ID.
        let Some(found) = found.filter(|stack| !matches!(&*stack.status, "REVIEW_IN_PROGRESS" | "DELETE_COMPLETE"))
        else {
            let note = format!("There is no stack {name} in {}, so everything is created.", self.region());
            return Ok(Side { notes: vec![note], ..Side::default() });
        };
        let id = if found.id.is_empty() { name } else { &found.id };
        let short_name = name.split('/').nth(1).unwrap_or(name);
        let stack = self.tree(short_name, id, 0).await?.ok_or_else(|| failed(name, "it was deleted meanwhile"))?;
        let mut side = Side::of(Stack { live_parameters: Some(found.parameters), ..stack });
        if found.status.ends_with("_IN_PROGRESS")
            || found.status.ends_with("_FAILED")
            || found.status == "ROLLBACK_COMPLETE"
        {
            let text = format!("The stack {name} is {}, so its resources may not match its template.", found.status);
            side.gaps.push(Gap::unknown(format!("status:{}", found.status), text));
        }
        Ok(side)
    }

    /// Downloads what a side names in S3 and does not have: nested templates and the S3 parts of user data.
    pub async fn complete(&self, side: &mut Side, parameters: &BTreeMap<String, String>) -> Result<()> {
        let gaps = try_join_all(side.stacks.iter_mut().map(|stack| self.complete_stack(stack, parameters, 0))).await?;
        side.gaps.extend(gaps.concat().into_iter().map(Gap::of_detail));
        Ok(())
    }

    fn tree<'a>(&'a self, name: &'a str, id: &'a str, depth: usize) -> LocalBoxFuture<'a, Result<Option<Stack>>> {
        async move {
            self.count(name, depth)?;
            let Some(body) = self.call("GetTemplate", id, self.client.stack_template(id)).await? else {
                return Ok(None);
            };
            let template = Template::parse(&format!("stack:{name}"), body.as_bytes())?;
            let mut stack = Stack::new(name, template.clone());
            if template.nested_stacks().next().is_some() {
                let created = self.call("ListStackResources", id, self.client.stack_resources(id)).await?;
                let ids: &BTreeMap<_, _> = &created.into_iter().map(|it| (it.logical_id, it.physical_id)).collect();
                let children = template.nested_stacks().map(|(logical, resource)| async move {
                    let child = match ids.get(&**logical) {
                        Some(Some(id)) => self.tree(export_folder(resource).unwrap_or(logical), id, depth + 1).await?,
                        _ => None,
                    };
                    Ok::<_, Error>((logical.clone(), child))
                });
                stack.children.extend(try_join_all(children).await?);
            }
            Ok(Some(stack))
        }
        .boxed_local()
    }

    /// Returns the gaps that remain.
    fn complete_stack<'a>(
        &'a self,
        stack: &'a mut Stack,
        parameters: &'a BTreeMap<String, String>,
        depth: usize,
    ) -> LocalBoxFuture<'a, Result<Vec<String>>> {
        async move {
            let template = &stack.template;
            let unfollowed = template.nested_stacks().filter(|(id, _)| !stack.children.contains_key(id));
            let located = unfollowed.filter_map(|(id, resource)| {
                let url =
                    resolve::alone(template, parameters, self.region(), resource.at(&["Properties", "TemplateURL"]));
                Some((id, resource, s3_address(url.text()?)?))
            });
            let children = try_join_all(located.map(|(id, resource, address)| async move {
                self.count(id, depth)?;
                let path = ["Resources", id, "Properties", "TemplateURL"];
                let missing = || template.error(&path, format!("the nested stack's template {address} is missing"));
                let child = Template::parse(&address, &self.object(&address).await?.ok_or_else(missing)?)?;
                Ok::<_, Error>((id.clone(), Some(Stack::new(export_folder(resource).unwrap_or(id), child))))
            }));
            let absent = stack.part_addresses().into_iter().filter(|address| !stack.parts.contains_key(address));
            let parts = try_join_all(absent.map(|address| async move {
                // A part only explains a change that the template shows anyway.
                match self.object(&address).await {
                    Ok(Some(bytes)) => Ok(Ok((address, bytes))),
                    Ok(None) => Ok(Err(format!("The user data in {address} is not compared: it does not exist."))),
                    Err(Error::DeniedOrMissing(_)) => {
                        Ok(Err(format!("The user data in {address} is not compared: {DENIED_OR_MISSING}.")))
                    }
                    Err(Error::Aws { cause, .. }) => {
                        Ok(Err(format!("The user data in {address} is not compared: {cause}.")))
                    }
                    Err(error) => Err(error),
                }
            }));
            let (children, parts) = futures::try_join!(children, parts)?;
            stack.children.extend(children);
            let gaps: Vec<String> = parts.iter().filter_map(|part| part.clone().err()).collect();
            stack.parts.extend(parts.into_iter().flatten());
            let (children, inherited) = (stack.children.values_mut().flatten(), BTreeMap::new());
            let below = try_join_all(children.map(|child| self.complete_stack(child, &inherited, depth + 1))).await?;
            Ok([gaps, below.concat()].concat())
        }
        .boxed_local()
    }

    async fn call<T>(
        &self,
        action: &str,
        stack: &str,
        call: impl Future<Output = stanchion_aws::Result<T>>,
    ) -> Result<T> {
        let _turn = self.calls.acquire().await;
        tracing::debug!("{action} {stack}");
        call.await.map_err(|error| failed(&format!("the stack {stack}"), error))
    }

    /// None if the object or its bucket does not exist.
    async fn object(&self, address: &str) -> Result<Option<Arc<[u8]>>> {
        let (bucket, key) = address.trim_start_matches("s3://").split_once('/').unwrap_or_default();
        let Some(store) = self.bucket(bucket).await.map_err(|error| failed(address, error))? else { return Ok(None) };
        let _turn = self.calls.acquire().await;
        tracing::debug!("GetObject {address}");
        let key = object_store::path::Path::from_url_path(key).map_err(|error| failed(address, error))?;
        match store.get(&key).await {
            Ok(object) if object.meta.size > MAX_BYTES as u64 => {
                Err(failed(address, format_args!("it is larger than {} MiB", MAX_BYTES >> 20)))
            }
            Ok(object) => Ok(Some(Arc::from(&*object.bytes().await.map_err(|error| failed(address, error))?))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error @ object_store::Error::PermissionDenied { .. }) if error.to_string().contains("AccessDenied") => {
                Err(Error::DeniedOrMissing(address.to_owned()))
            }
            Err(object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }) => {
                Err(Error::Denied(address.to_owned()))
            }
            // S3's XML may quote the request, session token included.
            Err(error) => Err(failed(address, error.to_string().split('<').next().unwrap_or_default().trim())),
        }
    }

    async fn bucket(&self, name: &str) -> stanchion_aws::Result<Option<Arc<dyn ObjectStore>>> {
        let mut buckets = self.buckets.lock().await;
        if !buckets.contains_key(name) {
            let store = match s3_store(&self.settings, name).await {
                Err(error) if error.is_not_found() => None,
                store => Some(store?),
            };
            buckets.insert(name.to_owned(), store);
        }
        Ok(buckets.get(name).cloned().flatten())
    }

    fn count(&self, stack: &str, depth: usize) -> Result<()> {
        if depth > MAX_NESTING || self.stacks.fetch_add(1, Ordering::Relaxed) >= 2 * MAX_STACKS {
            return Err(failed(stack, format_args!("stacks are nested more than {MAX_NESTING} deep, or are too many")));
        }
        Ok(())
    }
}

fn failed(what: &str, cause: impl Display) -> Error {
    Error::Aws { what: what.to_owned(), cause: cause.to_string() }
}

/// The bucket and key in a URL of S3. Its host is never contacted: the endpoint comes from the settings alone.
fn s3_address(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (host, path) = rest.split_once('/')?;
    // A query names a version, and the latest may be another.
    if path.contains('?') {
        return None;
    }
    let bucket = host.rsplit_once(".s3.").or(host.rsplit_once(".s3-")).map(|(bucket, _)| bucket);
    match bucket.or((scheme == "s3").then_some(host)) {
        Some(bucket) => Some(format!("s3://{bucket}/{path}")),
        None => host.starts_with("s3").then(|| format!("s3://{path}")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_style_of_url_gives_the_bucket_and_key() {
        let hosts = ["s3.amazonaws.com/a.b", "s3-eu-west-1.amazonaws.com/a.b", "a.b.s3.cn-north-1.amazonaws.com.cn"];
        for host in hosts {
            assert_eq!(super::s3_address(&format!("https://{host}/x/y.json")).unwrap(), "s3://a.b/x/y.json");
        }
        assert_eq!(super::s3_address("https://example.com/x/y.json"), None);
    }
}
