//! The reader and writer of etcd's database files. The input is XORed onto a small sound one.

#![no_main]

// By path, since its crate would take minutes to build. `Result` and `Context` stand in for that crate's.
#[allow(dead_code)]
#[path = "../../crates/etcd/src/snapshot/bolt.rs"]
mod bolt;

use std::fmt::Display;

use bolt::Database;

const PAGE: usize = 512;
const REVISION: i64 = 7;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

trait Context<T> {
    fn context(self, words: impl Display) -> Result<T>;
}

impl<T, I: IntoIterator<Item = T>> Context<T> for I {
    fn context(self, words: impl Display) -> Result<T> {
        self.into_iter().next().ok_or_else(|| words.to_string().into())
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn leaf(page: u64, entries: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let (mut node, mut data) = (words(&[page, 2 | (entries.len() as u64) << 16]), Vec::new());
    for (index, (key, value)) in entries.iter().enumerate() {
        let position = (entries.len() - index) * 16 + data.len();
        node.extend([0, position, key.len(), value.len()].iter().flat_map(|field| (*field as u32).to_le_bytes()));
        data.extend(key.iter().chain(value));
    }
    [node, data].concat()
}

/// Two meta pages, the free list, the root, and a branch and a leaf of keys.
fn sound_database() -> Vec<u8> {
    let inline = [words(&[0, 0]), leaf(0, &[(b"finishedCompactRev", 3_i64.to_be_bytes().into())])].concat();
    let pages = [
        words(&[0, 4, 0xED0C_DAED | 2 << 32, PAGE as u64, 3, 0, 2, 6, 1]),
        Vec::new(),
        words(&[2, 0x10]),
        leaf(3, &[(b"key", words(&[4, 0])), (b"meta", inline)]),
        words(&[4, 1 | 1 << 16, 0, 5]),
        leaf(5, &[(&REVISION.to_be_bytes(), Vec::new())]),
    ];
    pages.into_iter().flat_map(|page| page.into_iter().chain(std::iter::repeat(0)).take(PAGE)).collect()
}

libfuzzer_sys::fuzz_target!(|damage: &[u8]| {
    let mut file = sound_database();
    file.iter_mut().zip(damage).for_each(|(byte, damage)| *byte ^= damage);
    // No fuzzer gets past a checksum.
    let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let checksum = file[16..72].iter().fold(0xcbf2_9ce4_8422_2325, fnv);
    file[72..80].copy_from_slice(&checksum.to_le_bytes());
    let path = std::env::temp_dir().join(format!("stanchion-fuzz-{}.db", std::process::id()));
    std::fs::write(&path, file).unwrap();

    let bumped = Database::open_to_write(&path).and_then(|database| {
        database.values("key");
        database.revision()?;
        database.resume_at(1000)?;
        Database::open(&path)?.revision()
    });
    std::fs::remove_file(&path).unwrap();
    assert!(bumped.as_ref().map_or(!damage.is_empty(), |revision| *revision >= 1000), "{bumped:?}");
});
