//! A lake in a temporary folder, with a session over it.

use std::sync::Arc;

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::util::display::{ArrayFormatter, FormatOptions};
use freshlake::{Table, TableDefinition, Writer, WriterOptions, parse_schema};
use freshlake_sql::{Catalog, Result, Session, Statement, TableName};
use futures::TryStreamExt;
use tempfile::TempDir;

pub struct Lake {
    /// It holds the folder `lake`, and so has room for files outside that.
    pub outer: TempDir,
    pub catalog: Catalog,
    pub session: Session,
}

impl Lake {
    pub fn new() -> Self {
        let outer = tempfile::tempdir().unwrap();
        let catalog = Catalog::new(outer.path().join("lake"));
        Self { outer, session: Session::new(catalog.clone()), catalog }
    }

    /// Creates a table at a path in the lake, behind the catalog's back. Its key is `id`.
    pub async fn create(&self, path: &str, columns: &str) -> Table {
        let definition = TableDefinition::new(parse_schema(columns).unwrap()).key(["id"]);
        Table::create(self.outer.path().join("lake").join(path), definition).await.unwrap()
    }

    /// Creates the table `t`, with a writer that commits only when it is asked to.
    pub async fn create_with_writer(&self, columns: &str) -> Arc<Writer> {
        let table = self.create("t", columns).await;
        let writer = Arc::new(table.writer(WriterOptions::new().manual_commits()).await.unwrap());
        self.catalog.add_writer(TableName::new("t"), &writer);
        writer
    }

    pub async fn run(&self, statement: &Statement) -> Result<Vec<String>> {
        let batches: Vec<RecordBatch> = self.session.query(statement).await?.try_collect().await?;
        Ok(lines(&batches))
    }

    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        self.run(&Statement::parse(sql)?).await
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

/// One line for each row, with commas between its values.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let mut lines = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let formatters: Vec<_> =
            columns.map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        for row in 0..batch.num_rows() {
            let cells: Vec<_> =
                formatters.iter().map(|column| column.value(row).to_string()).collect();
            lines.push(cells.join(","));
        }
    }
    lines
}
