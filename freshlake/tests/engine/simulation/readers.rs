//! The steps that check views and follow the change feed.

use freshlake::{Cursor, Error, FeedOptions, ReadView, Writer};

use super::world::World;
use crate::support::changes::{changes_of, replay};
use crate::support::fixture::{Row, sorted};
use crate::support::model::HeldView;

/// A copy of the table that is kept up to date from the change feed alone.
#[derive(Default)]
pub struct FeedConsumer {
    rows: Vec<Row>,
    /// `None` until the feed is first read.
    cursor: Option<Cursor>,
}

impl World {
    /// Reads the feed to its end, after which the consumer's copy must equal the model.
    pub async fn consume_feed(&mut self) {
        let options = FeedOptions::new().max_changes(self.rng.usize(1..20));
        let resuming = match &self.consumer.cursor {
            Some(cursor) => options.clone().resume(cursor.clone()),
            None => options.clone(),
        };

        let mut feed = self.observer.changes(resuming).await.unwrap();
        loop {
            match feed.next_page().await {
                Ok(Some(page)) => replay(&mut self.consumer.rows, changes_of(&page.changes)),
                Ok(None) => {
                    self.consumer.cursor = Some(feed.cursor().clone());
                    break;
                }
                // The versions that the consumer has yet to read are gone, so it starts again.
                Err(Error::HistoryGone { .. }) if self.has_vacuumed => {
                    let (view, cursor) = self.observer.baseline(options.clone()).await.unwrap();
                    self.consumer.rows = sorted(view.scan()).await;
                    self.consumer.cursor = Some(cursor);
                    break;
                }
                Err(error) => panic!("{}: {error}", self.context),
            }
        }

        assert_eq!(self.consumer.rows, self.model().rows, "{}", self.context);
    }

    /// Takes a view from the source's writer and holds it. Checks that view, and that the oldest
    /// one still shows what it did.
    pub async fn check_views(&mut self, source_index: usize) {
        let Some(writer) = &self.sources[source_index].writer else { return };
        let result = self.take_view(writer).await;
        let Some(view) = self.accept_from_writer(source_index, result).await else { return };

        // A writer's view is its snapshot with its own uncommitted writes on top.
        let source = &self.sources[source_index];
        let version = view.snapshot().version().get() as usize;
        let tail = source.writes[source.committed_writes(&view)..].concat();
        let expected = self.versions[version].with(&tail);
        self.views.push(HeldView { view, expected });

        for held in [self.views.last().unwrap(), &self.views[0]] {
            held.expected.check(&held.view, &mut self.rng, &self.context).await;
        }
    }

    async fn take_view(&self, writer: &Writer) -> freshlake::Result<ReadView> {
        // A vacuum may have removed files of the snapshot that the writer last saw.
        if self.has_vacuumed {
            writer.refresh().await?;
        }
        writer.view().await
    }
}
