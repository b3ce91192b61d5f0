//! The ingest library's messages and errors, worded in terms of flags.
//!
//! The library says what it found, and gives what to do about it as a typed [`Remedy`]. Its enums
//! may grow, and whatever has no words here keeps the library's own.

use anyhow::anyhow;
use freshlake_ingest::{BadRow, Error, Message, OptionsError, Remedy};

use crate::args::misuse;
use crate::wording::{reword, with_schema_types};

pub fn message(message: &Message) -> String {
    let text = reword(message.text().into(), message);
    match message.remedy() {
        None => text,
        // Here the finding itself is about the flag, so it is worded again too.
        Some(remedy @ Remedy::DropOffsetColumn { assigned_end, .. }) => format!(
            "the table has given the offsets below {assigned_end} to rows that came without --offset-column, so this row would be skipped; {}",
            as_flags(remedy)
        ),
        Some(remedy) => format!("{text}; {}", as_flags(remedy)),
    }
}

/// Why a row is bad. An expression of `--compute` that fails on it does so in Arrow's words.
pub fn fault_of(row: &BadRow) -> String {
    with_schema_types(&message(&row.message))
}

pub fn error(error: Error) -> anyhow::Error {
    match &error {
        Error::Options(error) => options_error(error),
        Error::BadRow(row) => bad_row(row, "The rows before it are kept."),
        Error::Stopped => {
            anyhow!("interrupted; the rows taken are committed, and the same command adds the rest")
        }
        Error::Unreadable { message: said, .. }
        | Error::Columns { message: said, .. }
        | Error::NoSchema(said)
        | Error::CannotResume(said)
            if said.remedy().is_some() =>
        {
            anyhow::Error::msg(message(said))
        }
        _ => error.into(),
    }
}

/// An error that has kept a new table from being made.
pub fn error_before_table(failure: Error) -> anyhow::Error {
    match failure {
        Error::BadRow(row) => bad_row(&row, "No table was made."),
        other => error(other),
    }
}

/// `outcome` is a sentence on what the run has left behind.
fn bad_row(row: &BadRow, outcome: &str) -> anyhow::Error {
    let advice = if row.is_fatal {
        String::new()
    } else if row.place_in_topic.is_some() {
        format!("\n{outcome} To go on, set bad messages aside with --rejects FILE.")
    } else {
        format!(
            "\n{outcome} Mend it and run this again, or set bad rows aside with --rejects FILE."
        )
    };
    anyhow!("{}: {}{advice}", row.place(), fault_of(row))
}

fn options_error(error: &OptionsError) -> anyhow::Error {
    match error {
        OptionsError::ColumnsWithDebezium => misuse(
            "Debezium events have their own operations and order, so --op-column and --offset-column do not apply",
        ),
        OptionsError::SourceTableWithoutDebezium => {
            misuse("--source-table chooses among Debezium events, so it needs --format debezium")
        }
        OptionsError::AgainWithOffsetColumn => misuse(
            "--again cannot go with --offset-column, since the table skips the offsets that it has passed; to add such rows once more, ingest them without --offset-column and --store",
        ),
        OptionsError::LooksLikeDebezium => misuse(
            "the rows look like Debezium events; give --format debezium to apply them, or --format jsonl to store them as they are",
        ),
        OptionsError::NoHeaderWithoutSchema => {
            misuse("--no-header needs --schema, or a table that exists")
        }
        OptionsError::InvalidValue { option, reason, .. } => {
            misuse(format!("invalid {}: {reason}", flag_of(option)))
        }
        OptionsError::TableWithFiles => {
            misuse("--from-table takes the place of files; give one or the other")
        }
        OptionsError::NotWithTopic { option, .. } => {
            misuse(format!("{} does not go with a Kafka topic; leave it out", flag_of(option)))
        }
        OptionsError::TopicWithOthers => misuse("a Kafka topic must be the only input"),
        OptionsError::NotWithTable { option, .. } => {
            misuse(format!("{} does not go with --from-table; leave it out", flag_of(option)))
        }
        OptionsError::TruncateWithoutDebezium => {
            misuse("--on-truncate is about Debezium events, so it needs --format debezium")
        }
        OptionsError::Compute { column, reason, .. } => {
            anyhow!("--compute `{column}`: {}", with_schema_types(reason))
        }
        OptionsError::PartialWithoutPrimaryKey { mode, .. } => anyhow!(
            "--partial needs a primary-key table, and this table's mode is {mode}; leave the flag out, or use a table that is made with --key and no other --mode"
        ),
        OptionsError::DebeziumWithSum { .. } => anyhow!("{error}"),
        OptionsError::UnknownOffsetColumn { column, .. } => {
            anyhow!("--offset-column `{column}` is not a column of the table")
        }
        OptionsError::OffsetColumnType { column, type_name, .. } => {
            anyhow!("--offset-column `{column}` is a {type_name}, not an integer")
        }
        OptionsError::OffsetColumnRequired { column, .. } => anyhow!(
            "the table is fed with --offset-column {column}; with a durable store, rows without offsets would use up that source's next ones, and its rows would be skipped. Leave out --store, or give --offset-column here too"
        ),
        OptionsError::OtherOffsetColumn { column, given, .. } => anyhow!(
            "the table is fed with --offset-column {column}, so rows with offsets from `{given}` could be skipped as repeats. Give --offset-column {column}, or use another table. If the source has renamed the column, rename it in the table too, with `freshlake alter --rename {column}=NEW`"
        ),
        other => misuse(other.to_string()),
    }
}

