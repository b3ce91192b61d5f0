//! `freshlake tail`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use clap::Args;
use freshlake::arrow::array::{ArrayRef, RecordBatch, StringArray};
use freshlake::arrow::datatypes::{DataType, Field, Schema};
use freshlake::store::api::{OffsetRange, ReadRequest};
use freshlake::store::log::{LogReader, RawRun, ShardLog};
use freshlake::{Offset, ShardId};

use crate::Stats;
use crate::args::misuse;
use crate::output::{self, Format, OutputFlag, Printer};

const READ_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

#[derive(Args)]
pub struct TailArgs {
    /// The log's folder
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
    /// Only this shard, such as bucket-0. Its Arrow output is the stored messages, untouched, so it
    /// starts with the whole write that holds --from
    #[arg(long, value_parser = |text: &str| ShardId::parse(text).ok_or("expected a shard, such as bucket-0 or region=eu/bucket-0"))]
    shard: Option<ShardId>,
    /// Start at this offset [default: the oldest that the log holds]
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    from: Option<i64>,
    /// Keep printing rows as they are written
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    output: OutputFlag,
}

pub fn run(args: TailArgs) -> Result<Stats> {
    let (reader, from) = (LogReader::open(&args.folder)?, args.from.and_then(Offset::new));
    let shards = || {
        Ok::<_, anyhow::Error>(
            reader
                .shards()?
                .into_iter()
                .filter(|shard| args.shard.as_ref().is_none_or(|only| only == shard))
                .collect::<Vec<_>>(),
        )
    };
    if let Some(shard) = args.shard.as_ref().filter(|_| !args.follow)
        && shards()?.is_empty()
    {
        return Err(misuse(format!(
            "the log has no shard {shard}; it has {}",
            reader.shards()?.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        )));
    }
    let is_raw = args.output.format() == Format::Arrow
        && (args.shard.is_some() || shards()?.len() == 1 && !args.follow);
    let mut sink = Sink { flag: &args.output, is_raw, schema: None, printer: None, bytes: 0 };
    let mut logs = BTreeMap::<ShardId, (ShardLog, Option<Offset>)>::new();
    loop {
        for shard in shards()? {
            if !logs.contains_key(&shard) {
                logs.insert(shard.clone(), (reader.shard(&shard)?, from));
            }
        }
        for (shard, (log, next)) in &mut logs {
            log.refresh()?;
            while let Some(run) =
                log.read_raw(next.unwrap_or_else(|| log.first_offset()), Offset::MAX, READ_BYTES)?
            {
                sink.write(shard, &run, from.unwrap_or_default())?;
                *next = Some(run.envelope().end());
            }
        }
        if !args.follow {
            break;
        }
        sink.printer.iter_mut().try_for_each(Printer::flush)?;
        std::thread::sleep(POLL_INTERVAL);
    }
    sink.finish().map(|()| serde_json::json!({"bytes_read": sink.bytes, "shards": logs.len()}))
}

/// Offsets are each shard's own, so a row says which it is of.
fn with_shard(batch: &RecordBatch, shard: &ShardId) -> Result<RecordBatch> {
    let names = StringArray::new_repeated(shard.to_string(), batch.num_rows());
    let field = Arc::new(Field::new("_SHARD", DataType::Utf8, false));
    let schema = Schema::new([&[field], &batch.schema_ref().fields()[..]].concat());
    let columns = [&[Arc::new(names) as ArrayRef], batch.columns()].concat();
    Ok(RecordBatch::try_new(Arc::new(schema), columns)?)
}

struct Sink<'a> {
    flag: &'a OutputFlag,
    is_raw: bool,
    schema: Option<Bytes>,
    printer: Option<Printer>,
    bytes: u64,
}

impl Sink<'_> {
    fn write(&mut self, shard: &ShardId, run: &RawRun, from: Offset) -> Result<()> {
        self.bytes += run.size_bytes();
        if self.schema.as_ref() != Some(run.schema()) {
            if self.schema.is_some()
                && matches!(self.flag.format(), Format::Arrow | Format::Csv | Format::Spreadsheet)
            {
                self.finish()?;
                bail!(
                    "the columns change at offset {0}, and this output has only one header; go on with --shard and --from {0}, or use jsonl",
                    run.envelope().begin()
                );
            }
            self.finish()?;
            if self.is_raw {
                output::check_binary().and_then(|()| output::write_bytes(run.schema()))?;
            }
            self.schema = Some(run.schema().clone());
        }
        if self.is_raw {
            return run.frames()?.iter().try_for_each(|frame| output::write_bytes(&frame.message));
        }
        for batch in run.decode()? {
            let wanted = ReadRequest::new(OffsetRange::starting_at(from)).apply(&batch)?;
            let batch = with_shard(&wanted, shard)?;
            let printer =
                self.printer.take().map_or_else(|| self.flag.printer(batch.schema()), Ok)?;
            self.printer.insert(printer).write(&batch)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.is_raw && self.schema.is_some() {
            output::write_bytes(&END_OF_STREAM)?;
        }
        self.printer.take().map_or(Ok(()), Printer::finish)
    }
}
