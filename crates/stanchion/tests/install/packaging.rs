//! Installing from source, and what the tarball and the image hold. These need no cluster.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use stanchion_lab::manual;
use stanchion_lab::process::output;

use crate::user_machine::UserMachine;
use crate::{checkout, commands, packages};

/// For a first build, which gets only the time that the labs leave.
const BUILD_TIMEOUT: Duration = Duration::from_hours(1);

mod build_lane {
    use super::*;

    #[tokio::test]
    async fn from_a_git_url_into_an_empty_folder() -> Result<()> {
        if stanchion_lab::requirements::left_out_of_fast_run() {
            return Ok(());
        }
        // Kept between runs, so that the dependencies are built once.
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
        let (repository, target) = (kept.join("repository"), kept.join("target"));
        commit_the_tree(&repository)?;
        // Cargo takes what it built from one commit for fresh at the next.
        for entry in fs::read_dir(target.join("debug/.fingerprint")).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("stanchion") {
                fs::remove_dir_all(entry.path())?;
            }
        }

        let root = tempfile::tempdir()?;
        let mut install = tokio::process::Command::new("nice");
        let line = manual::lines("install", "The program")?.remove(1);
        let words = line.split_whitespace().take_while(|word| *word != "#");
        install
            .args(["-n", "19"])
            .args(words.map(|word| word.replace("URL", &format!("file://{}", repository.display()))));
        // A release build takes ten times as long.
        install.args(["--debug", "--quiet", "--root"]).arg(root.path()).arg("--target-dir").arg(target);
        let ended =
            tokio::time::timeout(BUILD_TIMEOUT, install.current_dir(&root).kill_on_drop(true).output()).await??;
        ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));

        let machine = UserMachine { folder: root.path().join("bin"), tools: Vec::new(), variables: Vec::new() };
        output(Command::new("cp").arg("-R").arg(checkout().join("examples")).arg(&machine.folder))?;
        commands::diff_and_roll(&machine).await
    }
}

/// As it stands, with edits that are not committed. The same tree gives the same commit, which Cargo checks out once.
fn commit_the_tree(repository: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(repository);
    fs::create_dir_all(repository)?;
    for words in ["init --quiet", "add --all", "commit --quiet --message tree"] {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", env::var("PATH")?).env("GIT_DIR", repository).env("GIT_WORK_TREE", ".");
        for who in ["AUTHOR", "COMMITTER"] {
            let fields = [("NAME", "test"), ("EMAIL", "test@localhost"), ("DATE", "2000-01-01T00:00:00Z")];
            git.envs(fields.map(|(field, value)| (format!("GIT_{who}_{field}"), value)));
        }
        output(git.args(words.split(' ')).current_dir(checkout()))?;
    }
    Ok(())
}

/// With a small program in place of ours, and a folder in place of `/image`.
#[test]
fn the_dockerfile_gathers_the_same_files_as_the_image_has() -> Result<()> {
    let work = tempfile::tempdir()?;
    let sh = |script: &str| output(Command::new("sh").args(["-euc", script]).current_dir(&work));
    let archive = packages::image(&checkout(), "/bin/true".as_ref(), work.path(), "localhost/stanchion:1")?;
    sh(&format!("tar -xf {} && mkdir ours && tar -xf $(ls -S blobs/sha256/* | head -n 1) -C ours", archive.display()))?;

    let root = checkout().canonicalize()?.display().to_string();
    sh(&format!("ln -s {root}/LICENSE {root}/crates . && install -D /bin/true target/release/stanchion"))?;
    let dockerfile = fs::read_to_string(checkout().join("Dockerfile"))?.replace("\\\n", "");
    let step = dockerfile.lines().filter_map(|line| line.strip_prefix("RUN ")).nth(1).unwrap();
    let step = step.replace("/image", "./docker").replace("$CARGO_HOME", "cargo");
    sh(&format!("install -D LICENSE cargo/registry/src/index/library/COPYING; {step}"))?;

    let files = |folder| sh(&format!("cd {folder} && find . -printf '%y %p %l\\n' | sort"));
    assert_eq!(files("docker")?, files("ours")?);
    assert!(sh("cat docker/usr/share/doc/stanchion/THIRD-PARTY")?.contains("library/COPYING"));
    Ok(())
}

pub fn the_tarball_is_whole(folder: &Path) -> Result<()> {
    let expected = [
        ("LICENSE", "Apache"),
        ("THIRD-PARTY", "Copyright (c) Tokio Contributors"),
        ("completions/_stanchion", "#compdef stanchion"),
    ];
    for (file, words) in expected {
        assert!(fs::read_to_string(folder.join(file))?.contains(words), "{file}");
    }
    let mut broken = BTreeSet::new();
    for page in output(Command::new("find").arg(folder).args(["-name", "*.md"]))?.lines().map(Path::new) {
        let text = fs::read_to_string(page)?;
        let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        let absent = links.filter(|link| !link.contains("://") && !page.with_file_name(link).exists());
        broken.extend(absent.map(|link| format!("{}: {link}", page.display())));
    }
    assert_eq!(broken, BTreeSet::new());
    Ok(())
}
