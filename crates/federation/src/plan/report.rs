//! An object's status, from how it is doing in each cluster.

use std::sync::Arc;

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};

use super::placement::{Cluster, Situation, Want};
use super::step::{Live, Step, step};
use crate::api::status::{ClusterReceipt, Code, Entry, Fault, PROPAGATION, Reason, Receipt, Status};

/// One object in one cluster.
pub struct Cell<'a> {
    pub cluster: Cluster<'a>,
    pub want: Want,
    pub sight: Sight,
    pub memo: Memo,
}

#[derive(Clone)]
pub enum Sight {
    Starting,
    Blind(Fault),
    Clear(Option<Arc<Live>>),
}

/// What the last turn in that cluster found. Forgetting it costs at most one more write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memo {
    pub receipt: Option<Receipt>,
    /// With the generation that failed.
    pub failure: Option<Box<(i64, Fault)>>,
    /// A direct read found no copy after the object's deletion began. A cache may not have seen one just made.
    pub confirmed_gone: bool,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub adopts: bool,
    pub inlines_status: bool,
}

pub struct Report {
    pub status: Status,
    /// Some cluster has work under way, so this status will soon be out of date.
    pub is_provisional: bool,
    /// The object is being deleted, and its finalizer can go.
    pub is_finished: bool,
}

#[derive(PartialEq)]
enum Outcome {
    Uninvolved,
    InPlace,
    /// Nothing was done, and what the status said of it stands.
    Kept,
    Pending,
    Failed(Fault),
}

/// `hindrance` is a failure on the host that keeps the object from being worked on.
pub fn report(
    situation: &Situation,
    cells: &[Cell],
    policy: Policy,
    hindrance: Option<Fault<Reason>>,
    now: Timestamp,
) -> Report {
    let (object, stored) = (situation.object, &situation.object.status);
    let mut status = Status {
        observed_generation: object.meta.generation,
        scheduled: situation.is_scheduled(),
        ..Status::default()
    };
    let (mut is_provisional, mut is_awaited) = (false, false);
    for cell in cells {
        let name = cell.cluster.name;
        let outcome = outcome(situation, cell, policy.adopts);
        let is_under_way = outcome == Outcome::Pending && matches!(cell.sight, Sight::Clear(_));
        let is_abandoned = !is_under_way && object.abandoned().any(|abandoned| abandoned == name);
        is_provisional |= outcome == Outcome::Pending;
        is_awaited |= outcome != Outcome::Uninvolved && !is_abandoned;
        status.clusters.extend(entry(situation, cell, outcome, policy));

        let has_copy = match &cell.sight {
            Sight::Clear(live) => live.is_some(),
            _ => cell.memo.receipt.is_some() || stored.records_copy_in(name),
        };
        let digest = cell.memo.receipt.or(stored.receipt(name)).unwrap_or_default();
        status.receipts.extend(has_copy.then(|| ClusterReceipt { cluster: name.to_owned(), digest }));
    }

    let failing = status.clusters.iter().filter(|entry| !entry.status.is_empty());
    let failing: Vec<_> = failing.map(|entry| format!("{}: {}", entry.name, entry.status)).collect();
    let in_clusters = (!failing.is_empty()).then(|| Fault::new(Reason::CheckClusters, failing.join(", ")));
    let fault = situation.problem().or(hindrance).or(in_clusters);
    let note = match () {
        () if situation.is_system_namespace() => {
            "every cluster has this namespace; it only decides where its contents go"
        }
        () if status.clusters.is_empty() => "no joined cluster is selected",
        () => "",
    };
    let condition = |kind, success| match &fault {
        Some(fault) => Condition::new(kind, false, fault.code, &fault.message),
        None => Condition::new(kind, true, success, note),
    };
    let conditions = [condition(PROPAGATION, ""), condition(READY, "Propagated")];
    status.conditions = conditions.map(|condition| condition.with_times_from(&stored.conditions, now)).into();
    Report { status, is_provisional, is_finished: object.meta.is_deleting() && (object.orphans() || !is_awaited) }
}

fn outcome(situation: &Situation, cell: &Cell, adopts: bool) -> Outcome {
    let (object, name) = (situation.object, cell.cluster.name);
    let is_deleting = object.meta.is_deleting();
    let is_selected = matches!(situation.placed(cell.cluster), Want::Present(_));
    let may_have_copy = is_selected || cell.memo.receipt.is_some() || object.status.records_copy_in(name);
    let failure = cell.memo.failure.as_deref().filter(|(generation, _)| *generation == object.meta.generation);
    let unfinished = || failure.map_or(Outcome::Pending, |(_, fault)| Outcome::Failed(fault.clone()));
    match (&cell.want, &cell.sight) {
        (Want::Released, _) => Outcome::Uninvolved,
        (Want::Untouched, Sight::Blind(fault)) if may_have_copy => Outcome::Failed(fault.clone()),
        (Want::Untouched, Sight::Clear(None)) => Outcome::Uninvolved,
        (Want::Untouched, _) => Outcome::Kept,
        (Want::Undecided, Sight::Starting | Sight::Clear(_)) => Outcome::Pending,
        (_, Sight::Starting | Sight::Blind(_)) if !may_have_copy => Outcome::Uninvolved,
        (_, Sight::Starting) => Outcome::Pending,
        (_, Sight::Blind(fault)) if is_deleting => {
            let remedy = format!("Deletion waits for it; to give up on its copy, run `stanchion fed abandon {name}`");
            Outcome::Failed(Fault::new(fault.code, format!("{}. {remedy}", fault.message)))
        }
        (_, Sight::Blind(fault)) => Outcome::Failed(fault.clone()),
        (want, Sight::Clear(live)) => {
            let receipt = cell.memo.receipt.or(object.status.receipt(name));
            match step(situation, cell.cluster, want, live.as_deref(), receipt, adopts) {
                Step::Rest if matches!(want, Want::Present(_)) => Outcome::InPlace,
                Step::Rest if is_deleting && may_have_copy && !cell.memo.confirmed_gone => unfinished(),
                Step::Rest => Outcome::Uninvolved,
                Step::Wait(fault) => Outcome::Failed(fault),
                _ => unfinished(),
            }
        }
    }
}

fn entry(situation: &Situation, cell: &Cell, outcome: Outcome, policy: Policy) -> Option<Entry> {
    let (object, name) = (situation.object, cell.cluster.name);
    let stored = object.status.entry(name);
    let fault = match outcome {
        Outcome::Uninvolved => return None,
        Outcome::Kept if stored.is_none() || matches!(cell.sight, Sight::Starting) => return stored.cloned(),
        Outcome::Pending if stored.is_some() && object.status.observed_generation == object.meta.generation => {
            return stored.cloned();
        }
        Outcome::Pending => Some(Fault::new(Code::Pending, "work in this cluster is under way")),
        Outcome::InPlace | Outcome::Kept => None,
        Outcome::Failed(fault) => Some(fault),
    };
    let (status, message) = fault.map(|fault| (fault.code.to_string(), fault.message)).unwrap_or_default();
    let remote_status = cell.remote_status().filter(|_| policy.inlines_status);
    Some(Entry { name: name.to_owned(), status, message, remote_status })
}

impl Cell<'_> {
    pub fn remote_status(&self) -> Option<serde_json::Value> {
        let Sight::Clear(Some(live)) = &self.sight else { return None };
        serde_json::from_str(live.status.as_deref()?).ok()
    }
}
