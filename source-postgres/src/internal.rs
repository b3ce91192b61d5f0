//! What the fuzz targets need. None of it is stable.

pub use crate::decode::Undecodable;
pub use crate::decode::changes::ChangeDecoder;
pub use crate::decode::copy::CopyDecoder;
pub use crate::decode::pgoutput::Message;
pub use crate::decode::types::{Column, Decimal, Mapping, Scalar};
