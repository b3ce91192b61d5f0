//! Taking a topic, one [pass](crate::topic) after another.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshlake::Writer;

use super::job::Progress;
use super::outages::{Party, RETRY_PAUSE};
use super::rounds::Rounds;
use crate::decode::tombstones::key_inputs;
use crate::error::{Error, Result};
use crate::source::Resume;
use crate::source::topic::{PassState, Reading, SharedTopic, TopicSource};

impl Rounds<'_> {
    pub(super) async fn take_topic(&mut self, topic: &SharedTopic) -> Result<()> {
        loop {
            let has_caught_up = self.take_pass(topic).await?;
            if has_caught_up || (self.job.setup.stop.is_stopped() && self.job.setup.options.follows)
            {
                return Ok(());
            }
            if self.job.setup.stop.is_stopped() {
                return Err(Error::Stopped);
            }
        }
    }

    /// Returns whether the run has read all that it is to.
    async fn take_pass(&mut self, topic: &SharedTopic) -> Result<bool> {
        let writer = self.job.writer;
        let outages = self.job.outages.clone();
        // Other processes have had some of these partitions.
        outages.outlast(|| writer.refresh()).await?;

        let state = Arc::new(PassState::default());
        let end_pass = EndPass(&state);
        let label = topic.label();
        let mut progress = Progress { name: label.clone(), ..Progress::default() };
        let patience = Box::new(move |fault: Option<&str>| match fault {
            Some(cause) => outages.waits_out(Party::Source, format!("{label}: {cause}")),
            None => {
                outages.note_recovery(Party::Source);
                true
            }
        });
        let key_inputs = key_inputs(&writer.table().config(), &self.job.setup.options)?;
        let observer = self.job.setup.observer.clone();
        let reading = Reading {
            table: writer.table().clone(),
            key_inputs,
            state: state.clone(),
            patience,
            observer,
        };
        let source = Box::new(TopicSource::new(topic, Some(reading)));

        let taken = tokio::select! {
            taken = self.take(source, Resume::default(), false, &mut progress) => taken,
            never = end_pass_on_failure(writer, &state) => match never {},
        };
        drop(end_pass);
        taken?;

        // A partition is given up only after this, so that its next owner finds the position that counts.
        self.job.commit().await?;
        let snapshot = writer.table().last_snapshot();
        let topic = topic.clone();
        tokio::task::spawn_blocking(move || topic.end_pass(&snapshot)).await.ok();
        Ok(state.has_caught_up.load(Ordering::SeqCst))
    }
}

/// Ends the reader's thread even if the run is cancelled.
struct EndPass<'a>(&'a PassState);

impl Drop for EndPass<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::SeqCst);
    }
}

/// While no message comes, nothing else would bring a fence or a failing commit to light.
async fn end_pass_on_failure(writer: &Writer, state: &PassState) -> Infallible {
    loop {
        tokio::time::sleep(RETRY_PAUSE).await;
        let status = writer.status();
        if status.failure.is_some() || !status.is_open {
            state.is_over.store(true, Ordering::SeqCst);
        }
    }
}
