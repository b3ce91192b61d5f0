//! The flags, the output formats and ingest's stored positions, which scripts and tables rely on.

use std::path::Path;
use std::process::Command;

/// Runs one command line, and returns it with what it prints and its exit code.
///
/// The line is split at spaces, so `~` stands for a space inside an argument.
fn run(folder: &Path, line: &str) -> String {
    let arguments = line.split(' ').map(|word| word.replace('~', " "));
    let output = Command::new(env!("CARGO_BIN_EXE_freshlake"))
        .args(arguments)
        .current_dir(folder)
        .env("COLUMNS", "100")
        .output()
        .unwrap();

    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let exit_code = output.status.code().unwrap();
    format!("$ freshlake {line}\n{stdout}{stderr}[{exit_code}]\n\n")
}

/// Runs commands in a folder that has `orders.csv`, and returns them with what they print.
fn transcript(folder: &Path, commands: &[&str]) -> String {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples/orders.csv");
    std::fs::copy(sample, folder.join("orders.csv")).unwrap();

    let mut text = String::new();
    for line in commands {
        text.push_str(&run(folder, line));
    }
    text.replace(&real_path(folder), "FOLDER")
}

/// The folder's path as the command prints it, which differs in every run.
fn real_path(folder: &Path) -> String {
    folder.canonicalize().unwrap().display().to_string()
}

#[test]
fn flags() {
    let commands = [
        "-h",
        "create -h",
        "ingest -h",
        "scan -h",
        "get -h",
        "delete -h",
        "update -h",
        "alter -h",
        "restore -h",
        "changes -h",
        "compact -h",
        "vacuum -h",
        "verify -h",
        "sql -h",
        "serve -h",
        "tail -h",
        "info -h",
        "history -h",
    ];
    insta::assert_snapshot!(transcript(tempfile::tempdir().unwrap().path(), &commands));
}

#[test]
fn output() {
    let commands = [
        "ingest t orders.csv --key id --op-column op --buckets 1 --store log:l --stats",
        "scan t -o table",
        "scan t -o csv --where amount~>~100",
        "scan t --columns id,updated --limit 1",
        "scan t --count --stats",
        "get t 1002",
        "tail l --from 7",
        "update t --set status~=~'paid' --where id~=~1004 --stats",
        "delete t --where id~=~1001 --dry-run --stats",
        "delete t --where id~=~1001 --stats",
        "changes t --from 3 --stats",
        "changes t --net -o csv",
        "compact t --stats",
        "vacuum t --dry-run --stats",
        "verify t --stats",
        "info t",
        "info t -o table",
        "history t --limit 2",
        "alter t --rename customer=buyer --stats",
        "restore t --version 5 --stats",
        "restore t --version 5 --stats",
        "scan t --where id~=~'x'",
        "create t --schema id~long",
        "scan absent",
        "vacuum t --retain 1s",
    ];

    // Ids, speeds, sizes and times differ from run to run.
    let filters = vec![
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID"),
        (r"[\d.]+ s, [\d,]+ rows?/s", "SPEED"),
        (r"[\d.]+ (Ki)?B\b", "SIZE"),
        (r#""(rows_per_second|bytes\w*|timestamp|as_of|engine)":(\d+|"[^"]*")"#, r#""$1":_"#),
    ];
    insta::with_settings!({filters => filters}, {
        insta::assert_snapshot!(transcript(tempfile::tempdir().unwrap().path(), &commands));
    });
}

/// If these changed, a second run would take an ingested file for another.
#[test]
fn ingest_positions() {
    let folder = tempfile::tempdir().unwrap();
    transcript(folder.path(), &["ingest t orders.csv --key id --op-column op --store log:l"]);

    let entry_path = folder.path().join("t/_delta_log/00000000000000000002.json");
    let entry = std::fs::read_to_string(entry_path).unwrap();
    let entry = entry.replace(&real_path(folder.path()), "");
    let positions: Vec<_> = entry.lines().filter(|line| line.contains("/ingest/")).collect();
    insta::assert_snapshot!(positions.join("\n"));
}
