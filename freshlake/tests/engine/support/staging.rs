//! Short ways to stage rows.

use freshlake::{StageOptions, Staged, Table, WriteBatch};

use crate::support::fixture::upserts;

/// Stages the batches. The value passes through its bytes, as it would between processes.
pub async fn stage_with(
    table: &Table,
    options: StageOptions,
    batches: impl IntoIterator<Item = WriteBatch>,
) -> Staged {
    let mut staging = table.stage(options).await.unwrap();
    for batch in batches {
        staging.write(batch).await.unwrap();
    }
    let value = staging.finish().await.unwrap();
    Staged::from_bytes(&value.to_bytes()).unwrap()
}

/// Stages one batch of rows from `(id, v)`.
pub async fn stage(table: &Table, pairs: impl IntoIterator<Item = (i64, i64)>) -> Staged {
    stage_with(table, StageOptions::new(), [upserts(pairs)]).await
}
