//! Container images, made from programs on this machine: the lab's, and the one that `cargo xtask dist` ships.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::process::output;
use crate::tools;

pub const PAUSE: &str = "lab.local/pause:1";
/// Also runs the Kubernetes and etcd programs when they are mounted into it, which spares each node a large import.
pub const BUSYBOX: &str = "lab.local/busybox:1";

const TRUSTED_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The Kubernetes programs use no library, but some builds start through the loader.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];

const PROGRAMS: &str = "usr/local/bin";
/// The commands of the Deployments that our image can be put into. The Dockerfile has them too.
const OLD_COMMANDS: [&str; 5] = [
    "usr/local/bin/etcd-operator",
    "usr/local/bin/etcd-backup-operator",
    "usr/local/bin/etcd-restore-operator",
    "usr/local/bin/fip-controller",
    "app/fip-controller",
];

type Layer = Builder<Vec<u8>>;

/// Writes both images as one archive.
pub(crate) fn write_archive(path: &Path) -> Result<()> {
    let pause = (vec![PAUSE], json!({"Cmd": ["/pause", "-P"]}), pause_layer()?);
    write(path, [pause, (vec![BUSYBOX], json!({"Cmd": ["sh"]}), busybox_layer()?)])
}

/// Writes an image under several names, for [`crate::Node::load_image`]. It has the programs in `/usr/local/bin`, the
/// libraries that they need, the usual authorities, and no shell. The first program is its entry point.
pub fn of_programs(path: &Path, names: &[&str], programs: &[PathBuf]) -> Result<()> {
    let place = |program: &Path| format!("{PROGRAMS}/{}", program.file_name().unwrap_or_default().display());
    let programs: Vec<_> = programs.iter().map(|program| (place(program), program.as_path())).collect();
    let start = json!({"Entrypoint": programs.first().map(|(place, _)| [format!("/{place}")])});
    write(path, [(names.to_vec(), start, programs_layer(&programs)?.into_inner()?)])
}

/// Writes the image that is shipped: like [`of_programs`], but not run as root, and with the old tools' commands.
pub fn of_stanchion(path: &Path, name: &str, binary: &Path, licences: &[PathBuf]) -> Result<()> {
    let place = format!("{PROGRAMS}/stanchion");
    let mut layer = programs_layer(&[(place.clone(), binary)])?;
    // hcloud-fip-controller starts here, and its config file is mounted below.
    layer.append_data(&mut header(EntryType::Directory, 0o755, 0), "app", std::io::empty())?;
    for command in OLD_COMMANDS {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), command, format!("/{place}"))?;
    }
    for licence in licences {
        let name = licence.file_name().unwrap_or_default().display();
        add_file(&mut layer, &format!("usr/share/doc/stanchion/{name}"), &read(licence)?)?;
    }
    let start = json!({"Entrypoint": [format!("/{place}")], "User": "65532:65532", "WorkingDir": "/app"});
    write(path, [(vec![name], start, layer.into_inner()?)])
}

/// Each program comes with its place in the image.
fn programs_layer(programs: &[(String, &Path)]) -> Result<Layer> {
    let (mut layer, mut libraries) = (Builder::new(Vec::new()), BTreeSet::new());
    for (place, program) in programs {
        add_file(&mut layer, place, &read(program)?)?;
        // `ldd` fails on a static program.
        let needs = output(Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH")).unwrap_or_default();
        libraries.extend(needs.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned));
    }
    for library in libraries.into_iter().chain([TRUSTED_ROOTS.to_owned()]) {
        add_file(&mut layer, library.trim_start_matches('/'), &read(Path::new(&library))?)?;
    }
    Ok(layer)
}

/// An OCI image layout in a tar file, with the `manifest.json` that `docker load` wants beside it. Each image is its
/// names, how it starts, and its one layer.
fn write<const N: usize>(path: &Path, images: [(Vec<&str>, Value, Vec<u8>); N]) -> Result<()> {
    let mut archive = Builder::new(File::create(path).with_context(|| format!("creating {}", path.display()))?);
    let (mut index, mut for_docker) = (Vec::new(), Vec::new());
    for (names, mut start, layer) in images {
        start.as_object_mut().context("not a mapping")?.insert("Env".into(), json!(["PATH=/usr/local/bin:/bin"]));
        let layer = Blob::add(&mut archive, "layer.v1.tar", &layer)?;
        let config = json!({
            "architecture": tools::go_arch(),
            "os": "linux",
            "config": start,
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        });
        let config = Blob::add(&mut archive, "config.v1+json", config.to_string().as_bytes())?;
        let kind = "manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": media_type(kind), "config": config, "layers": [layer]});
        let manifest = Blob::add(&mut archive, kind, manifest.to_string().as_bytes())?;
        index.extend(names.iter().map(|name| manifest.named(name)));
        for_docker.push(json!({"Config": config.path(), "RepoTags": names, "Layers": [layer.path()]}));
    }
    let index = json!({"schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": index});
    let layout = json!({"imageLayoutVersion": "1.0.0"});
    for (name, content) in [("oci-layout", layout), ("index.json", index), ("manifest.json", for_docker.into())] {
        add_file(&mut archive, name, content.to_string().as_bytes())?;
    }
    Ok(archive.finish()?)
}

/// An OCI descriptor.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Blob {
    media_type: String,
    digest: String,
    size: usize,
    #[serde(skip_serializing_if = "Value::is_null")]
    annotations: Value,
}

impl Blob {
    fn add(archive: &mut Builder<File>, kind: &str, content: &[u8]) -> Result<Self> {
        let digest = format!("sha256:{}", sha256(content)?);
        let blob = Self { media_type: media_type(kind), digest, size: content.len(), annotations: Value::Null };
        add_file(archive, &blob.path(), content)?;
        Ok(blob)
    }

    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }

    fn named(&self, name: &str) -> Self {
        let annotations = json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
        Self { annotations, ..self.clone() }
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// In a debug build, hashing an image ourselves takes seconds.
fn sha256(content: &[u8]) -> Result<String> {
    let summer = Command::new("sha256sum").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut summer = summer.context("starting sha256sum")?;
    summer.stdin.take().context("no stdin")?.write_all(content)?;
    let summed = summer.wait_with_output()?;
    ensure!(summed.status.success(), "sha256sum failed ({})", summed.status);
    Ok(String::from_utf8(summed.stdout)?.chars().take(64).collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("reading {}", path.display()))
}

fn pause_layer() -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    add_file(&mut layer, "pause", &fs::read(program("catatonit")?)?)?;
    Ok(layer.into_inner()?)
}

fn busybox_layer() -> Result<Vec<u8>> {
    let busybox = program("busybox")?;
    let mut layer = Builder::new(Vec::new());
    layer.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", std::io::empty())?;
    add_file(&mut layer, "bin/busybox", &fs::read(&busybox)?)?;
    for applet in output(Command::new(&busybox).arg("--list"))?.lines().filter(|applet| *applet != "busybox") {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    for loader in LOADERS.into_iter().filter(|loader| Path::new(loader).exists()) {
        add_file(&mut layer, loader.trim_start_matches('/'), &fs::read(loader)?)?;
    }
    Ok(layer.into_inner()?)
}

fn program(name: &str) -> Result<PathBuf> {
    tools::on_path(name).with_context(|| format!("{name} is not among the lab's programs"))
}

fn add_file(archive: &mut Builder<impl Write>, path: &str, content: &[u8]) -> Result<()> {
    Ok(archive.append_data(&mut header(EntryType::Regular, 0o755, content.len()), path, content)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
