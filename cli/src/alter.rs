//! `freshlake alter` and `freshlake restore`.

use anyhow::Result;
use clap::Args;
use freshlake::arrow::datatypes::Schema;
use freshlake::{AlterProgress, AlterReport, Alteration, Mode, Table, Version, parse_schema};
use freshlake_ingest::ingested_files;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::Stats;
use crate::args::{TableArg, TableLocation, pair};
use crate::output::{self, counted};

#[derive(Args)]
#[command(override_usage = "freshlake alter [OPTIONS] <TABLE>")]
pub struct AlterArgs {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    changes: ChangeFlags,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
struct ChangeFlags {
    /// Drop a column, which rewrites every file; each flag for a column or a property may be repeated
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
    /// Rename a column, which rewrites every file
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// Give a column a wider type, as in 'quantity long', which rewrites every file
    #[arg(long, value_name = "C TYPE", value_parser = wider_columns)]
    widen: Vec<Schema>,
    /// Let a `not null` column hold nulls
    #[arg(long, value_name = "COLUMN")]
    allow_null: Vec<String>,
    /// Add a column, or a struct's field as in 'address.zip string'
    #[arg(long, value_name = "C TYPE", value_parser = addition)]
    add: Vec<Addition>,
    /// Set a table property; to set a column's values, use `update`
    #[arg(long, value_name = "K=V", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Give a table property its default again
    #[arg(long, value_name = "K")]
    unset: Vec<String>,
    /// Give an append table a key, if its rows are unique by these columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    key: Vec<String>,
    /// With --key: primary-key or deduplicate [default: primary-key]
    #[arg(long, requires = "key")]
    mode: Option<Mode>,
    /// Raise the buckets in each partition to this multiple of their number, which rewrites a keyed table
    #[arg(long, value_name = "N")]
    buckets: Option<u32>,
}

/// What one `--add` adds.
#[derive(Clone, Debug)]
struct Addition {
    /// The names that lead to the struct which gets the fields. It is empty for columns.
    parent: Vec<String>,
    schema: Schema,
}

fn addition(text: &str) -> Result<Addition, String> {
    let mut parent = Vec::new();
    let mut rest = text;
    while let Some((name, after)) = split_parent(rest) {
        parent.push(name.to_owned());
        rest = after;
    }

    let schema = parse_schema(rest).map_err(|error| error.to_string())?;
    // In 'a.b int, c int' the `c` could be a column as well as a field.
    if !parent.is_empty() && schema.fields().len() > 1 {
        return Err("give each field of a struct its own --add".into());
    }
    Ok(Addition { parent, schema })
}

/// The leading name, which may be quoted as in a schema, and the text after the dot that follows it.
fn split_parent(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let quoted =
        ['`', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
    let (name, rest) = match quoted {
        Some(parts) => parts,
        None => text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_')?),
    };
    let after = rest.strip_prefix('.')?;
    (!name.is_empty()).then_some((name, after))
}

fn wider_columns(text: &str) -> Result<Schema, String> {
    if split_parent(text).is_some() {
        return Err("only a column can be widened, and not a struct's field".into());
    }
    let schema = parse_schema(text).map_err(|error| error.to_string())?;
    if schema.fields().iter().any(|field| !field.is_nullable()) {
        return Err("widening changes only the type, so leave out `not null`".into());
    }
    Ok(schema)
}

impl ChangeFlags {
    /// Properties can name columns, so they are unset before the columns change, and set after.
    fn alteration(self) -> Alteration {
        let mut alteration = Alteration::new();
        for name in &self.unset {
            alteration = alteration.unset_property(name.as_str());
        }
        alteration = self.change_columns(alteration);
        for (name, value) in self.set {
            alteration = alteration.set_property(name, value);
        }

        if !self.key.is_empty() {
            alteration = alteration.key(self.key);
        }
        if let Some(mode) = self.mode {
            alteration = alteration.mode(mode);
        }
        if let Some(buckets) = self.buckets {
            alteration = alteration.buckets(buckets);
        }
        alteration
    }

    /// Drops and renames come first, so that the later steps can use the names that they free.
    fn change_columns(&self, mut alteration: Alteration) -> Alteration {
        for column in &self.drop {
            alteration = alteration.drop_column(column.as_str());
        }
        for (old, new) in &self.rename {
            alteration = alteration.rename_column(old.as_str(), new.as_str());
        }
        for field in self.widen.iter().flat_map(|schema| schema.fields().iter()) {
            alteration = alteration.widen_column(field.name().as_str(), field.data_type().clone());
        }
        for column in &self.allow_null {
            alteration = alteration.allow_nulls(column.as_str());
        }
        for Addition { parent, schema } in &self.add {
            for field in schema.fields() {
                alteration = if parent.is_empty() {
                    alteration.add_column(field.clone())
                } else {
                    alteration.add_field(parent.clone(), field.clone())
                };
            }
        }
        alteration
    }
}

pub async fn alter(args: AlterArgs) -> Result<Stats> {
    let table = args.table.open().await?;
    let before = table.last_snapshot().version();

    let bar = progress_bar();
    let shown = bar.clone();
    let alteration = args.changes.alteration().on_progress(move |progress| show(&shown, progress));
    let altered = table.alter(alteration).await;
    bar.finish_and_clear();
    let report = altered?;

    if report.version == before {
        output::note(format_args!("nothing to change; version {before}"));
    } else {
        print_summary(&report);
    }
    Ok(json!({
        "files_rewritten": report.files_rewritten,
        "rows_rewritten": report.rows_rewritten,
        "bytes_written": report.bytes_written,
        "version": report.version.get(),
    }))
}

/// A bar that draws only on a terminal, and only once a file has been rewritten.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("rewriting {wide_bar} {pos}/{len} files, {msg}");
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

fn show(bar: &ProgressBar, progress: AlterProgress) {
    bar.set_length(progress.files_total);
    bar.set_position(progress.files_done);
    bar.set_message(counted(progress.rows_done, "row"));
}

fn print_summary(report: &AlterReport) {
    output::note(format_args!(
        "altered, with {} rewritten ({}, {}); version {}",
        counted(report.files_rewritten, "file"),
        counted(report.rows_rewritten, "row"),
        HumanBytes(report.bytes_written),
        report.version
    ));
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    table: TableLocation,
    /// The version whose rows and columns are put back
    #[arg(long, value_name = "N")]
    version: u64,
}

pub async fn restore(args: RestoreArgs) -> Result<Stats> {
    let table = args.table.open().await?;
    let before = table.last_snapshot().version();
    let version = table.restore(args.version).await?;

    if version == before {
        output::note(format_args!("nothing to change; version {version}"));
    } else {
        print_restored(&table, args.version, version);
    }
    Ok(json!({"restored": args.version, "version": version.get()}))
}

fn print_restored(table: &Table, restored: u64, version: Version) {
    output::note(format_args!("restored to version {restored}; version {version}"));
    if !ingested_files(&table.last_snapshot()).is_empty() {
        output::remark("files still count as ingested; `ingest --again` reads one once more");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_lead_to_a_struct_unless_they_are_quoted() {
        let cases: [(&str, &[&str], &str); 5] = [
            ("c decimal(9,2)", &[], "c"),
            ("a.b int", &["a"], "b"),
            (" a.b.c int", &["a", "b"], "c"),
            ("`a.b` int", &[], "a.b"),
            ("`a b`.\"c.d\" int", &["a b"], "c.d"),
        ];
        for (text, parent, name) in cases {
            let added = addition(text).unwrap();
            assert_eq!(added.parent, parent, "{text}");
            assert_eq!(added.schema.field(0).name(), name, "{text}");
        }
    }

    #[test]
    fn a_flag_that_could_be_misread_is_refused() {
        for text in ["a.b int, c int", ".b int", "a. int", "a.b"] {
            assert!(addition(text).is_err(), "{text}");
        }
        for text in ["a.b long", "c long not null", "c"] {
            assert!(wider_columns(text).is_err(), "{text}");
        }
    }
}
