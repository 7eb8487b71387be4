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
    pub requests: [Requests; 2],
    pub writes: Writes,
    pub kills: u32,
    /// The invariants that did not hold.
    pub violations: Vec<String>,
    pub took: Duration,
}

/// Those that were sent to one Service.
pub struct Requests {
    /// What is behind the Service.
    pub service: &'static str,
    pub report: Report,
    /// Those failed requests whose connection was open when the address moved. The network resets them.
    pub resets: u64,
}

impl Measurements {
    pub fn require_clean(&self) -> Result<()> {
        ensure!(self.nodes.is_exact(), "other nodes were replaced than the old ones");
        for Requests { service, report, resets } in &self.requests {
            ensure!(report.served > 0 && report.failed == *resets && !report.ran_out, "{service}: {report}");
        }
        ensure!(self.writes.lost.is_empty(), "acknowledged writes are lost: {:?}", self.writes.lost);
        ensure!(self.violations.is_empty(), "{}", self.violations.join("\n"));
        Ok(())
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, requests, writes, kills, violations, took } = self;
        writeln!(
            f,
            "nodes       {} of {} replaced, in {took:.0?} and through {kills} kills",
            nodes.replaced, nodes.old
        )?;
        for Requests { service, report, resets } in requests {
            write!(f, "requests    {} served by {service}, {} failed", report.served, report.failed - resets)?;
            if *resets > 0 {
                write!(f, ", and {resets} reset by the network as the address moved")?;
            }
            writeln!(f)?;
        }
        let (acknowledged, lost, pause) = (writes.acknowledged, writes.lost.len(), writes.longest_gap);
        writeln!(f, "writes      {acknowledged} acknowledged, {lost} lost, at most {pause:.0?} apart")?;
        write!(f, "invariants  {} broken", violations.len())
    }
}
