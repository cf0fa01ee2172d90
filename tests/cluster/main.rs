//! Tests of real `henge` processes on loopback.

mod harness;
mod postgres;

mod anomalies;
mod commands;
mod data_model;
mod drivers;
mod faults;
mod interfaces;
mod store;
