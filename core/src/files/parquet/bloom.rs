//! Bloom filters: ruling out a row group that lacks a value within its bounds.

use std::collections::HashMap;

use freshlake_store_api::{Comparison, Predicate, Value};
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;

use super::footer;
use super::prune::{Column, Pruner};
use crate::base::counters::Counter;
use crate::base::{Result, tasks};
use crate::table::config::takes_bloom_filter;

/// The filters of one row group, by column.
pub struct Blooms(HashMap<String, (Sbbf, PhysicalType)>);

impl Blooms {
    pub async fn load(pruner: &Pruner<'_>, columns: &[Column<'_>], group: usize) -> Result<Self> {
        let mut blooms = HashMap::new();
        for column in columns {
            let (name, Some(chunk)) = (
                column.field.name(),
                pruner.footer.parquet().column_chunk(group, column.leaf).ok(),
            ) else {
                continue;
            };
            let place = || {
                Some((
                    u64::try_from(chunk.bloom_filter_offset()?).ok()?,
                    u64::try_from(chunk.bloom_filter_length()?).ok()?,
                ))
            };
            let Some((start, length)) = place().filter(|_| {
                takes_bloom_filter(column.field.data_type()) && seeks_values(pruner.predicate, name)
            }) else {
                continue;
            };
            let bytes = footer::fetch(
                pruner.lake,
                pruner.file,
                std::slice::from_ref(&(start..start + length)),
            )
            .await?
            .concat();
            pruner.counters.add(Counter::BytesRead, bytes.len());
            let filter = tasks::decoding(&pruner.file.path, || Sbbf::from_bytes(&bytes))
                .ok()
                .filter(|filter| filter.num_blocks() > 0);
            blooms.extend(filter.map(|filter| (name.clone(), (filter, chunk.column_type()))));
        }
        Ok(Self(blooms))
    }

    pub fn may_contain(&self, column: &str, value: &Value) -> bool {
        match (self.0.get(column), value) {
            (Some((filter, PhysicalType::INT32)), Value::Integer(number)) => {
                filter.check(&(*number as i32))
            }
            (Some((filter, PhysicalType::INT64)), Value::Integer(number)) => filter.check(number),
            (Some((filter, PhysicalType::BYTE_ARRAY)), Value::String(text)) => {
                filter.check(text.as_str())
            }
            (Some((filter, PhysicalType::BYTE_ARRAY)), Value::Binary(bytes)) => filter.check(bytes),
            _ => true,
        }
    }
}

fn seeks_values(predicate: &Predicate, column: &str) -> bool {
    match predicate {
        Predicate::Compare(name, Comparison::Equal, _) | Predicate::In(name, _) => name == column,
        Predicate::And(terms) | Predicate::Or(terms) => {
            terms.iter().any(|term| seeks_values(term, column))
        }
        _ => false,
    }
}
