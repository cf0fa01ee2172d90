//! server

pub mod postgres;
