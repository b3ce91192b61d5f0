//! Passing over a definition that we cannot read, when a later version corrects it.
//!
//! Another engine can set `freshlake.buckets` to `many`, or turn on a feature that we lack, and
//! undo that later. Only the versions in between are unreadable; the table must not be locked for
//! good.
//!
//! A *definition* here is the protocol and the metadata together. Every commit goes through
//! [`Corrections::push`] before it is applied to a state. From the commit that makes the definition
//! unreadable, commits are held back. When a later one makes it readable again, they are all
//! released, changed so that the state moves straight to the corrected definition.

use super::action::{Actions, Metadata, Protocol};
use super::commit::Commit;
use crate::base::Result;
use crate::table::TableConfig;

/// Holds back the commits from an unreadable definition on, until one has a readable definition.
pub struct Corrections {
    /// The protocol and the metadata as of the last commit pushed.
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    is_readable: bool,
    held: Vec<Commit>,
}

impl Corrections {
    /// For the commits after a version that was read.
    pub fn after(config: &TableConfig) -> Self {
        Self {
            protocol: Some(config.internal.protocol.clone()),
            metadata: Some(config.internal.metadata.clone()),
            is_readable: true,
            held: Vec::new(),
        }
    }

    /// For a replay, whose first commit is version 0 or stands for a checkpoint.
    pub fn from_start() -> Self {
        Self { protocol: None, metadata: None, is_readable: true, held: Vec::new() }
    }

    /// Takes the next commit, and returns those that can be applied now. The first of them carries
    /// the corrected definition, in place of the unreadable ones.
    pub fn push(&mut self, commit: Commit) -> Vec<Commit> {
        let Actions { protocol, metadata, .. } = &commit.actions;
        if protocol.is_some() || metadata.is_some() {
            self.protocol = protocol.clone().or(self.protocol.take());
            self.metadata = metadata.clone().or(self.metadata.take());
            self.is_readable = self.check_definition().is_ok();
        }

        self.held.push(commit);
        if !self.is_readable {
            return Vec::new();
        }

        if let [first, later @ ..] = &mut self.held[..]
            && !later.is_empty()
        {
            first.actions.protocol = self.protocol.clone();
            first.actions.metadata = self.metadata.clone();
            for commit in later {
                commit.actions.protocol = None;
                commit.actions.metadata = None;
            }
        }
        std::mem::take(&mut self.held)
    }

    /// Fails if the last commit leaves the definition unreadable.
    pub fn finish(self) -> Result<()> {
        if self.is_readable { Ok(()) } else { self.check_definition() }
    }

    /// Fails if the definition does not parse. One that lacks its protocol or its metadata passes
    /// here: the state refuses it later, with an error that names the file.
    fn check_definition(&self) -> Result<()> {
        if let Some(protocol) = &self.protocol
            && let Some(metadata) = &self.metadata
        {
            TableConfig::parse(protocol.clone(), metadata.clone())?;
        }
        Ok(())
    }
}
