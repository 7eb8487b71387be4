//! Finds, reads and merges kubeconfig files by client-go's rules.

use std::collections::BTreeMap;
use std::env;
use std::path::{Component, Path, PathBuf};

use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use serde_saphyr::DuplicateKeyPolicy;
use stanchion_input::Error;

use super::{ClientError, oidc};

/// The only extension that means something to a client. A credential plugin gets it as it is.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// What came through each pipe, as in `--kubeconfig <(…)`. A command may read its kubeconfig more than once.
static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Reads that file, or those of `KUBECONFIG` that exist, or `~/.kube/config`.
///
/// The first file to have a current context, or a cluster, user or context of some name, decides it.
pub fn read_kubeconfig(file: Option<&Path>) -> Result<Kubeconfig, ClientError> {
    let files = match file.filter(|file| !file.as_os_str().is_empty()) {
        Some(file) => vec![file.to_owned()],
        None => existing_files()?,
    };
    let mut merged = Kubeconfig::default();
    for file in files {
        for document in read(&file).map_err(ClientError::Kubeconfig)? {
            merged.current_context = merged.current_context.or(document.current_context);
            append(&mut merged.clusters, document.clusters, |cluster| &cluster.name);
            append(&mut merged.auth_infos, document.auth_infos, |user| &user.name);
            append(&mut merged.contexts, document.contexts, |context| &context.name);
        }
    }
    Ok(merged)
}

fn existing_files() -> Result<Vec<PathBuf>, ClientError> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files: Vec<_> = env::split_paths(&listed).filter(|file| !file.as_os_str().is_empty()).collect();
    if files.is_empty() {
        files.push(env::home_dir().unwrap_or_else(|| "~".into()).join(".kube/config"));
    }
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    // Skipping a file that is there but cannot be read could lead to another cluster.
    files.retain(|file| file.try_exists().unwrap_or(true));
    if files.is_empty() { Err(ClientError::NoKubeconfig(names.join(" or "))) } else { Ok(files) }
}

fn append<T>(merged: &mut Vec<T>, more: Vec<T>, name: fn(&T) -> &String) {
    for entry in more {
        if !merged.iter().any(|known| name(known) == name(&entry)) {
            merged.push(entry);
        }
    }
}

fn read(path: &Path) -> Result<Vec<Kubeconfig>, Error> {
    let file = &path.display().to_string();
    let bytes = read_bytes(path)?;
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let documents = serde_saphyr::from_multiple_with_options(&stanchion_input::to_text(file, &bytes)?, options);
    let documents: Vec<Value> = documents.map_err(|error| syntax_error(file, &bytes, &error))?;
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let decode = |mut document: Value| {
        normalize(&mut document);
        let mut kubeconfig = serde_path_to_error::deserialize(document).map_err(|error| Error {
            field: error.path().to_string().trim_start_matches('.').to_owned(),
            ..Error::in_file(file, format!("it is malformed: expected {}", expectation(error.inner())))
        })?;
        resolve_paths(&mut kubeconfig, &absolute);
        Ok(kubeconfig)
    };
    documents.into_iter().filter(|document| !document.is_null()).map(decode).collect()
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    if path.is_file() {
        return stanchion_input::read_bytes(path);
    }
    let mut pipes = PIPES.lock();
    let bytes = pipes.get(path).cloned().map_or_else(|| stanchion_input::read_bytes(path), Ok)?;
    pipes.insert(path.to_owned(), bytes.clone());
    Ok(bytes)
}

/// The parser's message quotes the file. Our own reader, which is stricter than kubectl, names the cause without that.
fn syntax_error(file: &str, bytes: &[u8], error: &serde_saphyr::Error) -> Error {
    let line = error.location().and_then(|location| location.line().try_into().ok());
    let cause = stanchion_input::parse(file, bytes).err();
    let cause = cause.unwrap_or(Error { line, ..Error::in_file(file, "check its indentation, quotes and brackets") });
    Error { message: format!("it is malformed: {}", cause.message), ..cause }
}

/// serde's message quotes the value that it found before it says what it expected.
fn expectation(error: &serde_json::Error) -> &'static str {
    match error.to_string().rsplit("expected ").next() {
        Some("a string") => "text, in quotes if it looks like a number or a boolean",
        Some("a boolean") => "true or false, without quotes",
        Some("a sequence") => "a list",
        _ => "a mapping of `name: value` lines",
    }
}

/// To Go a null, an empty string and an absent field are the same, and no field is required. kube's types differ.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(normalize);
        }
        Value::Object(fields) => {
            fields.retain(|name, value| !is_unset(name, value));
            for (name, value) in fields {
                match (name.as_str(), value) {
                    ("extensions", Value::Array(extensions)) => extensions.retain(is_for_plugin),
                    ("args", Value::Array(arguments)) => {
                        arguments.iter_mut().filter(|it| it.is_null()).for_each(|it| *it = json!(""));
                    }
                    (name, value) => {
                        normalize(value);
                        add_required_fields(name, value);
                    }
                }
            }
        }
        _ => {}
    }
}

fn is_unset(name: &str, value: &Value) -> bool {
    match (name, value.as_str()) {
        ("preferences", _) | (_, Some("")) => true,
        ("interactiveMode", Some(mode)) => !["Never", "IfAvailable", "Always"].contains(&mode),
        _ => value.is_null(),
    }
}

fn is_for_plugin(extension: &Value) -> bool {
    extension.get("name").is_some_and(|name| name == PLUGIN_EXTENSION) && extension.get("extension").is_some()
}

fn add_required_fields(name: &str, value: &mut Value) {
    let add = |fields: &mut Map<_, _>, required: &str| {
        fields.entry(required).or_insert(json!(""));
    };
    match (name, value) {
        ("clusters" | "users" | "contexts", Value::Array(entries)) => {
            entries.iter_mut().filter_map(Value::as_object_mut).for_each(|entry| add(entry, "name"));
        }
        ("context", Value::Object(context)) => add(context, "cluster"),
        ("auth-provider", Value::Object(provider)) => add(provider, "name"),
        _ => {}
    }
}

/// A path is relative to the file that holds it. A command without a slash is looked up in `PATH`.
fn resolve_paths(kubeconfig: &mut Kubeconfig, file: &Path) {
    let folder = file.parent().unwrap_or(file);
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let of_users = users.flat_map(|user| {
        if let Some(provider) = &mut user.auth_provider {
            provider.other.insert(oidc::ORIGIN.to_owned(), file.display().to_string().into());
        }
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|it| it.contains('/'));
        [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), command]
    });
    for path in clusters.map(|cluster| cluster.certificate_authority.as_mut()).chain(of_users).flatten() {
        if Path::new(path).is_relative() {
            *path = without_parent_steps(&folder.join(&*path)).display().to_string();
        }
    }
}

/// Go resolves `..` in the text, so it leaves a linked folder by the way that it came.
fn without_parent_steps(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(step);
        }
    }
    clean
}
