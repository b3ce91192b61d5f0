//! Columns that SQL expressions compute, from a row's other columns and its record's metadata.
//!
//! The expressions run in the order given, each over a batch of only what it reads, and each sees
//! the results of those before it. An expression fails on a whole batch without naming a row, so a
//! batch that fails is halved until the rows at fault stand alone.

use std::sync::Arc;

use freshlake::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use freshlake::arrow::buffer::BooleanBuffer;
use freshlake::arrow::compute::{concat, filter_record_batch, nullif};
use freshlake::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use freshlake::{BoundExpr, Expr};

use super::columnar::storable_field;
use super::json_value::Json;
use super::messages::{KAFKA, kafka_field};
use super::names::find_column;
use super::source_members::{MEMBERS, Member, SOURCE, Sources, source_field};
use crate::error::OptionsError;
use crate::message::{Message, quoted};
use crate::options::{Format, IngestOptions};

/// The most characters of an expression's failure that a message repeats. It may quote a cell.
const MAX_REASON_CHARS: usize = 200;

/// What expressions can name besides the table's columns.
#[derive(Clone, Copy, Default)]
pub struct Metadata {
    /// A Debezium event's `source`.
    pub has_source: bool,
    /// A message's `kafka`.
    pub has_kafka: bool,
}

impl Metadata {
    pub fn of(options: &IngestOptions) -> Self {
        Self {
            has_source: options.input.format == Some(Format::Debezium),
            has_kafka: options.reads_topic,
        }
    }
}

/// The nullable field of each computed column that `input` lacks.
pub fn fields(
    computed: &[(String, Expr)],
    input: &Schema,
    metadata: Metadata,
) -> Result<Vec<Field>, OptionsError> {
    let mut columns: Vec<Field> =
        input.fields().iter().map(|field| storable_field(field)).collect();
    for (name, expr) in computed {
        let known = Schema::new(columns.clone());
        if find_column(known.fields(), name).is_none() {
            let field = expr.to_field(name, &scope(&known, metadata));
            columns.push(field.map_err(|error| refusal(name, reason_of(error)))?);
        }
    }
    Ok(columns.split_off(input.fields().len()))
}

/// The computed columns of one table.
#[derive(Default)]
pub struct Computed {
    steps: Vec<Step>,
    /// The members of `source` that any step reads.
    members: Vec<Member>,
}

impl Computed {
    /// Checks each expression against the table, which must have every computed column.
    pub fn bind(
        computed: &[(String, Expr)],
        table: &Schema,
        metadata: Metadata,
    ) -> Result<Self, OptionsError> {
        let mut bound = Self::default();
        for (name, expr) in computed {
            let step = Step::bind(name, expr, table, metadata, &bound.steps)
                .map_err(|reason| refusal(name, reason))?;
            for member in &step.members {
                if !bound.members.contains(member) {
                    bound.members.push(*member);
                }
            }
            bound.steps.push(step);
        }
        Ok(bound)
    }

