//! A folder of templates, and the variables with which the program runs in it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use stanchion_lab::aws::{FakeAws, NoMachines, Options};
use stanchion_lab::program::{self, Ended};
use tempfile::TempDir;

pub struct Fixture {
    pub folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

/// Its pages are so short that any stack needs several.
pub fn cloud() -> FakeAws {
    FakeAws::start(Arc::new(NoMachines::default()), Options { page_limit: 2, ..Options::default() }).unwrap()
}

impl Fixture {
    pub fn new(env: Vec<(&'static str, String)>) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env }
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub async fn run(&self, arguments: &str) -> Ended {
        let mut command = program::command(env!("CARGO_BIN_EXE_stanchion"), arguments, self.folder.path());
        program::run(command.envs(self.env.clone())).await.unwrap()
    }

    /// Each changed resource as `stack: action id`.
    pub async fn actions(&self, arguments: &str) -> Vec<String> {
        let report = self.run(&format!("{arguments} -o json")).await.json().unwrap();
        let lines = report["stacks"].as_array().unwrap().iter().flat_map(|stack| {
            let resources = stack["resources"].as_array().unwrap().iter();
            resources.map(|it| format!("{}: {} {}", stack["name"], it["action"], it["id"]).replace('"', ""))
        });
        lines.collect()
    }
}

pub trait Ends {
    /// Requires this exit code, and this phrase on stderr for an error or else on stdout.
    fn ends(&self, code: i32, phrase: &str) -> &Self;
}

impl Ends for Ended {
    #[track_caller]
    fn ends(&self, code: i32, phrase: &str) -> &Self {
        let shown = if code == 1 { &self.stderr } else { &self.stdout };
        assert!(self.code == Some(code) && shown.contains(phrase), "expected {code} and {phrase:?} in {self:#?}");
        self
    }
}
