//! Runs the target that `FUZZ_TARGET` names under libFuzzer, with its corpus in `FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;

use freshlake_fuzz::{TARGETS, Target};

/// No input is over 16 KiB, so none has a reason to take this much. Past it, the process aborts.
#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, 256 << 20);

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("`cargo xtask fuzz` sets it");
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

fn start() {
    // libFuzzer's hook would abort even where the engine turns a decoder's panic into an error.
    // A panic that gets out of a target still aborts.
    drop(std::panic::take_hook());
    let corpus =
        std::path::PathBuf::from(std::env::var_os("FUZZ_CORPUS").expect("so it does this"));
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed)
            .expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| TARGET.run(bytes));
