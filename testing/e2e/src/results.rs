//! The results of a maintenance.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use stanchion_lab::aws::Replacements;
use stanchion_lab::etcd_fixture::Writes;
use stanchion_lab::load::Report;

/// All of it is measured by the lab, none by the product.
pub struct Measurements {
    pub nodes: Replacements,
    pub requests: Report,
    /// Those failed requests whose connection was open when the address moved. The network resets them.
    pub resets: u64,
    pub writes: Writes,
    pub kills: u32,
    /// The invariants that did not hold.
    pub violations: Vec<String>,
    pub took: Duration,
}

impl Measurements {
    pub fn failed_requests(&self) -> u64 {
        self.requests.failed - self.resets
    }

    pub fn require_clean(&self) -> Result<()> {
        ensure!(self.nodes.is_exact(), "other nodes were replaced than the old ones");
        ensure!(self.requests.served > 0 && self.failed_requests() == 0 && !self.requests.ran_out, "{}", self.requests);
        ensure!(self.writes.lost.is_empty(), "acknowledged writes are lost: {:?}", self.writes.lost);
        ensure!(self.violations.is_empty(), "{}", self.violations.join("\n"));
        Ok(())
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, requests, resets, writes, kills, violations, took } = self;
        writeln!(
            f,
            "nodes       {} of {} replaced, in {took:.0?} and through {kills} kills",
            nodes.replaced, nodes.old
        )?;
        write!(f, "requests    {} served, {} failed", requests.served, self.failed_requests())?;
        if *resets > 0 {
            write!(f, ", and {resets} reset by the network as the address moved")?;
        }
        let (acknowledged, lost, pause) = (writes.acknowledged, writes.lost.len(), writes.longest_gap);
        writeln!(f, "\nwrites      {acknowledged} acknowledged, {lost} lost, at most {pause:.0?} apart")?;
        write!(f, "invariants  {} broken", violations.len())
    }
}
