//! Reads and writes the [`Pieces`] of a record: in tags on AWS, on the Nodes elsewhere, and on the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams, PartialObjectMeta};
use serde_json::json;
use stanchion_aws::Filter;
use stanchion_control::error_chain;

use super::guard::{Guard, refuse_if_held};
use super::stores::{LockTag, RollLease};
use super::{unreadable, while_held};
use crate::act::unless_gone;
use crate::marks;
use crate::observe::{Cloud, Connection};
use crate::record::{Layout, Mark, PieceWrite, Pieces, Record};
use crate::run::Fault;

const CONCURRENT_WRITES: usize = 16;
const VALUES_A_FILTER: usize = 200;

pub struct Scattered {
    cloud: Option<Cloud>,
    /// The lock, unless the roll is `--cloudonly`.
    lease: Option<Guard<RollLease>>,
    tag: Option<Guard<LockTag>>,
    bystander: Option<RollLease>,
    /// What is stored, for as long as we can be sure of it.
    known: Option<(Pieces, Record)>,
}

impl Scattered {
    pub fn new(cloud: Option<Cloud>, connection: Option<Arc<Connection>>, bystander: Option<Arc<Connection>>) -> Self {
        let tag = cloud.clone().filter(|_| connection.is_none()).map(|cloud| Guard::new(LockTag(cloud)));
        let lease = connection.map(|connection| Guard::new(RollLease(connection)));
        Self { cloud, lease, tag, bystander: bystander.map(RollLease), known: None }
    }

    fn layout(&self) -> Layout {
        if self.cloud.is_some() { Layout::Tags } else { Layout::Nodes }
    }

    fn notes_key(&self) -> &'static str {
        if self.cloud.is_some() { marks::INSTANCE_NOTES } else { marks::NODE_NOTES }
    }

    pub async fn peek(&self) -> Result<Record, Fault> {
        let annotations = match &self.lease {
            Some(lease) => lease.peek().await?,
            None => BTreeMap::new(),
        };
        Ok(self.load(annotations).await?.1)
    }

    pub async fn lock(&mut self) -> Result<Record, Fault> {
        let mut taken = false;
        if let Some(lease) = &mut self.lease {
            match lease.ensure().await {
                Ok(now) => taken = now,
                Err(fault) => {
                    lease.store().0.renew().await;
                    return Err(fault);
                }
            }
        }
        if let Some(tag) = &mut self.tag {
            taken = tag.ensure().await?;
        }
        if taken {
            self.known = None;
            self.refuse_other_kind_of_roller().await?;
        }
        if let Some((_, record)) = &self.known {
            return Ok(record.clone());
        }
        let (pieces, record) = self.load(self.lease.as_ref().map(Guard::payload).unwrap_or_default()).await?;
        // The last save may have been cut short between two pieces.
        self.write(pieces, &record).await?;
        Ok(record)
    }

    /// A roller with `--cloudonly` and one without hold different locks.
    async fn refuse_other_kind_of_roller(&self) -> Result<(), Fault> {
        match (&self.bystander, &self.cloud) {
            (Some(lease), _) => refuse_if_held(lease).await,
            (None, Some(cloud)) if self.tag.is_none() => refuse_if_held(&LockTag(cloud.clone())).await,
            _ => Ok(()),
        }
    }

    pub fn is_held(&self) -> bool {
        self.lease.as_ref().is_some_and(Guard::is_held) || self.tag.as_ref().is_some_and(Guard::is_held)
    }

    pub async fn save(&mut self, record: &Record) -> Result<(), Fault> {
        let (pieces, _) = self.known.take().ok_or_else(super::lock_lapsed)?;
        self.write(pieces, record).await
    }

    pub async fn unlock(&mut self) {
        if let Some(lease) = &mut self.lease {
            lease.release().await;
        }
        if let Some(tag) = &mut self.tag {
            tag.release().await;
        }
    }

    async fn load(&self, mut annotations: BTreeMap<String, String>) -> Result<(Pieces, Record), Fault> {
        let mut pieces = match (&self.cloud, &self.lease) {
            (Some(cloud), _) => read_tags(cloud).await?,
            (None, Some(lease)) => read_nodes(&lease.store().0).await?,
            (None, None) => Pieces::default(),
        };
        pieces.notes = annotations.remove(self.notes_key());
        let place = "the roll.stanchion.dev tags and annotations";
        let record = pieces.assemble(self.layout()).map_err(|error| unreadable(place, &error))?;
        Ok((pieces, record))
    }

    async fn write(&mut self, mut pieces: Pieces, record: &Record) -> Result<(), Fault> {
        for write in pieces.writes_for(record, self.layout())? {
            while_held(|| self.is_held(), self.write_piece(&write)).await?;
            pieces.apply(write);
        }
        self.known = Some((pieces, record.clone()));
        Ok(())
    }

    async fn write_piece(&self, write: &PieceWrite) -> Result<(), Fault> {
        match (write, self.cloud.as_ref().map(|cloud| &cloud.client), &self.lease) {
            (PieceWrite::Mark(ids, mark), Some(aws), _) => {
                Ok(aws
                    .create_tags(ids, &[(marks::TARGET_GROUP, &mark.group), (marks::TARGET, &mark.target)])
                    .await
                    .or_else(|error| {
                        // The notes may name one instance that EC2 has forgotten. In a batch, the others would go unmarked.
                        if ids.len() == 1 { unless_gone(Err(error)) } else { Err(error) }
                    })?)
            }
            (PieceWrite::Unmark(ids), Some(aws), _) => {
                let keys = [marks::TARGET_GROUP, marks::TARGET];
                // One forgotten instance fails its whole batch.
                let known: Vec<_> = aws.instances_by_id(ids).await?.into_iter().map(|instance| instance.id).collect();
                Ok(aws.delete_tags(&known, &keys).await?)
            }
            (PieceWrite::Header(group, header), Some(aws), _) => {
                Ok(unless_gone(aws.set_group_tag(group, marks::HEADER, header.as_deref()).await)?)
            }
            (PieceWrite::Mark(nodes, mark), None, Some(lease)) => annotate(&lease.store().0, nodes, Some(mark)).await,
            (PieceWrite::Unmark(nodes), None, Some(lease)) => annotate(&lease.store().0, nodes, None).await,
            (PieceWrite::Notes(notes), _, Some(lease)) => {
                let mut annotations = lease.payload();
                annotations.remove(self.notes_key());
                annotations.extend(notes.clone().map(|notes| (self.notes_key().to_owned(), notes)));
                lease.save(&annotations).await
            }
            // Under `--cloudonly` the tags say all that there is to know.
            (PieceWrite::Notes(_), _, None) | (_, None, _) => Ok(()),
        }
    }
}

