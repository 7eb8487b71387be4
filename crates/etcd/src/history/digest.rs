//! One number for all that a cluster holds, by which a restored cluster is compared with its source.

use sha2::{Digest, Sha256};
use stanchion_etcd_client::{Client, Error, KeyValue};

use crate::hex;

/// Of every key, value and lease ID at a revision. It begins with the number of keys.
pub async fn digest(client: &Client, revision: i64) -> Result<String, Error> {
    let (mut pages, mut hasher, mut count) = (client.pages(b"", revision), Sha256::new(), 0);
    while let Some(page) = pages.next_page().await? {
        count += page.len();
        for KeyValue { key, value, lease, .. } in page {
            let numbers = [key.len() as u64, value.len() as u64, lease.cast_unsigned()];
            [numbers.map(u64::to_be_bytes).concat(), key, value].iter().for_each(|part| hasher.update(part));
        }
    }
    Ok(format!("{count} keys, SHA-256 {:.32}", hex(&hasher.finalize())))
}
