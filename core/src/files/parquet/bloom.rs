//! Bloom filters: ruling out a row group that lacks a value, though the value is within its bounds.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;

use freshlake_store_api::{Comparison, Predicate, Value};
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;

use super::footer;
use super::prune::{Column, Pruner};
use crate::base::counters::Counter;
use crate::base::{Result, tasks};
use crate::table::config::takes_bloom_filter;

/// The filters of one row group that can help with a predicate.
pub struct BloomFilters {
    by_column: HashMap<String, BloomFilter>,
}

struct BloomFilter {
    bits: Sbbf,
    /// Values are hashed as this type, whatever their type in the table.
    physical_type: PhysicalType,
}

impl BloomFilters {
    /// Fetches the filters of those `columns` that the pruner's predicate tests for equality.
    ///
    /// A filter that cannot be decoded is left out, and so rules out nothing.
    pub async fn load(pruner: &Pruner<'_>, columns: &[Column<'_>], group: usize) -> Result<Self> {
        let mut by_column = HashMap::new();
        for column in columns {
            let name = column.field.name();
            let Ok(chunk) = pruner.footer.parquet().column_chunk(group, column.leaf) else {
                continue;
            };
            let Some(range) = byte_range(chunk) else { continue };
            let can_help = takes_bloom_filter(column.field.data_type())
                && counts_alike(column)
                && tests_equality(pruner.predicate, name);
            if !can_help {
                continue;
            }

            let bytes =
                footer::fetch(pruner.lake, pruner.file, slice::from_ref(&range)).await?.concat();
            pruner.counters.add(Counter::BytesRead, bytes.len());

            if let Ok(bits) = tasks::decoding(&pruner.file.path, || Sbbf::from_bytes(&bytes))
                && bits.num_blocks() > 0
            {
                let filter = BloomFilter { bits, physical_type: chunk.column_type() };
                by_column.insert(name.clone(), filter);
            }
        }
        Ok(Self { by_column })
    }

    /// False only if no row of the row group has `value` in `column`.
    pub fn may_contain(&self, column: &str, value: &Value) -> bool {
        let Some(filter) = self.by_column.get(column) else { return true };
        match (filter.physical_type, value) {
            (PhysicalType::INT32, Value::Integer(number)) => filter.bits.check(&(*number as i32)),
            (PhysicalType::INT64, Value::Integer(number)) => filter.bits.check(number),
            (PhysicalType::BYTE_ARRAY, Value::String(text)) => filter.bits.check(text.as_str()),
            (PhysicalType::BYTE_ARRAY, Value::Binary(bytes)) => filter.bits.check(bytes),
            _ => true,
        }
    }
}

/// Whether a value is the same number in the file as in the table. It is not where a date column
/// has become a timestamp: the filter then holds days, and the predicate microseconds.
fn counts_alike(column: &Column<'_>) -> bool {
    let data_type = column.field.data_type();
    data_type.is_integer() || column.stored.data_type() == data_type
}

/// Where a chunk's filter lies in the file, if it has one and its metadata gives the length.
fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
    let length = u64::try_from(chunk.bloom_filter_length()?).ok()?;
    Some(start..start + length)
}

/// Whether the predicate asks for particular values of `column`. A negated test does not count,
/// since a filter can never show that a value is present.
fn tests_equality(predicate: &Predicate, column: &str) -> bool {
    match predicate {
        Predicate::Compare(name, Comparison::Equal, _) | Predicate::In(name, _) => name == column,
        Predicate::And(terms) | Predicate::Or(terms) => {
            terms.iter().any(|term| tests_equality(term, column))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(column: &str, comparison: Comparison) -> Predicate {
        Predicate::Compare(column.into(), comparison, Value::Integer(1))
    }

    #[test]
    fn only_tests_of_equality_call_for_a_filter() {
        let equal = || compare("id", Comparison::Equal);
        let cases = [
            (equal(), true),
            (compare("other", Comparison::Equal), false),
            (compare("id", Comparison::Less), false),
            (Predicate::In("id".into(), vec![Value::Integer(1)]), true),
            (Predicate::IsNull("id".into()), false),
            (Predicate::And(vec![Predicate::Unknown, equal()]), true),
            (Predicate::Or(vec![Predicate::Unknown, equal()]), true),
            (Predicate::Not(Box::new(equal())), false),
        ];
        for (predicate, expected) in cases {
            assert_eq!(tests_equality(&predicate, "id"), expected, "{predicate:?}");
        }
    }
}
