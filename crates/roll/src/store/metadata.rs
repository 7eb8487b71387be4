//! Reads and writes the [`Fragments`] of a record: in tags on AWS, on the Nodes elsewhere, and on the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams, PartialObjectMeta};
use serde_json::json;
use stanchion_aws::Filter;
use stanchion_control::paging;
use stanchion_control::write::{DEADLINE, RequestError};

use super::backends::{LockTag, RollLease};
use super::lock::{LockHandle, lock_lapsed, refuse_if_held, while_held};
use crate::Error;
use crate::act::unless_gone;
use crate::api::keys;
use crate::observe::{Cloud, Connection};
use crate::picture::InstanceId;
use crate::record::{FragmentWrite, Fragments, Layout, Mark, Record};

const CONCURRENT_WRITES: usize = 16;
const VALUES_PER_FILTER: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("cannot list nodes: {0}")]
struct ListError(RequestError);

pub struct MetadataStore {
    cloud: Option<Cloud>,
    /// The lock, unless the roll is `--cloudonly`.
    lease: Option<LockHandle<RollLease>>,
    tag: Option<LockHandle<LockTag>>,
    optional_connection: Option<RollLease>,
    /// What is stored, for as long as we can be sure of it.
    known: Option<(Fragments, Record)>,
}

impl MetadataStore {
    pub fn new(
        cloud: Option<Cloud>,
        connection: Option<Arc<Connection>>,
        optional_connection: Option<Arc<Connection>>,
    ) -> Self {
        let tag = cloud.clone().filter(|_| connection.is_none()).map(|cloud| LockHandle::new(LockTag(cloud)));
        let lease = connection.map(|connection| LockHandle::new(RollLease(connection)));
        Self { cloud, lease, tag, optional_connection: optional_connection.map(RollLease), known: None }
    }

    fn layout(&self) -> Layout {
        if self.cloud.is_some() { Layout::Tags } else { Layout::Nodes }
    }

    fn notes_key(&self) -> &'static str {
        if self.cloud.is_some() { keys::INSTANCE_NOTES } else { keys::NODE_NOTES }
    }

    pub async fn peek(&self) -> Result<Record, Error> {
        let annotations = match &self.lease {
            Some(lease) => lease.peek().await?,
            None => BTreeMap::new(),
        };
        Ok(self.load(annotations).await?.1)
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        let mut taken = false;
        if let Some(lease) = &mut self.lease {
            taken = lease.ensure_or_reconnect().await?;
        }
        if let Some(tag) = &mut self.tag {
            taken = tag.ensure().await?;
        }
        if taken {
            self.known = None;
            self.refuse_if_other_lock_is_held().await?;
        }
        if let Some((_, record)) = &self.known {
            return Ok(record.clone());
        }
        let (fragments, record) = self.load(self.lease.as_ref().map(LockHandle::payload).unwrap_or_default()).await?;
        // The last save may have been cut short between two fragments.
        self.write(fragments, &record).await?;
        Ok(record)
    }

    /// A roll with `--cloudonly` and one without hold different locks.
    async fn refuse_if_other_lock_is_held(&self) -> Result<(), Error> {
        match (&self.optional_connection, &self.cloud) {
            (Some(lease), _) => refuse_if_held(lease).await,
            (None, Some(cloud)) if self.tag.is_none() => refuse_if_held(&LockTag(cloud.clone())).await,
            _ => Ok(()),
        }
    }

    pub fn is_held(&self) -> bool {
        self.lease.as_ref().is_some_and(LockHandle::is_held) || self.tag.as_ref().is_some_and(LockHandle::is_held)
    }

    pub async fn save(&mut self, record: &Record) -> Result<(), Error> {
        let (fragments, _) = self.known.take().ok_or_else(lock_lapsed)?;
        self.write(fragments, record).await
    }

    pub async fn unlock(&mut self) {
        if let Some(lease) = &mut self.lease {
            lease.release().await;
        }
        if let Some(tag) = &mut self.tag {
            tag.release().await;
        }
    }

    async fn load(&self, mut annotations: BTreeMap<String, String>) -> Result<(Fragments, Record), Error> {
        let mut fragments = match (&self.cloud, &self.lease) {
            (Some(cloud), _) => read_tags(cloud).await?,
            (None, Some(lease)) => read_nodes(&lease.store().0).await?,
            (None, None) => Fragments::default(),
        };
        fragments.notes = annotations.remove(self.notes_key());
        let place = "the roll.stanchion.dev tags and annotations";
        let record = fragments.assemble(self.layout()).map_err(|error| error.in_place(place))?;
        Ok((fragments, record))
    }

    async fn write(&mut self, mut fragments: Fragments, record: &Record) -> Result<(), Error> {
        for write in fragments.writes_for(record, self.layout())? {
            while_held(|| self.is_held(), self.write_fragment(&write)).await?;
            fragments.apply(write);
        }
        self.known = Some((fragments, record.clone()));
        Ok(())
    }

    async fn write_fragment(&self, write: &FragmentWrite) -> Result<(), Error> {
        match (write, self.cloud.as_ref().map(|cloud| &cloud.client), &self.lease) {
            (FragmentWrite::Mark(ids, mark), Some(aws), _) => {
                Ok(aws
                    .create_tags(ids, &[(keys::TARGET_GROUP, &mark.group), (keys::TARGET, &mark.target)])
                    .await
                    .or_else(|error| {
                        // The notes may name one instance that EC2 has forgotten. In a batch, the others would go
                        // unmarked.
                        if ids.len() == 1 { unless_gone(Err(error)) } else { Err(error) }
                    })?)
            }
            (FragmentWrite::Unmark(ids), Some(aws), _) => {
                let keys = [keys::TARGET_GROUP, keys::TARGET];
                // One forgotten instance fails its whole batch.
                let known: Vec<_> = aws.instances_by_id(ids).await?.into_iter().map(|instance| instance.id).collect();
                Ok(aws.delete_tags(&known, &keys).await?)
            }
            (FragmentWrite::Header(group, header), Some(aws), _) => {
                Ok(unless_gone(aws.set_group_tag(group, keys::HEADER, header.as_deref()).await)?)
            }
            (FragmentWrite::Mark(nodes, mark), None, Some(lease)) => {
                annotate(&lease.store().0, nodes, Some(mark)).await
            }
            (FragmentWrite::Unmark(nodes), None, Some(lease)) => annotate(&lease.store().0, nodes, None).await,
            (FragmentWrite::Notes(notes), _, Some(lease)) => {
                lease.save_annotation(self.notes_key(), notes.clone()).await
            }
            // Under `--cloudonly` the tags say all that there is to know.
            (FragmentWrite::Notes(_), _, None) | (_, None, _) => Ok(()),
        }
    }
}

