//! A record split into fragments, for clusters without a state store.
//!
//! Each target is a mark on its instance or Node. The rest is the notes, kept on the Lease. On AWS each group also has
//! a header in its Auto Scaling group's tags, because `--cloudonly` cannot read the Lease.
//!
//! No write covers them all, so their order makes a kill harmless: marks count only while their group is listed in a
//! header or the notes, which is written after them and removed before them.

use std::collections::BTreeMap;

use super::{DecodeError, GroupRecord, Record, Stage, decode, encode};
use crate::api::keys::{TARGET, TARGET_GROUP};
use crate::picture::InstanceId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fragments {
    pub marks: BTreeMap<InstanceId, Mark>,
    pub headers: BTreeMap<String, String>,
    pub notes: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub group: String,
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Tags,
    Nodes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FragmentWrite {
    Mark(Vec<InstanceId>, Mark),
    Unmark(Vec<InstanceId>),
    Header(String, Option<String>),
    Notes(Option<String>),
}

impl Mark {
    /// From an instance's tags or a Node's annotations.
    pub fn read(entries: &BTreeMap<String, String>) -> Option<Self> {
        Some(Self { group: entries.get(TARGET_GROUP)?.clone(), target: entries.get(TARGET)?.clone() })
    }
}

impl Fragments {
    pub fn of(record: &Record, layout: Layout) -> Result<Self, serde_json::Error> {
        let mut fragments = Self::default();
        let mut notes = record.clone();
        for (name, group) in &mut notes.groups {
            for (id, target) in &group.targets {
                fragments.marks.insert(id.clone(), Mark { group: name.clone(), target: encode(target)? });
            }
            if layout == Layout::Tags {
                fragments.headers.insert(name.clone(), encode(&group.header)?);
            }
            // A mark vanishes with its machine, and then we still have to wait for the replacement.
            group.targets.retain(|_, target| target.stage != Stage::Queued);
        }
        fragments.notes = notes.encode()?;
        Ok(fragments)
    }

    pub fn assemble(&self, layout: Layout) -> Result<Record, DecodeError> {
        let mut record = Record::decode(self.notes.as_deref())?;
        if layout == Layout::Tags {
            record.groups.retain(|name, _| self.headers.contains_key(name));
            for (name, header) in &self.headers {
                let header = decode(header)?;
                match record.groups.get_mut(name) {
                    Some(group) => group.header = header,
                    None => drop(record.groups.insert(name.clone(), GroupRecord::new(header))),
                }
            }
        }
        for (id, mark) in &self.marks {
            if let Some(group) = record.groups.get_mut(&mark.group) {
                group.targets.insert(id.clone(), decode(&mark.target)?);
            }
        }
        Ok(record)
    }

    /// The writes that turn these fragments into those of `record`, in the order in which they must be made.
    pub fn writes_for(&self, record: &Record, layout: Layout) -> Result<Vec<FragmentWrite>, serde_json::Error> {
        let wanted = Self::of(record, layout)?;
        let mut alike: BTreeMap<&Mark, Vec<InstanceId>> = BTreeMap::new();
        for (id, mark) in wanted.marks.iter().filter(|(id, mark)| self.marks.get(*id) != Some(mark)) {
            alike.entry(mark).or_default().push(id.clone());
        }
        let unmark = |group_stays: bool| {
            let stale = self.marks.iter().filter(|(id, mark)| {
                !wanted.marks.contains_key(*id) && record.groups.contains_key(&mark.group) == group_stays
            });
            Some(stale.map(|(id, _)| id.clone()).collect::<Vec<_>>())
                .filter(|ids| !ids.is_empty())
                .map(FragmentWrite::Unmark)
        };
        let changed = wanted.headers.iter().filter(|(group, header)| self.headers.get(*group) != Some(header));
        let dropped = self.headers.keys().filter(|group| !wanted.headers.contains_key(*group));

        let mut writes: Vec<_> = alike.into_iter().map(|(mark, ids)| FragmentWrite::Mark(ids, mark.clone())).collect();
        writes.extend(unmark(true));
        writes.extend((self.notes != wanted.notes).then(|| FragmentWrite::Notes(wanted.notes.clone())));
        writes.extend(changed.map(|(group, header)| FragmentWrite::Header(group.clone(), Some(header.clone()))));
        writes.extend(dropped.map(|group| FragmentWrite::Header(group.clone(), None)));
        writes.extend(unmark(false));
        Ok(writes)
    }

    pub fn apply(&mut self, write: FragmentWrite) {
        match write {
            FragmentWrite::Mark(ids, mark) => self.marks.extend(ids.into_iter().map(|id| (id, mark.clone()))),
            FragmentWrite::Unmark(ids) => ids.iter().for_each(|id| drop(self.marks.remove(id))),
            FragmentWrite::Header(group, Some(header)) => drop(self.headers.insert(group, header)),
            FragmentWrite::Header(group, None) => drop(self.headers.remove(&group)),
            FragmentWrite::Notes(notes) => self.notes = notes,
        }
    }
}
