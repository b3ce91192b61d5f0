//! Two complete store plugins, which use only the public API. `docs/plugins.md` explains them.
//!
//! - [`ListStoreFactory`], in `list.rs`, is volatile. It implements the three traits itself.
//! - [`FileStoreFactory`], in `files/`, is durable. It is built on `freshlake_store_api::framed`.
//!
//! ```
//! // Hand this to `WriterOptions::store`.
//! let factory = freshlake_example_store::ListStoreFactory::new();
//! ```

mod files;
mod list;

pub use files::FileStoreFactory;
pub use list::ListStoreFactory;