async fn read_tags(cloud: &Cloud) -> Result<Fragments, Error> {
    let groups = cloud.scaling_groups().await?;
    let headers = groups.iter().filter_map(|group| Some((group.name.clone(), group.tags.get(keys::HEADER)?.clone())));
    let mut fragments = Fragments { headers: headers.collect(), ..Fragments::default() };
    let names: Vec<_> = groups.iter().map(|group| &group.name).collect();
    for names in names.chunks(VALUES_PER_FILTER) {
        let marked = cloud.client.instances(&[Filter::new(&format!("tag:{}", keys::TARGET_GROUP), names)]).await?;
        fragments.marks.extend(
            marked.into_iter().filter_map(|instance| Some((InstanceId::new(instance.id), Mark::read(&instance.tags)?))),
        );
    }
    Ok(fragments)
}

async fn read_nodes(connection: &Connection) -> Result<Fragments, Error> {
    let nodes: Api<PartialObjectMeta<Node>> = Api::all(connection.client());
    let mut fragments = Fragments::default();
    let add = |node: PartialObjectMeta<Node>| {
        let mark = node.metadata.annotations.as_ref().and_then(Mark::read);
        fragments.marks.extend(node.metadata.name.map(InstanceId::new).zip(mark));
    };
    let listed = paging::for_each(&nodes, ListParams::default().limit(500), DEADLINE, add).await;
    listed.map_err(|error| Error::transient(ListError(error)))?;
    Ok(fragments)
}

async fn annotate(connection: &Connection, nodes: &[InstanceId], mark: Option<&Mark>) -> Result<(), Error> {
    let annotations =
        json!({keys::TARGET_GROUP: mark.map(|mark| &mark.group), keys::TARGET: mark.map(|mark| &mark.target)});
    let patch = &json!({"metadata": {"annotations": annotations}});
    let annotate = |node| async move {
        match connection.request(Method::PATCH, &format!("/api/v1/nodes/{node}"), Some(patch)).await {
            Err(error) if error.status() != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    };
    stream::iter(nodes).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, annotate).await
}
