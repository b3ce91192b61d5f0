//! Writing a compaction's files.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::{DataFile, decode_path};
use freshlake_core::internal::log::action::{Add, Tags};
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::routing::{bucket_of_key, by_bucket};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, deletion_vector, file_stats};
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::Bucket;
use freshlake_store_api::internal::batch_bytes;
use futures::TryStreamExt;

use super::{CompactionPlan, PendingCompaction, needs_routing};
use crate::composition::{self, Composition, Group, Source};
use crate::rewrite::{combine, is_mergeable};

impl CompactionPlan {
    /// Writes the new files, holding only the one being encoded for each bucket. Other commits may go on.
    #[tracing::instrument(name = "compact", skip_all, fields(files = self.files()))]
    pub async fn run(self) -> Result<PendingCompaction> {
        let written = Written::default();
        let (outputs, composition, tags) =
            written.unless_failed(&self.lake, self.write(&written).await).await?;
        Ok(PendingCompaction {
            sources: self.groups.concat(),
            lake: self.lake,
            read: self.read,
            outputs,
            composition,
            tags,
            written,
        })
    }

    async fn write(&self, written: &Written) -> Result<(Vec<Add>, Option<Composition>, Tags)> {
        if self.groups.iter().flatten().all(|file| needs_routing(self.read.config(), file)) {
            return Ok((
                tasks::try_all(
                    self.groups.iter().flatten().map(|file| self.route(file, written)).collect(),
                )
                .await?
                .concat(),
                None,
                Tags::new(),
            ));
        }
        let (outputs, groups): (Vec<_>, Vec<_>) =
            tasks::try_all(self.groups.iter().map(|group| self.rewrite(group, written)).collect())
                .await?
                .into_iter()
                .unzip();
        let (composition, path) = (
            Composition { groups },
            format!("{}/{}.bin", composition::FOLDER, self.lake.env().new_id().simple()),
        );
        written.note(&path);
        self.lake.storage().put(&path, composition.to_bytes().into()).await?;
        Ok((outputs.concat(), Some(composition), Tags::from([(composition::TAG.into(), path)])))
    }

    async fn live_rows(&self, file: &Arc<DataFile>) -> Result<(Stream<RecordBatch>, Source)> {
        checksum::check(&self.lake, file).await?;
        let (config, skipped) = (
            self.read.config(),
            deletion_vector::load(&self.lake, file.add.deletion_vector.as_ref()).await?,
        );
        let reader = FileReader::open(
            &self.lake,
            config,
            file,
            &config.internal.full_schema,
            &Counters::default(),
        )
        .await?;
        let source = Source {
            path: file.path.clone(),
            skipped: (*skipped).clone(),
            taken: Default::default(),
        };
        Ok((reader.read_live(skipped), source))
    }

    async fn rewrite(
        &self,
        group: &[Arc<DataFile>],
        written: &Written,
    ) -> Result<(Vec<Add>, Group)> {
        let config = self.read.config();
        let (streams, mut sources): (Vec<_>, Vec<_>) =
            tasks::try_all(group.iter().map(|file| self.live_rows(file)).collect())
                .await?
                .into_iter()
                .unzip();
        let mut files =
            RollingWriter::new(&self.lake, config, Destination::like(&group[0]), written);
        for (source, mut taken) in sources
            .iter_mut()
            .zip(combine(streams, is_mergeable(config, &group[0]), config, &mut files).await?)
        {
            taken.optimize();
            source.taken = taken;
        }
        let added = files.finish().await?;
        let outputs = added
            .iter()
            .map(|add| {
                (
                    decode_path(&add.path).into(),
                    add.stats.as_deref().and_then(file_stats::rows).unwrap_or(0) as u32,
                )
            })
            .collect();
        Ok((added, Group { sources, outputs }))
    }

    /// Deals the rows of another writer's file out to their buckets.
    async fn route(&self, file: &Arc<DataFile>, written: &Written) -> Result<Vec<Add>> {
        let (config, (mut batches, _)) = (self.read.config(), self.live_rows(file).await?);
        let writer = |bucket| {
            RollingWriter::new(
                &self.lake,
                config,
                Destination { bucket: Some(Bucket::new(bucket)), ..Destination::like(file) },
                written,
            )
        };
        let mut buckets: Vec<_> = (0..config.buckets()).map(writer).collect();
        while let Some(batch) = batches.try_next().await? {
            let config = config.clone();
            for (bucket, rows) in
                tasks::cpu(batch_bytes(&batch), move || dealt(&batch, &config)).await?
            {
                buckets[bucket.get() as usize].write(rows).await?;
            }
        }
        Ok(tasks::try_all(buckets.into_iter().map(RollingWriter::finish).collect()).await?.concat())
    }
}

fn dealt(batch: &RecordBatch, config: &TableConfig) -> Result<Vec<(Bucket, RecordBatch)>> {
    let (keys, buckets) = (config.internal.keys_of(batch)?, config.buckets());
    let all = (0..batch.num_rows() as u32).collect();
    by_bucket(all, buckets, |row| bucket_of_key(keys.get(row), buckets))
        .into_iter()
        .map(|(bucket, rows)| Ok((bucket, take_record_batch(batch, &UInt32Array::from(rows))?)))
        .collect()
}