/// The flag that sets an option of the library.
fn flag_of(option: &str) -> String {
    let name = match option {
        "csv_columns" => "schema",
        "compact" => "no-compact",
        "decimal_mark" => "decimal",
        "memory_budget_bytes" => "memory",
        "take_replaced" => "replaced",
        same => same,
    };
    format!("--{}", name.replace('_', "-"))
}

fn as_flags(remedy: Remedy) -> String {
    let words = match remedy {
        Remedy::GiveSchema => "give --schema",
        Remedy::DeclareType => "to keep its type, declare it with --schema",
        Remedy::DeclareVariantOrString => "declare it as variant or string with --schema",
        Remedy::DeclareMapOrVariant => "declare it as a map or variant with --schema",
        Remedy::KeepKeysApart => "declare its column as a map or variant with --schema",
        Remedy::DeclareEventTypes => {
            "declare their types with --schema, or set schemas.enable=true on the connector's converter"
        }
        Remedy::NameNull => "if it stands for null, give --null",
        Remedy::NameNullOrCorrect => {
            "if that stands for null give --null, and otherwise correct it or give --schema"
        }
        Remedy::ChooseDecimalMark => "give --decimal point or --decimal comma",
        Remedy::UnifyDecimalMarks => {
            "write them alike, or say which is right with --decimal point or --decimal comma"
        }
        Remedy::ChooseDateOrder => "give --date-order dmy or --date-order mdy",
        Remedy::UnifyDateOrders => {
            "write them alike, or say which is right with --date-order dmy or --date-order mdy"
        }
        Remedy::NameEncoding => "name its encoding, as in --encoding windows-1252",
        Remedy::CheckHeaderLine => "give --skip-lines if that is wrong",
        Remedy::ConfirmHeader { lines_above, .. } => {
            return format!(
                "if it is one, give --skip-lines {lines_above}, and otherwise give every row as many fields as the header"
            );
        }
        Remedy::LocateHeader => {
            "give --no-header with --schema, or --delimiter, or --skip-lines to say where the header is"
        }
        Remedy::QuoteFields => {
            "quote fields that hold the delimiter, or give --delimiter or --skip-lines"
        }
        Remedy::WholeLines => "give --whole-lines to hold such a line back",
        Remedy::Evolve => "give --evolve to add it",
        Remedy::ReadAsJson => "for plain rows use --format jsonl",
        Remedy::ChooseSourceTable => "choose with --source-table",
        Remedy::ChooseOnTruncate => {
            "give --on-truncate apply to empty the table there, or --on-truncate skip to keep its rows"
        }
        Remedy::Round => "give --round to round it to the nearest microsecond",
        Remedy::CopyFromTable => "to copy a table's rows, give it with --from-table",
        Remedy::CopyAgain => "give --again to replace this table's rows with a new copy",
        Remedy::NameFormat => "name the format with --format",
        Remedy::RenameColumn => {
            "if it is computed give its --compute to every run, and otherwise do the same in this table, with `freshlake alter --rename OLD=NEW` or `--drop COLUMN`"
        }
        Remedy::AddComputedColumn => {
            "give --evolve to add it, or add it with `freshlake alter --add`"
        }
        Remedy::ChooseRisingOffsets => "--offset-column needs a column that rises with every row",
        Remedy::DropOffsetColumn { .. } => "leave the flag out, or use a new table",
        Remedy::IdentifyStoredRows => {
            "if offsets identify rows, give --offset-column, otherwise remove the store and replay its source"
        }
        Remedy::TakeReplaced => "to add all of it again, give --replaced",
        Remedy::ResumeWithItsStore => {
            "run it again with the --store that it had, or give --abandon-interrupted in a run of other files to leave it as it is"
        }
        Remedy::ResumeFirst => {
            "ingest that file first, or give --abandon-interrupted to leave it as it is"
        }
        Remedy::AcceptDataLoss => "to go on without them, give --accept-data-loss",
        Remedy::Compact => "`freshlake compact` tries it again, and says why",
        Remedy::DeclareOrderedType => {
            "give its type with --schema, beside those of all other columns"
        }
        Remedy::TakeOnlyNewRows => {
            "the table has a sum, so give --replaced only if all of the file's rows are new, since any others would be counted twice"
        }
        Remedy::WidenColumn => {
            "if the value is right, widen the column with `freshlake alter --widen`, or give --evolve"
        }
        Remedy::AddField => {
            "add the field with `freshlake alter --add 'column.field type'`, or give --evolve"
        }
        other => return other.to_string(),
    };
    words.into()
}
