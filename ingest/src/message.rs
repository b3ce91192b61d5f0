//! What errors, bad rows and notices say: a statement, and perhaps a typed remedy.

use std::fmt::{self, Display};
use std::sync::Arc;

use freshlake::arrow::error::ArrowError;

/// A statement of what was found, and the [`Remedy`] if one depends on how ingest is called.
///
/// It displays as `text; remedy`, with the remedy in terms of this crate's options. A program that
/// has other names for the options joins [`text`](Self::text) with its own words for
/// [`remedy`](Self::remedy). The wording may change between releases.
#[derive(Clone, Debug)]
pub struct Message {
    text: String,
    remedy: Option<Remedy>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// It tells of a failure of remote storage that waiting may mend.
    may_pass: bool,
}

impl Message {
    /// What was found, without the remedy.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the caller can change, if its options have a bearing on the matter.
    pub fn remedy(&self) -> Option<Remedy> {
        self.remedy
    }

    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), remedy: None, cause: None, may_pass: false }
    }

    pub(crate) fn with_remedy(text: impl Into<String>, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..Self::new(text) }
    }

    /// Puts words in front of the text, such as the place that it is about.
    pub(crate) fn prefixed(self, prefix: impl Display) -> Self {
        Self { text: format!("{prefix}{}", self.text), ..self }
    }

    /// Takes this remedy off, for a caller that knows it to be of no use.
    pub(crate) fn without_remedy(self, useless: Remedy) -> Self {
        Self { remedy: self.remedy.filter(|&remedy| remedy != useless), ..self }
    }

    fn caused_by(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let text = cause.to_string();
        Self { cause: Some(Arc::new(cause)), ..Self::new(text) }
    }

    pub(crate) fn is_cured_by_evolving(&self) -> bool {
        matches!(self.remedy, Some(Remedy::WidenColumn | Remedy::AddField))
    }

    pub(crate) fn passing_if(self, may_pass: bool) -> Self {
        Self { may_pass, ..self }
    }

    pub(crate) fn may_pass(&self) -> bool {
        self.may_pass
    }
}

impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.text),
            None => f.write_str(&self.text),
        }
    }
}

impl std::error::Error for Message {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let cause: &(dyn std::error::Error + 'static) = self.cause.as_deref()?;
        Some(cause)
    }
}

impl From<std::io::Error> for Message {
    fn from(error: std::io::Error) -> Self {
        Self::caused_by(error)
    }
}

impl From<ArrowError> for Message {
    fn from(error: ArrowError) -> Self {
        Self::caused_by(error)
    }
}

impl From<freshlake::Error> for Message {
    fn from(error: freshlake::Error) -> Self {
        Self::caused_by(error)
    }
}

/// What a caller can change in answer to a [`Message`]. It displays in terms of this crate's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Create the table from a schema, since none can be inferred.
    GiveSchema,
    /// Declare the type of a JSON column that inference made text.
    DeclareType,
    /// Declare a deeply nested column as a variant or a string.
    DeclareVariantOrString,
    /// Declare an object with very many keys as a map or a variant.
    DeclareMapOrVariant,
    /// Declare a column as a map or a variant, to keep keys that differ only in case.
    KeepKeysApart,
    /// Declare the types of Debezium events that have no schema, or have the connector send one.
    DeclareEventTypes,
    /// Name the text that stands for null.
    NameNull,
    /// Name the text that stands for null, or correct the value that made a column text.
    NameNullOrCorrect,
    /// Say which decimal mark the input uses.
    ChooseDecimalMark,
    /// Write a column with one decimal mark, or say which is right.
    UnifyDecimalMarks,
    /// Say whether the day or the month comes first.
    ChooseDateOrder,
    /// Write a column's dates in one order, or say which is right.
    UnifyDateOrders,
    /// Name the input's text encoding.
    NameEncoding,
    /// Say how many lines stand above the header, if the guess is wrong.
    CheckHeaderLine,
    /// Confirm that a doubtful line is the header, or make all rows equally wide.
    #[non_exhaustive]
    ConfirmHeader {
        /// How many lines stand above the doubtful one.
        lines_above: u64,
    },
    /// Say where the header is, or that there is none.
    LocateHeader,
    /// Quote the fields that hold the delimiter, or correct the delimiter or the header's line.
    QuoteFields,
    /// Hold back a last line that has no line ending.
    WholeLines,
    /// Let ingest add new columns to the table.
    Evolve,
    /// Read the input as plain JSON rows, and not as Debezium events.
    ReadAsJson,
    /// Choose among the source tables of Debezium events.
    ChooseSourceTable,
    /// Say whether a truncate is to be applied or skipped.
    ChooseOnTruncate,
    /// Choose an offset column that rises with every row.
    ChooseRisingOffsets,
    /// Do without an offset column, or use a new table.
    #[non_exhaustive]
    DropOffsetColumn {
        /// The table has given the offsets below this one to rows that had none of their own.
        assigned_end: i64,
    },
    /// Name the offset column that identifies a store's rows, or remove the store.
    IdentifyStoredRows,
    /// Go on past messages that the topic no longer has.
    AcceptDataLoss,
    /// Take a known file with other contents as a new file.
    TakeReplaced,
    /// Resume an interrupted file with the store that it had, or abandon it.
    ResumeWithItsStore,
    /// Resume an interrupted file before any other input, or abandon it.
    ResumeFirst,
    /// Compact the table directly, which reports why compaction fails.
    Compact,
    /// Declare the type of a column whose values a merge rule compares.
    DeclareOrderedType,

    /// Ingest only the new rows of a known file with other contents, since the table has a sum.
    TakeOnlyNewRows,
    /// Give a column a type that holds the value, or let ingest do so.
    WidenColumn,
    /// Give a struct the field that it lacks, or let ingest do so.
    AddField,
    /// Let ingest round times to microseconds.
    Round,
    /// Copy a Delta table as a table, and not as a folder of files.
    CopyFromTable,
    /// Replace the table's rows with a new copy of its source.
    CopyAgain,
    /// Name the format, so that files are taken whatever their endings.
    NameFormat,
    /// Rename or drop a column in the table, as its source has done, unless it is to be computed.
    RenameColumn,
    /// Give the input's columns the names that the table now has.
    MatchColumns,
    /// Let ingest add a computed column to the table.
    AddComputedColumn,
}

