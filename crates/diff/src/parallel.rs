//! The two sides are independent until they are compared.

use std::thread;

/// For less text than this, a thread costs more than it saves.
const LEAST_BYTES: usize = 50_000;
/// That of a main thread, since reading and resolving recurse.
const STACK_BYTES: usize = 8 << 20;

/// Runs `first` on another thread, if `bytes` of templates are worth one.
pub fn both<A: Send, B>(bytes: usize, first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let spawn = || thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &first).ok();
        match (bytes >= LEAST_BYTES).then(spawn).flatten() {
            Some(thread) => {
                let second = second();
                (thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
            }
            None => (first(), second()),
        }
    })
}
