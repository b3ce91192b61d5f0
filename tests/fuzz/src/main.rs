//! Runs the target that `FUZZ_TARGET` names under libFuzzer, with its corpus in `FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use freshlake_fuzz::{TARGETS, Target};

/// Aborts the process once it has allocated 256 MiB. No input is over 16 KiB, so none needs as much.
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

    write_seeds();
}

fn write_seeds() {
    let corpus = std::env::var_os("FUZZ_CORPUS").expect("so it does this");
    let corpus = PathBuf::from(corpus);

    let seeds = (TARGET.seeds)();
    for (number, seed) in seeds.iter().enumerate() {
        let path = corpus.join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| TARGET.run(bytes));