    /// Each computed column, with the columns whose input values it depends on. An earlier computed
    /// column is not among them, but what that one depends on is.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.steps.iter().map(|step| (step.name.as_str(), step.depends_on.as_slice()))
    }

    /// What the final values of these columns, computed or not, come from.
    pub fn lineage(&self, columns: &[String]) -> Lineage {
        let mut lineage = Lineage { inputs: columns.to_vec(), ..Lineage::default() };
        for step in self.steps.iter().rev() {
            if lineage.inputs.contains(&step.name) {
                lineage.inputs.retain(|name| *name != step.name);
                lineage.inputs.extend(step.input_names().cloned());
                lineage.computed.push(step.name.clone());
                lineage.members.extend_from_slice(&step.members);
                lineage.kafka_members.extend_from_slice(&step.kafka_members);
            }
        }
        lineage
    }

    /// Where an expression reads a column that is computed after it. It sees the input's value
    /// there, so the input must have one.
    pub fn early_reads(&self) -> Vec<EarlyRead<'_>> {
        let mut reads = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            for later in &self.steps[index + 1..] {
                if step.inputs.contains(&later.position) {
                    reads.push(EarlyRead { reader: &step.name, column: &later.name });
                }
            }
        }
        reads
    }

    /// Fails if a key column would differ between the events of one source row.
    pub fn check_key(&self, key: &[String]) -> Result<(), OptionsError> {
        for column in key {
            let lineage = self.lineage(std::slice::from_ref(column));
            if let Some(member) = lineage.members.iter().find(|member| !member.is_fixed_for_row()) {
                let reason = format!(
                    "it is in the key and depends on `source.{}`, which differs between the events of one row, so updates and deletes would not find that row; leave it out of the key",
                    member.name
                );
                return Err(refusal(column, reason));
            }
        }
        Ok(())
    }

    /// Fails if the sequence column would put a key's rows in an order that means nothing.
    pub fn check_sequence(&self, column: &str) -> Result<(), OptionsError> {
        if self.lineage(&[column.into()]).kafka_members.iter().any(|member| member == "offset") {
            let reason = "it is the sequence column and depends on `kafka.offset`, which orders messages only within one partition; use `kafka.timestamp`, or a value of the row";
            return Err(refusal(column, reason.into()));
        }
        Ok(())
    }

    /// Fills the computed columns of a batch that has all of the table's columns, all nullable.
    ///
    /// A row on which an expression fails gets null, and is reported with that column. A row that
    /// has no entry in `sources` has null in every member.
    pub fn apply(
        &self,
        batch: &RecordBatch,
        sources: &[Option<Json<'_>>],
        kafka: Option<&ArrayRef>,
        report: &mut dyn FnMut(usize, &str, Message),
    ) -> Result<RecordBatch, Message> {
        let rows = batch.num_rows();
        if self.steps.is_empty() || rows == 0 {
            return Ok(batch.clone());
        }

        let sources = Sources::parse(&self.members, sources, rows);
        let mut columns = batch.columns().to_vec();
        for step in &self.steps {
            let mut report = |row: usize, message: Message| {
                report(row, &step.name, message.prefixed("cannot be computed: "));
            };
            let values = step.compute(&columns, &sources, kafka, &mut report)?;
            columns[step.position] = values;
        }
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }
}

/// What the values of some columns come from.
#[derive(Default)]
pub struct Lineage {
    /// The input's columns. One that several expressions read may be listed more than once.
    pub inputs: Vec<String>,
    /// The computed columns among them, and on the way to them.
    computed: Vec<String>,
    members: Vec<Member>,
    kafka_members: Vec<String>,
}

impl Lineage {
    pub fn is_computed(&self) -> bool {
        !self.computed.is_empty()
    }

    pub fn computes(&self, column: &str) -> bool {
        self.computed.iter().any(|name| name == column)
    }

    pub fn reads_source(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn reads_metadata(&self) -> bool {
        self.reads_source() || !self.kafka_members.is_empty()
    }
}

/// The expression of `reader` reads `column`, which is computed after it.
pub struct EarlyRead<'a> {
    pub reader: &'a str,
    pub column: &'a str,
}

impl EarlyRead<'_> {
    /// Why `reader` cannot be computed from an input that lacks the column.
    pub fn reason(&self) -> String {
        let column = quoted(self.column);
        format!(
            "it reads {column}, which the input lacks and which is computed only later; compute {column} first"
        )
    }
}

/// A row of a batch on which a column's expression fails.
pub struct Failure {
    pub row: usize,
    pub column: String,
    pub message: Message,
}

/// What expressions can name: the table's columns, and then the metadata whose name is not among them.
fn scope(table: &Schema, metadata: Metadata) -> Schema {
    let mut fields = table.fields().to_vec();
    let is_free =
        |name| !table.fields().iter().any(|field| field.name().eq_ignore_ascii_case(name));
    if metadata.has_source && is_free(SOURCE) {
        fields.push(source_field(MEMBERS));
    }
    if metadata.has_kafka && is_free(KAFKA) {
        fields.push(kafka_field());
    }
    Schema::new(fields)
}

fn refusal(column: &str, reason: String) -> OptionsError {
    OptionsError::Compute { column: column.into(), reason }
}

