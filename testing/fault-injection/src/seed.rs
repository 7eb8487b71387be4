//! Randomness that `STANCHION_SEED` replays.

use fastrand::Rng;

/// `STANCHION_SEED`, or `default` if that is not set.
pub fn or(default: u64) -> u64 {
    std::env::var("STANCHION_SEED").map_or(default, |seed| seed.parse().expect("STANCHION_SEED must be a number"))
}

/// A generator that differs from run to run unless `STANCHION_SEED` is set. It prints the seed that replays it.
pub fn rng() -> Rng {
    rng_or(fastrand::u64(..1_000_000))
}

/// Like [`rng`], but the same in every run unless `STANCHION_SEED` is set.
#[expect(clippy::print_stderr, reason = "the test runner shows this if the test fails")]
pub fn rng_or(default: u64) -> Rng {
    let seed = or(default);
    eprintln!("To replay the random choices of this run, set STANCHION_SEED={seed}");
    Rng::with_seed(seed)
}
