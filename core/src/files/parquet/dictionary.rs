//! Text columns that a file keeps in dictionaries. A scan filters their codes, and spells out only
//! the rows that it returns.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{Encoding, PageType};
use parquet::file::metadata::ColumnChunkMetaData;

use super::footer::Footer;

/// Metadata under which such columns decode as dictionaries; `None` if the file has none.
pub fn coded_metadata(footer: &Footer) -> Option<ArrowReaderMetadata> {
    let coded = |field: &FieldRef| {
        let is_coded = matches!(field.data_type(), DataType::Utf8 | DataType::Binary)
            && footer.leaf(field.name()).is_some_and(|leaf| {
                let mut groups = footer.parquet().row_groups().iter();
                groups.all(|group| group.columns().get(leaf).is_some_and(has_only_codes))
            });
        if is_coded { coded_field(field) } else { field.clone() }
    };
    let plain = footer.arrow.schema();
    let schema = Schema::new(plain.fields().iter().map(coded).collect::<Vec<_>>());
    if schema.fields() == plain.fields() {
        return None;
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    ArrowReaderMetadata::try_new(footer.arrow.metadata().clone(), options).ok()
}

pub fn coded_field(field: &FieldRef) -> FieldRef {
    let coded = DataType::Dictionary(DataType::Int32.into(), field.data_type().clone().into());
    Arc::new(field.as_ref().clone().with_data_type(coded))
}

/// A footer that was read has a mask of its pages' encodings, and one just written has a list.
fn has_only_codes(chunk: &ColumnChunkMetaData) -> bool {
    let codes = Encoding::RLE_DICTIONARY;
    chunk.page_encoding_stats_mask().is_some_and(|mask| mask.is_only(codes))
        || chunk.page_encoding_stats().is_some_and(|pages| {
            pages.iter().all(|p| p.page_type == PageType::DICTIONARY_PAGE || p.encoding == codes)
        })
}
