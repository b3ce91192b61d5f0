//! `freshlake scan` and `freshlake get`.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Args;
use freshlake::arrow::array::RecordBatch;
use freshlake::internal::read::{counters::Counters, get};
use freshlake::store::log::LogReader;
use freshlake::{Expr, ReadView};
use futures::TryStreamExt;

use crate::Stats;
use crate::args::{TableArg, misuse};
use crate::input::cells::Cell;
use crate::input::conventions::Conventions;
use crate::input::convert::Converter;
use crate::output::{self, OutputFlag};
use crate::stores::Store;

/// Which rows a read sees.
#[derive(Args)]
struct ViewArgs {
    #[command(flatten)]
    table: TableArg,
    /// Read the table as it was at this version
    #[arg(long, value_name = "N")]
    version: Option<u64>,
    /// Also read the uncommitted rows in a log store, while its writer runs
    #[arg(long, value_name = "log:DIR", conflicts_with = "version")]
    store: Option<Store>,
}

impl ViewArgs {
    async fn open(&self) -> Result<ReadView> {
        let table = self.table.open().await?;
        Ok(match (self.version, &self.store) {
            (Some(version), _) => table.view_at(version).await?,
            (_, Some(Store::Log(folder))) => {
                table.view_with_tail(&LogReader::open(folder)?).await?
            }
            (_, Some(_)) => {
                return Err(misuse("only a log store can be read from another process"));
            }
            _ => table.view().await?,
        })
    }
}

#[derive(Args)]
pub struct ScanArgs {
    #[command(flatten)]
    view: ViewArgs,
    /// Only rows for which this SQL expression is true
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Columns or SQL expressions, as in "id, address.city, attrs['k'] AS k"
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print only the number of rows
    #[arg(long)]
    count: bool,
    #[command(flatten)]
    output: OutputFlag,
}

pub async fn scan(args: ScanArgs) -> Result<Stats> {
    let view = args.view.open().await?;
    let mut scan = view.scan().limit(args.limit.unwrap_or(usize::MAX));
    if let Some(filter) = &args.filter {
        scan = scan.filter(Expr::parse(filter)?);
    }
    if let Some(columns) = &args.columns {
        // Plain names need no quotes, even those that SQL reserves or that have spaces.
        let names = columns.split(',').map(str::trim);
        scan = if names.clone().all(|name| view.schema().fields().find(name).is_some()) {
            scan.columns(names)
        } else {
            scan.select(columns)?
        };
    }
    let schema = scan.schema()?;
    if args.count {
        output::print(scan.count().await?)?;
    } else {
        let (mut printer, mut batches) = (args.output.printer(schema)?, scan.stream()?);
        while let Some(batch) = batches.try_next().await? {
            printer.write(&batch)?;
        }
        printer.finish()?;
    }
    Ok(serde_json::to_value(scan.stats())?)
}

#[derive(Args)]
pub struct GetArgs {
    #[command(flatten)]
    view: ViewArgs,
    /// One value for each key column, in the key's order; repeat for more keys
    #[arg(value_name = "KEY_VALUE", required = true, allow_negative_numbers = true)]
    values: Vec<String>,
    #[command(flatten)]
    output: OutputFlag,
}

pub async fn get(args: GetArgs) -> Result<Stats> {
    let view = args.view.open().await?;
    let (key, counters) =
        (view.snapshot().config().internal.key_schema.clone(), Counters::default());
    let width = key.fields().len();
    if width > 0 && !args.values.len().is_multiple_of(width) {
        return Err(misuse(format!(
            "the key is ({}), so give {width} values for each row",
            view.snapshot().config().key().join(", ")
        )));
    }
    let column = |(index, field): (usize, &freshlake::arrow::datatypes::FieldRef)| {
        let cells: Vec<_> = args
            .values
            .iter()
            .skip(index)
            .step_by(width)
            .map(|value| Cell::Text(value.into()))
            .collect();
        let mut problem = None;
        let array =
            Converter::new(&Conventions::default())
                .column(field, &cells, &mut |_, cause| _ = problem.get_or_insert(cause));
        problem.map_or(array, |cause| Err(anyhow!("key column `{}`: {cause}", field.name())))
    };
    let columns = key.fields().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let keys = if width == 0 {
        RecordBatch::new_empty(key)
    } else {
        RecordBatch::try_new(Arc::clone(&key), columns)?
    };
    args.output.print(&get::get(&view, &keys, counters.clone()).await?)?;
    Ok(serde_json::to_value(counters.stats())?)
}
