//! Execution.
#![allow(unused_variables)]
use crate::entity::Txn;
use crate::sql::functions;
use crate::sql::plan::Prepared;
use crate::types::{Result, Value};
use async_trait::async_trait;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub type Row = Vec<Value>;

/// What a statement runs in.
#[derive(Clone)]
pub struct Context {
    pub txn: Txn,
    pub functions: Arc<functions::Context>,
    /// Once set, the statement soon fails with 57014.
    pub cancel: Arc<AtomicBool>,
    pub memory_bytes_max: usize,
    pub host: Arc<dyn Host>,
    pub pending: crate::sql::write::PendingWork,
}

/// Runs the functions and fills the system tables that wait or need the session.
#[async_trait]
pub trait Host: Send + Sync {
    async fn call(&self, name: &str, arguments: &[Value], context: &Context) -> Result<Value>;
    async fn rows(&self, name: &str, arguments: &[Value], context: &Context) -> Result<Vec<Row>>;
}

pub struct Rows {}

impl Rows {
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Row>>> {
        unimplemented!()
    }
    pub fn count(&self) -> u64 {
        unimplemented!()
    }
}

pub fn run(prepared: Arc<Prepared>, parameters: Vec<Value>, context: Context) -> Rows {
    unimplemented!()
}
