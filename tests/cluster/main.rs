//! Tests of real `henge` processes on loopback.

mod harness;
mod postgres;

mod anomalies;
mod backup;
mod commands;
mod data_model;
mod drivers;
mod faults;
mod interfaces;
mod reshaping;
mod security;
mod soak;
mod store;
mod tutorial;
mod upgrade;
mod visibility;
mod watch;
