//! Rows, token streams and the n-gram scan. Nothing here knows a model.

mod cell;
mod delimited;
mod flat_tokens;
mod json_rows;
#[cfg(feature = "parquet")]
mod parquet_rows;
mod python_json;
mod rows;
mod scan;
mod shards;
mod text;
mod tokens;

pub use python_json::ascii_json;
pub use rows::{Rows, rows};
pub use scan::scan;
pub use text::read_text;
pub use tokens::Tokens;
