//! The `freshlake` command with one more store, the durable one of `examples/store`.
//!
//! ```sh
//! cargo run -p freshlake-cli --example own_store -- ingest orders orders.csv --store files:tail
//! ```

use std::process::ExitCode;

use freshlake_example_store::FileStoreFactory;

fn main() -> ExitCode {
    freshlake_cli::Command::new().store("files", FileStoreFactory::open).run()
}
