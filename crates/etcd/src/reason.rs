//! Why a cluster, backup or restore is as it is. One reason feeds the condition, the Event, the log and the metric.

use std::fmt;

use serde::Deserialize;
use stanchion_control::condition::Condition;

/// The types of the conditions besides `Ready`.
pub mod condition {
    pub const AVAILABLE: &str = "Available";
    pub const BACKED_UP: &str = "BackedUp";
    pub const CAUGHT_UP: &str = "CaughtUp";
    pub const PRUNED: &str = "Pruned";
    pub const RECOVERING: &str = "Recovering";
    pub const ROBUST: &str = "Robust";
    pub const SCALING: &str = "Scaling";
    pub const SPEC_SUPPORTED: &str = "SpecSupported";
    pub const UPGRADING: &str = "Upgrading";
    pub const VERIFIED: &str = "Verified";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum ReasonCode {
    Healthy,
    Succeeded,
    Paused,

    // Work in progress.
    Creating,
    AddingMember,
    RemovingMember,
    RestartingMember,
    MovingLeader,
    WaitingForMember,
    WaitingForNode,
    BelowFullSize,
    Maintaining,
    BackingUp,
    Restoring,
    NotVerified,

    // Trouble.
    InvalidSpec,
    Unsupported,
    Fragile,
    StorageUnstated,
    NoStorageClass,
    Obstructed,
    StepFailed,
    BootMemberUnreachable,
    MemberStuck,
    NoRoom,
    MemberDown,
    MemberUnreachable,
    AccessDenied,
    RolloutStalled,
    UpgradeBlocked,
    QuorumLost,
    DataLost,
    NoSpace,
    Corrupt,
    BackupFailed,
    BackupLagging,
    VerificationFailed,
    PruningFailed,
    ConfirmationRequired,
    RestoreRefused,
    RestoreFailing,
}

impl ReasonCode {
    /// From a condition's reason.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether somebody should look.
    pub fn is_trouble(self) -> bool {
        self >= Self::InvalidSpec
    }

    /// The message must stay the same while the cause does, or each reconcile would write the status.
    pub fn because(self, message: impl fmt::Display) -> Reason {
        Reason { code: self, message: message.to_string() }
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: ReasonCode,
    pub message: String,
}

impl Reason {
    pub fn is_good(&self) -> bool {
        matches!(self.code, ReasonCode::Healthy | ReasonCode::Succeeded)
    }

    pub fn condition(&self, kind: &str, is_true: bool) -> Condition {
        Condition::new(kind, is_true, self.code, &self.message)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}
