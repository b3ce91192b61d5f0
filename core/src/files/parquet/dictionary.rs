//! String and binary columns that a file keeps wholly in dictionaries.
//!
//! These are read as Arrow dictionaries. A scan can then filter on the codes, and copy out the
//! values of only the rows that it returns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{Encoding, PageType};
use parquet::file::metadata::ColumnChunkMetaData;

use super::footer::Footer;

/// Metadata under which such columns decode as dictionaries, or `None` if the file has none.
pub fn dictionary_metadata(footer: &Footer) -> Option<ArrowReaderMetadata> {
    let as_decoded = |field: &FieldRef| {
        if is_in_dictionaries(footer, field) { dictionary_field(field) } else { field.clone() }
    };
    let plain = footer.arrow.schema();
    let fields: Vec<_> = plain.fields().iter().map(as_decoded).collect();
    let schema = Schema::new(fields);
    if schema.fields() == plain.fields() {
        return None;
    }

    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    ArrowReaderMetadata::try_new(footer.arrow.metadata().clone(), options).ok()
}

/// Whether a column is of a type that may be read as a dictionary.
pub fn is_string_or_binary(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Utf8 | DataType::Binary)
}

/// The same field, as a dictionary with 32-bit codes.
pub fn dictionary_field(field: &Field) -> FieldRef {
    let codes = Box::new(DataType::Int32);
    let values = Box::new(field.data_type().clone());
    Arc::new(field.clone().with_data_type(DataType::Dictionary(codes, values)))
}

fn is_in_dictionaries(footer: &Footer, field: &Field) -> bool {
    if !is_string_or_binary(field) {
        return false;
    }
    let Some(leaf) = footer.leaf(field.name()) else { return false };
    let groups = footer.parquet().row_groups();
    groups.iter().all(|group| group.columns().get(leaf).is_some_and(has_only_codes))
}

/// Whether every data page of a chunk holds codes. A writer changes to another encoding once the
/// dictionary has grown too large.
fn has_only_codes(chunk: &ColumnChunkMetaData) -> bool {
    let codes = Encoding::RLE_DICTIONARY;

    // A footer that was read has a mask of its pages' encodings, and one just written has a list.
    if chunk.page_encoding_stats_mask().is_some_and(|mask| mask.is_only(codes)) {
        return true;
    }
    let Some(pages) = chunk.page_encoding_stats() else { return false };
    pages.iter().all(|page| page.page_type == PageType::DICTIONARY_PAGE || page.encoding == codes)
}
