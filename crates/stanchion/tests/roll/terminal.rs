//! A roll on a terminal of 80 columns: its live view, and commands that ask questions. The nodes are only objects.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::json;
use stanchion_lab::terminal::Terminal;
use stanchion_lab::{Cluster, wait};
use tempfile::TempDir;

use crate::support::*;

const CTRL_C: &str = "\x03";
const HOLD: &str = "hold.stanchion.dev/backup";
/// Like a user's script, it has no job control, so it can read the terminal only if the roll gave it back.
const SCRIPT: &str = r#"trap : INT; "$@"; echo "The roll ended with $?."; read -r line; echo "The script read $line.""#;
/// Asks as sudo and ssh do, but leaves echo off.
const ASK: &str = r#"stty -echo </dev/tty; printf "Password for $STANCHION_NODE_NAME: "; read -r answer </dev/tty"#;

stanchion_lab::scenarios! {
    mod at_80_columns;
    async |lab| {
        let mut cluster = Cluster::start(&lab, NAME).await?;
        cluster.stop_controllers()?;
        in_turn through on_new_nodes(&cluster) [
            the_live_view_shows_whole_reasons_and_tells_the_estimate_from_the_deadline,
            bookkeeping_is_shown_with_v,
            commands_that_ask_at_the_same_time_are_answered_in_turn,
            ctrl_c_lets_a_command_that_has_the_terminal_finish,
            a_command_that_is_killed_takes_its_children_and_leaves_the_terminal,
            a_second_ctrl_c_gives_the_terminal_back,
        ];
    }
}

struct Desk<'a> {
    cluster: &'a Cluster,
    home: TempDir,
}

async fn on_new_nodes(cluster: &Cluster, scenario: impl AsyncFnOnce(&Desk<'_>) -> Result<()>) -> Result<()> {
    let nodes = Api::<Node>::all(cluster.client());
    nodes.delete_collection(&Default::default(), &Default::default()).await?;
    for name in ["a", "b", "c"] {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": name}});
        let node = json!({"metadata": {"name": name, "labels": {"name": name}}, "status": status});
        nodes.create(&Default::default(), &serde_json::from_value(node)?).await?;
    }
    scenario(&Desk { cluster, home: tempfile::tempdir()? }).await
}

impl Desk<'_> {
    fn roll(&self, flags: &str, line: &str) -> Result<Terminal> {
        let mut script = Terminal::command("sh", self.home.path());
        script.args(["-c", SCRIPT, "sh", STANCHION]).env("KUBECONFIG", self.cluster.kubeconfig());
        let mut command = rolling_update(script, &format!("--yes --done-when command {flags}"));
        command.args(["--replace-with", line]);
        Terminal::start(command)
    }

    fn file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.home.path().join(name))?)
    }

    async fn abort(&self) -> Result<()> {
        self.roll("-l name --abort", "true")?.shows("The roll ended with 0.").await.map(drop)
    }
}

/// Requires this exit code, and that the terminal is as the roll found it. Returns the screen.
async fn ends_with(terminal: &Terminal, code: u8) -> Result<String> {
    let screen = terminal.shows("The roll ended with").await?;
    ensure!(screen.ends_with(&format!("The roll ended with {code}.")), "{screen}");
    ensure!(terminal.echoes()?, "echo is off after:\n{screen}");
    terminal.press("hello\n")?;
    terminal.shows("The script read hello.").await?;
    Ok(screen)
}

async fn the_live_view_shows_whole_reasons_and_tells_the_estimate_from_the_deadline(desk: &Desk<'_>) -> Result<()> {
    let why = "the nightly backup of the customer database is still being copied to the second region";
    for node in ["b", "c"] {
        annotate(desk.cluster, node, HOLD, Some(why)).await?;
    }
    let terminal = desk.roll("-l name", "echo upgraded")?;
    let reason = format!("node b has the hold backup ({why}) (times out in 14m");
    terminal.shows(&reason).await?;
    terminal.shows("to go. ━━━━──────── 1/3 nodes node b has").await?;
    terminal.shows("Estimate: ").await?;

    // Neither an impatient user nor a line from outside the view leaves a part of it behind.
    terminal.press("\n")?;
    terminal.press(CTRL_C)?;
    let screen = ends_with(&terminal, 1).await?;
    assert!(screen.contains("Stopping once the steps under way are done; interrupt again to stop at once.\n"));
    for stale in ["─", "Estimate", "times out"] {
        assert!(!screen.contains(stale), "{screen}");
    }

    for node in ["b", "c"] {
        annotate(desk.cluster, node, HOLD, None).await?;
    }
    let screen = screen + &ends_with(&desk.roll("-l name", "echo upgraded")?, 0).await?;
    assert_eq!(screen.matches("\nupgraded\n").count(), 3, "{screen}");
    assert!(screen.contains(" nodes: cordon node c\n") && !screen.contains('─'), "{screen}");
    for bookkeeping in ["taint node", "shield node", "scale-down"] {
        assert!(!screen.contains(bookkeeping), "{screen}");
    }
    Ok(())
}

