//! Looking through an input before it is ingested. A file is read whole, a pipe as far as it has come.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use freshlake::arrow::datatypes::Schema;

use super::ColumnFlags;
use crate::args::misuse;
use crate::input::conventions::{Conventions, Evidence, InputConventions, Survey};
use crate::input::infer::Inference;
use crate::input::{Chunk, Input, Reader, Syntax};

pub struct Source {
    pub input: Input,
    opened: Option<Reader>,
}

impl Source {
    pub fn new(input: Input) -> Self {
        Self { input, opened: None }
    }

    /// The reader for the ingest itself.
    pub fn reader(&mut self) -> Result<&mut Reader> {
        let reader = self.opened.take().map_or_else(|| self.input.open(), Ok)?;
        Ok(self.opened.insert(reader))
    }

    /// Reads the first chunk. The ingest meets any error again.
    pub fn read_ahead(mut self) -> Self {
        drop(self.reader().map(Reader::peek));
        self
    }

    /// Starts a file again from its first row.
    pub fn rewind(&mut self) {
        self.opened = None;
    }

    /// Shows `visit` an empty chunk and then the others, until it returns false.
    fn survey(&mut self, mut visit: impl FnMut(&Chunk) -> Result<bool>) -> Result<()> {
        if self.input.bytes.is_none() {
            let reader = self.reader()?;
            visit(&reader.empty_chunk())?;
            return reader.peek().map_or(Ok(true), visit).map(drop);
        }
        let mut reader = self.input.open()?;
        let mut chunk = Some(reader.empty_chunk());
        // What cannot be read is reported when the ingest gets there, after the rows before it.
        while let Some(seen) = chunk
            && visit(&seen)?
        {
            chunk = reader.next(usize::MAX).ok().flatten();
        }
        Ok(())
    }

    pub fn conventions(&mut self) -> Result<InputConventions> {
        let (flags, syntax) = (self.input.flags.clone(), self.reader()?.syntax());
        let favours_point =
            !matches!(syntax, Some(Syntax::Csv(dialect)) if dialect.delimiter != b',');
        let suspects_comma =
            matches!(syntax, Some(Syntax::Csv(dialect)) if dialect.delimiter == b';');
        let is_debezium = matches!(syntax, Some(Syntax::Debezium(_)));
        let gather: Box<dyn FnOnce() -> _ + Send> = match self.input.bytes {
            Some(_) => Box::new({
                let mut again = Self::new(self.input.clone());
                move || again.evidence()
            }),
            None => Box::new({
                let evidence = self.evidence();
                move || evidence
            }),
        };
        Ok(InputConventions::new(Conventions {
            decimal: flags.decimal,
            date_order: flags.date_order,
            favours_point,
            suspects_comma,
            is_debezium,
            survey: Some(Arc::new(Survey::new(gather))),
            ..Conventions::default()
        }))
    }

    /// The ingest meets any error again, and less evidence only refuses more values as ambiguous.
    fn evidence(&mut self) -> HashMap<String, Evidence> {
        let mut evidence = HashMap::<_, Evidence>::new();
        drop(self.survey(|chunk| {
            let Chunk::Text(syntax, records) = chunk else { return Ok(false) };
            for (name, column) in syntax.cells(records, &[]).columns {
                let evidence = evidence.entry(name).or_default();
                for text in column.cells.iter().filter_map(|cell| cell.text().ok()?) {
                    evidence.note(&text);
                }
            }
            Ok(true)
        }));
        evidence
    }

    /// Adds to `inference` what the input shows of the wanted columns.
    pub fn infer(
        &mut self,
        inference: &mut Inference,
        key: &[String],
        conventions: &InputConventions,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        self.survey(|chunk| observe(chunk, inference, key, conventions, &is_wanted))
    }
}

/// Returns whether later chunks could show more.
pub fn observe(
    chunk: &Chunk,
    inference: &mut Inference,
    key: &[String],
    conventions: &InputConventions,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<bool> {
    match chunk {
        Chunk::Text(syntax, records) => {
            inference.observe(&syntax.cells(records, key), is_wanted, conventions).map(|()| true)
        }
        Chunk::Columnar(batch) => {
            batch
                .schema_ref()
                .fields()
                .iter()
                .filter(|field| is_wanted(field.name()))
                .for_each(|field| inference.declare(field));
            Ok(false)
        }
    }
}

pub fn infer_schema(
    sources: &mut [Source],
    key: &[String],
    columns: &ColumnFlags,
) -> Result<Schema> {
    let mut inference = Inference::default();
    for source in sources.iter_mut() {
        if source.input.flags.no_header {
            return Err(misuse("--no-header needs --schema, or a table that exists"));
        }
        source.input.known_columns = key.to_vec();
        let conventions = source.conventions()?;
        source
            .infer(&mut inference, key, &conventions, |_| true)
            .with_context(|| source.input.name())?;
        if let Some(failure) = source.opened.as_mut().and_then(Reader::take_early_failure) {
            return Err(failure.context(format!("cannot read {}", source.input.name())));
        }
        columns.op_column.iter().for_each(|name| inference.remove(name));
        inference.fields().with_context(|| source.input.name())?;
        if source.input.bytes.is_some() {
            source.rewind();
        }
    }
    inference.prefer_integers(key);
    let remarks = inference.remarks();
    let fields = inference.fields()?;
    if let Some(cause) = inference.first_problem.filter(|_| fields.is_empty()) {
        anyhow::bail!("the input has no good row to infer a schema from: {cause}");
    }
    let has = |name: &str| fields.iter().any(|field| field.name() == name);
    if sources.iter().all(|source| source.input.flags.format.is_none())
        && (["op", "after", "source"].into_iter().all(has)
            || ["schema", "payload"].into_iter().all(has))
    {
        return Err(misuse(
            "the rows look like Debezium events; give --format debezium to apply them, or --format jsonl to store them as they are",
        ));
    }
    remarks.iter().for_each(crate::output::note);
    Ok(Schema::new(fields))
}
