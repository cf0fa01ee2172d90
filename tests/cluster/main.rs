//! Tests of real `henge` processes on loopback.

mod harness;

mod commands;
mod faults;
mod interfaces;
mod store;