async fn bookkeeping_is_shown_with_v(desk: &Desk<'_>) -> Result<()> {
    let screen = ends_with(&desk.roll("-l name=a -v", "true")?, 0).await?;
    assert!(screen.contains(" nodes: taint node a\n"), "{screen}");
    Ok(())
}

async fn commands_that_ask_at_the_same_time_are_answered_in_turn(desk: &Desk<'_>) -> Result<()> {
    let line = format!(r#"{ASK}; read -r more; echo "$answer $more" >"$STANCHION_NODE_NAME""#);
    let terminal = desk.roll("-l name!=c --max-unavailable 2", &line)?;
    let screen = terminal.shows("Password for").await?;
    assert_eq!(screen.matches("Password for").count(), 1, "{screen}");
    for node in if screen.contains("Password for a") { ["a", "b"] } else { ["b", "a"] } {
        terminal.shows(&format!("goes to the command for node {node}. Password for {node}:")).await?;
        terminal.press(&format!("secret-{node}\nyes\n"))?;
    }
    let screen = ends_with(&terminal, 0).await?;
    assert!(!screen.contains("secret-"), "{screen}");
    assert_eq!([desk.file("a")?, desk.file("b")?], ["secret-a yes\n", "secret-b yes\n"]);
    Ok(())
}

/// Returns when the roll has heard, and the command has the terminal again.
async fn interrupt_the_question(terminal: &Terminal) -> Result<()> {
    terminal.shows("Password for a:").await?;
    terminal.press(CTRL_C)?;
    terminal.shows("Stopping once the steps under way are done").await?;
    wait::until("the command to have the terminal", || async {
        ensure!(!terminal.echoes()?, "echo is on");
        Ok(())
    })
    .await
}

async fn ctrl_c_lets_a_command_that_has_the_terminal_finish(desk: &Desk<'_>) -> Result<()> {
    let terminal = desk.roll("-l name", &format!(r#"{ASK}; echo "$answer" >>answers"#))?;
    interrupt_the_question(&terminal).await?;
    terminal.press("secret\n")?;
    assert!(ends_with(&terminal, 1).await?.contains("Interrupted at a safe point."));
    assert_eq!(desk.file("answers")?, "secret\n");
    desk.abort().await
}

async fn a_command_that_is_killed_takes_its_children_and_leaves_the_terminal(desk: &Desk<'_>) -> Result<()> {
    let terminal = desk.roll("-l name=a --replace-timeout 3s", &format!("sleep 600 & echo $! >child; {ASK}"))?;
    terminal.shows("Password for a:").await?;
    terminal.shows("it was killed after 3s").await?;
    ends_with(&terminal, 1).await?;
    until_ended(&desk.file("child")?).await?;
    desk.abort().await
}

/// It leaves the lock behind, so it comes last.
async fn a_second_ctrl_c_gives_the_terminal_back(desk: &Desk<'_>) -> Result<()> {
    let terminal = desk.roll("-l name=a", &format!("echo $$ >shell; {ASK}"))?;
    interrupt_the_question(&terminal).await?;
    terminal.press(CTRL_C)?;
    ends_with(&terminal, 1).await?;
    until_ended(&desk.file("shell")?).await
}

async fn until_ended(process: &str) -> Result<()> {
    wait::until("the process to end", || async {
        let status = fs::read_to_string(Path::new("/proc").join(process.trim()).join("status")).ok();
        ensure!(status.as_ref().is_none_or(|status| status.contains("zombie")), "{status:?}");
        Ok(())
    })
    .await
}
