//! A program on a pseudo-terminal, and the screen that a terminal emulator makes of its output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::program::{self, contains};
use crate::wait;

const COLUMNS: u16 = 80;
/// So many that nothing scrolls off.
const ROWS: u16 = 200;

/// The program is killed when this is dropped.
pub struct Terminal {
    keyboard: File,
    emulator: Arc<Mutex<vt100::Parser>>,
    _program: Child,
}

impl Terminal {
    /// As [`program::command`], for a program that is to have the terminal as its controlling one.
    pub fn command(binary: impl AsRef<OsStr>, home: &Path) -> Command {
        let mut command = program::command("setsid", "--ctty", home);
        command.arg(binary).env("TERM", "xterm");
        command
    }

    pub fn start(mut command: Command) -> Result<Self> {
        let pty = openpty(&Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let program = command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave).spawn()?;
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(ROWS.try_into()?, COLUMNS.try_into()?, 0)));
        let keyboard = File::from(pty.master);
        let (mut output, shared) = (keyboard.try_clone()?, emulator.clone());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shared.blocking_lock().process(buffer.get(..length).unwrap_or_default());
            }
        });
        Ok(Self { keyboard, emulator, _program: program })
    }

    pub fn press(&self, keys: &str) -> Result<()> {
        Ok((&self.keyboard).write_all(keys.as_bytes())?)
    }

    /// One line for each row, also where the terminal has wrapped a longer one.
    pub async fn screen(&self) -> String {
        let rows: Vec<_> = self.emulator.lock().await.screen().rows(0, COLUMNS).collect();
        rows.join("\n").trim_end().to_owned()
    }

    /// Waits until the screen has these words, each whole, on however many rows. Returns the screen.
    pub async fn shows(&self, words: &str) -> Result<String> {
        wait::until(&format!("the screen to show {words:?}"), || async {
            let screen = self.screen().await;
            contains(&screen.split_whitespace().collect::<Vec<_>>().join(" "), words).map(|()| screen)
        })
        .await
    }

    pub fn echoes(&self) -> Result<bool> {
        Ok(tcgetattr(&self.keyboard)?.local_flags.contains(LocalFlags::ECHO))
    }
}
