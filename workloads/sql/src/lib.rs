//! A little SQL on latchlab's engine. It serves latchlab's other crates, and changes with them.

mod batch;
mod copy;
mod ddl;
mod defaults;
mod error;
mod expr;
pub mod parse;
mod session;
pub mod source;
mod statement;
mod unsupported;
mod value;

pub use batch::Batch;
pub use defaults::default_row;
pub use error::{Error, Fault, Result};
pub use session::{Done, Ended, Session};
pub use statement::{Difference, Prepared};
pub use unsupported::Unsupported;
pub use value::Value;
