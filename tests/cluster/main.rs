//! Tests of real `henge` processes on loopback.

mod harness;
mod postgres;

mod anomalies;
mod backup;
mod bad_days;
#[cfg(feature = "buckets")]
mod bucket;
mod commands;
mod concurrent_sql;
mod data_model;
mod differential;
mod disks;
mod drivers;
mod dump;
mod faults;
mod interfaces;
mod large;
mod limits;
mod notifications;
mod packaging;
mod reshaping;
mod retention;
mod security;
mod soak;
mod statement_log;
mod store;
mod temporary;
mod tenants;
mod transactions;
mod tutorial;
mod upgrade;
mod visibility;
mod watch;
