//! COPY FROM STDIN and COPY TO STDOUT, in PostgreSQL's text, CSV and binary formats.

mod columns;
mod load;
mod options;
mod output;
mod records;

pub use columns::relation_query;
pub use load::{Input, load};
pub use output::Output;

/// What begins a binary file. Flags and the length of a header extension follow, four bytes each.
const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
