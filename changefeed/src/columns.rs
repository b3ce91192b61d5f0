//! The columns that a feed shows, in a table that has been altered since its cursor.

use std::sync::Arc;

use arrow::datatypes::Field;
use freshlake_core::internal::error::unsupported;
use freshlake_core::internal::generation::{positions_in, previous, with_columns};
use freshlake_core::internal::lake::Lake;
use freshlake_core::types::common_type;
use freshlake_core::{Result, TableConfig, Version};

/// The latest columns, each able to hold its values in every version from the one before `next` on. A
/// restore can make a column narrower than it was, and an older version may lack it.
pub async fn config_from(
    lake: &Lake,
    latest: &Arc<TableConfig>,
    next: Version,
) -> Result<Arc<TableConfig>> {
    let generation = &latest.internal.generation;
    if generation.number == 0 || generation.since < next.get() {
        return Ok(latest.clone());
    }

    let fields = latest.schema().fields().iter();
    let mut columns: Vec<Field> =
        fields.map(|field| field.as_ref().clone().with_nullable(true)).collect();
    let mut config = latest.clone();
    while config.internal.generation.since >= next.get()
        && let Some(earlier) = previous(lake, &config).await?
    {
        for (column, position) in columns.iter_mut().zip(positions_in(latest, &earlier)) {
            let Some(then) = position.map(|position| earlier.schema().field(position).data_type())
            else {
                continue;
            };
            if then.is_numeric() && column.data_type().is_numeric() {
                let reason =
                    "no type holds all the values that it has had; start again from a baseline";
                let common = common_type(then, column.data_type());
                column
                    .set_data_type(common.ok_or_else(|| {
                        unsupported("list the changes of", column.name(), reason)
                    })?);
            }
        }
        config = earlier;
    }
    with_columns(latest, columns.into_iter().map(Arc::new).collect())
}
