//! The copy of its certificates that a self-hosted member keeps on its node.
//!
//! A kubelet holds Secrets only in memory. After a power cut there is no API server to fetch them from, because the
//! members are its store. So the operator runs a pod that copies them next to the member's data, together with the
//! addresses of the other members, and `stanchion etcd recover` finds them there.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::fail;
use crate::tls::read_folder;
use crate::{Context, Result, fingerprint};

/// In the member's folder.
const FOLDER: &str = "tls";
const HOSTS_FILE: &str = "hosts.json";
const SECRETS: [&str; 3] = ["peer", "server", "etcd-client"];

/// The addresses of the members, by DNS name.
pub type Hosts = BTreeMap<String, String>;

pub struct SavedTls {
    /// Has the files of the cluster's Secrets, under etcd's own names.
    pub folder: PathBuf,
    pub hosts: Hosts,
}

impl SavedTls {
    /// `data_dir` is the member's folder, or the `data` or `member` folder in it.
    pub fn find(data_dir: &Path) -> Option<Self> {
        data_dir.ancestors().take(3).map(|parent| parent.join(FOLDER)).find_map(|folder| {
            let hosts = serde_json::from_slice(&fs::read(folder.join(HOSTS_FILE)).ok()?).ok()?;
            Some(Self { folder, hosts })
        })
    }
}

/// Identifies the certificates, given in the order peer, server, client.
pub fn certificates_fingerprint<'a>(certificates: impl IntoIterator<Item = &'a str>) -> String {
    fingerprint(&certificates.into_iter().collect::<String>())
}

/// Copies the Secrets that are mounted in the subfolders `peer`, `server` and `etcd-client` of `mounts`.
pub fn save(mounts: &Path, member_folder: &Path, hosts: &Hosts, expected_certificates: &str) -> Result<()> {
    let files: BTreeMap<_, _> = SECRETS.iter().flat_map(|stem| read_folder(&mounts.join(stem))).collect();
    let certificates = SECRETS.iter().filter_map(|stem| str::from_utf8(files.get(&format!("{stem}.crt"))?).ok());
    if certificates_fingerprint(certificates) != expected_certificates {
        fail!("the kubelet has mounted other certificates than the operator read");
    }
    let folder = member_folder.join(FOLDER);
    let write = |name: &str, bytes: &[u8]| {
        let draft = folder.join(".part");
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, folder.join(name))
    };
    let saving = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        files.iter().try_for_each(|(name, bytes)| write(name, bytes))?;
        // `find` goes by this file, so it comes last.
        write(HOSTS_FILE, serde_json::json!(hosts).to_string().as_bytes())
    };
    saving().context(format_args!("cannot write to {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_the_expected_certificates_are_saved_and_only_their_owner_can_read_them() {
        let (mounts, member) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir(mounts.path().join("peer")).unwrap();
        fs::write(mounts.path().join("peer/peer.crt"), "new").unwrap();
        fs::write(mounts.path().join("peer/peer.key"), "key").unwrap();
        let hosts = Hosts::from([("a.example.default.svc".to_owned(), "10.0.0.1".to_owned())]);
        let save = |expected| save(mounts.path(), member.path(), &hosts, &certificates_fingerprint([expected]));

        assert!(save("old").is_err() && SavedTls::find(member.path()).is_none());
        save("new").unwrap();
        let saved = SavedTls::find(&member.path().join("data/member")).unwrap();
        assert_eq!(saved.hosts, hosts);
        assert_eq!(fs::metadata(saved.folder.join("peer.key")).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
