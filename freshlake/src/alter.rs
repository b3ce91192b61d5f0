//! Changing a table's definition, and going back to an earlier version.

use freshlake_committer::internal as committer;

use crate::{AlterReport, Alteration, Result, Table, Version};

impl Table {
    /// Changes the table's columns, properties, buckets or key, as one version. It keeps its id, its
    /// history and its source positions.
    ///
    /// A change that rewrites files streams them, while other commits go on. Writers that commit by
    /// themselves then convert their uncommitted rows and go on, and so does the next writer of a durable
    /// store. Prepared and staged values from before the change must be made again.
    ///
    /// ```
    /// # async fn example(table: freshlake::Table) -> freshlake::Result<()> {
    /// use freshlake::Alteration;
    /// use freshlake::arrow::datatypes::DataType;
    ///
    /// table.alter(Alteration::new().widen_column("amount", DataType::Int64).drop_column("fax")).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// After any but the last, the table is unchanged.
    ///
    /// - [`InvalidDefinition`](crate::Error::InvalidDefinition) if a step is not allowed, or a new key is
    ///   null or repeated in some row.
    /// - [`Unsupported`](crate::Error::Unsupported) if this release cannot write the table, or it has
    ///   watermarks and is to be given a key.
    /// - [`Corrupt`](crate::Error::Corrupt) if a file fails its checksum.
    /// - [`CommitUnknown`](crate::Error::CommitUnknown) if storage did not say whether the commit landed.
    ///   Look at the table's columns before repeating the call.
    pub async fn alter(&self, alteration: Alteration) -> Result<AlterReport> {
        committer::alter(&self.lake, &alteration).await
    }

    /// Puts back the rows, the tombstones and the columns of an earlier version, as a new version, and
    /// returns that. If the table has them already, it makes none.
    ///
    /// Watermarks, source positions and epochs stay, so no source is read again by itself. So do the
    /// properties that name no column. Writers go on as they do after [`alter`](Self::alter).
    ///
    /// # Errors
    /// - [`VersionUnavailable`](crate::Error::VersionUnavailable) if the version is not yet committed, or
    ///   vacuum has removed any of its files.
    /// - [`Unsupported`](crate::Error::Unsupported) if it has another key, mode, partitioning or number of
    ///   buckets, or the table is append-only.
    /// - [`CommitUnknown`](crate::Error::CommitUnknown) if storage did not say whether the commit landed.
    pub async fn restore(&self, version: impl Into<Version>) -> Result<Version> {
        committer::restore(&self.lake, version.into()).await
    }
}
