//! What inference should know of a table that is still to be made.

use freshlake::Aggregate;

/// The parts that some columns will play in a new table, which [`infer_schema`](crate::Ingest::infer_schema)
/// takes into account. The methods are named as those of [`TableDefinition`](freshlake::TableDefinition).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SchemaHints {
    pub(crate) key: Vec<String>,
    /// The columns whose values a merge rule compares.
    pub(crate) compared: Vec<String>,
}

impl SchemaHints {
    /// For a table with neither a key nor a merge rule.
    pub fn new() -> Self {
        Self::default()
    }

    /// The columns of the table's key.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The table's sequence column.
    pub fn sequence_column(mut self, column: impl Into<String>) -> Self {
        self.compared.push(column.into());
        self
    }

    /// One of the table's aggregates.
    pub fn aggregate(mut self, column: impl Into<String>, aggregate: Aggregate) -> Self {
        if matches!(aggregate, Aggregate::Min | Aggregate::Max) {
            self.compared.push(column.into());
        }
        self
    }
}
