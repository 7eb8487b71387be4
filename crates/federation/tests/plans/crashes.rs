//! One object's life in two simulated clusters, with the controller killed at, or losing, each of its writes.
//!
//! The steps and the reports are the planners' own. `process.rs` in the binary's tests kills the real controller.

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::{Value, json};
use stanchion_fault_injection::{FaultInjector, Lost};
use stanchion_federation::api::federated::Federated;
use stanchion_federation::api::{Labels, SYNC_FINALIZER};
use stanchion_federation::plan::placement::Cluster;
use stanchion_federation::plan::render::Desired;
use stanchion_federation::plan::report::{Cell, Memo, Policy, Sight, report};
use stanchion_federation::plan::step::{Live, Step, step};

use crate::{situation, types};

const NAMES: [&str; 2] = ["a", "b"];

#[derive(Default)]
struct World {
    /// Null once it is gone.
    object: Value,
    copies: [Option<Value>; 2],
    creations: [u32; 2],
    writes: u32,
}

struct Run {
    world: RefCell<World>,
    injector: FaultInjector,
}

impl Run {
    async fn write(&self, change: impl FnOnce(&mut World)) -> Result<(), Lost> {
        let apply = || {
            let world = &mut *self.world.borrow_mut();
            world.writes += 1;
            change(world);
            assert!(
                world.copies.iter().all(Option::is_none) || world.object["metadata"]["finalizers"][0] == SYNC_FINALIZER
            );
        };
        self.injector.write(apply).await
    }

    fn live(&self, member: usize) -> Option<Live> {
        self.world.borrow().copies[member].as_ref().map(|copy| Live::parse(&copy.to_string(), false))
    }

    /// One process, until it has nothing to write.
    async fn control(&self) {
        let mut memos = [Memo::default(), Memo::default()];
        while self.round(&mut memos).await != Ok(true) {}
    }

    async fn round(&self, memos: &mut [Memo; 2]) -> Result<bool, Lost> {
        let (stored, before) = (self.world.borrow().object.clone(), self.world.borrow().writes);
        if stored.is_null() {
            return Ok(true);
        }
        let (types, object, labels) = (types("ConfigMap"), Federated::parse(&stored.to_string()), Labels::new());
        if !object.is_guarded() {
            return self
                .write(|world| world.object["metadata"]["finalizers"] = json!([SYNC_FINALIZER]))
                .await
                .map(|()| false);
        }
        let (situation, mut cells) = (situation(&types, &object), Vec::new());
        for (member, memo) in memos.iter_mut().enumerate() {
            let cluster = Cluster { name: NAMES[member], labels: &labels };
            let (want, receipt) = (situation.want(cluster), memo.receipt.or(object.status.receipt(cluster.name)));
            match step(&situation, cluster, &want, self.live(member).as_ref(), receipt, true) {
                Step::Create(desired) | Step::Update(desired) => {
                    self.write(|world| world.store(member, &desired)).await?;
                    memo.receipt = self.live(member).map(|live| desired.receipt(&live));
                }
                Step::Delete => self.write(|world| world.copies[member] = None).await?,
                Step::Rest => memo.confirmed_gone = object.meta.is_deleting(),
                _ => panic!("no other step is called for"),
            }
            cells.push(Cell {
                cluster,
                want,
                sight: Sight::Clear(self.live(member).map(Arc::new)),
                memo: memo.clone(),
            });
        }
        let report =
            report(&situation, &cells, Policy { adopts: true, inlines_status: false }, None, jiff::Timestamp::now());
        if report.is_finished {
            self.write(|world| world.object = Value::Null).await?;
        } else if report.status != object.status {
            self.write(|world| world.object["status"] = json!(report.status)).await?;
        }
        Ok(self.world.borrow().writes == before)
    }

    /// Lets the controller converge after a change, and returns the value in each cluster.
    async fn after(&self, change: impl FnOnce(&mut World)) -> [Option<Value>; 2] {
        change(&mut self.world.borrow_mut());
        self.injector.supervise(async || self.control().await).await;
        let writes = self.world.borrow().writes;
        self.injector.supervise(async || self.control().await).await;
        assert_eq!(self.world.borrow().writes, writes, "a restart wrote");
        self.world.borrow().copies.clone().map(|copy| copy.map(|copy| copy["data"]["key"].clone()))
    }
}

impl World {
    fn store(&mut self, member: usize, desired: &Desired) {
        let mut copy = desired.body.clone();
        copy["metadata"]["managedFields"] =
            json!([{"manager": "stanchion", "operation": "Apply", "fieldsV1": {"f:data": {"f:key": {}}}}]);
        self.creations[member] += u32::from(self.copies[member].replace(copy).is_none());
    }

    fn ask(&mut self, generation: u32, value: &str, clusters: &[&str]) {
        let clusters: Vec<_> = clusters.iter().map(|name| json!({"name": name})).collect();
        self.object["metadata"]["generation"] = generation.into();
        self.object["spec"] = json!({"template": {"data": {"key": value}}, "placement": {"clusters": clusters}});
    }
}

async fn life(injector: FaultInjector) {
    let run = Run { world: RefCell::default(), injector };
    let with = |value: &str| Some(Value::from(value));
    assert_eq!(run.after(|world| world.ask(1, "1", &NAMES)).await, [with("1"), with("1")]);
    assert_eq!(
        run.after(|world| world.copies[0].as_mut().unwrap()["data"]["key"] = "x".into()).await,
        [with("1"), with("1")]
    );
    assert_eq!(run.after(|world| world.object["spec"] = Value::Null).await, [with("1"), with("1")]);
    assert_eq!(run.after(|world| world.ask(2, "2", &["b"])).await, [None, with("2")]);
    assert_eq!(run.after(|world| world.object["metadata"]["deletionTimestamp"] = "now".into()).await, [None, None]);
    let world = run.world.borrow();
    assert_eq!((&world.object, world.creations), (&Value::Null, [1, 1]));
}

#[test]
fn no_single_failure_loses_a_copy_or_makes_one_twice() {
    assert!(stanchion_fault_injection::sweep(life) > 40);
}

#[test]
fn nor_do_many() {
    stanchion_fault_injection::random_faults(0..50, async |injector, _| life(injector).await);
}
