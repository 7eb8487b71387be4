//! The makers' own releases, checked against the checksum files published with them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Installer;

pub(super) struct Release {
    /// A program, or a gzipped archive that holds `programs` at any depth.
    pub url: String,
    pub checksums: String,
    pub programs: Vec<&'static str>,
}

impl Release {
    /// A download whose checksum lies beside it, under one more extension.
    pub fn beside(url: String, extension: &str, program: &'static str) -> Self {
        Self { checksums: format!("{url}.{extension}"), url, programs: vec![program] }
    }
}

pub(super) fn install(installer: &Installer, releases: &[Release]) -> Result<()> {
    let bin = installer.prefix.join("bin");
    fs::create_dir_all(&bin)?;
    for release in releases {
        installer.announce(&release.url);
        let name = release.url.rsplit('/').next().unwrap_or_default();
        let download = installer.prefix.join(name);
        installer.run(curl(&release.url).arg("--output").arg(&download))?;
        verify(installer, release, name, &download)?;
        if name.ends_with("gz") {
            let mut tar = Command::new("tar");
            tar.args(["--extract", "--gzip", "--no-same-owner", "--no-anchored", "--transform=s,.*/,,"]);
            installer.run(tar.arg("--file").arg(&download).arg("--directory").arg(&bin).args(&release.programs))?;
        } else {
            installer.run(Command::new("install").arg(&download).arg(&bin))?;
        }
        fs::remove_file(download)?;
    }
    Ok(())
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--max-time", "900"]);
    curl.args(["--noproxy", "127.0.0.1", url]);
    curl
}

fn verify(installer: &Installer, release: &Release, name: &str, download: &Path) -> Result<()> {
    let listing = installer.run(&mut curl(&release.checksums))?;
    let published = checksum_of(name, &listing).with_context(|| format!("{} omits {name}", release.checksums))?;
    let summer = if release.checksums.ends_with(".md5") { "md5sum" } else { "sha256sum" };
    let summed = installer.run(Command::new(summer).arg(download))?;
    let actual = summed.split_whitespace().next().unwrap_or_default();
    ensure!(actual.eq_ignore_ascii_case(published), "{name} has checksum {actual}, but its makers publish {published}");
    Ok(())
}

/// Reads a bare checksum, or the lines that `sha256sum` prints.
fn checksum_of<'a>(name: &str, listing: &'a str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|file| file.rsplit(['/', '*']).next() == Some(name)).then_some(checksum)
    })
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::path::PathBuf;

    use axum::http::{StatusCode, Uri};
    use tempfile::TempDir;

    use super::*;
    use crate::process::output;
    use crate::tools::install_once;

    /// A maker's download site on loopback, with a program `hello` bare and in an archive.
    struct Site {
        folder: TempDir,
        url: String,
    }

    impl Site {
        async fn publish(checksum_command: &str) -> Self {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("hello"), "#!/bin/sh\necho hello\n").unwrap();
            let script = format!("mkdir v1 && install hello v1 && tar czf hello.tar.gz v1 && {checksum_command}");
            output(Command::new("sh").args(["-c", &script]).current_dir(&folder)).unwrap();
            let root = folder.path().to_owned();
            let files = axum::Router::new().fallback(async move |uri: Uri| {
                fs::read(root.join(uri.path().trim_start_matches('/'))).map_err(|_| StatusCode::NOT_FOUND)
            });
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(axum::serve(listener, files).into_future());
            Self { folder, url }
        }

        fn program(&self) -> PathBuf {
            self.folder.path().join("prefix/bin/hello")
        }

        fn install(&self, file: &str, checksums: &str) -> Result<()> {
            let (url, checksums) = (format!("{}/{file}", self.url), format!("{}/{checksums}", self.url));
            let release = Release { url, checksums, programs: vec!["hello"] };
            install_once(&self.folder.path().join("prefix"), |installer| install(installer, &[release]))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn each_style_of_release_installs_a_program_that_runs() {
        for (publish, file, checksums) in [
            ("sha256sum hello | cut -c-64 >hello.sha256", "hello", "hello.sha256"),
            ("sha256sum hello hello.tar.gz >SHA256SUMS", "hello.tar.gz", "SHA256SUMS"),
            ("md5sum hello.tar.gz | cut -c-32 >hello.tar.gz.md5", "hello.tar.gz", "hello.tar.gz.md5"),
        ] {
            let site = Site::publish(publish).await;
            site.install(file, checksums).unwrap();
            assert_eq!(output(&mut Command::new(site.program())).unwrap(), "hello\n");
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_download_without_a_matching_checksum_is_refused() {
        for (publish, error_message) in [
            ("sha256sum hello >SHA256SUMS && echo changed >>hello", "but its makers publish"),
            ("sha256sum hello.tar.gz >SHA256SUMS", "omits hello"),
            ("true", "404"),
        ] {
            let site = Site::publish(publish).await;
            let error = format!("{:#}", site.install("hello", "SHA256SUMS").unwrap_err());
            assert!(error.contains(error_message), "{error}");
            assert!(!site.program().exists());
        }
    }
}
