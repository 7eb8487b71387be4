//! What others build on: all that each release stored and printed, the metrics, and the files in `deploy/` that read
//! them. Only the recorder needs a cluster. The command line's snapshot is tested in `src/cli_snapshot.rs`.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod argocd;
mod breaks;
mod monitoring;
mod outputs;
mod playback;
mod program;
mod recorder;
mod release;
mod source;
mod stored;
