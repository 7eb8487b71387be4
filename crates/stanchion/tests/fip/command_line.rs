//! Mistakes that are caught before any cluster or cloud is asked.

use stanchion_lab::program::{command, folder_with, run};

use crate::support::STANCHION;

async fn error_of(arguments: &str, file: Option<&str>) -> String {
    let folder = folder_with(file.map(|text| ("config/config.json", text)).as_slice()).unwrap();
    let mut command = command(STANCHION, arguments, folder.path());
    command.env("HCLOUD_API_TOKEN", "hunter2").env("HCLOUD_ENDPOINT", "http://127.0.0.1:1");
    let ended = run(&mut command).await.unwrap();
    assert!(ended.code == Some(1) && !ended.stderr.contains("hunter2"), "{ended:?}");
    ended.stderr
}

#[tokio::test]
async fn each_mistake_is_named() {
    for (arguments, file, expected) in [
        ("fip run", Some(r#"{"floating_ips": ["192.0.2.1"]}"#), "the nearest is hcloud_floating_ips"),
        ("fip run", Some(r#"{"hcloud_api_token": "hunter2", "hcloud_floating_ips": ["#), "config/config.json:1"),
        ("fip run --config absent.json", None, "absent.json: cannot read it"),
        ("fip run --lease-nam a", None, "--lease-name"),
        ("fip run -lease-duration=10 -lease-renew-deadline 15", None, "must be shorter than the lease duration"),
        ("fip run --health-check-address 8080", None, "health_check_address: write HOST:PORT"),
        ("fip run", None, "cannot load a kubeconfig"),
        ("fip status", None, "cannot load a kubeconfig"),
    ] {
        let stderr = error_of(arguments, file).await;
        assert!(stderr.contains(expected), "{arguments}: {stderr}");
    }
}
