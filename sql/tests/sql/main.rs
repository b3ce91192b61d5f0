//! SQL over tables: through a provider in a DataFusion session, and through a catalog.

mod catalog;
mod lake;
mod provider;
mod random;
mod writes;
