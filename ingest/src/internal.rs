//! What the fuzz targets need. None of it is stable.

use std::path::Path;

use crate::decode::convert::Converter;
use crate::decode::infer::Inference;
use crate::decode::record::Chunk;
use crate::input::{Input, Settings};
use crate::source::{self, survey};
use crate::{Error, InputOptions, Result};

/// Infers the types of a text file and converts its values, with no table. Returns how many
/// records and values were refused.
pub fn count_problems(path: &Path, options: &InputOptions, key: &[String]) -> Result<usize> {
    let mut source = source::of(Input::new(path, &Settings::new(options)?)?);
    let name = source.name();
    let unfit = |message| Error::columns(&name, message);

    let conventions = source.conventions()?;
    let mut inference = Inference::default();
    survey::infer(source.as_mut(), &mut inference, key, &conventions, |_| true).map_err(unfit)?;
    let fields = inference.fields().map_err(unfit)?;

    let mut problems = 0;
    while let Some(read) = source.next_chunk(usize::MAX)?
        && let Chunk::Text(syntax, records) = read.chunk
    {
        let cells = syntax.cells(&records, key, None);
        problems += cells.problems.len();
        for field in &fields {
            let Some(column) = cells.columns.get(field.name()) else { continue };
            let conventions = conventions.of_column(field.name(), column.declared.as_ref());
            let array = Converter::new(&conventions)
                .column(field, &column.cells, &mut |_, _| problems += 1)
                .map_err(unfit)?;
            assert_eq!(array.len(), cells.rows.len());
        }
    }
    Ok(problems)
}