fn reason_of(error: freshlake::Error) -> String {
    match error {
        freshlake::Error::InvalidExpression { reason, .. } => reason,
        other => other.to_string(),
    }
}

/// One computed column.
struct Step {
    /// The column's name and position in the table.
    name: String,
    position: usize,
    data_type: DataType,
    expr: BoundExpr,
    /// The positions of the table's columns that the expression reads.
    inputs: Vec<usize>,
    members: Vec<Member>,
    kafka_members: Vec<String>,
    /// What it is evaluated over: the `inputs`, and then `source` and `kafka` if it reads them.
    schema: SchemaRef,
    depends_on: Vec<String>,
}

impl Step {
    /// An error is the reason why the column cannot be computed.
    fn bind(
        name: &str,
        expr: &Expr,
        table: &Schema,
        metadata: Metadata,
        earlier: &[Self],
    ) -> Result<Self, String> {
        let position = find_column(table.fields(), name).ok_or("the table has no such column")?;
        if earlier.iter().any(|step| step.position == position) {
            return Err("it is computed twice; give it one expression".into());
        }
        let column = table.field(position);
        let over_all = expr.bind(&scope(table, metadata), column).map_err(reason_of)?;

        let mut inputs = Vec::new();
        let mut members = Vec::new();
        let mut kafka_members = Vec::new();
        for path in over_all.paths() {
            match (table.index_of(path[0]), path.get(1)) {
                (Ok(input), _) => inputs.push(input),
                (Err(_), Some(name)) if path[0] == KAFKA => kafka_members.push(name.to_string()),
                (Err(_), Some(name)) => members.extend(Member::named(name)),
                (Err(_), None) if path[0] == KAFKA => {
                    return Err("name one member of `kafka`, as in `kafka.timestamp`".into());
                }
                (Err(_), None) => {
                    return Err("name one member of `source`, as in `source.ts_ms`".into());
                }
            }
        }
        inputs.dedup();

        let nullable = |&input: &usize| Arc::new(table.field(input).clone().with_nullable(true));
        let mut fields: Vec<FieldRef> = inputs.iter().map(nullable).collect();
        if !members.is_empty() {
            fields.push(source_field(&members));
        }
        if !kafka_members.is_empty() {
            fields.push(kafka_field());
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            name: column.name().clone(),
            position,
            data_type: column.data_type().clone(),
            expr: expr.bind(&schema, column).map_err(reason_of)?,
            depends_on: dependencies(&inputs, table, earlier),
            inputs,
            members,
            kafka_members,
            schema,
        })
    }

    fn input_names(&self) -> impl Iterator<Item = &String> {
        self.schema.fields().iter().take(self.inputs.len()).map(|field| field.name())
    }

    fn compute(
        &self,
        columns: &[ArrayRef],
        sources: &Sources<'_>,
        kafka: Option<&ArrayRef>,
        report: &mut dyn FnMut(usize, Message),
    ) -> Result<ArrayRef, Message> {
        let mut inputs: Vec<_> = self.inputs.iter().map(|&input| columns[input].clone()).collect();
        let mut has_bad_source = vec![false; sources.rows];
        if !self.members.is_empty() {
            let source =
                sources.to_struct(&self.members, &mut |row: usize, message: Message| {
                    has_bad_source[row] = true;
                    report(row, message);
                })?;
            inputs.push(source);
        }
        inputs.extend(kafka.filter(|_| !self.kafka_members.is_empty()).cloned());
        let options = RecordBatchOptions::new().with_row_count(Some(sources.rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &options)?;

        let mut pieces = Vec::new();
        self.evaluate(&batch, 0, &mut pieces, report)?;
        let pieces: Vec<&dyn Array> = pieces.iter().map(|piece| piece.as_ref()).collect();
        let values = concat(&pieces)?;
        if !has_bad_source.contains(&true) {
            return Ok(values);
        }
        Ok(nullif(&values, &BooleanArray::from(has_bad_source))?)
    }

    /// Appends the values of a batch that has rows, the first of which is `first_row` of the chunk.
    fn evaluate(
        &self,
        batch: &RecordBatch,
        first_row: usize,
        pieces: &mut Vec<ArrayRef>,
        report: &mut dyn FnMut(usize, Message),
    ) -> Result<(), Message> {
        let rows = batch.num_rows();
        match self.expr.evaluate(batch) {
            Ok(values) => pieces.push(values),
            Err(error) if rows <= 1 => {
                let reason: String = reason_of(error).chars().take(MAX_REASON_CHARS).collect();
                report(first_row, Message::new(reason));
                pieces.push(new_null_array(&self.data_type, rows));
            }
            Err(_) => {
                // A slice of a list or a map keeps all its values, and kernels would go over them
                // again for every part. So the halves are copied.
                let middle = rows / 2;
                for half in [0..middle, middle..rows] {
                    let is_kept = BooleanBuffer::collect_bool(rows, |row| half.contains(&row));
                    let part = filter_record_batch(batch, &BooleanArray::new(is_kept, None))?;
                    self.evaluate(&part, first_row + half.start, pieces, report)?;
                }
            }
        }
        Ok(())
    }
}

