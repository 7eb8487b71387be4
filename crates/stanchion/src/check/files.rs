//! Finds and reads the files that the command line names.

use std::io::Read;
use std::path::{Path, PathBuf};

use stanchion_input::{Error, MAX_BYTES, read_bytes, to_text};

const EXTENSIONS: [&str; 4] = ["json", "template", "yaml", "yml"];

pub struct File {
    pub name: String,
    pub text: String,
    /// `None` for what cannot be read a second time, such as a pipe.
    pub path: Option<PathBuf>,
    /// Whether it was named on the command line, and not found in a folder.
    pub is_argument: bool,
}

impl File {
    fn read(path: &Path, is_argument: bool) -> Result<Self, Error> {
        let name = path.display().to_string();
        let text = to_text(&name, &read_bytes(path)?)?;
        Ok(Self { name, text, path: path.is_file().then(|| path.to_owned()), is_argument })
    }

    fn standard_input() -> Result<Self, Error> {
        let (name, mut bytes) = ("<stdin>", Vec::new());
        let read = std::io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| Error::in_file(name, format!("cannot read it: {error}")))?;
        Ok(Self { name: name.to_owned(), text: to_text(name, &bytes)?, path: None, is_argument: true })
    }

    /// Its name without the folder.
    pub fn base_name(&self) -> &str {
        self.name.rsplit(std::path::is_separator).next().unwrap_or_default()
    }
}

pub fn visit(path: &Path, check: &mut impl FnMut(Result<File, Error>)) {
    if path == Path::new("-") {
        check(File::standard_input());
    } else if path.is_dir() {
        visit_folder(path, check);
    } else {
        check(File::read(path, true));
    }
}

fn visit_folder(folder: &Path, check: &mut impl FnMut(Result<File, Error>)) {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Ok(paths) => paths,
        Err(error) => {
            return check(Err(Error::in_file(&folder.display().to_string(), format!("cannot list it: {error}"))));
        }
    };
    paths.sort();
    for path in paths.iter().filter(|path| !is_skipped(folder, path)) {
        // A link to a folder could form a cycle.
        if path.is_dir() && !path.is_symlink() {
            visit_folder(path, check);
        } else if path.is_file() && (has_our_extension(path) || is_in_state_store(folder, path)) {
            check(File::read(path, false));
        }
    }
}

/// A Helm chart's templates are not YAML until they are rendered.
fn is_skipped(folder: &Path, path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    is_hidden || (path.ends_with("templates") && folder.join("Chart.yaml").is_file())
}

fn has_our_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|ours| extension.eq_ignore_ascii_case(ours)))
}

/// kops gives these files no extension.
fn is_in_state_store(folder: &Path, path: &Path) -> bool {
    folder.ends_with("instancegroup") || (path.ends_with("config") && folder.join("instancegroup").is_dir())
}