impl Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GiveSchema => "create the table from a schema",
            Self::DeclareType => "to keep its type, declare it in the table's schema",
            Self::DeclareVariantOrString => "declare it as variant or string in the table's schema",
            Self::DeclareMapOrVariant => "declare it as a map or variant in the table's schema",
            Self::KeepKeysApart => "declare its column as a map or variant in the table's schema",
            Self::DeclareEventTypes => {
                "declare their types in the table's schema, or set schemas.enable=true on the connector's converter"
            }
            Self::NameNull => "if it stands for null, set `null`",
            Self::NameNullOrCorrect => {
                "if that stands for null set `null`, and otherwise correct it or declare the column's type"
            }
            Self::ChooseDecimalMark => "set `decimal_mark`",
            Self::UnifyDecimalMarks => "write them alike, or set `decimal_mark`",
            Self::ChooseDateOrder => "set `date_order`",
            Self::UnifyDateOrders => "write them alike, or set `date_order`",
            Self::NameEncoding => "set `encoding`, for example to windows-1252",
            Self::CheckHeaderLine => "set `skip_lines` if that is wrong",
            Self::ConfirmHeader { lines_above } => {
                return write!(
                    f,
                    "if it is one, set `skip_lines` to {lines_above}, and otherwise give every row as many fields as the header"
                );
            }
            Self::LocateHeader => {
                "set `no_header`, or `delimiter`, or `skip_lines` to say where the header is"
            }
            Self::QuoteFields => {
                "quote fields that hold the delimiter, or set `delimiter` or `skip_lines`"
            }
            Self::WholeLines => "set `whole_lines` to hold such a line back",
            Self::Evolve => "set `evolve` to add it",
            Self::ReadAsJson => "for plain rows set `format` to `Jsonl`",
            Self::ChooseSourceTable => "choose with `source_table`",
            Self::ChooseOnTruncate => "set `on_truncate` to apply it or to skip it",
            Self::ChooseRisingOffsets => "`offset_column` needs a column that rises with every row",
            Self::DropOffsetColumn { .. } => "leave out `offset_column`, or use a new table",
            Self::IdentifyStoredRows => {
                "if offsets identify rows, set `offset_column`, otherwise remove the store and replay its source"
            }
Self::AcceptDataLoss => "to go on without them, set `accept_data_loss`",
            Self::TakeReplaced => "to add all of it again, set `take_replaced`",
            Self::ResumeWithItsStore => {
                "run it again with the store that it had, or set `abandon_interrupted` in a run of other inputs to leave it as it is"
            }
            Self::ResumeFirst => {
                "ingest that file first, or set `abandon_interrupted` to leave it as it is"
            }
            Self::Compact => "`Table::compact` tries it again, and says why",
            Self::DeclareOrderedType => "create the table from a schema that gives its type",

            Self::TakeOnlyNewRows => {
                "the table has a sum, so set `take_replaced` only if all of the file's rows are new, since any others would be counted twice"
            }
            Self::WidenColumn => "if the value is right, set `evolve`, or widen the column with `Table::alter`",
            Self::AddField => "set `evolve`, or add the field with `Table::alter`",
            Self::Round => "set `round` to store the nearest microsecond",
            Self::CopyFromTable => "copy it with `Ingest::add_table`, or keep it out of the inputs",
            Self::CopyAgain => "set `again` to replace the table's rows with a new copy",
            Self::NameFormat => "set `format` to take all files, or match them with a glob",
            Self::RenameColumn => "if it is computed set `compute` in every run, and otherwise rename or drop it in this table too, with `Table::alter`",
            Self::MatchColumns => "if it was renamed, give it the new name in the input too, and otherwise take it out of the input or add it to the table again",
            Self::AddComputedColumn => "set `evolve` to add it",
        })
    }
}

/// A value as a message shows it: in backticks, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("`{start}{ellipsis}`")
}

/// A count with its noun, such as `1 row` or `1,200 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    let plural = if count == 1 { "" } else { "s" };
    format!("{grouped} {noun}{plural}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_goes_first_and_the_remedy_last() {
        let message = Message::with_remedy("`x` is unknown", Remedy::Evolve).prefixed("line 2: ");
        assert_eq!(message.text(), "line 2: `x` is unknown");
        assert_eq!(message.to_string(), "line 2: `x` is unknown; set `evolve` to add it");
    }

    #[test]
    fn counts_are_grouped_in_thousands() {
        let cases = [
            (0, "0 rows"),
            (1, "1 row"),
            (999, "999 rows"),
            (1_000, "1,000 rows"),
            (12_345_678, "12,345,678 rows"),
        ];
        for (count, expected) in cases {
            assert_eq!(counted(count, "row"), expected);
        }
    }
}
