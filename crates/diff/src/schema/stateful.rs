//! The types that hold data, from `data/stateful.tsv`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

static ROWS: LazyLock<FxHashMap<&str, &str>> =
    LazyLock::new(|| include_str!("../../data/stateful.tsv").lines().filter_map(|row| row.split_once('\t')).collect());

pub struct Stateful {
    /// False for a type that may be empty, or hold only a copy.
    pub always_holds_data: bool,
    /// For any other type, a `Snapshot` policy saves nothing.
    pub takes_snapshots: bool,
    /// The property that makes it a member of a cluster, which holds the data.
    pub cluster_property: Option<&'static str>,
}

impl Stateful {
    pub fn of(kind: &str) -> Option<Self> {
        let words = ROWS.get(kind)?.split_ascii_whitespace();
        Some(Self {
            always_holds_data: words.clone().any(|word| word == "always"),
            takes_snapshots: words.clone().any(|word| word == "snapshot"),
            cluster_property: words.clone().find_map(|word| word.strip_prefix("member=")),
        })
    }
}
