//! Storage.

pub mod key;

pub use key::{GroupKey, Key, Span};