/// The names of these columns, with each computed one replaced by what it depends on.
fn dependencies(inputs: &[usize], table: &Schema, earlier: &[Step]) -> Vec<String> {
    let mut names = Vec::new();
    for &input in inputs {
        match earlier.iter().find(|step| step.position == input) {
            Some(step) => names.extend_from_slice(&step.depends_on),
            None => names.push(table.field(input).name().clone()),
        }
    }
    names.sort();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::json::ReaderBuilder;
    use freshlake::arrow::util::display::{ArrayFormatter, FormatOptions};
    use freshlake::parse_schema;
    use freshlake::types::type_name;

    use super::*;

    const OF_EVENTS: Metadata = Metadata { has_source: true, has_kafka: false };

    const TABLE: &str = "n long, s string, c long, day date";

    fn assignments(sql: &str) -> Vec<(String, Expr)> {
        Expr::parse_assignments(sql).unwrap()
    }

    fn bind(sql: &str, table: &str) -> Result<Computed, OptionsError> {
        Computed::bind(&assignments(sql), &parse_schema(table).unwrap(), OF_EVENTS)
    }

    /// The last computed column's values, with `-` for null, and the rows that were reported.
    fn apply(sql: &str, table: &str, json: &str, sources: &[&str]) -> (String, Vec<usize>) {
        let schema = Arc::new(parse_schema(table).unwrap());
        let mut reader = ReaderBuilder::new(schema.clone()).build(json.as_bytes()).unwrap();
        let batch = reader.next().unwrap().unwrap();
        let sources: Vec<Option<Json<'_>>> =
            sources.iter().map(|json| serde_json::from_str::<Json<'_>>(json).ok()).collect();

        let computed = bind(sql, table).unwrap();
        let (name, _) = computed.columns().last().unwrap();
        let mut reported = Vec::new();
        let mut report = |row: usize, column: &str, _: Message| {
            assert_eq!(column, name);
            reported.push(row);
        };
        let filled = computed.apply(&batch, &sources, None, &mut report).unwrap();
        assert_eq!(filled.schema(), schema);

        let options = FormatOptions::new().with_null("-");
        let cells = ArrayFormatter::try_new(&filled[name], &options).unwrap();
        let words: Vec<_> = (0..batch.num_rows()).map(|row| cells.value(row).to_string()).collect();
        reported.sort_unstable();
        (words.join(" "), reported)
    }

    #[test]
    fn only_the_rows_on_which_an_expression_fails_get_null() {
        let json = r#"{"n": 2, "s": "7"} {"n": 3, "s": "X"} {} {"n": 5, "s": "Y"} {"n": 8}"#;
        let cases: [(&str, &str, &[usize]); 6] = [
            ("c = 1", "1 1 1 1 1", &[]),
            ("s = lower(s)", "7 x - y -", &[]),
            ("n = n + 1, C = n * 2", "6 8 - 12 18", &[]),
            ("c = CAST(s AS long)", "7 - - - -", &[1, 3]),
            ("c = n / 2", "1 - - - 4", &[1, 3]),
            ("c = coalesce(n, 9) + 9223372036854775807", "- - - - -", &[0, 1, 2, 3, 4]),
        ];
        for (sql, values, reported) in cases {
            assert_eq!(apply(sql, TABLE, json, &[]), (values.into(), reported.into()), "{sql}");
        }
    }

    #[test]
    fn members_of_the_source_are_read_in_their_types() {
        let sources = [
            r#"{"lsn": 7, "ts_ms": 86400000, "table": "a\u0062", "txId": 5}"#,
            r#"{"lsn": "7", "ts_ms": null, "other": {"lsn": 1}, "txId": "0a"}"#,
            "null",
            "[]",
        ];
        let cases: [(&str, &str, &[usize]); 6] = [
            ("c = source.lsn", "7 - - - -", &[1, 3]),
            ("c = coalesce(source.LSN, 0)", "7 - 0 - 0", &[1, 3]),
            ("day = CAST(timestamp_millis(source.ts_ms) AS date)", "1970-01-02 - - - -", &[3]),
            ("s = source.table || source.ts_ms", "ab86400000 - - - -", &[3]),
            ("s = source.xid", "- 0a - - -", &[0, 3]),
            ("c = 1", "1 1 1 1 1", &[]),
        ];
        for (sql, values, reported) in cases {
            let found = apply(sql, TABLE, "{} {} {} {} {}", &sources);
            assert_eq!(found, (values.into(), reported.into()), "{sql}");
        }
    }

    #[test]
    fn a_column_named_source_hides_the_events() {
        let table = "source struct<lsn long>, c long";
        let found = apply("c = source.lsn", table, r#"{"source": {"lsn": 1}}"#, &[r#"{"lsn": 2}"#]);
        assert_eq!(found, ("1".into(), Vec::new()));
    }

    #[test]
    fn a_column_depends_on_what_earlier_ones_read() {
        let computed = bind("c = n + source.lsn, s = s || c", TABLE).unwrap();
        let columns = computed.columns().map(|(name, read)| format!("{name}: {}", read.join(" ")));
        assert_eq!(columns.collect::<Vec<_>>(), ["c: n", "s: n s"]);
    }

    #[test]
    fn a_lineage_leads_through_computed_columns_to_the_input() {
        let cases = [
            ("c = n", "s", "s"),
            ("c = n, s = 'k' || c", "s", "n"),
            ("n = n + 1, c = n", "c", "n"),
            ("c = n, n = CAST(s AS long)", "c", "n"),
            ("c = source.lsn", "c", ""),
        ];
        for (sql, column, inputs) in cases {
            let lineage = bind(sql, TABLE).unwrap().lineage(&[column.to_owned()]);
            assert_eq!(lineage.inputs.join(" "), inputs, "{sql}");
        }
    }

    #[test]
    fn what_cannot_be_computed_is_refused_with_a_reason() {
        let cases = [
            ("x = 1", "the table has no such column"),
            ("c = 1, C = 2", "computed twice"),
            ("c = s", "use CAST"),
            ("c = source.nope", "it has version, connector"),
            ("c = source.nope", "txnNumber, wallTime"),
            ("c = CASE WHEN source IS NULL THEN 1 END", "name one member of `source`"),
        ];
        for (sql, expected) in cases {
            let Err(OptionsError::Compute { reason, .. }) = bind(sql, TABLE) else {
                panic!("{sql} is not refused");
            };
            assert!(reason.contains(expected), "{sql}: {reason}");
        }
    }

    #[test]
    fn new_columns_have_the_types_of_their_expressions() {
        let input = parse_schema("order_id int").unwrap();
        let sql = r#""Order ID" = 1, at = timestamp_millis(source.ts_ms), day = CAST(at AS date)"#;
        let added = fields(&assignments(sql), &input, OF_EVENTS).unwrap();
        let added = added.iter().map(|field| format!("{} {}", field.name(), type_name(field)));
        assert_eq!(added.collect::<Vec<_>>(), ["at timestamp", "day date"]);

        for sql in ["c = source.lsn", "c = NULL", "c = c + 1"] {
            assert!(fields(&assignments(sql), &input, Metadata::default()).is_err(), "{sql}");
        }
    }
}