async fn read_tags(cloud: &Cloud) -> Result<Pieces, Fault> {
    let groups = cloud.scaling_groups().await?;
    let headers = groups.iter().filter_map(|group| Some((group.name.clone(), group.tags.get(marks::HEADER)?.clone())));
    let mut pieces = Pieces { headers: headers.collect(), ..Pieces::default() };
    let names: Vec<_> = groups.iter().map(|group| &group.name).collect();
    for names in names.chunks(VALUES_A_FILTER) {
        let marked = cloud.client.instances(&[Filter::new(&format!("tag:{}", marks::TARGET_GROUP), names)]).await?;
        pieces.marks.extend(marked.into_iter().filter_map(|instance| Some((instance.id, Mark::read(&instance.tags)?))));
    }
    Ok(pieces)
}

async fn read_nodes(connection: &Connection) -> Result<Pieces, Fault> {
    let nodes: Api<PartialObjectMeta<Node>> = Api::all(connection.client());
    let (mut pieces, mut params) = (Pieces::default(), ListParams::default().limit(500));
    loop {
        let page = nodes
            .list(&params)
            .await
            .map_err(|error| Fault::Passing(format!("cannot list nodes: {}", error_chain(&error))))?;
        let marks = page
            .items
            .into_iter()
            .filter_map(|node| Some((node.metadata.name?, Mark::read(&node.metadata.annotations?)?)));
        pieces.marks.extend(marks);
        match page.metadata.continue_.filter(|token| !token.is_empty() && Some(token) != params.continue_token.as_ref())
        {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(pieces),
        }
    }
}

async fn annotate(connection: &Connection, nodes: &[String], mark: Option<&Mark>) -> Result<(), Fault> {
    let annotations =
        json!({marks::TARGET_GROUP: mark.map(|mark| &mark.group), marks::TARGET: mark.map(|mark| &mark.target)});
    let patch = &json!({"metadata": {"annotations": annotations}});
    let annotate = |node| async move {
        match connection.request(Method::PATCH, &format!("/api/v1/nodes/{node}"), Some(patch)).await {
            Err(error) if error.status != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    };
    stream::iter(nodes).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, annotate).await
}
