//! Mistakes that are caught before any cluster or cloud is asked.

use stanchion_lab::program::{command, folder_with, run, run_blocking};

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

#[test]
fn check_finds_the_mistakes_in_a_service() -> anyhow::Result<()> {
    let example = include_str!("../../../../examples/fip/services/services.yaml");
    for (right, wrong, words) in [
        ("203.0.113.10", "203.0.113.10/32", "a.yaml:8: error: Service default/web: metadata.annotations: fip."),
        ("share-with: dns", "share-with: [dns]", "must be text"),
        ("share-with: dns", "share-with: Team/dns", "write each Service as NAME or NAMESPACE/NAME"),
        ("share-with: dns", "share: dns", "fip.stanchion.dev/share is not known"),
        ("stanchion.dev/fip", "stanchion/fip", "spec.loadBalancerClass: write stanchion.dev/fip"),
        ("type: LoadBalancer", "type: NodePort", "spec.type: write LoadBalancer"),
    ] {
        let folder = folder_with(&[("a.yaml", &example.replace(right, wrong))])?;
        let ended = run_blocking(&mut command(STANCHION, "check a.yaml", folder.path()), b"")?;
        assert!(ended.code == Some(1) && ended.stdout.contains(words), "{}", ended.stdout);
    }
    Ok(())
}
