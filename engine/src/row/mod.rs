//! Rows, and the schemas that lay them out.
//!
//! A row is a whole number of words. Fixed-width values come first, widest first, so each is
//! aligned and has a fixed offset. Then come the end offset of each text, one NULL bit for each
//! column, and the texts.

mod batch;
mod schema;
mod value;

pub use batch::RowBatch;
pub use schema::{Column, ColumnSpec, ColumnType, MAX_ROW_WORDS, Schema};
pub use value::Row;
