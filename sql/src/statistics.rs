//! A table's size, for DataFusion's planner.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use freshlake::Snapshot;

/// The number of committed rows and their size on disk.
///
/// Both are marked inexact, because uncommitted rows and filters are not accounted for. DataFusion
/// would answer `count(*)` from an exact figure without scanning.
pub fn estimate(snapshot: &Snapshot, schema: &Schema) -> Statistics {
    let rows = match live_rows(snapshot) {
        Some(rows) => Precision::Inexact(rows as usize),
        None => Precision::Absent,
    };
    let bytes = snapshot.files().map(|file| file.bytes).fold(0, u64::saturating_add);

    Statistics::new_unknown(schema)
        .with_num_rows(rows)
        .with_total_byte_size(Precision::Inexact(bytes as usize))
}

/// Returns `None` if the log has no row count for some file.
fn live_rows(snapshot: &Snapshot) -> Option<u64> {
    let mut total: u64 = 0;
    for file in snapshot.files() {
        let live = file.rows?.saturating_sub(file.deleted_rows);
        total = total.saturating_add(live);
    }
    Some(total)
}
