//! Lending the terminal to a command that asks a question, as a shell's job control does.
//!
//! A command runs in the background. When one of its processes reads the terminal or changes its modes, the kernel stops
//! the whole process group. The group is then moved to the foreground and continued, and stays there until it ends.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

/// Nothing tells a process that it has been moved to the foreground.
const FOREGROUND_POLL: Duration = Duration::from_millis(200);
/// A second Ctrl-C ends this process, which must not have lent the terminal out again by then.
const PAUSE_AFTER_INTERRUPT: Duration = Duration::from_millis(500);

/// Commands take turns at the terminal.
static TURN: Mutex<()> = Mutex::const_new(());
/// How many commands are running on it.
static COMMANDS: AtomicUsize = AtomicUsize::new(0);

/// The controlling terminal of this process, opened for one command.
pub(super) struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        COMMANDS.fetch_add(1, Ordering::Relaxed);
        Some(Self(file))
    }

    /// Lends the terminal to the process group whenever it needs it. Dropping the future takes it back.
    pub async fn lend_on_demand(&self, group: Pid, node: &str) -> io::Result<Infallible> {
        let mut children = signal(SignalKind::child())?;
        let (mut turn, mut loan, mut their_modes) = (None, None, None);
        loop {
            // Only a group whose processes have all ended cannot be joined, and the caller is about to see that.
            let Some(mut sentinel) = Sentinel::join(group)? else { return std::future::pending().await };
            let ended_by = loop {
                match sentinel.state()? {
                    WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU | Signal::SIGTSTP) => {
                        if turn.is_none() {
                            turn = Some(take_turn(node).await);
                        }
                        if loan.is_none() {
                            loan = Some(self.lend(group, their_modes.take()).await?);
                        }
                        let _ = killpg(group, Signal::SIGCONT);
                    }
                    WaitStatus::Signaled(_, signal, _) => break Some(signal),
                    WaitStatus::Exited(..) => break None,
                    _ => drop(children.recv().await),
                }
            };
            // Ctrl-C was meant for the roll. The command gets the terminal again if it still waits for an answer.
            if ended_by == Some(Signal::SIGINT) && loan.is_some() {
                their_modes = tcgetattr(&self.0).ok();
                loan = None;
                // This makes a read that is under way start again, in the background.
                let _ = killpg(group, Signal::SIGSTOP).and_then(|()| killpg(group, Signal::SIGCONT));
                killpg(getpgrp(), Signal::SIGINT)?;
                sleep(PAUSE_AFTER_INTERRUPT).await;
            }
        }
    }

    async fn lend(&self, group: Pid, their_modes: Option<Termios>) -> io::Result<Loan<'_>> {
        // While the roll itself is a background job, the terminal is not ours to lend.
        while tcgetpgrp(&self.0)? != getpgrp() {
            sleep(FOREGROUND_POLL).await;
        }
        let loan = Loan { terminal: self, our_modes: tcgetattr(&self.0)? };
        let mut modes = their_modes.unwrap_or_else(|| loan.our_modes.clone());
        // With this mode, the roll would be stopped at its next line of output.
        modes.local_flags.remove(LocalFlags::TOSTOP);
        self.hand_to(group, &modes)?;
        Ok(loan)
    }

    fn hand_to(&self, group: Pid, modes: &Termios) -> nix::Result<()> {
        // Unless this signal is blocked, a process that does this from the background is stopped.
        let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let handed = tcsetpgrp(&self.0, group).and_then(|()| tcsetattr(&self.0, SetArg::TCSANOW, modes));
        mask.thread_set_mask().and(handed)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        COMMANDS.fetch_sub(1, Ordering::Relaxed);
    }
}

async fn take_turn(node: &str) -> MutexGuard<'static, ()> {
    let is_one_of_several = COMMANDS.load(Ordering::Relaxed) > 1;
    let turn = TURN.lock().await;
    // Several may have printed their questions already.
    if is_one_of_several {
        let _ = writeln!(io::stderr(), "\nWhat you type now goes to the command for node {node}.");
    }
    turn
}

/// Dropping it takes the terminal back, in the modes that it had: a killed `ssh -t` or `sudo` leaves echo off.
struct Loan<'t> {
    terminal: &'t Terminal,
    our_modes: Termios,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let _ = self.terminal.hand_to(getpgrp(), &self.our_modes);
    }
}

/// An idle child in the command's process group. It stops or ends at each signal that the terminal sends to the group,
/// whatever the command's own processes do with it.
struct Sentinel {
    /// Its input closes when this process ends, and then it ends too.
    child: Child,
    has_ended: bool,
}

impl Sentinel {
    fn join(group: Pid) -> io::Result<Option<Self>> {
        let mut cat = Command::new("/bin/cat");
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(group.as_raw());
        // The group is held still, since a signal from the terminal in the midst of the spawn would block it. Once
        // continued, a process that was waiting for the terminal asks for it again.
        if killpg(group, Signal::SIGSTOP).is_err() {
            return Ok(None);
        }
        let child = cat.spawn();
        let _ = killpg(group, Signal::SIGCONT);
        Ok(Some(Self { child: child?, has_ended: false }))
    }

    fn state(&mut self) -> io::Result<WaitStatus> {
        let id = Pid::from_raw(self.child.id().cast_signed());
        let state = waitpid(id, Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG))?;
        self.has_ended = matches!(state, WaitStatus::Exited(..) | WaitStatus::Signaled(..));
        Ok(state)
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}
